"""The DataModule over a data set: it splits once, and keeps the rows on the GPU if they fit."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningDataModule

from sgai._utils.cache import NO_CACHE, Cache, digest
from sgai._utils.errors import InputError
from sgai._utils.memo import Memo
from sgai._utils.memory import fits
from sgai.core.ranks import ALONE, Ranks
from sgai.data.batches import ONE_PASS_WARNING, Augmentation, AugmentedBatches, Batches, Blocks
from sgai.data.dataset import Dataset, Rows
from sgai.data.splits import hold_out, with_label_noise, with_shots

log = logging.getLogger(__name__)

EVALUATION_BATCH_SIZE = 2048


class TensorDataModule(LightningDataModule):
    """`splits` holds "train", "test" and, if there are validation rows, "val"."""

    in_blocks = False  # a job sets it when nothing needs to see single steps

    def __init__(
        self,
        dataset: Dataset,
        val_fraction: float,
        batch_size: int,
        seed: int,
        cache: Cache = NO_CACHE,
        memo: Memo | None = None,
        augment: str = "none",
        ranks: Ranks = ALONE,
        shots: int | None = None,
        label_noise: float = 0.0,
    ) -> None:
        super().__init__()
        self.dataset, self.batch_size, self.seed = dataset, batch_size, seed
        require_same_rows(dataset, ranks)
        self.fingerprint = ranks.from_first(lambda: dataset.fingerprint)
        self.memo = memo or Memo()
        self.augmentation = (
            None if augment == "none" else Augmentation(augment, dataset.input_shape)
        )
        train, val = dataset.train, dataset.val
        if val is None:
            split = partial(hold_out, dataset.train, val_fraction, seed)
            train, val = self.memo.get("split", (self.fingerprint, val_fraction, seed), split)
        split_keys: tuple[Any, ...] = () if train is dataset.train else (val_fraction, seed)
        if shots or label_noise:
            train = with_label_noise(with_shots(train, shots, seed), label_noise, seed)
            split_keys = val_fraction, seed, shots, label_noise
        # With no test set, any validation rows stand in for it.
        splits = {"train": train, "test": dataset.test or val, "val": val}
        self.splits = {name: rows for name, rows in splits.items() if rows}
        self.training_cache = replace(cache, memo=self.memo).at(self.fingerprint, *split_keys)
        # Another pass over the loader would bring the validation rows back into training.
        is_whole = len(train) == len(dataset.train) and not label_noise
        self.reread = dataset.reread if is_whole else None
        if dataset.reread and (shots or label_noise):
            log.warning(
                "warning: under shots or label_noise, all epochs use the loader's first pass"
            )
        elif dataset.reread and not self.reread:
            log.warning(
                ONE_PASS_WARNING, "validation", "add val_dataloader(), or set val_fraction=0"
            )

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        self.move_to(self.trainer.strategy.root_device)

    def move_to(self, device: torch.device) -> None:
        """Rows that do not fit stay behind, and are sent over a batch at a time."""

        def moved(rows: Rows) -> Rows:
            n_bytes = len(rows) * rows.own_source.row_bytes
            has_no_float64 = rows.is_regression and device.type == "mps"
            return rows.to(device) if fits(n_bytes, device) and not has_no_float64 else rows

        for name, rows in self.splits.items():
            if rows.stored.device.type != device.type:
                move = partial(moved, rows)
                self.splits[name] = self.memo.get(f"{name} on a device", (rows, device), move)

    @property
    def place(self) -> tuple[int, int]:
        """This process's rank, and the number of ranks."""
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def train_dataloader(self) -> Batches | Blocks:
        arguments = self.splits["train"], self.batch_size, self.seed, *self.place, self.augmentation
        batches = AugmentedBatches(self.reread, *arguments) if self.reread else Batches(*arguments)
        return Blocks(batches) if self.in_blocks else batches

    def val_dataloader(self) -> Batches | list[Batches]:
        if "val" not in self.splits:
            return []
        return Batches(self.splits["val"], EVALUATION_BATCH_SIZE, None, *self.place)

    def test_dataloader(self) -> Batches:
        return Batches(self.splits["test"], EVALUATION_BATCH_SIZE, None, *self.place)

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        if batch.labels.device.type == device.type:
            return batch
        return super().transfer_batch_to_device(batch, device, dataloader_idx)


def require_same_rows(dataset: Dataset, ranks: Ranks) -> None:
    """Compares all labels and a sample of the rows. Only the first rank reads them all."""
    if ranks.size > 1:
        splits = [rows for rows in (dataset.train, dataset.val, dataset.test) if rows]
        samples = [rows.take(slice(None, None, len(rows) // 100 + 1)).digest for rows in splits]
        if len(set(ranks.gather(digest(*samples, *(rows.labels for rows in splits))))) > 1:
            raise InputError(
                "the ranks have read different rows: give all machines the same files, and "
                "use no DistributedSampler in a DataModule"
            )
