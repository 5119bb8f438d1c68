"""Updates of a head whose earlier rows are gone."""

import pickle

import numpy as np
import pytest
import torch
from helpers import blobs
from sklearn.preprocessing import normalize

import sgai
from sgai import EmbeddingClassifier
from sgai.methods.embedding.carry_over import synthetic_rows
from sgai.prediction.update import update_file

RANDOM = np.random.default_rng(0)
CENTRES, SCALES = 0.3 * RANDOM.normal(size=(10, 64)), np.geomspace(2, 0.5, 64)


def draw(size):
    """Rows of unequal spread, as real embeddings are: Gaussian draws would not calibrate a head."""
    y = np.arange(10 * size) % 10
    spreads = np.exp(0.3 * RANDOM.normal(size=(len(y), 1)))
    return 1 + CENTRES[y] + spreads * SCALES * RANDOM.normal(size=(len(y), 64)), y


(X, Y), (T, TRUTH) = draw(120), draw(500)
ORDER = np.arange(len(Y))


def scores(head):
    chances = head.predict_proba(T)
    is_flagged = head.score_samples(T) < np.quantile(head._state.head.thresholds, 0.05)
    return (chances.argmax(1) == TRUTH).mean(), chances.max(1).mean(), is_flagged.mean()


@pytest.fixture(scope="module")
def whole():
    return scores(EmbeddingClassifier().fit(X, Y))


@pytest.mark.parametrize(
    "parts",
    [Y // 4, ORDER // 400, ORDER >= 50, ORDER == 0, np.maximum(ORDER - 1196, 0)],
    ids=["classes", "batches", "few first", "one more", "single rows"],
)
def test_a_head_that_is_stored_between_updates_stays_accurate_and_calibrated(whole, parts):
    head = EmbeddingClassifier()
    for part in np.unique(parts):
        head = pickle.loads(pickle.dumps(head.partial_fit(X[parts == part], Y[parts == part])))
    accuracy, confidence, flagged = scores(head)
    assert accuracy > whole[0] - 0.015
    assert abs(confidence - accuracy) < 0.06
    assert 0.025 < flagged < 0.08


def test_rows_that_are_given_again_do_not_flatter_the_head():
    head = EmbeddingClassifier().fit(X[:100], Y[:100])
    before = scores(head)
    _, confidence, flagged = scores(head.partial_fit(X[:100], Y[:100]))
    assert confidence < before[1] + 0.1
    assert flagged < 0.25


def test_synthetic_rows_have_the_classes_means_and_covariances():
    X, y = blobs(sizes=(90, 50, 8), n_features=48, decay=0.95)
    moments = EmbeddingClassifier().fit(X, y)._state.statistics.moments
    rows, labels = (tensor.numpy() for tensor in synthetic_rows(moments, 100, 0))
    for k in range(3):
        real, made_up = normalize(X[y == k]), rows[labels == k]
        np.testing.assert_allclose(made_up.mean(0), real.mean(0), atol=1e-5)
        assert np.linalg.norm(np.cov(made_up.T) - np.cov(real.T)) < 0.03 * np.linalg.norm(
            np.cov(real.T)
        )


def test_removed_noisy_classes_leave_nearly_the_accuracy_of_a_fit_without_them(tmp_path, whole):
    noise = np.random.default_rng(1).normal(size=(1200, 64)) / SCALES
    head = EmbeddingClassifier().fit(np.r_[X, noise], np.r_[Y, 10 + np.arange(1200) % 10])
    assert head.score(T, TRUTH) < whole[0] - 0.02
    removed = [str(k) for k in range(10, 20)]
    update_file(sgai.save(head, tmp_path), None, tmp_path / "new", removed)
    chances = sgai.load(tmp_path / "new")(torch.tensor(T).float()).detach().softmax(1).numpy()
    accuracy = (chances.argmax(1) == TRUTH).mean()
    assert accuracy > whole[0] - 0.01
    assert abs(chances.max(1).mean() - accuracy) < 0.1


@pytest.mark.filterwarnings("ignore:class .* has only 1 training row")
@pytest.mark.parametrize("sizes", [(1, 1, 1), (2, 1, 1), (6, 6, 1)])
def test_a_head_of_very_few_rows_takes_updates(sizes):
    rows = np.eye(8)[:4, None] + 0.05 * np.random.default_rng(0).normal(size=(4, 8, 8))
    head = EmbeddingClassifier()
    for k, own in [
        *((k, rows[k, :n]) for k, n in enumerate(sizes)),
        (0, rows[0, :1]),
        (3, rows[3]),
    ]:
        head = pickle.loads(pickle.dumps(head.partial_fit(own, [k] * len(own))))
        assert np.isfinite(head.predict_proba(rows[:, -1])).all()
    assert head.predict(rows[:, -1]).tolist() == [0, 1, 2, 3]
