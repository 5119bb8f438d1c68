"""The geometry of one layer's inputs, against torch's layers and scikit-learn."""

import numpy as np
import pytest
import torch
from helpers import blobs
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch import nn

from sgai.geometry import whitening
from sgai.geometry.receptive_fields import mean_fields, receptive_fields
from sgai.geometry.whitening import discriminants, supervised_components
from sgai.methods.layerwise.directions import class_lines


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Conv1d(4, 6, 3, stride=2, groups=2), (4, 9)),
        (lambda: nn.Conv1d(2, 3, 4, padding="same"), (2, 7)),
        (lambda: nn.Conv2d(3, 6, (2, 3), (2, 1), (1, 2), (2, 1), groups=3), (3, 7, 6)),
        (lambda: nn.Conv2d(2, 5, 3, padding=1, padding_mode="reflect"), (2, 4, 5)),
        (lambda: nn.Conv3d(2, 4, 2, padding=(1, 0, 1), padding_mode="circular"), (2, 3, 4, 3)),
        (lambda: nn.Linear(5, 3), (4, 5)),
    ],
)
def test_fields_times_weights_are_the_layers_outputs(make, shape):
    layer, inputs = make().requires_grad_(False), torch.randn(3, *shape)
    outputs = layer(inputs) if isinstance(layer, nn.Linear) else layer(inputs).movedim(1, -1)
    outputs = outputs.flatten(1, -2)  # (rows, positions, units)
    fields, owners = receptive_fields(layer, inputs, 10**4, torch.Generator())
    weight = layer.weight.flatten(1).unflatten(0, (fields.shape[1], -1))
    ours = torch.einsum("mgd,gud->mgu", fields, weight).flatten(1) + layer.bias
    for row in range(3):
        torch.testing.assert_close(ours[owners == row].sort(0)[0], outputs[row].sort(0)[0])
        torch.testing.assert_close(
            mean_fields(layer, inputs)[row], fields[owners == row].mean(0).flatten()
        )


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_whitening_divides_by_the_root_of_eigenvalue_plus_floor(scale):
    X, _ = blobs()
    values = np.linalg.eigvalsh(np.cov(X.T, bias=True))[::-1]
    rows = torch.tensor(X).float() * scale
    white = whitening.fit_whitening(rows, 0.3)(rows)
    expected = np.diag(values / (values + 0.3 * values.mean()))
    np.testing.assert_allclose(np.cov(white.T, bias=True), expected, atol=1e-4)


def test_a_sketch_whitens_wide_rows_of_low_rank_alike(monkeypatch):
    rows = torch.tensor(blobs()[0]).float() @ torch.randn(12, 90)
    exact = whitening.fit_whitening(rows, 0.3)
    monkeypatch.setattr(whitening, "MAX_DIMENSIONS", 20)
    torch.testing.assert_close(whitening.fit_whitening(rows, 0.3), exact, atol=1e-4, rtol=0)


def test_discriminants_are_fishers(monkeypatch):
    monkeypatch.setattr(whitening, "SHRINKAGE", 0)
    X, y = blobs()
    theirs = LinearDiscriminantAnalysis(solver="eigen").fit(X, y).scalings_[:, :2].T
    ours = discriminants(torch.tensor(X), torch.tensor(y)).numpy()
    cosines = (ours * theirs).sum(1) / np.linalg.norm(theirs, axis=1)
    np.testing.assert_allclose(abs(cosines), 1, atol=1e-6)


def test_supervised_components_put_a_weak_direction_first_if_the_classes_differ_along_it():
    rows, offsets = torch.randn(4000, 4) * torch.tensor([1, 3, 2, 0.5]), torch.eye(4)[3:]
    for given, order in ((offsets, [3, 1, 2]), (offsets[:0], [1, 2, 0])):
        found = supervised_components(rows, given, 3)
        torch.testing.assert_close(found, torch.eye(4)[order], atol=0.05, rtol=0)


@pytest.mark.parametrize("clustered", [False, True])
def test_each_class_gets_the_line_that_its_rows_lie_on(clustered):
    planted, labels = torch.linalg.qr(torch.randn(9, 3)).Q.T, torch.arange(600) % 3
    rows = planted[labels] * torch.randn(600, 1) + 0.02 * torch.randn(600, 9)
    lines = class_lines(rows, labels, 3, clustered=clustered)
    assert (lines * planted).sum(1).abs().min() > 0.999
