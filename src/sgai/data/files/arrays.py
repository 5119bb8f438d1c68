"""Reads NumPy files as a data set."""

import logging
import math
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sgai._utils.errors import InputError
from sgai._utils.spool import as_stored, rows_per_chunk, spooled
from sgai.data.dataset import Dataset, Rows, decode_pixels
from sgai.data.files.array_names import Pair, find_pairs
from sgai.data.files.labels import class_indices, class_names_of, placeholders
from sgai.data.files.limits import LARGEST_VALUE, TOO_LARGE, require_size
from sgai.data.files.stored_arrays import StoredArray, arrays_in
from sgai.data.split import TEST_FRACTION, choose_test_rows
from sgai.geometry.aggregates import large_offsets
from sgai.models.storage import PIXELS

log = logging.getLogger(__name__)

Offsets = np.ndarray | list[float] | None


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
    hidden = placeholders(labels)
    class_names = class_names_of(filterfalse(hidden.__contains__, labels), str(train.labels))
    offsets = None if pixels else offsets_of(train.features)
    preprocessing: dict[str, Any] = dict(PIXELS) if pixels else {"kind": "numbers"}
    preprocessing |= {"label": key} if key else {}
    preprocessing |= {} if offsets is None else {"offsets": offsets.tolist()}
    described = class_names, pixels or shape, preprocessing

    def labelled_rows(pair: Pair, labels: list[str]) -> Rows:
        hidden = placeholders(labels, class_names)
        places = np.flatnonzero([label not in hidden for label in labels])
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
    held_out = {"position": (held.places + 1).tolist()}
    return Dataset(rows.take(~is_test), held, *described, held_out=held_out)


def offsets_of(stored: StoredArray) -> np.ndarray | None:
    """Judged from the first rows, as a compressed array cannot be sampled."""
    with closing(stored.chunks(max(rows_per_chunk(stored.shape[1:], 2**20), 16))) as chunks:
        first = next(chunks)
    if (offsets := large_offsets(first.reshape(len(first), -1))) is not None:
        log.warning("%s lies too far from 0 for float32, so offsets are taken off", stored)
    return offsets


def stored_rows(stored: StoredArray, labels: Tensor, is_pixels: bool, offsets: Offsets) -> Rows:
    """An npy file is read where it lies, and checked as it is read. Others are unpacked once."""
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
