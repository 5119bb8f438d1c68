"""Random mirror images and crops of a batch, with no loop over its rows."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sgai._utils.errors import InputError

# A crop moves an image by up to this share of its side: 4 pixels of 32.
MAX_SHIFT = 1 / 8


class Augmentation:
    def __init__(self, kind: str, shape: Sequence[int]) -> None:
        """`kind` is the value of the key `augment`."""
        if len(shape) != 3:
            raise InputError(
                f"augment={kind} needs images (channels, height, width); got samples {tuple(shape)}"
            )
        self.shape, self.flips = shape, "flip" in kind
        self.margins = [max(int(side * MAX_SHIFT), 1) * ("crop" in kind) for side in shape[1:]]

    def draw(self, n_rows: int, random: np.random.Generator) -> Tensor:
        """(n, 3): each row's shifts along the two axes, and whether it is mirrored."""
        limits = np.array(self.margins)
        return torch.from_numpy(
            random.integers([*-limits, 0], [*limits, self.flips], (n_rows, 3), endpoint=True)
        )

    def __call__(self, features: Tensor, draws: Tensor) -> Tensor:
        """(n, d) flat images. Past an edge, its pixels repeat."""
        channels, height, width = self.shape
        down, right, is_mirrored = draws.T[..., None]
        rows = (torch.arange(height).to(draws) + down).clamp(0, height - 1)
        columns = (torch.arange(width).to(draws) + right).clamp(0, width - 1)
        columns = torch.where(is_mirrored == 1, columns.flip(1), columns)
        pixels = (rows[:, :, None] * width + columns[:, None, :]).flatten(1)  # (n, height × width)
        images = features.unflatten(1, (channels, -1))
        return images.gather(2, pixels[:, None].expand_as(images)).flatten(1)
