"""`width`: an exact number of hidden units, shared among the classes by their spectra."""

import numpy as np
import pytest
import twin
from helpers import blobs, build, logits
from scipy.special import expit
from sklearn.datasets import load_digits, load_iris

import sgai
from sgai._utils.errors import InputError
from sgai.methods.options import INITIALIZERS


def unlike_classes(seed):
    """Three classes whose spectra fall at very different rates."""
    parts = [blobs(seed + k, [80], 30, decay)[0] for k, decay in enumerate((0.3, 0.7, 0.98))]
    return np.concatenate(parts), np.repeat(range(3), 80)


@pytest.mark.parametrize("tau", [0.3, 0.8, 0.95, 0.999])
@pytest.mark.parametrize("seed", range(3))
def test_the_width_that_a_tau_gives_has_that_taus_network(seed, tau):
    X, y = unlike_classes(seed)
    classes = twin.spectra(X, y, tau)
    ranks = [len(spectrum.sigma) for spectrum in classes]
    model = sgai.SlabClassifier(width=2 * sum(ranks), tau=0.5, readout="mean").fit(X, y)
    assert model.ranks_.tolist() == ranks
    expected = twin.mean_of_gates(classes, X, 2, 2)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        *({"init": init, "readout": r} for init in INITIALIZERS for r in ("mean", "ridge")),
        {"init": lambda *_: None},
        {"readout": lambda *_: None},
        {"readout": "gaussian"},
        {"readout": "ridge", "components": 2, "patches": 1, "rank": 5},
        {"solver": "svd"},
    ],
    ids=lambda options: str(options).partition(" at 0x")[0],
)
def test_every_kind_of_unit_counts(options):
    for width in (24, 25, 38, 51):
        assert build(*blobs(), width=width, **options)[0].out_features == width


def test_ridge_fills_every_width_that_the_data_allows_and_keeps_its_offsets():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(600, 6)), np.arange(600) % 3
    X[:, 0] = y  # the only feature that tells the classes apart, and none varies in it
    for width in range(6, 35):
        model = sgai.SlabClassifier(width=width).fit(X, y)
        assert model.network_[0].out_features == width
        assert width < 10 or model.score(X, y) > 0.99
    with pytest.raises(InputError, match="at most 34 units"):
        sgai.SlabClassifier(width=35).fit(X, y)


def test_an_odd_width_adds_one_gate_of_the_next_direction_to_its_classes_mean():
    X, y = unlike_classes(0)
    even, odd, wider = (
        sgai.SlabClassifier(width=w, readout="mean").fit(X, y) for w in (20, 21, 22)
    )
    (owner,) = np.flatnonzero(wider.ranks_ - even.ranks_)
    rank = even.ranks_[owner]
    z = twin.whiten(twin.spectra(X, y, 0.9999)[owner], X)[:, rank]
    gate = logits(odd.network_[:2], X)[:, -1]
    assert min(abs(gate - expit(2 * (2 + sign * z))).max() for sign in (1, -1)) < 1e-4
    expected = even.decision_function(X)
    expected[:, owner] = (2 * rank * expected[:, owner] + gate) / (2 * rank + 1)
    np.testing.assert_allclose(odd.decision_function(X), expected, atol=1e-5)


def test_an_unpaired_gate_leaves_the_gaussian_logits_as_they_are():
    X, y = load_digits(return_X_y=True)
    even, odd = (logits(build(X, y, readout="gaussian", width=w), X) for w in (200, 201))
    np.testing.assert_allclose(odd, even, atol=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 5}, "width=5 is too small: init=sgai needs at least 6"),
        ({"width": 1}, "at least 6"),
        ({"width": 8, "readout": "gaussian"}, "at least 9 .* a linear unit"),
        ({"width": 3, "readout": "gaussian"}, "at least 9"),
        ({"width": 29, "readout": "ridge", "patches": 2}, "at least 30 .* patches=2"),
        ({"width": 25}, "width=25 is too large: .* at most 24 units"),
        ({"width": 13, "rank": 2}, "at most 12 units in this data at rank=2"),
        ({"width": 10**12}, "needs about .* GB .*: lower width"),
        ({"width": 0}, "width must be a whole number of 1 or more"),
    ],
)
def test_a_width_that_the_data_cannot_give_is_refused_with_the_limit(options, message):
    with pytest.raises(InputError, match=message):
        build(*load_iris(return_X_y=True), **options)


@pytest.mark.parametrize("init", ["xavier", "kaiming", "pca", "lsuv"])
def test_a_baseline_needs_no_directions_and_so_takes_any_width(init):
    for width in (1, 500):
        assert build(*load_iris(return_X_y=True), init=init, width=width)[0].out_features == width


def test_every_width_up_to_the_limit_is_reached_when_only_offsets_are_left():
    X, y = load_iris(return_X_y=True)
    widths = [build(X, y, readout="ridge", rank=1, width=w)[0].out_features for w in range(6, 13)]
    assert widths == list(range(6, 13))
    with pytest.raises(InputError, match="at most 12 units"):
        build(X, y, readout="ridge", rank=1, width=13)
