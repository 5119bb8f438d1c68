"""The key `class_weight`, in the start and in the training loss."""

import numpy as np
import pytest
import torch
from helpers import blobs, config_of, job, loader, quiet_trainer, spheres
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight

import sgai
from sgai._utils.errors import InputError


@pytest.mark.parametrize(
    "keys",
    [
        "readout=ridge protocol=zero_epoch",
        "model=mlp model.widths=[8] protocol=zero_epoch",
        "init=xavier epochs=3",
        "model=mlp model.widths=[8] init=default readout=none optimizer.lr=0.03 epochs=3",
    ],
)
def test_balanced_weights_raise_a_jobs_balanced_accuracy(tmp_path, keys):
    X, y = spheres(np.random.default_rng(0), 2.0 * np.eye(2, 4, k=1) * [[0], [1]], [3000, 150])
    np.savez(tmp_path / "rows.npz", X=X, y=y)
    keys = [*keys.split(), "data=arrays", f"data.path={tmp_path}/rows.npz"]
    plain, balanced = (
        job(tmp_path / value, *keys, f"class_weight={value}")["test_balanced_accuracy"]
        for value in ("null", "balanced")
    )
    assert balanced > max(plain + 0.05, 0.75)


def test_the_loss_is_scikit_learns_weighted_one_after_loading_too(tmp_path):
    X, y = blobs(sizes=(100, 20, 10))
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(model := sgai.SlabMLP(class_weight="balanced"), loader(X, y))
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    loaded = sgai.SlabMLP.load_from_checkpoint(tmp_path / "a.ckpt", weights_only=True)
    batch = torch.tensor(X).float(), torch.tensor(y)
    chances = model(batch[0]).detach().double().softmax(1)
    expected = log_loss(y, chances, sample_weight=compute_sample_weight("balanced", y))
    for module in (model, loaded):
        assert module.training_step(batch).item() == pytest.approx(expected, rel=1e-5)


def test_a_job_takes_no_factors():
    with pytest.raises(InputError, match="class_weight must be balanced, or null"):
        config_of("class_weight={a:2}")
