"""Reads npy and npz files as a data set, and finds the features and the labels by their names."""

import logging
import math
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from numpy.lib import format as npy
from torch import Tensor

from sgai._utils.errors import InputError, naming_path, unreadable
from sgai._utils.memory import as_stored, rows_per_chunk, spooled
from sgai.core.scaling import large_offsets
from sgai.data.dataset import PIXELS, Dataset, Rows, decode_pixels
from sgai.data.labels import (
    chooses_regression,
    class_indices,
    class_names_of,
    is_placeholder,
)
from sgai.data.limits import LARGEST_VALUE, TOO_LARGE, require_size
from sgai.data.splits import TEST_FRACTION, choose_test_rows

log = logging.getLogger(__name__)

ROLES = {
    "features": ("x", "features", "data", "images", "inputs"),
    "labels": ("y", "labels", "label", "target", "targets"),
}

Offsets = np.ndarray | list[float] | None


class StoredArray:
    """An array in an npy or npz file. Its shape and dtype come from the header alone."""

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


class Pair(NamedTuple):
    features: StoredArray
    labels: StoredArray | None


def stem(name: str) -> str:
    return re.sub(r"train(ing)?|test(ing)?|[\W_]", "", name.lower())


def role_and_split(name: str, label: str | None = None) -> tuple[str | None, str]:
    """
    >>> role_and_split("X_train"), role_and_split("test_labels"), role_and_split("y")
    (('features', 'train'), ('labels', 'test'), ('labels', ''))
    """
    split = re.search("train|test", name.lower())
    roles = {"labels": (stem(label),), "features": ROLES["features"]} if label else ROLES
    role = next((role for role, names in roles.items() if stem(name) in names), None)
    return role, split[0] if split else ""


def find_pairs(path: Path, label: str | None = None) -> dict[str, Pair]:
    """The arrays of each split: "train", "test", or "" if the names do not say."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_file() and path.suffix.lower() == ".npy":
        is_file = label and label.lower().endswith(".npy")
        labels = StoredArray(Path(str(label))) if is_file else sibling_labels(path, label)
        return {"": Pair(StoredArray(path), labels)}
    arrays = arrays_in(path)
    listing = ", ".join(arrays) or "no arrays"
    found: dict[tuple[str | None, str], StoredArray] = {}
    for name, array in arrays.items():
        role, split = role_and_split(name, label)
        if role and found.setdefault((role, split), array) is not array:
            raise InputError(f"{found[role, split]} or {name} could hold the {role}: keep only one")
    splits = [split for role, split in found if role == "features"]
    pairs = {
        split: Pair(found["features", split], found.get(("labels", split))) for split in splits
    }
    if not pairs:  # such as np.savez(file, X, y), which names them arr_0 and arr_1
        matrices = [a for a in arrays.values() if len(a.shape) > 1 and a not in found.values()]
        vectors = [a for a in arrays.values() if len(a.shape) == 1]
        if len(matrices) != 1:
            raise InputError(
                f"{path} holds {listing}: name them X and y, or X_train, y_train, X_test and y_test"
            )
        only_vector = vectors[0] if len(vectors) == 1 and not label else None
        pairs = {"": Pair(matrices[0], found.get(("labels", ""), only_vector))}
    used = [array for pair in pairs.values() for array in pair]
    if unused := [name for name, array in arrays.items() if array not in used]:
        log.warning("%s: not using %s", path.name, ", ".join(unused))
    return pairs


def sibling_labels(path: Path, label: str | None) -> StoredArray | None:
    """y_train.npy for X_train.npy, and so on."""
    role, split = role_and_split(path.stem)
    beside = [
        p for p in path.parent.glob("*.npy") if role_and_split(p.stem, label) == ("labels", split)
    ]
    return StoredArray(beside[0]) if role == "features" and len(beside) == 1 else None


def read_arrays(
    path: Path,
    *,
    test_path: Path | None = None,
    test_fraction: float = TEST_FRACTION,
    label: str | None = None,
    task: str = "classification",
) -> Dataset:
    pairs = find_pairs(path, label)
    if label and path.suffix.lower() != ".npy" and not any(pair.labels for pair in pairs.values()):
        listing = ", ".join(arrays_in(path))
        raise InputError(
            f"data.label: {path} has no array {label!r} for its rows; it has {listing}"
        )
    if ("train" in pairs) == ("" in pairs):
        raise InputError(f"{path} must hold one training set: either X or X_train")
    train, test = pairs.get("train") or pairs[""], pairs.get("test")
    key = None if label and label.lower().endswith(".npy") else label
    if test_path:
        test = rows_to_score(test_path, key)
    for pair in filter(None, (train, test)):
        require_samples(pair.features)
        n_rows, *sample = pair.features.shape
        require_size(n_rows, math.prod(sample), pair.features)
    shape, dtype = train.features.shape[1:], train.features.dtype
    pixels = image_shape(shape) if dtype == np.uint8 else None
    if test and (test.features.shape[1:] != shape or (pixels and test.features.dtype != dtype)):
        raise InputError(
            f"{test.features} has {test.features.dtype} rows of shape {test.features.shape[1:]}, "
            f"but {train.features} has {dtype} rows of shape {shape}"
        )
    if pixels:
        log.warning("%s is read as images, with 255 for white", train.features)

    labels, class_names = required_labels(train), list[str]()
    if not holds_quantity(train, task):
        class_names = class_names_of(compress(labels, ~is_placeholder(labels)), str(train.labels))
    offsets = None if pixels else offsets_of(train.features)
    preprocessing: dict[str, Any] = dict(PIXELS) if pixels else {"kind": "numbers"}
    preprocessing |= {"label": key} if key else {}
    preprocessing |= {} if offsets is None else {"offsets": offsets.tolist()}
    described = class_names, pixels or shape, preprocessing

    def labelled_rows(pair: Pair, labels: list[str]) -> Rows:
        if not class_names:
            values = torch.from_numpy(stored_quantities(pair))
            return stored_rows(pair.features, values, bool(pixels), offsets)
        is_unlabelled = is_placeholder(labels, class_names)
        hidden, places = set(compress(labels, is_unlabelled)), np.flatnonzero(~is_unlabelled)
        if not len(places):
            raise InputError(f"{pair.labels} holds only {min(hidden)!r}, which stands for no label")
        if hidden:
            log.warning(
                "warning: %r in %s stands for no label, so %d rows are left out; if it is a class, "
                "give it another name",
                *(min(hidden), pair.labels, len(labels) - len(places)),
            )
        indices = class_indices([labels[i] for i in places], class_names, pair.labels)
        rows = stored_rows(pair.features, indices, bool(pixels), offsets)
        return replace(rows, places=torch.from_numpy(places)) if hidden else rows

    rows = labelled_rows(train, labels)
    if test:
        return Dataset(rows, labelled_rows(test, required_labels(test)), *described)
    is_test = choose_test_rows(rows.labels, test_fraction)
    held = rows.take(is_test)
    assert held.places is not None
    held_out = {"position": (held.places + 1).tolist()} if len(held) else None
    return Dataset(rows.take(~is_test), held, *described, held_out=held_out)


def holds_quantity(pair: Pair, task: str) -> bool:
    assert pair.labels is not None
    if task != "auto":
        return task == "regression"
    return has_one_number(pair.labels) and chooses_regression(stored_quantities(pair), pair.labels)


def has_one_number(labels: StoredArray) -> bool:
    return labels.dtype.kind in "biuf" and labels.shape[1:] in ((), (1,))


def stored_quantities(pair: Pair) -> np.ndarray:
    """(n,) in float64."""
    assert pair.labels is not None
    if not has_one_number(labels := pair.labels):
        raise InputError(
            f"a regression needs one number for each row; {labels} holds {labels.dtype} of shape "
            f"{labels.shape}"
        )
    values = np.concatenate([*labels.chunks(2**18)], dtype=np.float64).ravel()
    if np.abs(values).max() > LARGEST_VALUE:
        raise InputError(f"{labels} holds a value that is {TOO_LARGE}")
    return values


def offsets_of(stored: StoredArray) -> np.ndarray | None:
    """Estimates the offsets from the first rows, as a compressed array has no random access."""
    with closing(stored.chunks(max(rows_per_chunk(stored.shape[1:], 2**20), 16))) as chunks:
        first = next(chunks)
    if (offsets := large_offsets(first.reshape(len(first), -1))) is not None:
        log.warning("%s lies too far from 0 for float32, so offsets are taken off", stored)
    return offsets


def stored_rows(stored: StoredArray, labels: Tensor, is_pixels: bool, offsets: Offsets) -> Rows:
    """Memory-maps an npy file, and checks its rows on access. Other arrays are decoded once."""
    size, n_rows = rows_per_chunk(stored.shape[1:]), stored.shape[0]
    if is_pixels:
        pixels = stored.mapped() if stored.can_map else spooled(stored.chunks(size), n_rows)
        return Rows(as_stored(channels_first(pixels)), labels, decode=decode_pixels)
    if stored.can_map:
        decode = partial(checked_rows, source=stored, offsets=offsets)
        return Rows(as_stored(stored.mapped()), labels, decode=decode)
    chunks = (
        as_rows(chunk, stored, i * size, offsets).numpy()
        for i, chunk in enumerate(stored.chunks(size))
    )
    return Rows(as_stored(spooled(chunks, n_rows)), labels)


def rows_to_score(path: Path, label: str | None = None, is_training: bool = False) -> Pair:
    """The file's test set, or with `is_training` its training set, or else its only set."""
    pairs = find_pairs(path, label)
    order = ("train", "", "test") if is_training else ("test", "", "train")
    pair = next(pairs[split] for split in order if split in pairs)
    if len(pairs) > 1:
        log.warning("using %s", pair.features)
    return pair


def require_samples(stored: StoredArray) -> None:
    stored.require_no_pickle()
    if stored.dtype.kind not in "biuf":
        raise InputError(f"{stored} must hold real numbers; it holds {stored.dtype}")
    if len(stored.shape) < 2 or 0 in stored.shape:
        raise InputError(f"{stored} must have shape (rows, features); it has {stored.shape}")


def image_shape(sample: tuple[int, ...]) -> tuple[int, ...] | None:
    """(channels, height, width), for a sample that can be a grey or an RGB image."""
    if len(sample) == 2:
        return (1, *sample)
    if len(sample) == 3 and sample[2] in (1, 3):
        return (sample[2], *sample[:2])
    return sample if len(sample) == 3 and sample[0] in (1, 3) else None


def channels_first(images: np.ndarray) -> np.ndarray:
    return np.moveaxis(images, 3, 1) if images.ndim == 4 and images.shape[3] in (1, 3) else images


def as_rows(
    array: np.ndarray, source: object, first_row: int = 0, offsets: Offsets = None
) -> Tensor:
    with np.errstate(over="ignore"):
        rows = np.ascontiguousarray(array, np.float32 if offsets is None else np.float64)
    return checked_rows(
        torch.from_numpy(rows), first_row + torch.arange(len(rows)), source, offsets
    )


def checked_rows(
    samples: Tensor, places: Tensor, source: object, offsets: Offsets = None
) -> Tensor:
    """Flat, finite float32 rows, less any `offsets`. `places` are their indices in `source`."""
    rows = samples.flatten(1)
    if offsets is not None:
        rows = rows.double() - torch.as_tensor(offsets, dtype=torch.float64, device=rows.device)
    rows = rows.float()
    if len(rows) and not all(abs(float(value)) <= LARGEST_VALUE for value in rows.aminmax()):
        row, column = (~(rows.abs() <= LARGEST_VALUE)).nonzero()[0].tolist()
        raise InputError(f"{source}, at index {places[row]}, feature {column}, is NaN, {TOO_LARGE}")
    return rows


def required_labels(pair: Pair) -> list[str]:
    if pair.labels is None:
        raise InputError(
            f"found no labels for {pair.features}: name them y, y_train or y_test to go with X, "
            "X_train or X_test, or set data.label to their name"
        )
    require_label_shape(pair.labels, pair.features)
    size = rows_per_chunk(pair.labels.shape[1:], 2**18)
    chunks = (as_labels(c, pair.labels, i * size) for i, c in enumerate(pair.labels.chunks(size)))
    return [sys.intern(label) for chunk in chunks for label in chunk]  # one string for each class


def require_label_shape(labels: StoredArray, features: StoredArray) -> None:
    if labels.shape[:1] != features.shape[:1] or len(labels.shape) > 2:
        raise InputError(
            f"{labels} has shape {labels.shape}, but {features} has {features.shape[0]:,} rows"
        )


def as_labels(array: np.ndarray, source: object, first_row: int = 0) -> list[str]:
    if array.ndim == 2 and array.shape[1] != 1:
        if not (np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all()):
            raise InputError(f"{source} has several labels in a row, and they are not one-hot")
        array = array.argmax(1)
    if array.dtype.kind == "f":
        if not np.isfinite(array).all():
            index = first_row + np.isfinite(array).argmin()
            raise InputError(f"{source} holds NaN or infinity, first at index {index}")
        return [str(value).removesuffix(".0") for value in array.ravel()]
    if array.dtype.kind == "S":
        array = np.char.decode(array, errors="backslashreplace")
    return [str(value) for value in array.ravel().tolist()]
