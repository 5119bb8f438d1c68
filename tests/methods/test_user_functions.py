"""A user's own function as `init` or `readout`."""

import random
import sys
from functools import partial

import numpy as np
import pytest
import torch
from helpers import blobs, build, job, loader, logits, quiet_trainer, same_weights
from sklearn.datasets import load_wine

import sgai
from sgai._utils.errors import InputError
from sgai.methods import parts
from sgai.prediction.run import predict_file
from sgai.reporting.write import write_report


class Recorder:
    def __call__(self, layer, inputs, labels):
        torch.nn.init.normal_(layer.weight)
        self.inputs, self.labels = inputs.numpy(), labels.numpy()
        self.outputs = layer(inputs).numpy()


def matching_rows(sample, rows):
    """For each sampled row, the index of the row that it equals."""
    distances = np.abs(sample[:, None] - rows).max(2)
    assert distances.min(1).max() < 1e-4
    return distances.argmin(1)


@pytest.mark.parametrize("readout", ["mean", "ridge"])
def test_an_initialiser_sees_standardised_rows_and_its_layer_is_the_networks(readout):
    (X, y), init = load_wine(return_X_y=True), Recorder()
    network = build(X, y, init=init, readout=readout)
    rows = matching_rows(init.inputs, (X - X.mean(0)) / X.std(0, ddof=1))
    assert sorted(rows) == list(range(len(X)))
    assert list(init.labels) == list(y[rows])
    np.testing.assert_allclose(logits(network[0], X[rows]), init.outputs, atol=1e-3)
    assert network[0].out_features == build(X, y, readout=readout)[0].out_features


def test_a_readout_sees_the_activations_of_ridges_layer_and_gives_the_logits():
    (X, y), readout = blobs(), Recorder()
    network = build(X, y, readout=readout, components=2, patches=1)
    assert same_weights(network[0], build(X, y, readout="ridge", components=2, patches=1)[0])
    rows = matching_rows(readout.inputs, logits(network[:2], X))
    assert list(readout.labels) == list(y[rows])
    np.testing.assert_allclose(logits(network, X[rows]), readout.outputs, atol=1e-3)


@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 100), ("MAX_NUMBERS", 1200)])
def test_the_sample_is_bounded_and_misses_no_class(monkeypatch, limit, value):
    monkeypatch.setattr(parts, limit, value)
    init = Recorder()
    build(*blobs(sizes=(1500, 497, 3)), init=init)
    assert np.bincount(init.labels).tolist() == [75, 24, 2]


def test_the_seed_sets_a_functions_random_numbers_and_the_callers_stay():
    def noisy(layer, inputs, labels):
        layer.weight.normal_().add_(np.random.rand() + random.random())

    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = states()
    first, again, other = (build(*blobs(), init=noisy, seed=seed) for seed in (0, 0, 1))
    assert states() == before
    assert same_weights(first, again)
    assert not same_weights(first[0], other[0])


def reshaping(layer, inputs, labels):
    layer.weight = torch.nn.Parameter(layer.weight[:1])


@pytest.mark.parametrize("key", ["init", "readout"])
@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("xaviar", "must be one of .*, or an import path"),
        (3, "must be one of"),
        ("no_such_module.function", "cannot be imported: ModuleNotFoundError"),
        ("math.nothing", "cannot be imported: AttributeError"),
        ("math.pi", "neither a function nor a class"),
        ("my_init.py", "is a file: write my_init.NAME"),
        ("torch.nn.init.xavier_uniform_", "it takes a tensor"),
        (lambda layer, inputs, labels: setattr(layer, "bias", None), "must not change"),
        ("math.sqrt", r"must take \(layer, inputs, labels\)"),
        (lambda layer, inputs, labels: inputs.mean(0), "must change the layer in place"),
        (lambda layer, inputs, labels: layer.bias.fill_(np.nan), "left NaN or infinity"),
        (reshaping, "must not change the layer's shape"),
    ],
)
def test_a_part_that_cannot_serve_is_refused_by_its_key(key, value, message):
    with pytest.raises(InputError, match=f"^{key}.*{message}"):
        sgai.SlabClassifier(**{key: value}).fit(*blobs())


def test_a_function_that_changes_nothing_gets_a_warning():
    with pytest.warns(UserWarning, match="left a layer as it was"):
        build(*blobs(), init=lambda layer, inputs, labels: None)


@pytest.mark.parametrize("function", [Recorder(), lambda *_: None, partial(Recorder())])
def test_a_checkpoint_of_any_callable_loads_with_weights_only(tmp_path, function):
    model, trainer = sgai.SlabMLP(init=function, readout=function), quiet_trainer()
    trainer.fit(model, loader(*blobs()))
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    loaded = sgai.SlabMLP.load_from_checkpoint(tmp_path / "a.ckpt", weights_only=True)
    assert same_weights(loaded.export(), model.export())


def test_loading_predicting_and_reporting_do_not_import_what_a_job_names(tmp_path, monkeypatch):
    (tmp_path / "stored_part.py").write_text("def keep(layer, inputs, labels): pass")
    monkeypatch.syspath_prepend(tmp_path)
    job(tmp_path / "job", "init=stored_part.keep", "readout=stored_part.keep", "epochs=1")
    del sys.modules["stored_part"]

    model = sgai.SlabMLP.load_from_checkpoint(tmp_path / "job/checkpoints/last.ckpt")
    quiet_trainer().fit(model, loader(*blobs(n_features=64)))
    np.save(tmp_path / "X.npy", np.zeros((3, 64)))
    assert predict_file(tmp_path / "job", tmp_path / "X.npy", tmp_path / "out.csv").n_rows == 3
    assert "1 finished" in write_report(tmp_path)
    assert "stored_part" not in sys.modules
