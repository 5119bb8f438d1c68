"""`data=custom`: a user's LightningDataModule, read into a data set."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor
from torch.utils.data import DataLoader

from sgai._utils.errors import InputError
from sgai._utils.files import locked
from sgai._utils.global_state import seeded
from sgai.core.loaders import apply_transfer_hooks, datamodule_base, overrides, read_loader
from sgai.core.source import as_features
from sgai.data.batches import ONE_PASS_WARNING
from sgai.data.dataset import Dataset, Rows
from sgai.data.labels import class_indices, class_names_of
from sgai.data.splits import TEST_FRACTION, choose_test_rows, hold_out

log = logging.getLogger(__name__)

# Each split's name in messages, and the Trainer's flag that is true while Lightning reads it.
SPLITS = {
    "train": ("training", "training"),
    "val": ("validation", "validating"),
    "test": ("test", "testing"),
}


def prepared(make: Callable[[], Any], data_dir: Path) -> Any:
    """The DataModule after `prepare_data`, which may download, and so runs in one job at a time."""
    datamodule = make()
    if datamodule_base(datamodule) is None:
        raise InputError(
            f"data._target_ must make a LightningDataModule; got {type(datamodule).__name__}"
        )
    if not overrides(datamodule, "train_dataloader"):
        raise InputError(f"{type(datamodule).__name__} has no train_dataloader()")
    # Hooks commonly ask their Trainer for the stage or the number of processes.
    datamodule.trainer = Trainer(
        accelerator="cpu", devices=1, barebones=True, plugins=[LightningEnvironment()]
    )
    if overrides(datamodule, "prepare_data"):
        name = type(datamodule).__name__
        with locked(data_dir / f".{name}.lock", f"another job's {name}.prepare_data()"):
            datamodule.prepare_data()
    return datamodule


def read_datamodule(make: Callable[[], Any], data_dir: Path) -> Dataset:
    """Under fixed seeds, so that all jobs get the same rows even if the DataModule splits them."""
    with seeded(0):
        datamodule = prepared(make, data_dir)
    has_test = overrides(datamodule, "test_dataloader")
    for stage in ["fit", "test"] if has_test else ["fit"]:
        with seeded(0):
            datamodule.setup(stage)
    reader = SplitReader(datamodule)
    train, val, test = reader.train, reader.read("val"), reader.read("test")

    varies = not have_same_sums(train, reader.reread(1))
    reread = reader.reread if varies else None
    if val and not test:
        val, test = hold_out(val, 0.5, seed=0)
        if not test:
            raise InputError("there are too few validation rows to share: add test_dataloader()")
        log.warning("with no test_dataloader(), half of the validation rows are the test set")
    elif not test:
        is_test = choose_test_rows(train.labels, TEST_FRACTION)
        train, test, reread = train.take(~is_test), train.take(is_test), None
        if varies:
            log.warning(ONE_PASS_WARNING, "test", "add val_dataloader() or test_dataloader()")
    described = reader.class_names, reader.input_shape, {"kind": "numbers"}
    return Dataset(
        train, test, *described, val=val, reread=reread, has_integers=reader.has_integers
    )


class SplitReader:
    """The first pass over the training loader gives the classes and the shape of a sample."""

    def __init__(self, datamodule: Any) -> None:
        self.datamodule = datamodule
        if (first := self.one_pass("train", seed=0)) is None:
            raise InputError("train_dataloader() gave no loader")
        self.class_names = class_names_of(map(str, first[1].tolist()), "train_dataloader()")
        self.input_shape = tuple(first[0].shape[1:])
        self.has_integers = first[0].dtype in (torch.int32, torch.int64)
        self.train = self.as_rows("train", *first)

    def read(self, split: str, seed: int = 0) -> Rows | None:
        found = self.one_pass(split, seed)
        return None if found is None else self.as_rows(split, *found)

    def reread(self, seed: int) -> Rows:
        rows = self.read("train", seed)
        assert rows is not None
        return rows

    def one_pass(self, split: str, seed: int) -> tuple[Tensor, Tensor] | None:
        datamodule, (name, flag) = self.datamodule, SPLITS[split]
        if not overrides(datamodule, f"{split}_dataloader"):
            return None
        setattr(datamodule.trainer, flag, True)

        def transform(batch: Any) -> Any:
            return apply_transfer_hooks(batch, datamodule, None, torch.device("cpu"))

        with seeded(seed), torch.no_grad():
            given = getattr(datamodule, f"{split}_dataloader")()
            parts = [read_loader(loader, transform, name) for loader in listed_loaders(given)]
        if len(parts) > 1:
            return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])
        return parts[0] if parts else None

    def as_rows(self, split: str, features: Tensor, labels: Tensor) -> Rows:
        source = f"{split}_dataloader()"
        if features.shape[1:] != self.input_shape:
            raise InputError(
                f"{source} gives samples of shape {tuple(features.shape[1:])}, but the training "
                f"samples have {self.input_shape}"
            )
        indices = class_indices(list(map(str, labels.tolist())), self.class_names, source)
        try:
            return Rows(as_features(features.float()), indices)
        except InputError as error:
            raise InputError(f"{source}: {error}") from error


def listed_loaders(given: Any) -> list[Any]:
    """A hook may return one loader, a list or a dictionary of them, or None."""
    if isinstance(given, Mapping):
        return list(given.values())
    if isinstance(given, list | tuple) and all(isinstance(loader, DataLoader) for loader in given):
        return list(given)
    return [] if given is None else [given]


def have_same_sums(first: Rows, second: Rows) -> bool:
    """True for the same rows in another order, and false once they are augmented or sampled."""

    def sums(rows: Rows) -> Tensor:
        chunks = map(Tensor.double, rows.chunks())
        return torch.stack([(chunk + chunk.square()).sum(0) for chunk in chunks]).sum(0)

    return torch.allclose(sums(first), sums(second), rtol=1e-9, atol=1e-6)
