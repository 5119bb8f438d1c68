"""reference.json holds the figures of a separate float64 NumPy computation."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import config_of, job, real_data_overrides

from sgai.core.source import RowSource
from sgai.core.target import Target
from sgai.experiments.job_data import load_data
from sgai.geometry.subspace import subspace_distances
from sgai.methods.base import TrainingSet
from sgai.methods.slab import Slab
from sgai.training.scores import evaluate

pytestmark = pytest.mark.real_data

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def within_a_tenth_of_a_point(expected):
    return pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize(
    ("name", "solver"),
    [
        ("mnist", "auto"),
        ("fashion_mnist", "auto"),
        slow("mnist", "svd"),
        slow("cifar10_jpeg", "auto"),
    ],
)
def test_ranks_and_accuracies_equal_the_reference(name, solver):
    data = load_data(config_of(*real_data_overrides(name), "val_fraction=0"))
    train, test = data.splits["train"], data.splits["test"]
    source = RowSource(train.features, train.features.device, data.training_cache)
    rows = TrainingSet(source, Target.numbered(train.labels))
    for tau, expected in REFERENCE[name]["tau"].items():
        method = Slab(tau=float(tau), solver=solver, standardize=False)
        geometry = method.fit(rows).geometry
        leading = [float(spectrum.scales[0]) for spectrum in geometry.spectra]
        assert leading == pytest.approx(REFERENCE[name]["leading_sigma"], rel=1e-4)
        assert geometry.ranks == expected["ranks"]
        distances = subspace_distances(geometry, test.features)
        for key, value in expected["subspace_accuracy"].items():
            predicted = distances.predict(float(key.removeprefix("lambda=")))
            hits = predicted == test.labels
            assert float(hits.double().mean()) == within_a_tenth_of_a_point(value)
        for key, value in expected["zero_epoch_accuracy_mean_readout"].items():
            rho, beta = map(float, re.findall(r"=([\d.]+)", key))
            gates = replace(method, rho=rho, beta=beta)
            network = gates.fit(rows).network.export()
            assert evaluate(network, test).accuracy == within_a_tenth_of_a_point(value)


def test_a_whole_job_gives_the_reference(tmp_path):
    result = job(tmp_path, "data=fashion_mnist", "val_fraction=0", "protocol=zero_epoch")
    expected = REFERENCE["fashion_mnist"]["tau"]["0.9"]
    assert (result["ranks"], result["width"]) == (expected["ranks"], expected["width"])
    untrained = expected["zero_epoch_accuracy_mean_readout"]["rho=2,beta=2"]
    assert result["test_accuracy"] == within_a_tenth_of_a_point(untrained)


def test_frozen_sgai_leads_frozen_xavier_on_mnist(tmp_path):
    ours, xavier = (
        job(
            tmp_path / init,
            "data=mnist",
            "protocol=frozen",
            "parametrization=plain",
            f"init={init}",
        )
        for init in ("sgai", "xavier")
    )
    assert ours["width"] == xavier["width"]
    assert ours["test_accuracy"] - xavier["test_accuracy"] >= 0.04


@pytest.mark.parametrize("init", ["sgai", "xavier"])
def test_full_training_passes_97_percent_on_mnist(tmp_path, init):
    assert (
        job(tmp_path, "data=mnist", "parametrization=plain", f"init={init}")["test_accuracy"] > 0.97
    )


@pytest.mark.parametrize(
    ("name", "gaussian", "no_gradient"),
    [("mnist", 0.96, 0.98), slow("fashion_mnist", 0.845, 0.887), slow("cifar10_jpeg", 0.51, 0.535)],
)
def test_accuracy_with_no_gradient_step(tmp_path, name, gaussian, no_gradient):
    data = [*real_data_overrides(name), "val_fraction=0", "protocol=zero_epoch"]
    assert job(tmp_path / "a", *data, "readout=gaussian")["test_accuracy"] >= gaussian
    result = job(tmp_path / "b", *data, "experiment=no_gradient")
    assert result["test_accuracy"] >= no_gradient
    assert result["width"] <= 4000
    assert result["test_calibration_error"] < 0.04


@pytest.mark.parametrize("readout", ["gaussian", "ridge"])
def test_training_from_a_fitted_readout_helps(tmp_path, readout):
    result = job(tmp_path, "data=mnist", f"readout={readout}", "epochs=3")
    start, *later = (epoch["val_accuracy"] for epoch in result["history"])
    assert min(later) >= start - 0.003
    assert later[-1] > start
    assert result["test_accuracy"] > result["initial_test_accuracy"]
