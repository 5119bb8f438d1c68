import numpy as np
import pytest
import torch
import twin
from helpers import blobs

import sgai
from sgai._utils.errors import InputError
from sgai.geometry.solvers import svd
from sgai.geometry.subspace import subspace_distances


@pytest.mark.parametrize("seed", range(20))
def test_spectra_equal_the_twin(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(3, 90, size=random.integers(2, 6))
    X, y = blobs(seed, sizes, n_features=random.integers(2, 30))
    tau = random.uniform(0.3, 0.99)
    geometry = sgai.fit_geometry(X, y, tau, solver="svd")
    for ours, expected in zip(geometry.spectra, twin.spectra(X, y, tau), strict=True):
        np.testing.assert_allclose(ours.mean, expected.mean, atol=1e-12)
        np.testing.assert_allclose(ours.scales, expected.sigma, rtol=1e-9)
        overlap = np.abs(ours.directions.numpy() @ expected.V.T)
        np.testing.assert_allclose(overlap, np.eye(ours.rank), atol=1e-7)


@pytest.mark.parametrize("lam", [0, 1, 2.5])
def test_subspace_distances_equal_the_twin(lam):
    (X, y), (T, _) = blobs(), blobs(seed=1)
    ours = subspace_distances(sgai.fit_geometry(X, y), torch.tensor(T))
    expected = twin.distances(twin.spectra(X, y, 0.9), T, lam)
    np.testing.assert_allclose(ours.total(lam), expected, rtol=1e-8)
    assert ours.predict(lam).tolist() == expected.argmin(1).tolist()


def test_rank_is_the_first_to_reach_tau():
    # Variances 9, 4 and 1: the shares add up to 0.643, 0.929 and 1.
    X = np.concatenate([np.diag([3.0, 2, 1]), -np.diag([3.0, 2, 1])])
    ranks = [sgai.fit_geometry(X, [0] * 6, tau).ranks[0] for tau in (0.64, 0.65, 0.92, 0.93)]
    assert ranks == [1, 2, 2, 3]


def test_signs_depend_on_neither_row_order_nor_precision():
    X, y = blobs()
    first, second = sgai.fit_geometry(X, y), sgai.fit_geometry(X[::-1].astype("f4"), y[::-1])
    for a, b in zip(first.spectra, second.spectra, strict=True):
        np.testing.assert_allclose(a.directions, b.directions, atol=1e-3)


@pytest.mark.parametrize(
    ("sizes", "limit", "stacks"),
    [
        ((60, 80, 50), 2**20, [(3, 80, 12)]),
        ((500, 20, 400), 2**20, [(2, 500, 12), (1, 20, 12)]),
        ((60, 80, 50), 2 * 80 * 12 * 8, [(2, 80, 12), (1, 50, 12)]),
    ],
)
def test_classes_share_one_svd_unless_unequal_or_too_large(monkeypatch, sizes, limit, stacks):
    shapes, real_svd = [], torch.linalg.svd
    monkeypatch.setattr(svd, "MAX_STACK_BYTES", limit)
    monkeypatch.setattr(
        torch.linalg, "svd", lambda a, **kw: shapes.append(a.shape) or real_svd(a, **kw)
    )
    X, y = blobs(sizes=sizes)
    ranks = sgai.fit_geometry(X, y, solver="svd").ranks
    assert shapes == stacks
    assert ranks == [len(spectrum.sigma) for spectrum in twin.spectra(X, y, 0.9)]


def test_a_large_offset_adds_no_direction():
    X, y = blobs(decay=0.9)
    far = (10 * X + 1e6).astype("f4")
    for ours, expected in zip(
        sgai.fit_geometry(far, y).spectra, twin.spectra(far, y, 0.9), strict=True
    ):
        np.testing.assert_allclose(ours.scales, expected.sigma, rtol=1e-4)


def test_labels_of_any_type_come_in_sorted_order():
    X, y = blobs()
    named = sgai.fit_geometry(X, np.array(["c", "b", "a"])[y])
    assert named.classes == ["a", "b", "c"]
    assert named.ranks == sgai.fit_geometry(X, y).ranks[::-1]


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[0, 1], [1, np.nan]], [0, 0], "NaN or infinity, first in row 1, column 1"),
        ([[0, 1], [1, 0], [2, 2]], ["a", "a", "b"], "class 'b' needs 2 or more"),
        ([[0, 1], [1, 0], [2, 2], [2, 2]], [0, 0, 1, 1], "class 1 has no directions"),
        ([[0, 1], [1, 0]], [0], "one label for each of 2 rows"),
        ([[0, 1], [1, 0]], [0.5, 0.7], "continuous"),
        ([["x", "y"], ["z", "w"]], [0, 0], "must be numbers"),
        ([1, 2], [0, 0], "must have shape"),
    ],
)
def test_unusable_data_is_refused_with_its_cause(X, y, message):
    with pytest.raises(InputError, match=message):
        sgai.fit_geometry(X, y)
