"""The fitted readouts, and the components and patches that need them."""

import numpy as np
import pytest
import scipy.linalg
import torch
import twin
from helpers import blobs, build, logits, same_weights
from sklearn.datasets import load_digits, make_moons
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.svm import LinearSVC

import sgai
from sgai._utils.errors import InputError
from sgai.core.source import RowSource
from sgai.core.target import Target
from sgai.geometry.fit import decompose_classes
from sgai.linear import ridge as ridge_readout
from sgai.linear.calibration import calibrate
from sgai.methods.slab import Slab
from sgai.methods.slab.gates import SlabContext


def overlapping(seed=0, sizes=(300, 500, 400)):
    X, y = blobs(seed, sizes, n_features=6, decay=0.8)
    for k in np.unique(y):
        X[y == k] -= 0.7 * X[y == k].mean(0)
    return X, y


def assert_proportional(ours, expected, tolerance):
    """Logits may differ by a positive factor, and by a constant for each row."""
    ours, expected = (scores - scores.mean(1, keepdims=True) for scores in (ours, expected))
    gain = (ours * expected).sum() / (expected**2).sum()
    assert gain > 0
    assert np.linalg.norm(ours / gain - expected) < tolerance * np.linalg.norm(expected)


def geometry_of(X, y, **options):
    source = RowSource(torch.tensor(X), torch.device("cpu"))
    method = Slab(readout="ridge", **options)
    target = Target.of(y, len(y))
    return decompose_classes(source, target, method.geometry_options(target.n_outputs))


@pytest.mark.parametrize(("beta", "tolerance"), [(None, 0.02), (0.1, 0.002)])
def test_gaussian_logits_are_log_likelihoods(beta, tolerance):
    X, y = overlapping()
    network, classes = build(X, y, readout="gaussian", beta=beta), twin.spectra(X, y, 0.9)
    assert network[0].out_features == 2 * sum(len(c.sigma) for c in classes) + 3
    expected = twin.gaussian_log_likelihoods(classes, np.bincount(y), X)
    assert_proportional(logits(network, X), expected, tolerance)


def test_gaussian_logits_are_calibrated_where_tails_are_heavy():
    X, y = overlapping(sizes=(1500, 1500, 1500))
    X *= np.random.default_rng(0).lognormal(0, 0.7, (len(X), 1))
    scores = logits(build(X[:2000], y[:2000], readout="gaussian"), X[2000:])
    assert (
        0.8
        < calibrate(torch.tensor(scores), Target.numbered(torch.tensor(y[2000:]))).gains[0]
        < 1.25
    )


def test_gaussian_gates_follow_from_each_other_and_odd_ones_get_a_warning():
    assert Slab(readout="gaussian", beta=0.5).rho_and_beta == pytest.approx((4.585, 0.5), abs=0.01)
    assert Slab(readout="gaussian", rho=2, beta=2).rho_and_beta == (2, 2)
    with pytest.warns(UserWarning, match="near 2.29"):
        sgai.SlabMLP(readout="gaussian", rho=2, beta=2)


@pytest.fixture
def fixed_penalty(monkeypatch):
    monkeypatch.setattr(ridge_readout, "PENALTY_EXPONENTS", range(-1, 0))
    monkeypatch.setattr(SlabContext, "first_exponent", -1)
    return lambda activations: 0.1 * len(activations) * activations.var(0).mean()


@pytest.mark.parametrize("init", ["sgai", "lsuv"])
@pytest.mark.parametrize("sizes", [(30, 50, 40), (3000, 4000)], ids=["five folds", "one fold"])
def test_ridge_equals_scikit_learns_on_all_rows(fixed_penalty, init, sizes):
    X, y = overlapping(sizes=sizes)
    network = build(X, y, readout="ridge", init=init)
    activations = logits(network[:2], X).astype("f8")
    peer = Ridge(fixed_penalty(activations)).fit(activations, np.eye(len(sizes))[y])
    assert_proportional(logits(network, X), peer.predict(activations), 1e-4)


@pytest.mark.parametrize("n_features", [6, 100], ids=["more rows", "more units"])
def test_weighted_ridge_equals_scikit_learns(fixed_penalty, n_features):
    X, y = blobs(sizes=(30, 50, 40), n_features=n_features, decay=0.98)
    weights = np.random.default_rng(0).uniform(0.1, 2, len(y))
    network = sgai.SlabClassifier(tau=0.99).fit(X, y, weights).network_
    activations = logits(network[:2], X).astype("f8")
    penalty = (
        0.1 * weights.sum() * np.cov(activations.T, aweights=weights, ddof=0).diagonal().mean()
    )
    peer = Ridge(penalty).fit(activations, np.eye(3)[y], weights)
    assert_proportional(logits(network, X), peer.predict(activations), 1e-4)


def test_refits_converge_to_the_squared_hinge_loss(fixed_penalty):
    X, y = overlapping()
    network = build(X, y, readout="ridge", refits=200)
    activations = logits(network[:2], X).astype("f8")
    weight = ridge_readout.OVER_RELAXATION / (2 * fixed_penalty(activations))
    peer = LinearSVC(C=weight, dual=False, tol=1e-9, intercept_scaling=100).fit(activations, y)
    assert_proportional(logits(network, X), peer.decision_function(activations), 1e-2)


def test_streamed_activations_give_the_same_refits_as_kept_ones(monkeypatch):
    X, y = overlapping(sizes=(3000, 4000))
    kept = build(X, y, readout="ridge", refits=2)
    monkeypatch.setattr(ridge_readout, "fits", lambda *_: False)
    assert same_weights(kept, build(X, y, readout="ridge", refits=2))


@pytest.mark.parametrize("refits", [0, 4])
def test_ridge_logits_are_calibrated_on_new_rows(refits):
    # As many units as rows, so that a gain from fitted rows would be far too high.
    X, y = overlapping(sizes=(1500, 1500, 1500))
    model = sgai.SlabClassifier(components=4, patches=20, refits=refits).fit(X[:400], y[:400])
    scores = torch.tensor(model.decision_function(X[400:]))
    assert 0.75 < calibrate(scores, Target.numbered(torch.tensor(y[400:]))).gains[0] < 1.33
    assert log_loss(y[400:], scores.softmax(1)) < 0.8


def test_calibration_recovers_a_known_temperature():
    generator = torch.Generator().manual_seed(0)
    true = 2 * torch.randn(20000, 4, generator=generator)
    labels = true.softmax(1).multinomial(1, generator=generator)[:, 0]
    assert calibrate(true / 30, Target.numbered(labels)).gains[0] == pytest.approx(30, rel=0.03)


def test_components_find_separate_clusters():
    random = np.random.default_rng(0)
    centres = np.array([[0, 0], [20, 20], [0, 20], [20, 0]])
    X, y = centres.repeat(50, 0) + random.normal(size=(200, 2)), np.repeat([0, 1], 100)
    geometry = geometry_of(X, y, components=2, rank=1)
    assert (geometry.owners, geometry.ranks) == ([0, 0, 1, 1], [2, 2])
    found = sorted((spectrum.mean / 20).round().tolist() for spectrum in geometry.spectra)
    assert found == sorted((centres / 20).tolist())


def test_components_help_on_curved_classes():
    X, y = make_moons(2000, noise=0.1, random_state=0)
    one, four = (sgai.SlabClassifier(rank=1, components=n).fit(X[:1000], y[:1000]) for n in (1, 4))
    assert four.score(X[1000:], y[1000:]) > max(0.99, one.score(X[1000:], y[1000:]))


def test_tiny_and_flat_clusters_are_merged_and_no_row_is_lost():
    X, y = blobs(sizes=(100, 60, 3))
    X[np.flatnonzero(y == 0)[:2]] += 1000  # two outliers
    X[np.flatnonzero(y == 0)[2:40]] = -50  # many copies of one row
    X[np.flatnonzero(y == 1)] = np.tile(X[:2], (30, 1))  # two distinct rows
    geometry = geometry_of(X, y, components=8, rank=20)
    assert [sum(s.n_rows for s in geometry.components_of(k)) for k in range(3)] == [100, 60, 3]
    assert min(spectrum.n_rows for spectrum in geometry.components_of(0)) >= 10
    assert geometry.ranks[1:] == [1, 2]
    assert np.isfinite(logits(build(X, y, readout="ridge", components=8, rank=20), X)).all()


def test_a_patch_holds_scipys_generalised_eigenvectors():
    X, y = blobs(sizes=(300, 300), n_features=60, decay=0.95)
    own, rival = (np.cov(X[y == k].T) for k in (0, 1))
    for spectrum in geometry_of(X, y, patches=3).patches[::2]:
        patch = np.ix_(*[np.flatnonzero(spectrum.directions[0])] * 2)
        floor = 0.1 * np.diag(own[patch] + rival[patch]).mean() / 2 * np.eye(5)
        vectors = scipy.linalg.eigh(own[patch], rival[patch] + floor)[1][:, :-3:-1].T
        ours = spectrum.directions.numpy()[:, patch[1][0]]
        cosines = (ours * vectors).sum(1) / np.linalg.norm(vectors, axis=1)
        np.testing.assert_allclose(abs(cosines), 1, atol=1e-3)
        np.testing.assert_allclose(spectrum.whiten(torch.tensor(X[y == 0])).var(0), 1, rtol=1e-4)


def test_patches_of_an_image_are_neighbourhoods():
    X, y = load_digits(return_X_y=True)
    pixels = [np.flatnonzero(s.directions[0]) for s in geometry_of(X, y, patches=30).patches]
    # Five pixels drawn at random from 8×8 would give 2.0.
    assert np.mean([np.std(np.divmod(patch, 8), axis=1) for patch in pixels]) < 1.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"components": 2, "readout": "gaussian"}, "components=2 needs readout=ridge"),
        ({"patches": 1}, "patches=1 needs readout=ridge"),
        ({"refits": 1}, "refits=1 needs readout=ridge"),
        ({"readout": "gaussian", "init": "pca"}, "needs init=sgai"),
        ({"readout": "gaussian", "rho": 50, "beta": 1}, "no curvature"),
    ],
)
def test_a_combination_with_no_meaning_is_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        Slab(**options)


@pytest.mark.parametrize("refits", [0, 3])
def test_with_fewer_rows_than_units_ridge_solves_the_smaller_system(monkeypatch, refits):
    random = np.random.default_rng(0)
    y, n_units = np.arange(90) % 3, 600
    A = np.tanh((random.normal(size=(90, 6)) + np.eye(6)[y]) @ random.normal(size=(6, n_units))) + 5
    A[1], y[1] = A[0], y[0]  # AAᵀ is singular for this reason too
    source, target = RowSource(torch.tensor(A).float(), torch.device("cpu")), Target.of(y, len(y))
    larger = ridge_readout.RidgeFit(source, target, seed=0).solve(-1, refits)
    sizes, equations = [], ridge_readout.NormalEquations
    monkeypatch.setattr(
        ridge_readout, "NormalEquations", lambda *a: sizes.append(a[0]) or equations(*a)
    )
    smaller = ridge_readout.fit_ridge(source, target, refits, seed=0, first_exponent=-1)
    assert sizes == [90]
    ours, expected = (
        (A + 0.1) @ fit.weight.numpy().T + fit.bias.numpy() for fit in (smaller, larger)
    )
    np.testing.assert_allclose(ours, expected, atol=0.02)


def test_with_fewer_rows_than_units_ridge_equals_scikit_learns(fixed_penalty):
    X, y = blobs(sizes=(20, 25, 15), n_features=40, decay=0.95)
    network = build(X, y, readout="ridge", rank=19)
    activations, new = (logits(network[:2], rows).astype("f8") for rows in (X, X + 0.1))
    assert activations.shape[1] > len(X)
    peer = Ridge(fixed_penalty(activations)).fit(activations, np.eye(3)[y])
    assert_proportional(logits(network, X + 0.1), peer.predict(new), 1e-4)


@pytest.mark.parametrize("readout", ["mean", "gaussian", "ridge"])
def test_an_output_layer_that_cannot_fit_is_refused(monkeypatch, readout):
    """The hidden layer would take 1.3 MB, and the output layer 200 MB in each copy."""
    monkeypatch.setattr("sgai._utils.memory.available_bytes", lambda _: 10**9)
    monkeypatch.setattr("sgai.methods.slab.fit.decompose_classes", None)
    X, y = np.random.default_rng(0).normal(size=(15_000, 8)), np.arange(15_000) % 5000
    with pytest.raises(InputError, match="width 10,000 for 5,000 classes needs about"):
        build(X, y, readout=readout)
