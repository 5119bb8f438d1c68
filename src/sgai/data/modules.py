"""A DataModule for each value of the `data` key."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchvision.datasets import MNIST, FashionMNIST

from sgai.cache import NO_CACHE, Cache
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
        return read_folder(self.root, self.cache)


DATAMODULES: dict[str, type[TensorDataModule]] = {
    "digits": DigitsDataModule,
    "mnist": MNISTDataModule,
    "fashion_mnist": FashionMNISTDataModule,
    "cifar10": CIFAR10DataModule,
    "folder": FolderDataModule,
}


def make_datamodule(config: Mapping[str, Any], memo: Memo | None = None) -> TensorDataModule:
    """The DataModule that a checked config names. Nothing is read yet."""
    max_bytes = int(config["cache_gb"] * 1e9)
    return DATAMODULES[config["data"]["name"]](
        config["data"].get("path", config["data_dir"]),
        **{key: config[key] for key in ("val_fraction", "batch_size", "seed")},
        cache=Cache(Path(config["cache_dir"]), max_bytes) if max_bytes else NO_CACHE,
        memo=memo,
    )
