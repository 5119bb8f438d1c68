"""Every solver equals the SVD, and the fast ones step aside where they could not."""

import numpy as np
import pytest
import torch
import twin
from helpers import blobs

import sgai
from sgai._utils.errors import InputError
from sgai.core.source import CHUNK_ROWS, RowSource
from sgai.geometry import solvers

SPECTRA = {
    "power law": lambda i, random: (1.0 + i) ** -random.uniform(0.6, 1.5),
    "steep": lambda i, random: random.uniform(0.3, 0.8) ** i,
    "flat": lambda i, random: np.ones(len(i)),
    "plateau": lambda i, random: np.where(i < random.integers(5, 30), 1, 0.3 / (1 + i)),
    "rank-deficient": lambda i, random: (i < random.integers(1, 12)) / (1.0 + i),
}


@pytest.fixture(autouse=True)
def small_bases(monkeypatch):
    """So that small problems take the routes that large ones do."""
    monkeypatch.setattr(solvers, "FIRST_BASIS_SIZE", 64)


def rows_with_scales(scales, n_rows, n_features, random):
    """Centred rows whose singular values are exactly proportional to `scales`."""
    left = random.normal(size=(n_rows, len(scales)))
    left, _ = np.linalg.qr(left - left.mean(0))
    right, _ = np.linalg.qr(random.normal(size=(n_features, len(scales))))
    return left * scales * n_rows**0.5 @ right.T


@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize("kind", SPECTRA)
@pytest.mark.parametrize("seed", range(6))
def test_every_solver_gives_the_ranks_and_scales_of_the_svd(seed, kind, offset):
    random = np.random.default_rng([seed, list(SPECTRA).index(kind)])
    n_rows, n_features = [(400, 210), (210, 400), (500, 20), (15, 300), (300, 300), (90, 70)][seed]
    scales = SPECTRA[kind](np.arange(min(n_rows - 1, n_features)), random)
    X = (30 * rows_with_scales(scales, n_rows, n_features, random) + offset).astype("f4")
    exact = np.linalg.svd(X - X.mean(0, "f8"), compute_uv=False) / (n_rows - 1) ** 0.5
    for tau in (0.5, 0.9, 0.99, 0.9999):
        names = ("svd", "auto", "covariance", "lanczos")
        found = [sgai.fit_geometry(X, [0] * n_rows, tau, solver).spectra[0] for solver in names]
        for solver, spectrum in zip(names, found, strict=True):
            assert spectrum.rank == found[0].rank, (solver, tau)
            np.testing.assert_allclose(spectrum.scales, exact[: spectrum.rank], rtol=1e-4)


@pytest.mark.parametrize("n_quiet", [0, 300], ids=["float64 products", "float32 products"])
@pytest.mark.parametrize("seed", range(3))
def test_repeated_values_whose_rounding_adds_up_give_the_svds_scales(seed, n_quiet):
    random = np.random.default_rng(seed)
    X = random.integers(2, size=(2048, 1)) * np.full(10, 0.7)
    X[:, 0] += 0.1 * random.integers(2, size=2048)
    X = np.column_stack([X, 1e-5 * random.normal(size=(2048, n_quiet))]).astype("f4")
    exact, fast = (
        sgai.fit_geometry(X, [0] * 2048, 0.9999, solver).spectra[0]
        for solver in ("svd", "covariance")
    )
    assert fast.rank == exact.rank == 2
    np.testing.assert_allclose(fast.scales, exact.scales, rtol=1e-4)


def test_lanczos_at_its_usual_size_answers_alone(monkeypatch):
    random = np.random.default_rng(0)
    scales = (1.0 + np.arange(699)) ** -0.7
    X = rows_with_scales(scales, 700, 800, random).astype("f4")
    monkeypatch.undo()
    monkeypatch.setattr(solvers, "covariance_spectrum", lambda *_, **__: pytest.fail("fell back"))
    (found,) = sgai.fit_geometry(X, [0] * 700, 0.9, "lanczos").spectra
    assert found.rank == np.searchsorted(np.cumsum(scales**2) / np.sum(scales**2), 0.9) + 1
    np.testing.assert_allclose(found.scales, scales[: found.rank] * (700 / 699) ** 0.5, rtol=1e-4)


def test_with_little_memory_auto_streams_and_the_svd_is_refused(monkeypatch):
    X, y = blobs(sizes=(5000, 5000), n_features=200)
    for module in ("sgai._utils.memory", "sgai.geometry.solvers"):
        monkeypatch.setattr(f"{module}.available_bytes", lambda _: 5e6)
    assert sgai.SubspaceClassifier(rank=5).fit(X, y).score(X, y) == 1
    with pytest.raises(InputError, match="the SVD of 5,000 rows of 200 features needs about"):
        sgai.fit_geometry(X, y, solver="svd")


@pytest.mark.parametrize(
    ("sizes", "n_features", "solver", "unused"),
    [
        ((400, 300), 250, "auto", "covariance_spectrum"),
        ((400, 300), 100, "auto", "lanczos_spectrum"),
        ((40, 30), 250, "auto", "lanczos_spectrum"),
    ],
)
def test_a_fast_route_answers_alone_with_the_same_directions(
    monkeypatch, sizes, n_features, solver, unused
):
    X, y = blobs(sizes=sizes, n_features=n_features, decay=0.8)
    exact = sgai.fit_geometry(X, y, solver="svd")
    monkeypatch.setattr(solvers, "svd_spectra", None)
    monkeypatch.setattr(solvers, unused, lambda *_, **__: pytest.fail(f"used {unused}"))
    fast = sgai.fit_geometry(X.astype("f4"), y, solver=solver)
    for a, b in zip(fast.spectra, exact.spectra, strict=True):
        np.testing.assert_allclose(a.directions, b.directions, atol=1e-3)


def failing(routine, how):
    def broken(matrix, **options):
        if how != "NaN":
            raise how("cusolver error: CUSOLVER_STATUS_INTERNAL_ERROR")
        result = routine(matrix, **options)
        result[-1][..., 0].fill_(torch.nan)
        return result

    return broken


@pytest.mark.parametrize(
    "how", [torch.linalg.LinAlgError, RuntimeError, torch.OutOfMemoryError, "NaN"]
)
@pytest.mark.parametrize("routines", ["qr", "eigh", "qr eigh svd"])
def test_after_any_failure_of_a_routine_the_next_solver_answers(monkeypatch, routines, how):
    X, y = blobs(sizes=(300, 200, 40), n_features=200)
    expected = twin.spectra(X, y, 0.9)
    for name in routines.split():
        monkeypatch.setattr(torch.linalg, name, failing(getattr(torch.linalg, name), how))
    for ours, exact in zip(sgai.fit_geometry(X.astype("f4"), y).spectra, expected, strict=True):
        np.testing.assert_allclose(ours.scales, exact.sigma, rtol=1e-4)
        assert ours.directions.dtype == torch.float32
        assert ours.directions.isfinite().all()


@pytest.mark.parametrize("solver", ["auto", "svd", "lanczos"])
def test_a_class_too_large_to_hold_is_read_in_chunks(monkeypatch, solver):
    X, y = blobs(sizes=(5000, 3000), n_features=100, decay=0.9)
    X += 1000
    monkeypatch.setattr("sgai.geometry.solvers.svd.MAX_STACK_BYTES", 0)
    sizes, take = [], RowSource.take
    monkeypatch.setattr(RowSource, "take", lambda s, i: sizes.append(len(i)) or take(s, i))
    found = sgai.fit_geometry(X.astype("f4"), y, solver=solver)
    assert max(sizes) == CHUNK_ROWS
    for ours, exact in zip(found.spectra, twin.spectra(X, y, 0.9), strict=True):
        np.testing.assert_allclose(ours.scales, exact.sigma, rtol=1e-4)


def test_a_callers_low_precision_changes_nothing():
    X, y = blobs(n_features=100, sizes=(200, 200))
    expected = sgai.fit_geometry(X.astype("f4"), y).spectra[0].scales
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            scales = sgai.fit_geometry(X.astype("f4"), y).spectra[0].scales
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert torch.equal(scales, expected)


@pytest.mark.parametrize(("n_classes", "n_rows", "n_features"), [(200, 20, 30), (3, 50, 20_000)])
def test_many_classes_or_features_work_and_keep_only_their_directions(
    n_classes, n_rows, n_features
):
    random, y = np.random.default_rng(0), np.tile(np.arange(n_classes), n_rows)
    X = (
        random.normal(size=(len(y), n_features))
        + 3 * random.normal(size=(n_classes, n_features))[y]
    )
    for spectrum in sgai.fit_geometry(X, y, tau=0.3).spectra:
        assert spectrum.directions.untyped_storage().nbytes() == 8 * spectrum.rank * n_features
    assert sgai.SlabClassifier(tau=0.3).fit(X, y).score(X, y) > 0.99


def test_an_impossible_size_is_refused_before_any_decomposition(monkeypatch):
    monkeypatch.setattr("sgai.methods.slab.fit.decompose_classes", None)
    with pytest.raises(InputError, match=r"width 12,000,000,006 for 3 classes needs about 59,"):
        sgai.SlabClassifier(patches=10**9).fit(*blobs())


@pytest.mark.parametrize("solver", ["svd", "covariance"])
def test_no_answer_rests_on_a_float32_decomposition(monkeypatch, solver):
    """LAPACK allows each value an error in proportion to the largest, and OpenBLAS uses that."""
    dtypes = set()
    for name in ("eigh", "svd"):
        routine = getattr(torch.linalg, name)
        spy = lambda matrix, routine=routine, **k: dtypes.add(matrix.dtype) or routine(matrix, **k)  # noqa: E731
        monkeypatch.setattr(torch.linalg, name, spy)
    X, y = blobs(sizes=(400, 280), n_features=300, decay=0.95)
    sgai.fit_geometry(X.astype("f4"), y, solver=solver)
    assert dtypes == {torch.float64}


def test_lanczos_drops_the_pairs_that_its_float32_decomposition_has_spoilt(monkeypatch):
    X, y = blobs(sizes=(400, 280), n_features=300, decay=0.95)
    expected, eigh = sgai.fit_geometry(X, y, solver="svd"), torch.linalg.eigh

    def inaccurate(matrix):
        values, vectors = eigh(matrix)
        return values + 1e-4 * values[-1] * (matrix.dtype == torch.float32), vectors

    monkeypatch.setattr(torch.linalg, "eigh", inaccurate)
    found = sgai.fit_geometry(X.astype("f4"), y, solver="lanczos")
    for ours, exact in zip(found.spectra, expected.spectra, strict=True):
        np.testing.assert_allclose(ours.scales, exact.scales, rtol=1e-4)


@pytest.mark.parametrize(("tau", "is_partial"), [(0.8, True), (0.995, False)])
def test_wide_classes_need_only_their_leading_pairs(monkeypatch, tau, is_partial):
    """Some features are constant, and some first vary in a later chunk of rows."""
    random = np.random.default_rng(0)
    X = 5 + random.normal(size=(10_000, 560)) * random.permutation(np.arange(1, 561) ** -0.8)
    X[:, :40], X[:9000, 40:60], y = 0.3, 5, np.arange(10_000) % 2
    sizes, eigh = [], torch.linalg.eigh
    monkeypatch.setattr(torch.linalg, "eigh", lambda a: sizes.append(len(a)) or eigh(a))
    found = sgai.fit_geometry(X.astype("f4"), y, tau, "covariance")
    assert max(sizes) == (256 if is_partial else 520)
    for k, spectrum in enumerate(found.spectra):
        energies, vectors = (part[..., ::-1] for part in np.linalg.eigh(np.cov(X[y == k].T)))
        assert spectrum.rank == (energies.cumsum() / energies.sum() < tau).sum() + 1
        np.testing.assert_allclose(spectrum.scales, energies[: spectrum.rank] ** 0.5, rtol=1e-4)
        np.testing.assert_allclose(spectrum.mean, X[y == k].mean(0), atol=1e-5)
        cosines = abs((spectrum.directions[:5].numpy() * vectors.T[:5]).sum(1))
        assert cosines.min() > 0.9999
