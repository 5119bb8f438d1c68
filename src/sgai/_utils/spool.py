"""An array that is made a chunk at a time, and that lies on disk once it is large."""

import math
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from sgai._utils.errors import InputError, naming_path

MAX_MEMORY_BYTES = 2**28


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
