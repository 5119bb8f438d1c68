"""A network's confusion and reliability, against scikit-learn."""

import numpy as np
import pytest
import torch
from helpers import blobs, build
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix

from sgai.data.dataset import Rows
from sgai.training.scores import evaluate


@pytest.mark.parametrize("sizes", [(900, 1400), (900, 700, 600, 100)])
def test_confusion_and_reliability_are_scikit_learns(sizes):
    X, y = blobs(sizes=sizes, n_features=2)
    X += np.random.default_rng(0).normal(size=X.shape)
    network = build(X, y, readout="ridge")
    rows = Rows(torch.tensor(X).float(), torch.tensor(y))
    scores = evaluate(network, rows)
    probabilities = network(rows.features).detach().double().softmax(1).numpy()
    predicted = probabilities.argmax(1)

    matrix = confusion_matrix(y, predicted)
    assert (matrix != matrix.T).any()
    assert scores.confusion == {cell: n for cell, n in np.ndenumerate(matrix) if n}

    if len(sizes) == 2:
        shares, means = calibration_curve(y, probabilities[:, 1], n_bins=10)
    else:
        shares, means = calibration_curve(predicted == y, probabilities.max(1), n_bins=10)
    counts, events, sums = scores.reliability[scores.reliability[:, 0] > 0].numpy().T
    assert len(counts) > 5
    assert counts.sum() == len(y)
    np.testing.assert_allclose(events / counts, shares)
    np.testing.assert_allclose(sums / counts, means, atol=1e-5)
