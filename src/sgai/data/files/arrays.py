"""Reads NumPy files as a data set."""

import logging
import math
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sgai._utils.errors import InputError
from sgai._utils.spool import as_stored, rows_per_chunk, spooled
from sgai.data.dataset import Dataset, Rows, decode_pixels
from sgai.data.files.array_names import Pair, find_pairs
from sgai.data.files.labels import class_indices, class_names_of
from sgai.data.files.limits import LARGEST_VALUE, TOO_LARGE, require_size
from sgai.data.files.stored_arrays import StoredArray, arrays_in
from sgai.data.split import TEST_FRACTION, choose_test_rows
from sgai.models.storage import PIXELS

log = logging.getLogger(__name__)


def read_arrays(
    path: Path,
    *,
    test_path: Path | None = None,
    test_fraction: float = TEST_FRACTION,
    label: str | None = None,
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

    labels = required_labels(train)
    class_names = class_names_of(labels, str(train.labels))
    rows = stored_rows(train.features, class_indices(labels, class_names, path), bool(pixels))
    preprocessing = (PIXELS if pixels else {"kind": "numbers"}) | ({"label": key} if key else {})
    described = class_names, pixels or shape, preprocessing
    if test:
        test_labels = class_indices(required_labels(test), class_names, test.labels)
        return Dataset(rows, stored_rows(test.features, test_labels, bool(pixels)), *described)
    is_test = choose_test_rows(rows.labels, test_fraction)
    held_out = {"position": (is_test.nonzero()[:, 0] + 1).tolist()}
    return Dataset(rows.take(~is_test), rows.take(is_test), *described, held_out=held_out)


def stored_rows(stored: StoredArray, labels: Tensor, is_pixels: bool) -> Rows:
    """An npy file is read where it lies, and checked as it is read. Others are unpacked once."""
    size = rows_per_chunk(stored.shape[1:])
    if is_pixels:
        pixels = stored.mapped() if stored.can_map else spooled(stored.chunks(size), len(labels))
        return Rows(as_stored(channels_first(pixels)), labels, decode=decode_pixels)
    if stored.can_map:
        return Rows(as_stored(stored.mapped()), labels, decode=partial(checked_rows, source=stored))
    chunks = (
        as_rows(chunk, stored, i * size).numpy() for i, chunk in enumerate(stored.chunks(size))
    )
    return Rows(as_stored(spooled(chunks, len(labels))), labels)


def rows_to_score(path: Path, label: str | None = None, is_training: bool = False) -> Pair:
    """The file's test set, or its training set for training, or else its only set."""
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


def as_rows(array: np.ndarray, source: object, first_row: int = 0) -> Tensor:
    with np.errstate(over="ignore"):
        rows = torch.from_numpy(np.ascontiguousarray(array, np.float32))
    return checked_rows(rows, first_row + torch.arange(len(rows)), source)


def checked_rows(samples: Tensor, places: Tensor, source: object) -> Tensor:
    """Flat, finite float32 rows. `places` are their indices in `source`."""
    rows = samples.flatten(1).float()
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
