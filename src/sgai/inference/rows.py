"""Turns the rows that a program holds into a model's features, as its `preprocessing` says."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from torch import Tensor

from sgai._utils.errors import InputError
from sgai.data import images
from sgai.data.embedder import Embedder
from sgai.data.image_folder import is_image
from sgai.data.limits import LARGEST_VALUE, TOO_LARGE
from sgai.data.tables.columns import spans_of
from sgai.data.tables.frames import FrameEncoder, Records, array_as_frame, as_records, is_frame
from sgai.data.tables.table import BLOCK_ROWS


class RowReader:
    def __init__(self, preprocessing: Mapping[str, Any], input_shape: Sequence[int]) -> None:
        self.preprocessing, self.input_shape = preprocessing, tuple(input_shape)
        self.kind, self.n_features = preprocessing["kind"], math.prod(input_shape)

    @cached_property
    def embedder(self) -> Embedder | None:
        record = self.preprocessing.get("backbone")
        return Embedder(self.kind, record["name"], expected=record) if record else None

    @cached_property
    def encoder(self) -> FrameEncoder:
        return FrameEncoder(self.preprocessing)

    def features(self, rows: Any) -> Any:
        """(n, d) as an array, or as a sparse matrix if `rows` is one."""
        if self.kind == "table":
            return self.encoder.encode(self.frame(rows), embedder=self.embedder)
        if self.kind == "folder" or (self.kind == "pixels" and holds_paths(rows)):
            parts = image_features(
                image_paths(rows), self.preprocessing, self.input_shape, self.embedder
            )
            return torch.cat([*parts]).numpy()
        return self.numbers(rows)

    def frame(self, rows: Any) -> Any:
        if (found := rows if is_frame(rows) else as_records(rows)) is not None:
            return found
        if isinstance(rows, str) or (not issparse(rows) and np.asarray(rows, object).ndim == 1):
            if len(names := list(self.encoder.spans)) > 1:
                raise InputError(
                    f"this model reads {len(names)} columns: give a frame or a list of dictionaries"
                )
            return Records({names[0]: [rows] if isinstance(rows, str) else list(rows)})
        return array_as_frame(rows, self.preprocessing["file_columns"], self.preprocessing["label"])

    def numbers(self, rows: Any) -> Any:
        try:
            values: Any = rows if issparse(rows) else np.asarray(rows, np.float64)
        except (TypeError, ValueError) as error:
            raise InputError("this model was fitted on an array, and takes only numbers") from error
        if values.shape[1:] not in ((self.n_features,), self.input_shape) or not values.shape[0]:
            raise InputError(
                f"this model takes rows of shape {self.input_shape}; got {values.shape}"
            )
        offsets, fills = (self.preprocessing.get(key) for key in ("offsets", "fills"))
        if issparse(values) and not offsets:
            values = values.tocsr().astype(np.float32)
        else:
            values = values.toarray() if issparse(values) else values.reshape(len(values), -1)
            values = values - np.array(offsets or 0)
            values = np.where(np.isnan(values), fills, values) if fills else values
        cells = values.data if issparse(values) else values
        if not (np.abs(cells) <= LARGEST_VALUE).all():
            raise InputError(f"a value is missing, or {TOO_LARGE}")
        if self.kind == "pixels" and (cells.min() < 0 or cells.max() > 1):
            raise InputError("this model takes pixels from 0 to 1, or the paths of images")
        return values

    def spans(self) -> list[range]:
        """The features of each column in use."""
        if self.kind == "table":
            return list(spans_of(self.preprocessing).values())
        return [range(j, j + 1) for j in range(self.n_features)]

    def places(self, rows: Any) -> tuple[list[int], int]:
        """Of those columns among the columns of `rows`, and how many those are."""
        if self.kind == "table":
            return self.encoder.places(self.frame(rows))
        return list(range(self.n_features)), self.n_features


def as_samples(rows: Any) -> list[Any]:
    """From one text or path, a sequence of them, or a frame of one column."""
    if isinstance(rows, str | os.PathLike):
        return [rows]
    samples = np.asarray(rows, object)
    if samples.ndim not in (1, 2) or samples.size != len(samples) or not len(samples):
        raise InputError(f"expected a list of texts or of paths; got the shape {samples.shape}")
    return samples.ravel().tolist()


def holds_paths(rows: Any) -> bool:
    if issparse(rows) or getattr(getattr(rows, "dtype", None), "kind", "O") in "biuf":
        return False
    cells = np.asarray(rows, object).ravel()
    return all(
        isinstance(c, os.PathLike) or (isinstance(c, str) and is_image(Path(c))) for c in cells
    )


def image_paths(rows: Any) -> list[Path]:
    if not holds_paths(samples := as_samples(rows)):
        raise InputError("this model takes the paths of images")
    paths = [Path(sample).expanduser() for sample in samples]
    if missing := next((path for path in paths if not path.is_file()), None):
        raise InputError(f"{missing} is not a file")
    return paths


def image_features(
    files: list[Path],
    preprocessing: Mapping[str, Any],
    input_shape: Sequence[int],
    embedder: Embedder | None,
) -> Iterator[Tensor]:
    if embedder:
        with embedder.progress(len(files)) as bar:
            yield from map(torch.from_numpy, embedder.blocks(files, bar))
        return
    channels, height, width = input_shape
    levels = images.levels_for_model(preprocessing, files)
    for start in range(0, len(files), BLOCK_ROWS):
        batch = files[start : start + BLOCK_ROWS]
        read = [
            images.read_image(file, (height, width), grey=channels == 1, levels=levels)[0]
            for file in batch
        ]
        pixels = images.stack(read, channels).flatten(1)
        yield pixels if pixels.is_floating_point() else pixels.float().div_(255)
