"""What every reader returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from sgai._utils.cache import digest
from sgai.models.storage import PIXELS


@dataclass(frozen=True, eq=False)
class Rows:
    features: Tensor  # (n, d) float32
    labels: Tensor  # (n,) int64, indexing the class names

    @classmethod
    def from_images(cls, pixels: Tensor, labels: Tensor, white: int = 255) -> "Rows":
        """(n, channels, height, width) whole-number pixels to flat rows in 0..1."""
        return cls(pixels.flatten(1).to(torch.float32, copy=True).div_(white), labels.long())

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def digest(self) -> str:
        return digest(self.features, self.labels)

    def take(self, indices: Tensor | slice) -> "Rows":
        return Rows(self.features[indices], self.labels[indices])

    def to(self, device: torch.device) -> "Rows":
        return Rows(self.features.to(device), self.labels.to(device))


@dataclass(frozen=True, eq=False)
class Dataset:
    train: Rows
    test: Rows
    class_names: list[str]
    input_shape: tuple[int, ...]  # of one sample; (channels, height, width) for pixels
    # How prediction makes the same features from a file. docs/outputs.md gives the fields.
    preprocessing: dict[str, Any] = field(default_factory=PIXELS.copy)
    feature_names: list[str] | None = None
    # Where the test rows lie in the user's files, if sgai made the split.
    held_out: dict[str, list[Any]] | None = None
    val: Rows | None = None  # the user's own validation set
    # For training rows that are augmented: from a seed to another pass over them.
    reread: Callable[[int], Rows] | None = None
    has_integers: bool = False  # whether the user's loader gave int64, as for token numbers

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, wherever it was read from."""
        content = self.class_names, self.input_shape, self.train.digest, self.test.digest
        table = [self.preprocessing] if self.feature_names else []
        return digest(*content, *table, *([self.val.digest] if self.val else []))
