"""Batches taken by indexing the stored rows, with random flips and crops of images."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgai._utils.errors import InputError
from sgai.data.dataset import Rows

# A crop moves an image by up to this share of its side: 4 pixels of 32.
MAX_SHIFT = 1 / 8

BLOCK_ROWS, BLOCK_BYTES = 4096, 2**24
ONE_PASS_WARNING = (
    "warning: train_dataloader() varies between passes, but all epochs use the first, as %s rows "
    "are held out of it: %s"
)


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


class Batch(NamedTuple):
    features: Tensor
    labels: Tensor
    # Where the rows came from, so that a frozen hidden layer's activations can be looked up.
    # It is the loader, as Lightning would copy a `Rows` dataclass along with each batch.
    source: "Batches"
    indices: Tensor
    # The batch size divided by the number of ranks. DDP averages the ranks' gradients, so dividing
    # the summed loss by this gives the whole batch's mean, even if the ranks' shares differ.
    rows_per_rank: float
    leading: tuple["Batch", ...] = ()  # the batches of its block that come before it


class Batches:
    """Replaces a DataLoader, which would fetch and collate the rows one by one."""

    batch_sampler = None  # Lightning reads this from any loader that has a `sampler`

    def __init__(
        self,
        rows: Rows,
        batch_size: int,
        seed: int | None = None,
        rank: int = 0,
        n_ranks: int = 1,
        augmentation: Augmentation | None = None,
    ) -> None:
        """With a `seed` the rows are shuffled, in an order set by it and the epoch alone.

        The ranks share out each batch. A DistributedSampler would repeat rows to even them out.
        """
        self.rank, self.n_ranks = rank, n_ranks
        self.rows = rows
        self.batch_size = min(batch_size, 2**62)  # torch takes only 64 bits
        self.seed = seed
        self.epoch = 0
        self.augmentation = augmentation
        self.has_fixed_rows = augmentation is None

    @property
    def sampler(self) -> "Batches":
        """Lightning announces each epoch through `loader.sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        order = np.arange(len(self.rows))
        random = np.random.default_rng([self.seed or 0, self.epoch + 1])  # the split uses 0
        if self.seed is not None:
            random.shuffle(order)
        source, labels, augment = self.rows.own_source, self.rows.labels, self.augmentation
        draws = augment.draw(len(order), random).to(labels.device) if augment else labels
        for whole in torch.from_numpy(order).to(labels.device).split(self.batch_size):
            own, share = whole[self.rank :: self.n_ranks], len(whole) / self.n_ranks
            rows = source.take(own)
            yield Batch(
                augment(rows, draws[own]) if augment else rows, labels[own], self, own, share
            )


class AugmentedBatches(Batches):
    """Reads the rows again for each epoch, under a seed set by the job's seed and the epoch."""

    def __init__(self, reread: Callable[[int], Rows], *arguments: Any) -> None:
        super().__init__(*arguments)
        self.reread, self.has_fixed_rows = reread, False

    def __iter__(self) -> Iterator[Batch]:
        seed = np.random.SeedSequence([self.seed or 0, self.epoch]).generate_state(1)[0]
        self.rows = self.reread(int(seed))
        yield from super().__iter__()


class Blocks:
    """Gives only the last batch of each block, with the others attached to it.

    The module trains on those by itself, and so saves Lightning's work around each step.
    """

    batch_sampler = None

    def __init__(self, batches: Batches) -> None:
        n_rows = min(BLOCK_ROWS, BLOCK_BYTES / batches.rows.own_source.row_bytes)
        self.sampler, self.size = batches, math.ceil(n_rows / batches.batch_size)

    def __len__(self) -> int:
        return math.ceil(len(self.sampler) / self.size)

    def __iter__(self) -> Iterator[Batch]:
        batches = iter(self.sampler)
        while block := tuple(islice(batches, self.size)):
            yield block[-1]._replace(leading=block[:-1])
