"""Chooses among the solvers, and shares the classes among the ranks.

The fastest solver is tried first. If it fails, or its result does not determine the cut, the next
one is used. No solver sees τ, so a cached result is the same whichever τ asked for it first.

# Solvers

The solvers are tested to give the same ranks, and scales within 1e-4 of NumPy's float64 SVD. A fast
one checks its own answer. The next solver in this list is used if it does not converge, if a kept
direction's rounding error may be too large, if a share of the variance lies within rounding of τ,
or if a LAPACK or cuSOLVER routine raises an error or returns NaN. The order is the same on all
devices. A full decomposition is in float64: in float32, OpenBLAS misses small scales by up to 0.2%.
Lanczos keeps only the pairs whose residuals are small.

- `lanczos`: Block Lanczos for the leading eigenpairs only; the trace gives the total variance. The
  basis starts at 512 vectors and doubles until τ is met; a class with fewer rows or features skips
  it. `auto` takes it for a class with 1,536 or more rows and features, and for smaller ones under a
  fixed `rank`, if its rows may be held.
- `covariance`: Eigenvectors of XᵀX, summed in one walk through the rows. From 512 features on,
  Lanczos first looks for its leading hundred or so; of XXᵀ where rows are fewer than features. The
  products are taken in float32, then in float64; for small classes in float64 at once. `auto` takes
  it otherwise.
- `svd`: One batched `torch.linalg.svd` over the stacked classes, in groups of up to 128 MB; for a
  class too large to hold, of its QR factor. If it fails, the CPU and then SciPy's `gesvd` try.
  `auto` takes it as the last resort.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial

import torch
from torch import Tensor

from sgai._utils.cache import NO_CACHE, Cache, Entry
from sgai._utils.memory import available_bytes
from sgai.core.source import WINDOW_BYTES, RowSource
from sgai.core.target import within_groups
from sgai.geometry.solvers.covariance import (
    Scatter,
    class_scatters,
    covariance_spectrum,
    from_scatter,
    require_memory,
)
from sgai.geometry.solvers.lanczos import lanczos_bytes, lanczos_spectrum
from sgai.geometry.solvers.sparse import sparse_spectrum, stays_sparse
from sgai.geometry.solvers.svd import can_hold, stack_groups, svd_spectra
from sgai.geometry.spectrum import Cut, Spectrum

FIRST_BASIS_SIZE = 512
LEADING_BASIS_SIZE = 256  # for Lanczos on a class's XᵀX, before all its pairs are computed
# Up to this many rows or features, float64 is so cheap that float32 is not tried first.
MAX_CHEAP_DOUBLE = 256
# One sweep over the rows sums the statistics of as many classes as fit in this.
MAX_SCATTER_BYTES = 2**28

Attempt = Callable[[], Spectrum]
Solved = Iterator[tuple[int, Spectrum]]

# Raise this with any change to what a solver returns, so that cached spectra are not reused.
REVISION = 6


def solve(source: RowSource, groups: Sequence[Tensor], cut: Cut, solver: str) -> Solved:
    """Yields (i, cut spectrum) for the rows with the indices `groups[i]`, in any order.

    The groups share no row. Those of a sparse matrix may have a solver of their own.

    Ranks share the rows of a class that is solved from its statistics. Each of the other classes
    is read by one rank. Only one rank decomposes a class, so all get the same spectrum.
    """
    source = replace(source, cache=solver_cache(source))
    source = source.weighted(within_groups(source.weights, groups))
    is_summed = [starts_from_scatter(source, len(members), cut, solver) for members in groups]
    summed = [i for i, flag in enumerate(is_summed) if flag]
    whole = [i for i, flag in enumerate(is_summed) if not flag]
    own = [whole[j] for j in source.ranks.own_tasks([len(groups[i]) for i in whole])]

    def own_spectra() -> Solved:
        count = max(MAX_SCATTER_BYTES // (8 * source.n_features**2), 1)
        if source.ranks.size == 1 and len(source) * source.row_bytes <= WINDOW_BYTES:
            count = 1  # no row is read twice from disk, and a class's sums stay in the CPU's cache
        for start in range(0, len(summed), count):
            batch = {i: groups[i] for i in summed[start : start + count]}
            yield from solve_summed(source, batch, cut, solver)
        yield from solve_whole(source.alone(), {i: groups[i] for i in own}, cut, solver)

    found = {}
    for i, spectrum in own_spectra():
        found[i] = cut.apply(spectrum)
        yield i, found[i]
    for others in source.ranks.gather(found):
        yield from ((i, spectrum) for i, spectrum in others.items() if i not in found)


def starts_from_scatter(source: RowSource, n_rows: int, cut: Cut, solver: str) -> bool:
    is_tall = n_rows >= source.n_features and not stays_sparse(source, n_rows, cut)
    return solver != "svd" and is_tall and not basis_sizes(source, n_rows, cut, solver)


def solve_summed(source: RowSource, groups: dict[int, Tensor], cut: Cut, solver: str) -> Solved:
    rows = source.through(Tensor.double) if precisions(source, source.n_features)[0] else source

    @functools.cache  # not needed at all where the cache has every spectrum
    def scatters() -> dict[int, Scatter]:
        require_memory(source, max(map(len, groups.values())))
        return dict(zip(groups, class_scatters(rows, list(groups.values())), strict=True))

    def from_sums(i: int, basis_size: int | None = None) -> Spectrum:
        return from_scatter(scatters()[i], basis_size).to(source.dtype)

    may_need_few = source.dtype == torch.float32 and source.n_features >= 2 * LEADING_BASIS_SIZE
    may_need_few &= 2 * (cut.rank or 0) <= LEADING_BASIS_SIZE
    if source.ranks.size > 1:
        scatters()  # every rank adds its share, even one that has no class to decompose
    for i in list(groups)[source.ranks.rank :: source.ranks.size]:
        attempts = list(fast_attempts(source.alone(), groups[i], cut, solver))
        attempts[0] = attempts[0][0], partial(from_sums, i)
        if may_need_few:
            attempts.insert(0, ("leading covariance", partial(from_sums, i, LEADING_BASIS_SIZE)))
        yield i, solve_with_fallback(source.alone(), groups[i], cut, iter(attempts))


def solve_whole(source: RowSource, groups: dict[int, Tensor], cut: Cut, solver: str) -> Solved:
    sparse = [i for i, members in groups.items() if stays_sparse(source, len(members), cut)]
    yield from ((i, sparse_spectrum(source, groups[i], cut)) for i in sparse)
    groups = {i: members for i, members in groups.items() if i not in sparse}
    if solver == "svd":
        numbers = list(groups)
        for stack in stack_groups([len(groups[i]) for i in numbers], source.n_features):
            chosen = [numbers[j] for j in stack]
            yield from zip(chosen, cached_svd(source, [groups[i] for i in chosen]), strict=True)
    else:
        for i, members in groups.items():
            attempts = fast_attempts(source, members, cut, solver)
            yield i, solve_with_fallback(source, members, cut, attempts)


def solve_with_fallback(
    source: RowSource, members: Tensor, cut: Cut, attempts: Iterator[tuple[str, Attempt]]
) -> Spectrum:
    for name, attempt in attempts:
        # LAPACK's and cuSOLVER's errors, and a GPU's lack of memory, are all RuntimeErrors.
        with suppress(RuntimeError):
            (spectrum,) = cached_spectra(source.cache.at(name, members), partial(checked, attempt))
            if cut.is_determined_by(spectrum):
                return spectrum
    return cached_svd(source, [members])[0]


def checked(attempt: Attempt) -> list[Spectrum]:
    spectrum = attempt()
    if not (spectrum.directions.isfinite().all() and spectrum.known_scales.isfinite().all()):
        raise torch.linalg.LinAlgError("the solver returned NaN or infinity")
    return [spectrum]


def fast_attempts(
    source: RowSource, members: Tensor, cut: Cut, solver: str
) -> Iterator[tuple[str, Attempt]]:
    for size in basis_sizes(source, len(members), cut, solver):
        if lanczos_bytes(source, members, size) <= available_bytes(source.device):
            yield f"lanczos {size}", partial(lanczos_spectrum, source, members, size)
    for double in precisions(source, len(members)):
        name = "float64 covariance" if double else "covariance"
        yield name, partial(covariance_spectrum, source, members, double)


def basis_sizes(source: RowSource, n_rows: int, cut: Cut, solver: str) -> list[int]:
    """The sizes to try Lanczos at. It needs a class's rows in memory."""
    if not can_hold(n_rows, source.n_features, source.dtype.itemsize):
        return []
    max_rank = min(n_rows, source.n_features)
    # Beyond a third of all directions, it is cheaper to find every one.
    largest = {"auto": max_rank // 3, "lanczos": max_rank, "covariance": 0}[solver]
    sizes = [FIRST_BASIS_SIZE * 2**i for i in range(12)]
    if cut.rank is not None:
        sizes = [size for i in range(15) if (size := 64 * 2**i) >= 4 * cut.rank]
    return [size for size in sizes if size <= largest]


def precisions(source: RowSource, n_rows: int) -> list[bool]:
    """For each try of the covariance solver, whether it converts the rows to float64."""
    if source.dtype == torch.float64:
        return [False]
    return [True] if min(n_rows, source.n_features) <= MAX_CHEAP_DOUBLE else [False, True]


def cached_svd(source: RowSource, stack: list[Tensor]) -> list[Spectrum]:
    # One entry for the whole stack, as its padding affects each member's rounding.
    return cached_spectra(source.cache.at("svd", *stack), lambda: svd_spectra(source, stack))


def solver_cache(source: RowSource) -> Cache:
    """Keyed by what rounding depends on: an entry must equal what this process would compute."""
    if source.ranks.size > 1:  # each machine's cache could hold other entries
        return NO_CACHE
    device = source.device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    cpu = torch.get_num_threads(), torch.backends.cpu.get_cpu_capability()
    return source.cache.at(REVISION, torch.__version__, cpu, name)


def cached_spectra(cache: Cache, compute: Callable[[], list[Spectrum]]) -> list[Spectrum]:
    entry = cache.fetch(lambda: pack(compute()))
    return [unpack(entry, i) for i in range(len(entry) // len(fields(Spectrum)))]


def pack(spectra: list[Spectrum]) -> Entry:
    return {
        f"{i}.{name}": v if isinstance(v, Tensor) else torch.tensor(v, dtype=torch.float64)
        for i, spectrum in enumerate(spectra)
        for name, v in vars(spectrum).items()
    }


def unpack(entry: Entry, i: int) -> Spectrum:
    return Spectrum(
        entry[f"{i}.mean"],
        entry[f"{i}.directions"],
        entry[f"{i}.known_scales"],
        float(entry[f"{i}.total_variance"]),
        int(entry[f"{i}.n_rows"]),
    )
