"""Arrays in npy and npz files. Shape and dtype come from the header, without loading the data."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from sgai._utils.errors import InputError, naming_path, unreadable


class StoredArray:
    def __init__(self, path: Path, key: str | None = None) -> None:
        self.path, self.key = path, key
        with self.opened() as file:
            self.shape, self.is_fortran, self.dtype = read_header(file)

    def __str__(self) -> str:
        return f"{self.key} in {self.path}" if self.key else str(self.path)

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        with unreadable(self.path, "NumPy file"):
            if self.key is None:
                with self.path.open("rb") as file:
                    yield file
            else:
                with zipfile.ZipFile(self.path) as archive, archive.open(f"{self.key}.npy") as file:
                    yield file

    def require_no_pickle(self) -> None:
        if self.dtype.hasobject:
            raise InputError(
                f"{self} holds Python objects, and loading those could run code: save it again "
                "after .astype(float) or .astype(str)"
            )

    @property
    def can_map(self) -> bool:
        """Whether torch can take rows from the file as it is."""
        is_plain = self.dtype.isnative and self.dtype.itemsize <= 8
        return self.key is None and is_plain and not self.is_fortran

    def mapped(self) -> np.ndarray:
        """Read-only: the system would refuse a copy-on-write map that is larger than its memory."""
        self.require_no_pickle()
        with self.opened():
            return np.load(self.path, mmap_mode="r", allow_pickle=False)

    def chunks(self, n_rows: int) -> Generator[np.ndarray, None, None]:
        self.require_no_pickle()
        starts = range(0, self.shape[0], n_rows)
        with self.opened() as file:
            read_header(file)
            if self.is_fortran:  # rows are not contiguous
                whole = self.mapped() if self.key is None else self.unpacked(file)
                yield from (whole[start : start + n_rows].copy() for start in starts)
                return
            for start in starts:
                shape = (min(n_rows, self.shape[0] - start), *self.shape[1:])
                content = bytearray(file.read(math.prod(shape) * self.dtype.itemsize))
                yield np.frombuffer(content, self.dtype).reshape(shape)

    def unpacked(self, content: IO[bytes]) -> np.ndarray:
        with naming_path(tempfile.gettempdir()), tempfile.TemporaryFile() as file:
            shutil.copyfileobj(content, file)
            file.flush()
            return np.memmap(file, self.dtype, "r", shape=self.shape, order="F")


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)


def arrays_in(path: Path) -> dict[str, StoredArray]:
    """The arrays of an npz file, or of a folder of npy files, by name."""
    if path.is_dir():
        files = [p for p in sorted(path.iterdir()) if p.suffix.lower() == ".npy"]
        return {p.stem: StoredArray(p) for p in files if not p.name.startswith(".")}
    with unreadable(path, "npz file"), zipfile.ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    return {key: StoredArray(path, key) for key in keys}
