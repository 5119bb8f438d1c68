"""Chooses among the solvers, and caches their results.

The fastest solver is tried first. If its result does not determine the cut, the next one is used.
No solver sees τ, so a cached result is the same whichever τ asked for it first.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from sgai._utils.cache import Cache, Entry
from sgai._utils.memory import available_bytes
from sgai.geometry.solvers.covariance import covariance_spectrum
from sgai.geometry.solvers.lanczos import lanczos_bytes, lanczos_spectrum
from sgai.geometry.solvers.svd import stack_groups, svd_spectra
from sgai.geometry.source import RowSource
from sgai.geometry.spectrum import Cut, Spectrum

# Raise this with any change to what a solver returns, so that cached spectra are not reused.
REVISION = 2
FIRST_BASIS_SIZE = 512
# Up to this many rows or features, float64 is so cheap that float32 is not tried first.
MAX_CHEAP_DOUBLE = 256

Attempt = Callable[[], Spectrum]


def solve(
    source: RowSource, groups: Sequence[Tensor], cut: Cut, solver: str
) -> Iterator[tuple[int, Spectrum]]:
    """Yields (i, cut spectrum) for the rows with the indices `groups[i]`, in any order."""
    cache = source.cache.at(REVISION, rounding_conditions(source.device))
    if solver == "svd" or (solver == "auto" and source.device.type == "cuda"):
        row_bytes = source.n_features * source.features.element_size()
        for stack in stack_groups([len(members) for members in groups], row_bytes):
            spectra = cached_svd(source, [groups[i] for i in stack], cache)
            yield from zip(stack, map(cut.apply, spectra), strict=True)
    else:
        for i, members in enumerate(groups):
            yield i, cut.apply(solve_with_fallback(source, members, cut, solver, cache))


def solve_with_fallback(
    source: RowSource, members: Tensor, cut: Cut, solver: str, cache: Cache
) -> Spectrum:
    for name, attempt in fast_attempts(source, members, cut, solver):
        try:
            spectrum = cached_attempt(attempt, cache.at(name, members))
        except torch.linalg.LinAlgError:
            continue
        if cut.is_determined_by(spectrum):
            return spectrum
    return cached_svd(source, [members], cache)[0]


def fast_attempts(
    source: RowSource, members: Tensor, cut: Cut, solver: str
) -> Iterator[tuple[str, Attempt]]:
    max_rank = min(len(members), source.n_features)
    size = FIRST_BASIS_SIZE if cut.rank is None else 64
    while cut.rank is not None and size < 4 * cut.rank:
        size *= 2
    # Beyond a third of all directions, it is cheaper to find every one.
    largest = {"auto": max_rank // 3, "lanczos": max_rank, "covariance": 0}[solver]
    while size <= largest:
        if lanczos_bytes(source, members, size) > available_bytes(source.device):
            break
        yield f"lanczos {size}", partial(lanczos_spectrum, source, members, size)
        size *= 2

    can_double = source.features.dtype != torch.float64 and source.device.type != "mps"
    if max_rank > MAX_CHEAP_DOUBLE or not can_double:
        yield "covariance", partial(covariance_spectrum, source, members)
    if can_double:
        yield "float64 covariance", partial(covariance_spectrum, source, members, double=True)


def cached_attempt(attempt: Attempt, cache: Cache) -> Spectrum:
    return unpack(cache.fetch(lambda: pack([attempt()])), 0)


def cached_svd(source: RowSource, stack: list[Tensor], cache: Cache) -> list[Spectrum]:
    # One entry for the whole stack, as its padding affects each member's rounding.
    entry = cache.at("svd", *stack).fetch(lambda: pack(svd_spectra(source, stack)))
    return [unpack(entry, i) for i in range(len(stack))]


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


def rounding_conditions(device: torch.device) -> tuple[object, ...]:
    """What rounding depends on. A cached result must equal what this process would compute."""
    gpu = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    return torch.__version__, torch.get_num_threads(), torch.backends.cpu.get_cpu_capability(), gpu
