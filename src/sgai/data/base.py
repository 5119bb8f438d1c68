"""The base of all DataModules: read once, split, keep on the device."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule

from sgai.cache import NO_CACHE, Cache
from sgai.data.batches import Batches
from sgai.data.dataset import Dataset, Rows
from sgai.data.split import hold_out
from sgai.memo import Memo
from sgai.memory import fits
from sgai.options import checked

EVALUATION_BATCH_SIZE = 2048


def moved_if_it_fits(rows: Rows, device: torch.device) -> Rows:
    """Rows that stay behind are sent over a batch at a time."""
    return rows.to(device) if fits(rows.features.nbytes, device) else rows


class TensorDataModule(LightningDataModule, ABC):
    """After `setup`, `splits` holds "train", "test" and, if any rows are held out, "val"."""

    class_names: list[str]
    input_shape: tuple[int, ...]
    preprocessing: dict[str, Any]
    feature_names: list[str] | None
    held_out: dict[str, list[Any]] | None
    fingerprint: str
    training_cache: Cache  # keyed by the content of the training rows

    def __init__(
        self,
        root: str | Path = "",
        *,
        val_fraction: float = 0.1,
        batch_size: int = 128,
        seed: int = 0,
        cache: Cache = NO_CACHE,
        memo: Memo | None = None,
        **options: Any,
    ) -> None:
        """`options` go to the reader."""
        super().__init__()
        self.root, self.options = Path(root), options
        self.val_fraction = checked("val_fraction", val_fraction)
        self.batch_size = checked("batch_size", batch_size)
        self.seed = checked("seed", seed)
        self.cache, self.memo = cache, memo or Memo()
        self.splits: dict[str, Rows] = {}

    def fetch(self) -> None:
        """Downloads what `read` would, for data sets that have a download."""

    @abstractmethod
    def read(self) -> Dataset: ...

    def setup(self, stage: str = "fit") -> None:
        if not self.splits:
            self.read_and_split()
        if self.trainer is not None:
            device = self.trainer.strategy.root_device
            for name, rows in self.splits.items():
                if rows.features.device != device:
                    move = partial(moved_if_it_fits, rows, device)
                    self.splits[name] = self.memo.get(f"{name} on a device", (rows, device), move)

    def read_and_split(self) -> None:
        dataset = self.memo.get("data set", (type(self), self.root, repr(self.options)), self.read)
        self.class_names, self.input_shape = dataset.class_names, dataset.input_shape
        self.preprocessing, self.feature_names = dataset.preprocessing, dataset.feature_names
        self.held_out, self.fingerprint = dataset.held_out, dataset.fingerprint
        train, val = self.memo.get(
            "split",
            (self.fingerprint, self.val_fraction, self.seed),
            lambda: hold_out(dataset.train, self.val_fraction, self.seed),
        )
        self.splits = {"train": train, "test": dataset.test} | ({"val": val} if val else {})
        self.training_cache = replace(self.cache, memo=self.memo).at(train.digest)

    def batches(self, split: str, batch_size: int, seed: int | None = None) -> Batches:
        rank, n_ranks = (
            (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        )
        return Batches(self.splits[split], batch_size, seed, rank, n_ranks)

    def train_dataloader(self) -> Batches:
        return self.batches("train", self.batch_size, self.seed)

    def val_dataloader(self) -> Batches | list[Batches]:
        if "val" not in self.splits:
            return []
        return self.batches("val", EVALUATION_BATCH_SIZE)

    def test_dataloader(self) -> Batches:
        return self.batches("test", EVALUATION_BATCH_SIZE)

    def predict_dataloader(self) -> Batches:
        return self.test_dataloader()

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        if batch.labels.device == device:
            return batch
        return super().transfer_batch_to_device(batch, device, dataloader_idx)
