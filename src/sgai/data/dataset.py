"""What every reader returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sgai._utils.cache import NO_CACHE, Cache, Pieces, digest
from sgai._utils.memory import rows_per_chunk
from sgai.core.ranks import ALONE, Ranks
from sgai.core.source import Decode, RowSource, in_chunks
from sgai.core.splitter import INDEPENDENT, Grouping, Splitter
from sgai.core.vector_targets import Quantities

PIXELS = {"kind": "pixels", "white": 255}  # the default `preprocessing`


@dataclass(frozen=True, eq=False)
class Rows:
    """Labelled rows of d float32 features. A split is a list of places in the same store."""

    stored: Tensor  # (N, ...), which may be a read-only map of a file
    labels: Tensor  # (n,) int64, indexing the class names; or a quantity, in float64
    places: Tensor | None = None  # (n,) in `stored`; None for all its rows
    decode: Decode | None = None  # None if `stored` holds the features as they are
    grouping: Grouping = INDEPENDENT

    @classmethod
    def from_images(cls, pixels: Tensor, labels: Tensor, white: int = 255) -> "Rows":
        """(n, channels, height, width) whole-number pixels to flat rows in 0..1."""
        return cls(pixels.flatten(1).to(torch.float32, copy=True).div_(white), labels.long())

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def is_regression(self) -> bool:
        return self.labels.is_floating_point()

    @property
    def strata(self) -> Tensor:
        return strata_of(self.labels)

    def source(
        self, device: torch.device, cache: Cache = NO_CACHE, ranks: Ranks = ALONE
    ) -> RowSource:
        return RowSource(self.stored, device, cache, (), self.places, self.decode, ranks)

    @cached_property
    def own_source(self) -> RowSource:
        """The rows on the device where they are stored."""
        return self.source(self.stored.device)

    @cached_property
    def features(self) -> Tensor:
        """(n, d), read whole and kept. Only for data that is known to fit in memory."""
        return self.own_source.take(torch.arange(len(self)))

    def chunks(self) -> Iterator[Tensor]:
        size = rows_per_chunk(self.stored.shape[1:], 2**20)
        return map(self.own_source.take, in_chunks(torch.arange(len(self)), size))

    @cached_property
    def digest(self) -> str:
        shape = len(self), self.own_source.n_features
        return digest(Pieces(shape, self.own_source.dtype, self.chunks()), self.labels)

    def take(self, indices: Tensor | slice) -> "Rows":
        places = torch.arange(len(self)) if self.places is None else self.places
        grouping = self.grouping[indices]
        return replace(self, labels=self.labels[indices], places=places[indices], grouping=grouping)

    def to(self, device: torch.device) -> "Rows":
        """A copy on `device`, which never needs a second one in main memory."""
        source, start = self.own_source, 0
        moved = torch.empty(len(self), source.n_features, dtype=source.dtype, device=device)
        for chunk in self.chunks():
            moved[start : start + len(chunk)].copy_(chunk)
            start += len(chunk)
        return Rows(moved, self.labels.to(device), grouping=self.grouping)


def strata_of(labels: Tensor) -> Tensor:
    """(n,) what a split keeps in proportion: the classes, or slices of a quantity."""
    return Quantities.single(labels).strata if labels.is_floating_point() else labels.cpu()


def splitter_of(labels: Tensor, grouping: Grouping) -> Splitter:
    return grouping.splitter(strata_of(labels), not labels.is_floating_point())


def decode_pixels(images: Tensor, places: Tensor) -> Tensor:
    """A `Decode` for uint8 pixels, which take a quarter of the room, or float32 ones in 0..1."""
    rows = images.flatten(1)
    return rows if rows.is_floating_point() else rows.float().div_(255)


# For some rows of a split: each one's `place` in the user's files, and its `text` or `thumbnail`.
Examples = Callable[[Sequence[int]], list[dict[str, str]]]


class Embedded(NamedTuple):
    """What a backbone's rows were made from."""

    digests: Sequence[str]  # of the photographs or texts
    examples: Mapping[str, Examples]  # for "train" and "test"


@dataclass(frozen=True, eq=False)
class Dataset:
    train: Rows
    test: Rows  # none, under data.test_fraction=0
    class_names: list[str]  # none for a quantity
    input_shape: tuple[int, ...]  # of one sample; (channels, height, width) for pixels
    # How prediction makes the same features from a file. `sgai.storage` gives the fields.
    preprocessing: dict[str, Any] = field(default_factory=PIXELS.copy)
    feature_names: list[str] | None = None
    # Where the test rows lie in the user's files, if sgai made the split.
    held_out: dict[str, list[Any]] | None = None
    val: Rows | None = None  # the user's own validation set
    # For training rows that are augmented: from a seed to another pass over them.
    reread: Callable[[int], Rows] | None = None
    has_integers: bool = False  # whether the user's loader gave int64, as for token numbers
    embedded: Embedded | None = None
    # If no group is named: a column whose values recur, and their numbers in the training rows.
    key: tuple[str, Tensor] | None = None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, wherever it was read from. It takes a pass over all rows."""
        if self.embedded:
            return self.fingerprint_of_sources(self.embedded)
        content = self.class_names, self.input_shape, self.train.digest, self.test.digest
        table = [self.preprocessing] if self.feature_names else []
        return digest(*content, *table, *self.split_by, *([self.val.digest] if self.val else []))

    def fingerprint_of_sources(self, embedded: Embedded) -> str:
        """An embedding's last digits differ between devices, so what it came from stands for it."""
        backbone = (plan := dict(self.preprocessing)).pop("backbone")
        parts: list[object] = [self.class_names, plan, backbone["sha256"], *embedded.digests]
        for rows in (self.train, self.test):
            others = (chunk[:, backbone["length"] :].flatten() for chunk in rows.chunks())
            parts += [Pieces((len(rows),), torch.float32, others), rows.labels]
        return digest(*parts, *self.split_by)

    @property
    def split_by(self) -> list[Tensor]:
        return [own for own in vars(self.train.grouping).values() if own is not None]
