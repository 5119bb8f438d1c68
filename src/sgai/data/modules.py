"""A DataModule for each value of the `data` key."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchvision.datasets import MNIST, FashionMNIST

from sgai.cache import NO_CACHE, Cache
from sgai.data.arrays import read_arrays
from sgai.data.base import TensorDataModule
from sgai.data.cifar10 import fetch_cifar10, read_cifar10
from sgai.data.dataset import Dataset
from sgai.data.digits import read_digits
from sgai.data.folder import read_folder
from sgai.data.mnist import fetch_idx_set, read_fashion_mnist, read_mnist
from sgai.memo import Memo


class DigitsDataModule(TensorDataModule):
    def read(self) -> Dataset:
        return read_digits()


class MNISTDataModule(TensorDataModule):
    def fetch(self) -> None:
        fetch_idx_set(MNIST, self.root)

    def read(self) -> Dataset:
        return read_mnist(self.root)


class FashionMNISTDataModule(TensorDataModule):
    def fetch(self) -> None:
        fetch_idx_set(FashionMNIST, self.root)

    def read(self) -> Dataset:
        return read_fashion_mnist(self.root)


class CIFAR10DataModule(TensorDataModule):
    def fetch(self) -> None:
        fetch_cifar10(self.root)

    def read(self) -> Dataset:
        return read_cifar10(self.root)


class FolderDataModule(TensorDataModule):
    def read(self) -> Dataset:
        return read_folder(self.root, self.cache, **self.options)


class TableDataModule(TensorDataModule):
    def read(self) -> Dataset:
        from sgai.data.tables.reading import read_table  # other data is spared its imports

        return read_table(self.root, **self.options)


class ArraysDataModule(TensorDataModule):
    def read(self) -> Dataset:
        return read_arrays(self.root, **self.options)


DATAMODULES: dict[str, type[TensorDataModule]] = {
    "digits": DigitsDataModule,
    "mnist": MNISTDataModule,
    "fashion_mnist": FashionMNISTDataModule,
    "cifar10": CIFAR10DataModule,
    "folder": FolderDataModule,
    "table": TableDataModule,
    "arrays": ArraysDataModule,
}


def make_datamodule(config: Mapping[str, Any], memo: Memo | None = None) -> TensorDataModule:
    """The DataModule that a checked config names. Nothing is read yet."""
    max_bytes = int(config["cache_gb"] * 1e9)
    options = dict(config["data"])
    options |= {key: Path(value) for key, value in options.items() if key.endswith("path")}
    return DATAMODULES[options.pop("name")](
        options.pop("path", config["data_dir"]),
        **options,
        **{key: config[key] for key in ("val_fraction", "batch_size", "seed")},
        cache=Cache(Path(config["cache_dir"]), max_bytes) if max_bytes else NO_CACHE,
        memo=memo,
    )
