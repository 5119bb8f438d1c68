"""`sample_weight` and `class_weight`."""

import numpy as np
import pytest
import torch
from helpers import blobs, logits
from sklearn.utils.class_weight import compute_sample_weight

from sgai import SlabClassifier, SubspaceClassifier
from sgai.core.source import as_source
from sgai.core.target import Target
from sgai.geometry.fit import decompose_classes
from sgai.methods.slab import Slab

X, Y = blobs()
KINDS = [SlabClassifier, SubspaceClassifier]


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 2: 0.5}])
def test_class_weights_are_scikit_learns(class_weight):
    expected = compute_sample_weight(class_weight, Y)
    found = Target.of(Y, len(Y)).weights(class_weight)
    np.testing.assert_allclose(found, expected / expected.mean())


@pytest.mark.parametrize(
    ("solver", "n_features"),
    [("svd", 12), ("streamed", 12), ("covariance", 12), ("covariance", 300), ("lanczos", 100)],
)
def test_each_solver_gives_the_weighted_covariances_spectrum(monkeypatch, solver, n_features):
    if solver == "streamed":
        monkeypatch.setattr("sgai.geometry.solvers.svd.MAX_STACK_BYTES", 0)
    X, y = blobs(sizes=(120, 150), n_features=n_features, decay=0.9)
    weights = np.random.default_rng(0).lognormal(size=len(y))
    source = as_source(X, torch.device("cpu")).weighted(torch.tensor(weights))
    options = Slab(rank=3, solver=solver.replace("streamed", "svd")).geometry_options(2)
    for k, found in enumerate(decompose_classes(source, Target.of(y, len(y)), options).spectra):
        rows, own = X[y == k], weights[y == k]
        covariance = np.cov(rows.T, aweights=own, ddof=0) * len(own) / (len(own) - 1)
        np.testing.assert_allclose(found.mean, np.average(rows, 0, own), atol=1e-9)
        np.testing.assert_allclose(found.scales**2, np.linalg.eigvalsh(covariance)[:-4:-1], 1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_of_weight_zero_is_as_good_as_absent(kind):
    kept = np.arange(len(Y)) % 4 > 0
    weighted = kind().fit(X, np.where(kept, Y, 0), sample_weight=7 * kept)
    expected = kind().fit(X[kept], Y[kept]).decision_function(X)
    np.testing.assert_allclose(weighted.decision_function(X), expected, rtol=1e-6)


@pytest.mark.parametrize("readout", ["gaussian", "ridge"])
def test_a_heavier_class_is_as_much_more_likely_where_the_features_say_nothing(readout):
    noise, y = np.random.default_rng(0).normal(size=(4000, 2)), np.tile(["a", "b"], 2000)
    model = SlabClassifier(readout=readout, class_weight={"b": 4}).fit(noise, y)
    assert model.predict_proba(noise)[:, 1].mean() == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize(
    ("class_weight", "offsets"), [("balanced", [0, 0, 0]), ({1: np.e}, [0, 1, 0])]
)
def test_scores_with_no_prior_move_by_the_log_of_a_factor(class_weight, offsets):
    def moved(scores):
        return (scores(class_weight=class_weight) - scores()).mean(0)

    mean = moved(lambda **k: logits(SlabClassifier(readout="mean", **k).fit(X, Y).network_, X))
    subspace = moved(lambda **k: SubspaceClassifier(**k).fit(X, Y).decision_function(X) / 2)
    np.testing.assert_allclose([mean, subspace], [offsets] * 2, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("class_weight", "sample_weight", "message"),
    [
        ("even", None, "class_weight must be balanced, a dict"),
        ({0: -1}, None, "class_weight must be"),
        ({"0": 2}, None, "names '0', which is not a class"),
        ({1: 0}, None, "class 1 needs a training row with a weight above zero"),
        (None, -np.ones(190), "must not be negative"),
        (None, np.full(190, np.nan), "NaN or infinity"),
        (None, np.ones(3), r"must have shape \(190\)"),
    ],
)
def test_wrong_weights_are_refused_with_their_cause(kind, class_weight, sample_weight, message):
    with pytest.raises(ValueError, match=message):
        kind(class_weight=class_weight).fit(X, Y, sample_weight)
