"""The heads that people fit on embeddings today, each with its grid of settings."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy.linalg
from sklearn.covariance import LedoitWolf
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import euclidean_distances
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

Scorer = Callable[[np.ndarray], np.ndarray]  # rows of unit length to (n, classes) scores
Path = Callable[[np.ndarray, np.ndarray, Sequence], Iterator[Scorer]]  # one for each setting

RANDOM_UNITS = 5000
ENOUGH_VALIDATION_ROWS = 1500  # as for sgai's own head


def probe(X: np.ndarray, y: np.ndarray, settings: Sequence) -> Iterator[Scorer]:
    for is_standardized, C in settings:
        model = LogisticRegression(C=C / X.shape[1] if is_standardized else C, max_iter=500)
        yield make_pipeline(StandardScaler(with_std=is_standardized), model).fit(X, y).predict_proba


def nearest_mean(X: np.ndarray, y: np.ndarray, settings: Sequence) -> Iterator[Scorer]:
    means = class_means(X, y)
    for is_cosine in settings:
        M = normalize(means) if is_cosine else means
        yield lambda T, M=M: T @ M.T - (M**2).sum(1) / 2


def shrinkage_lda(X: np.ndarray, y: np.ndarray, settings: Sequence) -> Iterator[Scorer]:
    for shrinkage in settings:
        yield LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage).fit(X, y).predict_proba


def random_layer(X: np.ndarray, y: np.ndarray, settings: Sequence) -> Iterator[Scorer]:
    """Random ReLU units and ridge, as in RanPAC (McDonnell et al., 2023)."""
    weights = np.random.default_rng(0).standard_normal((X.shape[1], RANDOM_UNITS), np.float32)
    H, targets = np.maximum(X @ weights, 0), np.eye(y.max() + 1, dtype=np.float32)[y]
    is_dual = len(H) < RANDOM_UNITS
    gram, right = (H @ H.T, targets) if is_dual else (H.T @ H, H.T @ targets)
    for penalty in settings:
        factor = scipy.linalg.cho_factor(gram + penalty * np.eye(len(gram)))
        solved = scipy.linalg.cho_solve(factor, right)
        output = H.T @ solved if is_dual else solved
        yield lambda T, output=output: np.maximum(T @ weights, 0) @ output


PEERS: dict[str, tuple[Path, list]] = {
    "Logistic probe": (probe, [(s, C) for s in (False, True) for C in (1, 10, 100, 1000, 10_000)]),
    "Nearest class mean": (nearest_mean, [False, True]),
    "Shrinkage LDA": (shrinkage_lda, [0.01, 0.03, 0.1, 0.3, 0.55, 0.8, 0.95]),
    "Random layer and ridge": (random_layer, [0.1, 1, 10, 100, 1000, 10_000]),
}


def tuned(name: str, X: np.ndarray, y: np.ndarray) -> Scorer:
    """With the setting of the best validation accuracy, fitted again on all rows."""
    path, settings = PEERS[name]
    hits, n_held = np.zeros(len(settings)), 0
    for fitted, held in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        scorers = path(X[fitted], y[fitted], settings)
        hits += [(scorer(X[held]).argmax(1) == y[held]).sum() for scorer in scorers]
        if (n_held := n_held + len(held)) >= ENOUGH_VALIDATION_ROWS:
            break
    return next(path(X, y, [settings[hits.argmax()]]))


def class_means(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.stack([X[y == k].mean(0) for k in range(y.max() + 1)])


def mahalanobis(X: np.ndarray, y: np.ndarray, T: np.ndarray) -> np.ndarray:
    """Minus the distance from the nearest class mean, under Ledoit and Wolf's pooled covariance."""
    means = class_means(X, y)
    root = np.linalg.cholesky(LedoitWolf(assume_centered=True).fit(X - means[y]).precision_)
    return -euclidean_distances(T @ root, means @ root).min(1)
