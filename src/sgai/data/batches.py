"""Batches taken by indexing tensors that are already on the device."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgai.data.dataset import Rows


class Batch(NamedTuple):
    features: Tensor
    labels: Tensor
    # Where the rows came from, so that a frozen hidden layer's activations can be looked up.
    # The loader, and not its rows: Lightning would copy those dataclasses along with each batch.
    source: "Batches"
    indices: Tensor
    # The whole batch's rows per rank. DDP averages the ranks' gradients, so a sum of losses over
    # this gives the whole batch's mean, however unevenly its rows divide.
    even_share: float


class Batches:
    """Stands in for a DataLoader, which would fetch and collate the rows one by one."""

    batch_sampler = None  # Lightning reads this from any loader that has a `sampler`

    def __init__(
        self, rows: Rows, batch_size: int, seed: int | None = None, rank: int = 0, n_ranks: int = 1
    ) -> None:
        """With a `seed` the rows are shuffled, in an order set by it and the epoch alone.

        The ranks share out each batch. A DistributedSampler would repeat rows to even them out.
        """
        self.rank, self.n_ranks = rank, n_ranks
        self.rows = rows
        self.batch_size = batch_size
        self.seed = seed
        self.epoch = 0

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
        if self.seed is not None:
            np.random.default_rng([self.seed, self.epoch + 1]).shuffle(order)  # 0 is the split's
        features, labels = self.rows.features, self.rows.labels
        for whole in torch.from_numpy(order).to(labels.device).split(self.batch_size):
            own, share = whole[self.rank :: self.n_ranks], len(whole) / self.n_ranks
            yield Batch(features.index_select(0, own), labels[own], self, own, share)
