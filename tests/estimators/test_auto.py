"""AutoClassifier on made-up data whose best accuracy or true probabilities are known."""

import io
import os
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import same_weights, spheres
from scipy import sparse, special
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, recall_score
from sklearn.model_selection import cross_val_score
from tqdm import tqdm

from sgai import AutoClassifier, SlabClassifier
from sgai._utils.errors import InputError
from sgai.methods.tabular import fit as tabular


def curved(n_rows, seed=0, n_features=6):
    """Rows, labels and the true chance of label 1, which no linear or additive model can give."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_features))
    chances = special.expit(4 * X[:, 0] * X[:, 1] + 3 * (X[:, 2] > 0.5) - 1)
    return X, (random.random(n_rows) < chances).astype(int), chances


T, T_LABELS, T_CHANCES = curved(4000, seed=1)
BEST = np.mean((T_CHANCES > 0.5) == T_LABELS)


def n_read_gates(model):
    """The first layer's units that the output layer reads. The others are only faces."""
    network = model.network_
    return int(network.output.weight[:, : len(network.gates.bias)].any(0).sum())


def split(random, centres, sizes, test_size=300):
    return *spheres(random, centres, sizes), *spheres(random, centres, [test_size] * len(centres))


@pytest.fixture(scope="module")
def fitted():
    return AutoClassifier().fit(*curved(2000)[:2])


def test_it_comes_close_to_the_true_probabilities(fitted):
    chances = fitted.predict_proba(T)[:, 1]
    assert fitted.score(T, T_LABELS) > BEST - 0.02
    assert log_loss(T_LABELS, chances) < log_loss(T_LABELS, T_CHANCES) + 0.04
    for part in np.array_split(chances.argsort(), 8):
        assert abs(chances[part].mean() - T_CHANCES[part].mean()) < 0.06


def test_it_is_one_network(fitted):
    steps = [name for name, _ in fitted.network_.named_children()]
    assert steps == ["standardize", "gates", "sigmoid", "polytopes", "output"]
    chances = fitted.network_(torch.tensor(T).float()).softmax(1).detach()
    np.testing.assert_allclose(chances, fitted.predict_proba(T), atol=1e-4)
    assert same_weights(pickle.loads(pickle.dumps(fitted)).network_, fitted.network_)


def test_the_seed_alone_sets_the_network():
    X, y, _ = curved(200)
    state = torch.get_rng_state()
    first, again, other = (AutoClassifier(random_state=s).fit(X, y).network_ for s in (1, 1, 2))
    assert same_weights(first, again)
    assert not same_weights(first, other)
    assert state.equal(torch.get_rng_state())


@pytest.mark.parametrize("shape", [(400, 10), (80, 3000)])
@pytest.mark.long
def test_gates_that_have_seen_random_labels_do_not_make_it_confident(shape):
    random = np.random.default_rng(0)
    model = AutoClassifier().fit(random.normal(size=shape), np.arange(shape[0]) % 2)
    chances = model.predict_proba(random.normal(size=(300, shape[1])))
    assert -np.log(chances).mean() < np.log(2) + 8 / shape[0]  # chance alone can cost a few nats


def test_units_and_origins_of_columns_do_not_matter(fitted):
    X, y, _ = curved(2000)
    scales, shifts = 10.0 ** np.array([-9, 9, 0, 3, -3, 20]), np.array([0, 50, -100, 0, 5, 0])
    model = AutoClassifier().fit((X + shifts) * scales, y)
    assert abs(model.score((T + shifts) * scales, T_LABELS) - fitted.score(T, T_LABELS)) < 0.01


@pytest.mark.parametrize("warp", [np.array, lambda X: np.exp(3 * X)], ids=["normal", "skewed"])
def test_two_of_40_columns_that_matter_only_together_are_found(warp):
    X = np.random.default_rng(0).normal(size=(2000, 40))
    X, y = warp(X), X[:, 5] * X[:, 30] > 0
    assert AutoClassifier().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.95


def test_a_narrow_band_is_found():
    X = np.random.default_rng(0).integers(200, size=(5000, 4))
    y = (X[:, 2] > 141) & (X[:, 2] < 146)
    assert AutoClassifier().fit(X[:4000], y[:4000]).score(X[4000:], y[4000:]) == 1


def test_columns_that_act_together_as_a_box_are_found():
    random = np.random.default_rng(0)
    X = random.integers([7, 24, 5, 5, 5], size=(3000, 5))
    day, hour = X[:, :2].T
    y = (day < 5) & ((hour == 8) | (hour == 17)) | (day == 6) & (hour > 11)
    assert AutoClassifier().fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.998


@pytest.mark.long
def test_a_few_of_very_many_columns_are_found():
    centres = np.zeros((2, 4000))
    centres[1, 100:110] = 1.2
    X, y, test, labels = split(np.random.default_rng(0), centres, [50, 50])
    assert LogisticRegression().fit(X, y).score(test, labels) < 0.8
    assert AutoClassifier().fit(X, y).score(test, labels) > 0.92


@pytest.mark.parametrize("n_words", [300, 2000])
@pytest.mark.long
def test_a_sparse_matrix_gives_the_dense_result(n_words):
    random = np.random.default_rng(0)
    usage = random.lognormal(0, 0.7, (3, n_words)) / np.arange(10, n_words + 10)
    y = random.integers(3, size=900)
    X = np.log1p(random.multinomial(30, (usage / usage.sum(1, keepdims=True))[y]))
    X[:, 0] = random.normal(5, 1, 900)  # one dense column, whose median is not 0
    dense, thin = (
        AutoClassifier().fit(form(X[:600]), y[:600]) for form in (np.array, sparse.csc_array)
    )
    chances = thin.predict_proba(sparse.coo_matrix(X[600:]))
    np.testing.assert_allclose(chances, dense.predict_proba(X[600:]), atol=1e-6)
    peer = LogisticRegression(max_iter=1000).fit(X[:600], y[:600]).score(X[600:], y[600:])
    assert np.mean(chances.argmax(1) == y[600:]) > peer - 0.02


def test_the_width_keeps_its_budget_however_many_classes(monkeypatch):
    monkeypatch.setattr(tabular, "MAX_WIDTH", 1000)
    random = np.random.default_rng(0)
    X, y, test, labels = split(random, 3 * random.normal(size=(120, 10)), [10] * 120, 10)
    model = AutoClassifier().fit(X, y)
    assert n_read_gates(model) <= 1000 - tabular.MAX_LINEAR_UNITS
    assert model.score(test, labels) > 0.95


@pytest.mark.slow
def test_200_classes_of_embeddings():
    random = np.random.default_rng(0)
    X, y, test, labels = split(random, 0.2 * random.normal(size=(200, 768)), [100] * 200, 10)
    X, test = ((x / np.linalg.norm(x, axis=1, keepdims=True)).astype("f2") for x in (X, test))
    model = AutoClassifier().fit(X, y)
    assert model.score(test, labels) >= 0.96
    assert n_read_gates(model) <= tabular.MAX_WIDTH


def test_more_classes_than_the_memory_holds_are_refused_before_the_search(monkeypatch):
    monkeypatch.setattr("sgai._utils.memory.available_bytes", lambda device: 10**8)
    with pytest.raises(InputError, match="init=auto for 1,000 classes needs about"):
        AutoClassifier().fit(curved(3000)[0], np.arange(3000) % 1000)


@pytest.mark.parametrize("n_features", [6, 600])
@pytest.mark.long
def test_rows_beyond_those_of_the_search_are_fitted_too(monkeypatch, n_features):
    monkeypatch.setattr(tabular, "search_size", lambda *_: 300)
    X, y, _ = curved(5000, n_features=n_features)
    if n_features > 6:
        y = (X.sum(1) > 0).astype(int)
    losses = []
    for scores in (600, 10**6):
        monkeypatch.setattr(tabular, "REFIT_SCORES", scores)
        model = AutoClassifier().fit(X[:3000], y[:3000])
        losses.append(log_loss(y[3000:], model.predict_proba(X[3000:])))
    assert losses[1] < 0.92 * losses[0]


def test_copied_rows_do_not_flatter_the_gates():
    random = np.random.default_rng(0)
    X, y, test, labels = split(random, 0.3 * random.normal(size=(3, 20)), [50] * 3)
    once, copied = (AutoClassifier().fit(X.repeat(n, 0), y.repeat(n)) for n in (1, 10))
    np.testing.assert_allclose(copied.predict_proba(test), once.predict_proba(test), atol=1e-4)
    assert copied.score(test, labels) > LogisticRegression().fit(X, y).score(test, labels) - 0.03


def test_a_rare_class_is_recalled_and_weights_raise_its_recall():
    centres = np.array([[0] * 10, [1] * 10])
    X, y, test, labels = split(np.random.default_rng(0), centres, [4000, 40])
    models = [AutoClassifier(class_weight=w).fit(X, y) for w in (None, "balanced")]
    plain, balanced = (recall_score(labels, model.predict(test)) for model in models)
    assert 0.4 <= plain < 0.85 <= balanced


@pytest.mark.long
def test_sample_weights_decide_between_rows_that_disagree():
    X, y, _ = curved(1000)
    labels, weights = np.r_[y[:500], 1 - y[500:]], np.repeat([1, 0.02], 500)
    assert AutoClassifier().fit(X, labels, weights).score(T, T_LABELS) > BEST - 0.07
    assert AutoClassifier().fit(X, labels, weights[::-1]).score(T, T_LABELS) < 1 - BEST + 0.07


def test_classes_of_one_or_two_rows_survive_cross_validation():
    random = np.random.default_rng(0)
    X, y = spheres(random, 3 * random.normal(size=(4, 6)), [100, 80, 2, 1])
    with pytest.warns(UserWarning, match="least populated"):
        assert cross_val_score(AutoClassifier(), X, y, cv=3, error_score="raise").min() > 0.9


@pytest.mark.parametrize(
    ("X", "y", "expected"),
    [
        ([[0.0], [1]], [0, 1], [0, 1]),
        ([[0.0], [0], [5], [5]], [0, 0, 1, 1], [0, 0, 1, 1]),
        (np.ones((30, 3)), [0] * 5 + [1] * 25, [1] * 30),
        (np.zeros((30, 900)), [0] * 5 + [1] * 25, [1] * 30),
    ],
)
def test_the_least_data_gives_the_evident_answer(X, y, expected):
    assert AutoClassifier().fit(X, y).predict(X).tolist() == expected


def test_gaps_in_an_array_get_their_columns_median():
    X, y, _ = curved(200)
    X[::3, 0], X[:, 5] = np.nan, np.nan
    model = AutoClassifier().fit(X, y)
    # 133 values have a middle one, which is one row's cell.
    filled = [np.sort(X[:, 0])[66:68].mean(), *np.median(X[:, 1:5], 0), 0]
    np.testing.assert_allclose(model.encode(np.full((1, 6), np.nan)), [filled])
    assert np.isnan(X[0, 0])
    with pytest.raises(ValueError, match="infinity"):
        model.predict(np.full((1, 6), np.inf))


def test_far_values_that_mark_a_class_are_learnt():
    random = np.random.default_rng(0)
    X, y = random.uniform(5, 100, (2000, 2)), np.arange(2000) < 60
    X[:20, 0] = random.uniform(1e4, 2e4, 20)
    assert AutoClassifier().fit(X, y).predict([[1.5e4, 50], [50, 50]]).tolist() == [True, False]


@pytest.mark.parametrize(("placeholder", "share"), [(-99999, 0.15), (9999, 0.002), (1e25, 0.03)])
@pytest.mark.long
def test_a_placeholder_does_not_spoil_its_column(placeholder, share):
    X, y, _ = curved(2000)
    X[np.random.default_rng(1).random(2000) < share, :1] = placeholder
    assert AutoClassifier().fit(X, y).score(T, T_LABELS) > BEST - 0.03


@pytest.mark.long
def test_a_row_of_placeholders_does_not_spoil_wide_data():
    random = np.random.default_rng(0)
    X, y, test, labels = split(random, 0.13 * random.normal(size=(2, 600)), [150, 150])
    clean = AutoClassifier().fit(X, y).score(test, labels)
    X[0] = 9999
    assert AutoClassifier().fit(X, y).score(test, labels) > clean - 0.02 > 0.9


@pytest.mark.parametrize("dtype", ["boolean", "Int64", "string", "category"])
def test_labels_keep_their_type(dtype):
    X, y, _ = curved(40)
    labels = pd.Series(y).astype(dtype)
    assert repr(AutoClassifier().fit(X, labels).classes_.tolist()) == repr(
        sorted({*labels.tolist()})
    )


def test_a_failed_fit_leaves_no_old_network_behind():
    X, y, _ = curved(40)
    for model in (AutoClassifier().fit(X, y), SlabClassifier().fit(X, y)):
        with pytest.raises(InputError, match="negative"):
            model.fit(X, y + 5, -np.ones(40))
        with pytest.raises(NotFittedError):
            model.predict(X)


def test_values_beyond_float32_are_refused(fitted):
    with pytest.raises(InputError, match="beyond ±1e30"):
        AutoClassifier().fit([[1e39], [np.nan]], [0, 1])
    with pytest.raises(InputError, match="beyond ±1e30"):
        fitted.predict(sparse.csr_array(np.full((1, 6), -1e308)))


def test_a_terminal_shows_its_progress(monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr("sgai._utils.progress.tqdm", partial(tqdm, file=screen, mininterval=0))
    AutoClassifier().fit(*curved(100)[:2])
    assert "searching" in screen.getvalue()
    assert " 25/110" in screen.getvalue()


def test_the_slab_classifier_points_here():
    with pytest.raises(InputError, match=r"use sgai\.AutoClassifier"):
        SlabClassifier(init="auto", readout="blend").fit(*curved(50)[:2])


@pytest.mark.real_data
@pytest.mark.parametrize(("name", "floor"), [("diabetes", 0.72), ("segment", 0.96)])
def test_100_columns_of_noise_cost_under_2_points(name, floor):
    folder, random = f"{os.environ['SGAI_DATA_DIR']}/tables/{name}", np.random.default_rng(0)
    frames = [pd.read_csv(f"{folder}/{part}.csv") for part in ("train", "test")]
    y, labels = (frame.pop("target") for frame in frames)
    noisy = [np.c_[frame, random.normal(size=(len(frame), 100))] for frame in frames]
    clean, worse = (AutoClassifier().fit(X, y).score(test, labels) for X, test in (frames, noisy))
    assert clean > floor
    assert worse > clean - 0.02
