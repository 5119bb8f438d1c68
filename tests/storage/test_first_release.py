"""Behaviour as at commit bfe5da5: job names, weights, predictions, checkpoints and pickles."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from helpers import config_of, digits_datamodule, job, quiet_trainer
from pins import PINS, outcome
from sklearn.base import clone
from sklearn.datasets import load_wine

import sgai
from sgai.experiments.job_name import job_name

NAMES = json.loads((PINS / "names.json").read_text())
JOBS = np.load(PINS / "jobs.npz")
ESTIMATORS = np.load(PINS / "estimators.npz")
UNFINISHED = {
    "mean": "tau=0.5 epochs=4 parametrization=plain",
    "ridge": "tau=0.5 epochs=4 readout=ridge standardize=true",
}


def assert_equal_up_to_rounding(ours, pinned, name=""):
    """CPUs differ in rounding, and a solved readout magnifies that."""
    ours, pinned = np.asarray(ours), np.asarray(pinned)
    assert ours.shape == pinned.shape, name
    np.testing.assert_allclose(ours, pinned, atol=2e-3 * np.nanmax(abs(pinned)), err_msg=name)


@pytest.mark.parametrize("overrides", NAMES)
def test_a_job_keeps_its_folder_name(overrides):
    keys = "trainer.accelerator=auto", "parametrization=null", *overrides.split()
    assert job_name(config_of(*keys)) == NAMES[overrides]


@pytest.mark.parametrize("settings", sorted({key.partition("/")[0] for key in JOBS}))
def test_a_job_keeps_its_weights_and_predictions(tmp_path, settings):
    found = outcome(tmp_path, settings)
    assert found.pop("fingerprint") == JOBS[f"{settings}/fingerprint"]
    ranks, scores = JOBS[f"{settings}/ranks"], JOBS[f"{settings}/scores"]
    if "init=" in settings:  # a baseline no longer gives S-GAI's ranks and subspace scores
        ranks, scores[-2:] = [], np.nan
    np.testing.assert_array_equal(found.pop("ranks"), ranks)
    # One row near a boundary may fall the other way.
    np.testing.assert_allclose(found.pop("scores"), scores, atol=0.008)
    for name, value in found.items():
        assert_equal_up_to_rounding(value, JOBS[f"{settings}/{name}"], name)


@pytest.mark.parametrize("name", UNFINISHED)
def test_an_unfinished_job_goes_on_to_the_same_weights(tmp_path, caplog, name):
    shutil.copytree(PINS / f"unfinished-{name}", tmp_path / "job")
    result = job(tmp_path / "job", *UNFINISHED[name].split())
    assert "goes on after epoch 2" in caplog.text
    assert [epoch["epoch"] for epoch in result["history"]] == [0, 1, 2, 3, 4]
    expected = sgai.load(PINS / f"finished-{name}.safetensors").state_dict()
    for key, weights in sgai.load(tmp_path / "job").state_dict().items():
        assert_equal_up_to_rounding(weights, expected[key], key)


def test_a_checkpoint_resumes_in_a_users_trainer_and_keeps_the_geometry():
    model, checkpoint = sgai.SlabMLP(tau=0.5), PINS / "unfinished-mean/checkpoints/last.ckpt"
    with pytest.warns(UserWarning, match="callbacks used to create the checkpoint"):
        quiet_trainer(max_epochs=4).fit(model, digits_datamodule(), ckpt_path=checkpoint)
    expected = sgai.load(PINS / "finished-mean.safetensors")
    assert_equal_up_to_rounding(model.export()[0].weight.detach(), expected[0].weight.detach())
    assert 2 * sum(model.geometry.ranks) == expected[0].out_features


def unpickled(name):
    return pickle.loads((PINS / f"{name}.pickle").read_bytes())


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("name", ["slab", "slab-gaussian", "subspace"])
def test_a_pickled_estimator_predicts_as_it_did_and_fits_again(name):
    estimator, (X, y) = unpickled(name), load_wine(return_X_y=True)
    np.testing.assert_allclose(estimator.decision_function(X), ESTIMATORS[name], rtol=1e-7)
    assert "tau=0.8" in repr(estimator)
    refitted = clone(estimator).fit(X, np.array(["a", "b", "c"])[y])
    assert_equal_up_to_rounding(refitted.decision_function(X), ESTIMATORS[name])
    assert list(refitted.predict(X)) == list(estimator.predict(X))


def test_a_pickled_geometry_network_and_module_open():
    X, y = load_wine(return_X_y=True)
    assert unpickled("geometry").ranks == sgai.fit_geometry(X, y).ranks
    assert unpickled("loaded").class_names == ["7", "=beech", "ash"]
    module = unpickled("module")
    logits = module(torch.tensor(X).float()).detach()
    assert_equal_up_to_rounding(logits, ESTIMATORS["module"])
    assert module.export()[0].out_features == module.network.hidden.out_features
