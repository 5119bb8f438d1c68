"""The solvers behind init=auto, against scikit-learn's and against known values."""

import numpy as np
import pytest
import torch
from helpers import blobs
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from sgai.core.source import RowSource
from sgai.core.target import CrossEntropy, Target
from sgai.linear.calibration import blend
from sgai.linear.descent import Dense, Sparse, Streamed
from sgai.linear.losses import MARGIN, cholesky, fit_by_gram, fit_by_sketch, squared_hinge

X, Y = blobs(sizes=(100, 100, 100), decay=0.95)
X = (X - X.mean(0)) / 2
WEIGHTS = np.random.default_rng(0).uniform(0.2, 2, len(Y))
SCALES, PENALTIES = np.linspace(0.3, 3, 12), [0.5, 20.0]


def tensor(values):
    return torch.tensor(values, dtype=torch.float32)


@pytest.fixture
def converged(monkeypatch):
    for name in ("SKETCH_STEPS", "GRAM_STEPS"):
        monkeypatch.setattr(f"sgai.linear.losses.{name}", 300)
    monkeypatch.setattr("sgai.linear.descent.TOLERANCE", 0)


def solved(kind):
    loss = kind(Target.of(Y, len(Y)), tensor(WEIGHTS))
    loss.offset = torch.zeros(3, 1)  # as scikit-learn's, with no intercept
    arguments = Dense(tensor(X.T)), loss, tensor(SCALES), tensor(PENALTIES)
    if kind is squared_hinge:
        return fit_by_gram(*arguments, tensor((X.T * WEIGHTS) @ X)).numpy()
    return fit_by_sketch(*arguments, torch.zeros(3, 12), torch.Generator().manual_seed(0)).numpy()


@pytest.mark.usefixtures("converged")
def test_softmax_regression_is_scikit_learns():
    for penalty, ours in zip(PENALTIES, solved(CrossEntropy), strict=True):
        peer = LogisticRegression(C=1 / penalty, fit_intercept=False, tol=1e-10, max_iter=5000)
        expected = peer.fit(X * SCALES, Y, WEIGHTS).coef_ * SCALES
        np.testing.assert_allclose(ours, expected, atol=5e-3)


@pytest.mark.usefixtures("converged")
def test_the_squared_hinge_is_liblinears():
    for penalty, ours in zip(PENALTIES, solved(squared_hinge), strict=True):
        peer = LinearSVC(C=0.5 / penalty, fit_intercept=False, dual=False, tol=1e-10)
        expected = MARGIN * peer.fit(X * SCALES, Y, WEIGHTS).coef_ * SCALES
        np.testing.assert_allclose(ours, expected, atol=5e-3)


def test_a_gram_matrix_that_rounding_made_indefinite_still_gets_a_factor():
    gram = torch.tensor([[1.0, 1.001], [1.001, 1.0]])
    factor = cholesky(gram, torch.zeros(2))
    torch.testing.assert_close(factor @ factor.T, gram, atol=0.02, rtol=0)


def test_all_designs_give_the_same_products():
    random = np.random.default_rng(0)
    values = (random.normal(size=(2500, 7)) * (random.random((2500, 7)) < 0.3)).astype("f")
    means, centred = tensor(values.mean(0)), values.astype(float) - values.mean(0)
    weights, residuals = random.normal(size=(4, 7)), random.normal(size=(4, 2500))
    for design in (
        Dense(tensor(centred.T)),
        Sparse(sparse.csr_array(values), means),
        Streamed(RowSource(tensor(values), torch.device("cpu")), lambda rows: rows - means),
    ):
        np.testing.assert_allclose(design.scores(tensor(weights)), weights @ centred.T, atol=1e-4)
        np.testing.assert_allclose(design.sums(tensor(residuals)), residuals @ centred, atol=1e-3)
        np.testing.assert_allclose(design.at(torch.tensor([9, 2])), centred[[9, 2]].T, atol=1e-6)


def test_a_blend_recovers_the_gains_and_offsets_that_made_the_labels():
    random = np.random.default_rng(0)
    scores, offsets = random.normal(size=(4, 3, 30_000)), np.array([0.5, 0, -0.5])
    logits = 2 * scores[0] + 0.5 * scores[1] + offsets[:, None]
    labels = (logits + random.gumbel(size=logits.shape)).argmax(0)
    scores[3] -= logits  # it would need a negative gain
    found = blend(tensor(scores), Target.of(labels, len(labels)), torch.ones(30_000))
    np.testing.assert_allclose(found.gains, [2, 0.5, 0, 0], atol=0.07)
    np.testing.assert_allclose(found.offsets, offsets, atol=0.07)
    assert found.gains.min() >= 0
