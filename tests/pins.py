"""What tests/stored/format-1-pins/ holds of a job: see the README in tests/stored/."""

import numpy as np
import torch
from helpers import ROOT, job
from sklearn.datasets import load_digits, load_wine

import sgai

PINS = ROOT / "tests/stored/format-1-pins"
SCORES = (
    "initial_test_accuracy",
    "test_accuracy",
    "val_accuracy",
    "test_nll",
    "subspace_accuracy",
    "subspace_val_accuracy",
)


def wine_overrides(folder):
    X, y = load_wine(return_X_y=True)
    header = ",".join([*map("x{}".format, range(X.shape[1])), "label"])
    np.savetxt(folder / "wine.csv", np.c_[X, y], "%g", ",", header=header, comments="")
    return ["data=table", f"data.path={folder}/wine.csv"]


def outcome(folder, settings):
    """Runs a job, on wine if `settings` begins with that word. Returns its numbers by name."""
    data, *overrides = settings.split()
    if data == "wine":
        overrides, X = wine_overrides(folder) + overrides, load_wine().data[::6]
    else:
        X = load_digits().data[::60] / 16
    result = job(folder / "job", "parametrization=null", *overrides)
    network = sgai.load(folder / "job")
    return {
        "fingerprint": np.array(result["data_fingerprint"]),
        "ranks": np.array(result["ranks"] or []),
        "scores": np.array([result[field] for field in SCORES], float),
        "losses": np.array([[e["loss"], e["val_loss"]] for e in result["history"]], float),
        "probabilities": network(torch.tensor(X).float()).softmax(1).detach().numpy(),
        **{name: tensor.numpy() for name, tensor in network.state_dict().items()},
    }
