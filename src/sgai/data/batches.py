"""Batches taken by indexing the stored rows: on the device, in main memory or in a mapped file."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgai.data.augmentation import Augmentation
from sgai.data.dataset import Rows

BLOCK_ROWS, BLOCK_BYTES = 4096, 2**24
ONE_PASS_WARNING = (
    "warning: train_dataloader() varies between passes, but all epochs use the first, as %s rows "
    "are held out of it: %s"
)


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
