"""A sparse matrix gives the dense result, and is never dense as a whole."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from sgai import SlabClassifier, SubspaceClassifier
from sgai.core.source import SparseSource

CHUNK_ROWS = 25


def documents(n_words):
    random = np.random.default_rng(0)
    usage = random.lognormal(0, 0.6, (3, n_words)) / np.arange(10, n_words + 10)
    y = np.arange(360) % 3
    counts = random.multinomial(40, (usage / usage.sum(1, keepdims=True))[y])
    return counts / np.linalg.norm(counts, axis=1, keepdims=True), y


@pytest.mark.parametrize(
    "estimator",
    [
        SlabClassifier(),
        SlabClassifier(readout="gaussian", rank=4),
        SlabClassifier(rank=4, standardize=True),
        SubspaceClassifier(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("n_words", [60, 500], ids=["tall", "wide"])
@pytest.mark.parametrize("weights", [None, np.linspace(0.5, 2, 300)], ids=["plain", "weighted"])
def test_the_result_is_the_dense_one(monkeypatch, estimator, n_words, weights):
    monkeypatch.setattr("sgai.core.source.CHUNK_BYTES", CHUNK_ROWS * 8 * n_words)
    X, y = documents(n_words)
    dense = clone(estimator).fit(X[:300], y[:300], weights)
    ours = clone(estimator).fit(sparse.coo_matrix(X[:300]), y[:300], weights)
    assert ours.ranks_.tolist() == dense.ranks_.tolist()
    expected = dense.decision_function(X[300:])
    found = ours.decision_function(sparse.csc_array(X[300:]))
    np.testing.assert_allclose(found, expected, atol=2e-3 * abs(expected).max())


@pytest.mark.parametrize("options", [{}, {"rank": 4}, {"readout": "gaussian"}])
def test_only_one_chunk_is_dense_at_a_time(monkeypatch, options):
    monkeypatch.setattr("sgai.core.source.CHUNK_BYTES", CHUNK_ROWS * 8 * 500)
    sizes, stored = [], SparseSource.stored
    monkeypatch.setattr(
        SparseSource, "stored", lambda s, at: sizes.append(len(at)) or stored(s, at)
    )
    X, y = documents(500)
    assert SlabClassifier(**options).fit(X := sparse.csr_array(X), y).score(X, y) > 0.9
    assert max(sizes) == CHUNK_ROWS
