"""Awkward data gives finite weights."""

import numpy as np
import pytest
from helpers import blobs, job
from tables import save_csv

import sgai


def table_job(folder, X, y, *overrides):
    rows = [[*map("x{}".format, range(X.shape[1])), "label"]]
    rows += [[*x, f"c{k}"] for x, k in zip(X.tolist(), y, strict=True)]
    path = save_csv(folder / "t.csv", rows)
    return job(folder, "data=table", f"data.path={path}", "epochs=1", *overrides)


X, Y = blobs()
CASES = {
    "constant features": (np.c_[X, np.full((len(X), 3), 0.1)], Y),
    "fewer rows than features": blobs(sizes=(5, 6), n_features=80),
    "one feature": blobs(n_features=1),
    "1000 to 1": blobs(sizes=(3000, 3)),
}


# Once for each case shows that its pictures can be drawn.
@pytest.mark.parametrize(
    "readout", [pytest.param("mean", marks=pytest.mark.figures), "gaussian", "ridge"]
)
@pytest.mark.parametrize("name", CASES)
def test_weights_are_finite(tmp_path, name, readout):
    table_job(tmp_path, *CASES[name], f"readout={readout}")
    assert all(weights.isfinite().all() for weights in sgai.load(tmp_path).parameters())


def test_balanced_accuracy_shows_a_rare_class_that_is_missed(tmp_path):
    noise = np.random.default_rng(0).normal(size=(3003, 4))
    result = table_job(tmp_path, noise, [0] * 3000 + [1] * 3, "readout=ridge")
    assert result["test_accuracy"] > 0.99
    assert result["test_balanced_accuracy"] == pytest.approx(0.5, abs=0.01)


def test_a_class_of_identical_rows_is_learnt(tmp_path):
    result = table_job(tmp_path, np.where(Y[:, None] == 1, 0.3, X), Y, "readout=ridge")
    assert min(result["test_accuracy"], result["subspace_accuracy"]) > 0.95


@pytest.mark.parametrize("model", ["readout=gaussian", "model=mlp"])
def test_a_row_of_9999s_is_left_out_with_a_note(tmp_path, model):
    spoilt = X.copy()
    spoilt[3:5] = 9999
    with pytest.warns(UserWarning, match="built without 2 of"):
        assert table_job(tmp_path, spoilt, Y, model)["initial_test_accuracy"] > 0.94


def test_a_tables_units_do_not_matter(tmp_path):
    results = []
    for name, scale in (("a", 1), ("b", 2.0 ** (np.arange(12) % 3))):
        (tmp_path / name).mkdir()
        results.append(table_job(tmp_path / name, X * scale, Y))
    assert results[0]["test_nll"] == pytest.approx(results[1]["test_nll"], rel=1e-5)
