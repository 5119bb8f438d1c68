"""Reads a user's DataLoader into tensors."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from sgai._utils.errors import InputError


def read_loader(
    loader: Iterable[Any], transform: Callable[[Any], Any], split: str = "training"
) -> tuple[Tensor, Tensor]:
    """The (n, ...) features and (n,) labels of one pass, on the CPU, after `transform`."""
    if isinstance(loader, Iterator):
        raise InputError(f"the {split} data is read more than once: give a loader, not an iterator")
    features, labels = [], []
    for batch in map(transform, without_drop_last(loader)):
        is_pair = isinstance(batch, tuple | list) and len(batch) >= 2
        if not (is_pair and isinstance(batch[0], Tensor) and isinstance(batch[1], Tensor)):
            raise InputError(f"{split} batches must be (features, labels) pairs of tensors")
        if batch[1].ndim != 1 or batch[1].is_floating_point() or (batch[1] < 0).any():
            raise InputError("labels must be integer class numbers from 0, one for each row")
        features.append(batch[0].cpu())
        labels.append(batch[1].cpu().long())
    if not features:
        raise InputError(f"the {split} dataloader gave no batches")
    if len(shapes := {tuple(part.shape[1:]) for part in features}) > 1:
        raise InputError(f"all {split} samples must have one shape; got {sorted(shapes)[:2]}")
    return torch.cat(features), torch.cat(labels)


def without_drop_last(loader: Iterable[Any]) -> Iterable[Any]:
    """The sampler stays, as it may be what leaves out the validation rows."""
    if not (type(loader) is DataLoader and loader.drop_last):
        return loader
    return DataLoader(
        loader.dataset,
        batch_size=loader.batch_size,
        sampler=None if isinstance(loader.dataset, IterableDataset) else loader.sampler,
        num_workers=loader.num_workers,
        collate_fn=loader.collate_fn,
        worker_init_fn=loader.worker_init_fn,
    )
