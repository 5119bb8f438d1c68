"""Reads images, tables or arrays in chunks, as the features that a model expects."""

import logging
import math
from collections.abc import Iterator, Mapping
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgai._utils.cache import NO_CACHE, Cache
from sgai._utils.errors import InputError
from sgai.data import arrays, image_folder, images
from sgai.data.archives import files_in, is_folder, require_existing, unpacked
from sgai.data.embedder import Embedder
from sgai.data.labels import loose_spelling
from sgai.data.tables.columns import has_unknown_category, plain_columns
from sgai.data.tables.matching import MatchedTable
from sgai.data.tables.opening import tables_in
from sgai.data.tables.reading import warn_about_empty_texts
from sgai.data.tables.table import BLOCK_ROWS, Block, unnamed
from sgai.inference.rows import image_features
from sgai.storage.model_file import SavedNetwork

log = logging.getLogger(__name__)


class Chunk(NamedTuple):
    features: Tensor
    labels: Any = None  # if the input has any: texts with "" for a gap, or a quantity with NaN
    files: list[str] | None = None
    kept: Mapping[str, list[str]] = {}  # a table's columns to copy
    is_unknown: np.ndarray | None = None  # a table's rows with a new category, or only gaps


class Reading(NamedTuple):
    model: SavedNetwork
    keys: Mapping[str, Any]  # those of `MatchedTable` that the user set
    embedder: Embedder | None = None
    is_training: bool = False  # then every sample needs a label, which may be a new class


def read_chunks(path: Path, reading: Reading) -> Iterator[Chunk]:
    """The samples in the input's order."""
    is_array = path.suffix.lower() in (".npy", ".npz") or any(path.glob("*.npy"))
    if not is_array and not holds_images(path, reading.model):
        return table_chunks(path, reading)
    if "keep" in reading.keys:
        raise InputError(f"keep copies columns of a table, and {path} is none")
    if is_array:
        return array_chunks(path, reading.model, reading.is_training)
    return unpacked_image_chunks(path, reading)


def takes_images(model: SavedNetwork) -> bool:
    return model.preprocessing["kind"] in ("pixels", "folder")


def holds_images(path: Path, model: SavedNetwork) -> bool:
    """A folder or an archive may hold images and tables, and then the model decides."""
    if not is_folder(path):
        if is_image := image_folder.is_image(path):
            require_existing(path)
        return is_image
    if takes_images(model) and any(map(image_folder.is_image, files_in(path))):
        return True
    return not tables_in(path)


def unpacked_image_chunks(path: Path, reading: Reading) -> Iterator[Chunk]:
    if not takes_images(reading.model):
        raise InputError(
            f"this model was not built on images: give a table or an array, not {path}"
        )
    with unpacked(path) as root:
        is_packed = root != path
        classes = (
            new_classes(root, reading.model, is_packed)
            if reading.is_training
            else known_classes(root, reading.model)
        )
        yield from image_chunks(root, classes, reading)


def image_chunks(path: Path, classes: Mapping[Path, str], reading: Reading) -> Iterator[Chunk]:
    root = path if path.is_dir() else path.parent
    files, start = list(classes), 0
    files = images.readable_images(files) if reading.keys.get("skip_unreadable") else files
    model = reading.model
    for features in image_features(files, model.preprocessing, model.input_shape, reading.embedder):
        batch, start = files[start : start + len(features)], start + len(features)
        labels = [classes[file] for file in batch]
        yield Chunk(features, labels, [str(file.relative_to(root)) for file in batch])


def known_classes(path: Path, model: SavedNetwork) -> dict[Path, str]:
    """Each image's class. All are "" unless some folder is named after a class of the model."""
    if not path.is_dir():
        return {path: ""}
    if not (files := image_folder.list_images(path)):
        raise InputError(f"{path} holds no images ({', '.join(image_folder.IMAGE_SUFFIXES)})")
    top = image_folder.unwrapped(path, model.class_names)
    classes = {file: image_folder.class_of(file, top) for file in files}
    found = set(map(loose_spelling, set(classes.values())))
    is_labelled = not found.isdisjoint(map(loose_spelling, model.class_names))
    return classes if is_labelled else dict.fromkeys(files, "")


def new_classes(path: Path, model: SavedNetwork, is_packed: bool) -> dict[Path, str]:
    """Each image's class. A lone folder is a class, unless it may be an archive's own wrapping."""
    if not path.is_dir():
        raise InputError(f"{path} has no class: give a folder that holds CLASS/*")
    if is_packed:
        tops = image_folder.unwrapped(path), image_folder.unwrapped(path, model.class_names)
        path = min(tops, key=lambda top: len(top.parts))
    return image_folder.list_classes(image_folder.find_splits(path, None)[0])


def array_chunks(path: Path, model: SavedNetwork, is_training: bool) -> Iterator[Chunk]:
    is_table = model.preprocessing["kind"] == "table"
    label = None if is_table else model.preprocessing.get("label")
    stored, labels = arrays.rows_to_score(path, label, is_training)
    arrays.require_samples(stored)
    is_pixels, sample = model.preprocessing["kind"] == "pixels", stored.shape[1:]
    accepted = [(math.prod(model.input_shape),), model.input_shape]
    is_matching_image = is_pixels and arrays.image_shape(sample) == model.input_shape
    if sample not in accepted and not is_matching_image:
        raise InputError(
            f"{stored} has rows of shape {sample}; the model takes {model.input_shape}"
        )
    if is_pixels and len(sample) == 1 and model.input_shape[0] == 3:
        log.warning("warning: flat rows are read by channel: all red, then green, then blue")
    if labels and (
        labels.dtype.hasobject or not (model.class_names or arrays.has_one_number(labels))
    ):
        labels = None  # only the scores need them, and loading objects would unpickle
    if labels:
        arrays.require_label_shape(labels, stored)
    label_chunks = labels.chunks(BLOCK_ROWS) if labels else repeat(None)
    for i, (chunk, truth) in enumerate(zip(stored.chunks(BLOCK_ROWS), label_chunks, strict=False)):
        samples = arrays.channels_first(chunk) if is_pixels else chunk
        rows = arrays.as_rows(samples, stored, i * BLOCK_ROWS, model.preprocessing.get("offsets"))
        if is_pixels:
            white = model.preprocessing["white"]
            is_integer = np.issubdtype(chunk.dtype, np.integer)
            rows = checked_pixels(rows / white if is_integer else rows, path, white)
        if truth is None or not model.class_names:
            yield Chunk(rows, None if truth is None else truth.ravel().astype(np.float64))
        else:
            yield Chunk(rows, arrays.as_labels(truth, labels, i * BLOCK_ROWS))


def table_chunks(path: Path, reading: Reading) -> Iterator[Chunk]:
    model, preprocessing = reading.model, reading.model.preprocessing
    if preprocessing["kind"] == "folder":
        require_existing(path)
        raise InputError(f"this model takes photographs, and {path} is neither one nor a folder")
    if preprocessing["kind"] != "table":  # the model has no column names: match by position
        names = [unnamed(i) for i in range(math.prod(model.input_shape) + reading.is_training)]
        label = names[-1] if reading.is_training else ""
        columns = plain_columns([n for n in names if n != label], preprocessing)
        preprocessing = {"label": label, "file_columns": names, "columns": columns}
    elif reading.is_training and not preprocessing["label"]:
        raise InputError(
            "this model does not know its column of labels: fit it with a named Series as y, or "
            "give an npz file"
        )
    split = "train" if reading.is_training else "test"
    table = MatchedTable(path, preprocessing, split=split, **reading.keys)
    if reading.is_training and not table.label:
        raise InputError(f"{path} has no column {preprocessing['label']!r} with the labels")
    for block, features in table_features(table, reading):
        rows = torch.from_numpy(features)
        if model.preprocessing["kind"] == "pixels":
            checked_pixels(rows.nan_to_num(), path, model.preprocessing["white"])
        kept = {name: block.as_written(name) for name in table.kept}
        own = features[:, features.shape[1] - table.encoder.width :]  # after a text's embedding
        is_unknown = has_unknown_category(table.encoder.columns, own) | block.is_empty(table.inputs)
        yield Chunk(rows, table.labels(block), None, kept, is_unknown)


def table_features(table: MatchedTable, reading: Reading) -> Iterator[tuple[Block, np.ndarray]]:
    encoded = table.encoded(reading.model.class_names if reading.is_training else None)
    if not (embedder := reading.embedder):
        yield from encoded
        return
    empty: list[int] = []
    with embedder.progress(sum(len(block) for block in table.table.blocks([table.text]))) as bar:
        for block, others in encoded:
            texts = block.text(table.text)
            empty += [row for row, text in zip(block.row_numbers, texts, strict=True) if not text]
            yield block, np.hstack([np.concatenate([*embedder.blocks(texts, bar)]), others])
    warn_about_empty_texts(table.path, empty)


def checked_pixels(rows: Tensor, path: Path, white: int) -> Tensor:
    if rows.min() < 0 or rows.max() > 1:
        raise InputError(
            f"{path} holds values outside this model's pixel range: give numbers from 0 to 1, "
            f"or an array of integers from 0 to {white}"
        )
    return rows


class BackboneSource(NamedTuple):
    name: str | None = None  # in place of the name in the file
    cache: Cache = NO_CACHE

    def embedder(self, model: SavedNetwork) -> Embedder | None:
        if not (record := model.preprocessing.get("backbone")):
            if self.name:
                raise InputError("backbone has no effect: this model was built without one")
            return None
        name = self.name or record["name"]
        return Embedder(model.preprocessing["kind"], name, self.cache, expected=record)
