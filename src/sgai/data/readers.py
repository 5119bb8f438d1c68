"""The reader for each value of the key `data`, apart from `custom`."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sgai._utils.cache import NO_CACHE, Cache
from sgai.data.arrays import read_arrays
from sgai.data.builtin import (
    fetch_cifar10,
    fetch_idx_set,
    read_cifar10,
    read_digits,
    read_fashion_mnist,
    read_mnist,
)
from sgai.data.dataset import Dataset
from sgai.data.embedder import Embedder
from sgai.data.image_folder import read_folder


def read_table(path: Path, cache: Cache, **options: Any) -> Dataset:
    from sgai.data.tables import reading  # only tables need pyarrow and openpyxl

    return reading.read_table(path, **options)


# Each takes a path, the cache, and the other keys under `data`.
READERS: dict[str, Callable[..., Dataset]] = {
    "digits": lambda path, cache: read_digits(),
    "mnist": lambda path, cache: read_mnist(path),
    "fashion_mnist": lambda path, cache: read_fashion_mnist(path),
    "cifar10": lambda path, cache: read_cifar10(path),
    "table": read_table,
    "arrays": lambda path, cache, **options: read_arrays(path, **options),
    "folder": read_folder,
}
DOWNLOADS: dict[str, Callable[[Path], object]] = {
    "mnist": partial(fetch_idx_set, "MNIST"),
    "fashion_mnist": partial(fetch_idx_set, "FashionMNIST"),
    "cifar10": fetch_cifar10,
}


def read_dataset(
    keys: Mapping[str, Any],
    data_dir: str,
    cache: Cache = NO_CACHE,
    embedder: Embedder | None = None,
    task: str = "classification",
    makes_tokens: bool = False,
) -> Dataset:
    """`keys` are the checked ones under `data`. Only tables and arrays take another `task`."""
    options = {key: Path(value) if key.endswith("path") else value for key, value in keys.items()}
    options |= {"embedder": embedder} if embedder else {}
    options |= {"task": task} if task != "classification" else {}
    options |= {"makes_tokens": makes_tokens} if keys["name"] == "table" else {}
    read = READERS[str(options.pop("name"))]
    return read(options.pop("path", Path(data_dir)), cache, **options)
