"""What commit afaca73 stored: job names, jobs, checkpoints and pickles."""

import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, config_of, holds_all_of, loader, quiet_trainer
from lightning.pytorch import LightningModule
from sklearn.base import clone
from sklearn.datasets import load_wine
from torch import nn

import sgai
from sgai.data.builtin import read_digits
from sgai.experiments.job_name import job_name
from sgai.experiments.run import run_job
from sgai.reporting.write import write_report

PINS = ROOT / "tests/stored/format-3-pins"
NAMES = json.loads((PINS / "names.json").read_text())
EXPECTED = np.load(PINS / "expected.npz")
JOBS = {"embedding": "model=embedding", "auto": "experiment=auto protocol=full epochs=4"}
X, Y = load_wine(return_X_y=True)
ROWS = torch.tensor(X).float()

pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")


def unpickled(name):
    return pickle.loads((PINS / f"{name}.pickle").read_bytes())


def assert_predicts_as(network, name, atol=1e-3):
    found = network(ROWS[:, :4]).softmax(1).detach()
    np.testing.assert_allclose(found, EXPECTED[name], atol=atol)


@pytest.fixture
def rerun(tmp_path, monkeypatch):
    shutil.copytree(PINS, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def rerun(folder, keys):
        config = config_of("data=arrays", "data.path=wine.npz", *keys.split())
        config["data"]["path"] = "wine.npz"  # relative, as in the stored jobs
        return run_job(config, Path(folder))

    return rerun


@pytest.mark.parametrize("overrides", NAMES)
def test_a_job_keeps_its_folder_name(overrides):
    keys = ["trainer.accelerator=auto", *overrides.split()]
    keys += ["parametrization=null"] * (not re.search("model=|_conv", overrides))
    assert job_name(config_of(*keys)) == NAMES[overrides]


@pytest.mark.parametrize("name", JOBS)
def test_a_finished_job_keeps_its_result_and_model_and_is_reported(rerun, name):
    stored = json.loads(Path(name, "result.json").read_bytes())
    assert holds_all_of(rerun(name, JOBS[name]), stored)
    assert_predicts_as(sgai.load(name), name)
    write_report(Path(name))
    assert f"{100 * stored['test_accuracy']:.2f}" in Path(name, "report.html").read_text()


def test_an_unfinished_job_on_a_table_goes_on_from_its_own_gates(rerun, caplog):
    rerun("unfinished-auto", JOBS["auto"])
    assert "goes on after epoch 2" in caplog.text
    assert_predicts_as(sgai.load("unfinished-auto"), "auto", atol=5e-3)


@pytest.mark.parametrize("name", ["slab", "subspace"])
def test_an_estimator_predicts_as_it_did_and_fits_again(name):
    estimator = unpickled(name)
    np.testing.assert_allclose(estimator.decision_function(X), EXPECTED[name], rtol=1e-6)
    assert (clone(estimator).fit(X, Y).predict(X) == estimator.predict(X)).mean() > 0.98


def test_a_trained_module_predicts_as_it_did_and_trains_on():
    module = unpickled("module")
    np.testing.assert_allclose(module(ROWS).detach(), EXPECTED["module"], atol=1e-3)
    quiet_trainer().fit(module, loader(X, Y))
    assert (module.export()(ROWS).argmax(1).numpy() == Y).mean() > 0.95


def test_an_unfitted_module_keeps_its_method():
    quiet_trainer(max_epochs=1).fit(module := unpickled("unfitted-module"), loader(X, Y))
    assert module.geometry is None  # the paper's method would have one
    assert (module.export()(ROWS).argmax(1).numpy() == Y).mean() > 0.95


def test_a_geometry_a_summary_and_a_callback_open():
    assert unpickled("geometry").ranks == sgai.fit_geometry(X, Y).ranks
    assert f"{unpickled('summary')}\n" == (PINS / "summary.txt").read_text()

    class Untrained(LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(13, 8), nn.ReLU(), nn.Linear(8, 3))

        def forward(self, rows):
            return self.layers(rows)

        def training_step(self, batch):
            return nn.functional.cross_entropy(self(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0)

    module = Untrained()
    quiet_trainer(max_epochs=1, callbacks=[unpickled("callback")]).fit(module, loader(X, Y))
    assert (module(ROWS).argmax(1).numpy() == Y).mean() > 0.9


@pytest.mark.parametrize("name", ["resnet", "wide_conv"])
def test_a_loaded_network_opens(name):
    logits = unpickled(f"loaded-{name}")(read_digits().test.features[:20]).detach()
    expected = np.load(PINS.parent / "format-2/logits.npz")[name]
    np.testing.assert_allclose(logits, expected, atol=1e-3)


def test_a_loaded_head_opens():
    assert_predicts_as(unpickled("loaded-embedding"), "embedding")
