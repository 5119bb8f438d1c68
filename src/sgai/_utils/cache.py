"""A bounded disk cache of tensors. It may lose any entry, but never returns a damaged one.

# The cache

Jobs keep spectra, decoded image folders and embeddings in `cache_dir`. The Python interface keeps
nothing.

- A spectrum is stored before it is cut, so an entry serves every τ that it reaches. A higher τ may
  need a larger Lanczos basis or the next solver, whose answer is stored too.
- Its key holds the content of the training rows, the solver, and what rounding depends on: torch's
  version, the thread count, and the instruction set or GPU. On one machine, a result is the same
  with a cold, warm or absent cache. Another `seed` holds out other rows, and so needs a new
  decomposition. A job on several ranks stores no spectra.
- Images are stored in blocks, keyed by the files' content. A folder that could fill the cache, at 3
  bytes a pixel, is not stored.
- Entries appear atomically and carry a checksum. Jobs can share the folder, a damaged entry is
  computed again, and you can delete any entry at any time.
- Beyond `cache_gb`, the least recently used entries go. `cache_gb=0` switches the cache off.

Within one `-m` process, jobs also share the data. Those that differ only in their gates or their
training share the whole geometry, its pictures and the subspace classifier's scores.
"""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import safetensors.torch
import torch
from torch import Tensor

from sgai._utils.errors import warn_once
from sgai._utils.files import TOKEN, write_atomically
from sgai._utils.memo import Memo

T = TypeVar("T")
Entry = dict[str, Tensor]
SUFFIX = ".sgai-cache"
PARTIAL_ENTRIES = f".{TOKEN}*.{TOKEN}.partial*"  # an entry's name begins with hex digits too
CHECKSUM_BYTES = 32
REMEMBERED_VALUES = 12  # of each kind


class Pieces(NamedTuple):
    """A tensor that is given as consecutive chunks of its rows."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    chunks: Iterable[Tensor]


def digest(*parts: object) -> str:
    """A SHA-256 of tensors' contents and of other values' reprs."""
    result = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            part = Pieces(tuple(part.shape), part.dtype, [part])
        if isinstance(part, Pieces):
            result.update(repr((part.shape, part.dtype)).encode())
            for chunk in part.chunks:
                result.update(chunk.cpu().contiguous().numpy().data)
        else:
            result.update(f"{part!r}\n".encode())
    return result.hexdigest()


@dataclass(frozen=True)
class Cache:
    """Processes need no lock: an entry appears atomically, and equal keys hold equal content."""

    folder: Path | None = None  # None: switched off
    max_bytes: int = 0
    key: str = ""
    memo: Memo | None = None  # for `remember`

    def at(self, *parts: object) -> "Cache":
        """The same cache, with `parts` added to the key."""
        is_off = self.folder is None and self.memo is None
        return self if is_off else replace(self, key=digest(self.key, *parts))

    def remember(self, kind: str, compute: Callable[[], T]) -> T:
        """Like `fetch`, but for any value, and kept only in this process's memory."""
        if self.memo is None:
            return compute()
        return self.memo.get(kind, self.key, compute, REMEMBERED_VALUES)

    def fetch(self, compute: Callable[[], Entry]) -> Entry:
        """The entry under this key, computed and stored if it is missing or damaged."""
        if self.folder is None:
            return compute()
        path = self.folder / f"{self.key}{SUFFIX}"
        entry = read_entry(path)
        if entry is None:
            entry = compute()
            try:
                if sum(tensor.nbytes for tensor in entry.values()) < self.max_bytes:
                    write_entry(path, entry)
                    evict(self.folder, self.max_bytes)
            except OSError as error:
                warn_once(f"going on without the cache in {self.folder}: {error.strerror}")
        return entry


NO_CACHE = Cache()


def cache_in(folder: str | Path, gigabytes: float) -> Cache:
    max_bytes = int(gigabytes * 1e9)
    return Cache(Path(folder), max_bytes) if max_bytes else NO_CACHE


def read_entry(path: Path) -> Entry | None:
    try:
        with path.open("rb") as file:
            checksum, content = file.read(CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if hashlib.sha256(content).digest() != checksum:
        return None
    with suppress(OSError):
        os.utime(path)  # marks it as recently used
    # Copied into torch's own aligned memory, since BLAS's rounding depends on alignment.
    return {name: tensor.clone() for name, tensor in safetensors.torch.load(content).items()}


def write_entry(path: Path, entry: Entry) -> None:
    content = safetensors.torch.save({name: tensor.contiguous() for name, tensor in entry.items()})
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, hashlib.sha256(content).digest() + content)


def evict(folder: Path, max_bytes: int) -> None:
    """Keeps the most recently used entries. A killed writer's partial file counts as one."""
    files = []
    for path in (*folder.glob(f"*{SUFFIX}"), *folder.glob(PARTIAL_ENTRIES)):
        with suppress(FileNotFoundError):  # another job is evicting too
            status = path.stat()
            files.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(files, reverse=True):
        max_bytes -= size
        if max_bytes < 0:
            path.unlink(missing_ok=True)
