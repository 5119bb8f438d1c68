import pickle

import numpy as np
import pytest
import torch
from helpers import blobs, spheres
from scipy.sparse import csr_array
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import check_estimator

import sgai
from sgai import EmbeddingClassifier
from sgai._utils.devices import CPU
from sgai.core.source import RowSource
from sgai.geometry.moments import Moments
from sgai.methods.embedding.head import fit_head
from sgai.methods.embedding.layers import apply_head
from sgai.methods.embedding.subspaces import Settings


def task(sizes, n_features=48, apart=0.4, seed=0):
    """Training rows of these class sizes, and 3,000 balanced test rows."""
    random = np.random.default_rng(seed)
    centres = apart * random.normal(size=(len(sizes), n_features))
    test_sizes = [3000 // len(sizes)] * len(sizes)
    return *spheres(random, centres, sizes), *spheres(random, centres, test_sizes)


def naive_distances(X, y, T, alpha, gamma, rank):
    """The formula of docs/method.md in float64, straight from the rows."""
    X, T = normalize(X), normalize(T)
    groups = [X[y == k] for k in np.unique(y)]
    centred = np.concatenate([rows - rows.mean(0) for rows in groups])
    pooled = centred.T @ centred / (len(X) - len(groups))
    shrunk = (1 - alpha) * pooled + alpha * np.trace(pooled) / len(pooled) * np.eye(len(pooled))
    whiten = np.linalg.cholesky(np.linalg.inv(shrunk))
    delta = np.trace(whiten.T @ pooled @ whiten) / len(pooled)
    distances = []
    for rows in groups:
        _, s, V = np.linalg.svd((rows - rows.mean(0)) @ whiten, full_matrices=False)
        e, u = gamma * s[:rank] ** 2 / (len(rows) - 1), (T - rows.mean(0)) @ whiten
        d = ((u**2).sum(1) - (u @ V[:rank].T) ** 2 @ (e / (e + delta))) / delta
        distances.append(d * len(rows) / (len(rows) + 1))
    return np.stack(distances, 1)


def test_it_passes_scikit_learns_checks():
    check_estimator(EmbeddingClassifier(), on_skip=None)


@pytest.mark.parametrize("settings", [(0.3, 0.1, 4), (0.95, 1.0, 32), (0.1, 0.0, 8)])
def test_the_distances_are_those_of_a_naive_twin(settings):
    X, y = blobs(sizes=(900, 80, 4), n_features=20, decay=0.9)  # the first outgrows its spare rows
    learnt, T = EmbeddingClassifier().partial_fit(X, y)._state, X[:50] + 0.3
    network = fit_head(learnt.statistics, learnt.totals, Settings(*settings)).network
    found = network.scores.distances(network[:2](torch.tensor(T).float()))
    np.testing.assert_allclose(found.detach(), naive_distances(X, y, T, *settings), rtol=3e-3)


def test_without_directions_or_shrinkage_it_is_linear_discriminant_analysis():
    X, y = blobs(sizes=(200, 200, 200), decay=1)
    learnt = EmbeddingClassifier().partial_fit(X, y)._state
    network = fit_head(learnt.statistics, learnt.totals, Settings(0, 0, 1)).network
    T = normalize(np.random.default_rng(1).normal(size=(500, 12)))
    expected = LinearDiscriminantAnalysis().fit(normalize(X), y).predict(T)
    assert (apply_head(network, torch.tensor(T)).argmax(1).numpy() == expected).mean() > 0.99


def test_moments_that_come_in_parts_are_those_of_all_rows():
    X, y = blobs(sizes=(700, 30, 2), n_features=60, decay=0.85)
    moments = Moments.empty(60).for_classes(torch.full((3,), -1))
    for rows in np.array_split(np.arange(len(y)), 7):
        moments = moments.with_rows(
            RowSource(torch.tensor(X[rows]).float(), CPU), torch.tensor(y[rows])
        )
    centred = [X[y == k] - X[y == k].mean(0) for k in range(3)]
    np.testing.assert_allclose(moments.means, [X[y == k].mean(0) for k in range(3)], atol=1e-5)
    np.testing.assert_allclose(moments.scatter, sum(C.T @ C for C in centred), atol=2e-3)
    for factors, C in zip(moments.factors.numpy(), centred, strict=True):
        np.testing.assert_allclose(factors.T @ factors, C.T @ C, atol=0.02)


@pytest.mark.parametrize("by", ["classes", "rows"])
def test_partial_fit_ends_where_fit_does(by):
    X, y, T, t = task([150] * 20)
    whole, model = EmbeddingClassifier().fit(X, y), EmbeddingClassifier()
    for part in reversed(range(20)):  # a new class may sort before the old ones
        rows = (y if by == "classes" else np.arange(len(y)) % 20) == part
        model.partial_fit(X[rows], y[rows])
    assert (model.predict(T) == whole.predict(T)).mean() > 0.95
    assert abs(model.score(T, t) - whole.score(T, t)) < 0.01


def test_its_state_does_not_grow_with_the_rows():
    X, y, *_ = task([2000] * 3, n_features=16)
    model = EmbeddingClassifier().partial_fit(X[:30], y[:30])
    size = len(pickle.dumps(model))
    assert len(pickle.dumps(model.partial_fit(X[30:], y[30:]))) < 1.05 * size


def test_a_class_that_comes_later_with_five_rows_is_not_taken_for_a_rare_one():
    X, y, T, t = task([5, *[200] * 5], apart=0.6)
    later = EmbeddingClassifier().fit(X[y > 0], y[y > 0]).partial_fit(X[y == 0], y[y == 0])
    rare = EmbeddingClassifier().fit(X, y)
    balanced = EmbeddingClassifier(class_weight="balanced").fit(X, y)
    recalls = [model.score(T[t == 0], t[t == 0]) for model in (later, balanced, rare)]
    assert min(recalls[:2]) > max(0.75, recalls[2] + 0.05)


@pytest.mark.parametrize("rows", [5, 100])
def test_the_probabilities_are_calibrated_and_a_threshold_flags_its_share(rows):
    X, y, T, t = task([rows] * 60, n_features=128, apart=0.33)
    model = EmbeddingClassifier().fit(X, y)
    assert 0.3 < model.score(T, t) < 0.95
    assert abs(model.predict_proba(T).max(1).mean() - model.score(T, t)) < 0.06
    threshold = np.quantile(model._state.head.thresholds, 0.1)
    assert 0.06 < (model.score_samples(T) < threshold).mean() < 0.16


def test_copies_of_rows_do_not_flatter_the_held_out_scores():
    X, y, T, t = task([20] * 10, n_features=128, apart=0.2)
    model = EmbeddingClassifier().fit(X.repeat(3, 0), y.repeat(3))
    assert abs(model.predict_proba(T).max(1).mean() - model.score(T, t)) < 0.1
    assert (model.score_samples(T) < np.quantile(model._state.head.thresholds, 0.05)).mean() < 0.15


def test_the_probabilities_follow_the_classes_sizes():
    X, y, *_ = task([1800, 200], n_features=8, apart=0.1)
    assert EmbeddingClassifier().fit(X, y).predict_proba(X)[:, 1].mean() == pytest.approx(
        0.1, abs=0.02
    )


def test_rows_of_an_unseen_class_score_lower():
    X, y, T, t = task([50] * 6, apart=1)
    scores = EmbeddingClassifier().fit(X[y > 0], y[y > 0]).score_samples(T)
    assert roc_auc_score(t > 0, scores) > 0.98


def test_it_takes_directions_where_classes_differ_only_in_shape():
    X, y = blobs(sizes=(400, 400, 400), n_features=30, decay=0.75)
    X = X - np.stack([X[y == k].mean(0) for k in range(3)])[y] + 1
    model = EmbeddingClassifier().fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.95
    assert model.ranks_.min() >= 8


def test_only_the_direction_of_a_row_counts_however_it_is_stored():
    X, y, T, _ = task([30] * 3)
    expected = EmbeddingClassifier().fit(X, y).predict_proba(T)
    lengths = 10.0 ** np.random.default_rng(0).integers(-25, 25, (len(X), 1))
    for rows in (X * lengths, (X * lengths).astype("f4"), csr_array(X)):
        np.testing.assert_allclose(
            EmbeddingClassifier().fit(rows, y).predict_proba(T), expected, atol=0.01
        )


@pytest.mark.parametrize("copies", [1, 3])
def test_classes_of_one_distinct_row_are_told_apart(copies):
    X, y = np.r_[np.eye(4), np.zeros((1, 4))].repeat(copies, 0), np.arange(5).repeat(copies)
    model = EmbeddingClassifier().fit(X, y)
    assert model.predict(X + 0.01 * X[::-1] * X.any(1, keepdims=True)).tolist() == y.tolist()


def test_a_class_that_is_only_named_has_no_probability():
    X, y, T, _ = task([20, 20])
    model = EmbeddingClassifier().partial_fit(X, 2 * y, classes=[0, 1, 2])
    assert (model.classes_.tolist(), model.ranks_[1]) == ([0, 1, 2], 0)
    np.testing.assert_allclose(model.predict_proba(T)[:, ::2].sum(1), 1)


def test_a_call_that_fails_changes_nothing():
    X, y, T, _ = task([20, 20])
    model = EmbeddingClassifier().fit(X, y)
    before = model.predict_proba(T)
    for rows, labels in [(X[:, 1:], y), (X * np.nan, y), (X, y.astype(str)), (X, y + 0.5)]:
        with pytest.raises(ValueError, match=r"features|NaN|Mix|continuous"):
            model.partial_fit(rows, labels)
    np.testing.assert_array_equal(model.predict_proba(T), before)


def test_too_many_features_are_refused_at_once():
    with pytest.raises(ValueError, match="suits dense embeddings"):
        EmbeddingClassifier().fit(csr_array((4, 10**6)), [0, 0, 1, 1])


def test_its_file_gives_the_same_probabilities(tmp_path):
    X, y, T, _ = task([40] * 4)
    model = EmbeddingClassifier().fit(X, y)
    logits = sgai.load(sgai.save(model, tmp_path))(torch.tensor(T).float())
    np.testing.assert_allclose(logits.softmax(1).detach(), model.predict_proba(T), atol=1e-4)


@pytest.mark.filterwarnings("ignore:class .* has only 1 training row")
@pytest.mark.parametrize("sizes", [(20, 20, 20), (25, 25, 3)])
def test_few_long_rows_are_fitted_in_their_span_with_the_same_result(sizes, monkeypatch, tmp_path):
    random, y = np.random.default_rng(0), np.arange(3).repeat(sizes)
    centres = 0.4 * random.normal(size=(4, 128))
    X, new = (
        centres[y] + random.normal(size=(len(y), 128)),
        centres[[0, 1, 2, 3] * 5] + random.normal(size=(20, 128)),
    )
    square = sgai.EmbeddingClassifier().fit(X, y)
    monkeypatch.setattr("sgai.geometry.moments.MAX_SQUARE_FEATURES", 64)
    model = pickle.loads(pickle.dumps(sgai.EmbeddingClassifier().fit(X, y)))
    assert len(model.network_.whiten.directions) < len(y)
    np.testing.assert_allclose(model.predict_proba(new), square.predict_proba(new), atol=2e-3)
    np.testing.assert_allclose(model.score_samples(new), square.score_samples(new), rtol=1e-3)
    # No stored vector is a row less its class's mean.
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    centred = unit - np.array([unit[y == k].mean(0) for k in range(3)])[y]
    assert cosine_similarity(model._state.statistics.moments.scatter, centred).max() < 0.8
    # The root turns into a square once the rows are many.
    more = np.arange(80) % 4
    model.partial_fit(centres[more] + random.normal(size=(80, 128)), more)
    assert hasattr(model.network_.whiten, "weight")
    assert model.score(new, [0, 1, 2, 3] * 5) > 0.9
