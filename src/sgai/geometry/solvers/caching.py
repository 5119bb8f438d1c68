"""Keeps the solvers' uncut spectra in the disk cache."""

from collections.abc import Callable
from dataclasses import fields

import torch
from torch import Tensor

from sgai._utils.cache import NO_CACHE, Cache, Entry
from sgai.geometry.source import RowSource
from sgai.geometry.spectrum import Spectrum

# Raise this with any change to what a solver returns, so that cached spectra are not reused.
REVISION = 4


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
