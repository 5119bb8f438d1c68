"""Keeps work within the free memory: checks sizes first, and moves large arrays to disk."""

import math
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor

from sgai._utils.errors import InputError, naming_path

# By the controllers in a line of /proc/self/cgroup: version 2 names none.
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}

MAX_MEMORY_BYTES = 2**28


def available_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    in_use = own_bytes(psutil.Process())
    return min([psutil.virtual_memory().available, *(limit - in_use for limit in cgroup_limits())])


def own_bytes(process: psutil.Process) -> int:
    """Resident memory without memory-mapped files, which the system can reclaim."""
    info = process.memory_info()
    return info.rss - getattr(info, "shared", 0)  # only Linux tells


def cgroup_limits(root: Path = Path("/")) -> list[int]:
    """Containers and SLURM jobs get less than the machine has, which psutil does not see."""
    limits = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents) if controller in LIMIT_FILES else ():
                file = root / "sys/fs/cgroup" / controller / folder / LIMIT_FILES[controller]
                with suppress(OSError, ValueError):  # no such file, or "max"
                    limits.append(int(file.read_text()))
    return limits


def fits(n_bytes: int, device: torch.device) -> bool:
    """Whether to keep something that could also be streamed. Half is left for the work itself."""
    return n_bytes <= available_bytes(device) / 2


def require(n_bytes: int, device: torch.device, work: str, advice: str) -> None:
    available = available_bytes(device)
    if n_bytes > available:
        raise InputError(
            f"{work} needs about {n_bytes / 1e9:,.1f} GB of {device.type} memory, and "
            f"{available / 1e9:,.1f} GB is free: {advice}"
        )


def spooled(chunks: Iterable[np.ndarray], n_rows: int = 0) -> np.ndarray:
    """The chunks, of one dtype and row shape, joined. A large result is a read-only memory map.

    Give `n_rows` if it is known, so that a lack of room shows at once.
    """
    held, n_bytes, rest = [], 0, iter(chunks)
    for chunk in rest:
        held.append(chunk)
        n_bytes += chunk.nbytes
        if (total := max(n_bytes, n_rows * chunk[:1].nbytes)) > MAX_MEMORY_BYTES:
            return on_disk(chain(held, rest), total)
    return np.concatenate(held)


def on_disk(chunks: Iterator[np.ndarray], n_bytes: int) -> np.ndarray:
    """The file has no name, so the system removes it however the process ends."""
    folder, n_rows = tempfile.gettempdir(), 0
    if n_bytes > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"the decoded rows need {n_bytes / 1e9:,.1f} GB in {folder}, which has "
            f"{free / 1e9:,.1f} GB free: make room, or set TMPDIR to a folder on a larger disk"
        )
    with naming_path(folder), tempfile.TemporaryFile() as file:
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk).data)
            n_rows += len(chunk)
        file.flush()
        return np.memmap(file, chunk.dtype, "r", shape=(n_rows, *chunk.shape[1:]))


def as_stored(array: np.ndarray) -> Tensor:
    """Shares the array's memory, which may be read-only: `RowSource.take` only copies from it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def rows_per_chunk(row_shape: Iterable[int], n_numbers: int = 2**22) -> int:
    return max(n_numbers // max(math.prod(row_shape), 1), 1)
