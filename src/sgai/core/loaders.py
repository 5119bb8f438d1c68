"""Reads a user's Dataset, DataLoader or LightningDataModule, without importing Lightning."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, IterableDataset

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
    sampler = None if isinstance(loader.dataset, IterableDataset) else loader.sampler
    return with_batching(loader, batch_size=loader.batch_size, sampler=sampler)


def with_batching(loader: DataLoader[Any], **batching: Any) -> DataLoader[Any]:
    names = "num_workers", "collate_fn", "worker_init_fn", "multiprocessing_context"
    return DataLoader(loader.dataset, **batching, **{name: getattr(loader, name) for name in names})


@dataclass
class Transformed:
    """A loader whose batches go through Lightning's transfer hooks."""

    loader: Any
    transform: Callable[[Any], Any]


def reshuffled(loader: DataLoader[Any], size: int) -> DataLoader[Any]:
    """Reads only a random part of the rows that the loader's sampler allows."""
    sampler: Any = loader.batch_sampler
    if type(sampler) is BatchSampler:
        indices = list(sampler.sampler)
        chosen = [indices[i] for i in torch.randperm(len(indices))[:size].tolist()]
        batches = list(BatchSampler(chosen, sampler.batch_size, drop_last=False))
    else:
        batches = list(sampler)
        batches = [batches[i] for i in torch.randperm(len(batches)).tolist()]
    return with_batching(loader, batch_sampler=batches)


def training_loader(datamodule: Any) -> Transformed:
    if not overrides(datamodule, "train_dataloader"):
        raise InputError(f"{type(datamodule).__name__} has no train_dataloader()")
    datamodule.prepare_data()
    datamodule.setup("fit")
    return Transformed(
        datamodule.train_dataloader(),
        lambda batch: apply_transfer_hooks(batch, datamodule, None, torch.device("cpu")),
    )


def datamodule_base(value: object) -> type | None:
    """By name, since `lightning` and `pytorch_lightning` each have a class of their own."""
    return next((c for c in type(value).__mro__ if c.__name__ == "LightningDataModule"), None)


def overrides(datamodule: object, hook: str) -> bool:
    if (base := datamodule_base(datamodule)) is None:
        return False
    return getattr(getattr(datamodule, hook), "__func__", None) is not getattr(base, hook)


def apply_transfer_hooks(batch: Any, datamodule: object, model: object, device: object) -> Any:
    """These hooks may normalise or augment. As in Lightning, a DataModule's replace the model's."""
    for hook, arguments in (
        ("on_before_batch_transfer", [0]),
        ("transfer_batch_to_device", [device, 0]),
        ("on_after_batch_transfer", [0]),
    ):
        if (owner := datamodule if overrides(datamodule, hook) else model) is not None:
            batch = getattr(owner, hook)(batch, *arguments)
    return batch
