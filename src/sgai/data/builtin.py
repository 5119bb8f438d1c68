"""The built-in data sets: scikit-learn's digits, MNIST, Fashion-MNIST and CIFAR-10."""

import gzip
import shutil
import socket
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sgai._utils.errors import InputError, first_line
from sgai._utils.files import locked
from sgai.data.dataset import PIXELS, Dataset, Rows
from sgai.data.splits import TEST_FRACTION, hold_out

DIGITS_WHITE = 16
IDX_FILES = [(f"{s}-images-idx3-ubyte", f"{s}-labels-idx1-ubyte") for s in ("train", "t10k")]
FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)

TIMEOUT_SECONDS = 30


def read_digits() -> Dataset:
    """The 8×8 digits of Alpaydin and Kaynak."""
    from sklearn.datasets import load_digits  # takes a second to import

    digits = load_digits()
    rows = Rows.from_images(torch.tensor(digits.images), torch.tensor(digits.target), DIGITS_WHITE)
    # There is no official split. This one ignores `seed`, so that all jobs share a test set.
    train, test = hold_out(rows, TEST_FRACTION, seed=0)
    assert test is not None
    class_names = [str(name) for name in digits.target_names]
    return Dataset(train, test, class_names, (1, 8, 8), PIXELS | {"white": DIGITS_WHITE})


def torchvision_datasets() -> Any:
    from torchvision import datasets  # takes seconds to import

    return datasets


def read_mnist(data_dir: Path) -> Dataset:
    return read_idx_set("MNIST", data_dir, [str(digit) for digit in range(10)])


def read_fashion_mnist(data_dir: Path) -> Dataset:
    return read_idx_set("FashionMNIST", data_dir, list(FASHION_CLASSES))


def fetch_idx_set(set_name: str, data_dir: Path) -> Path:
    """The folder of the four files, which are downloaded if need be."""
    place = Path(set_name, "raw")
    raw = data_dir / place

    def missing() -> list[Path]:
        archives = [raw / f"{name}.gz" for names in IDX_FILES for name in names]
        return [gz for gz in archives if not (gz.exists() or gz.with_suffix("").exists())]

    if names := ", ".join(archive.name for archive in missing()):
        source = getattr(torchvision_datasets(), set_name)
        advice = f"Put {names} (from {source.mirrors[0]}) into {raw}"
        with downloading(set_name, data_dir, advice) as scratch:
            if archives := missing():
                source(scratch, download=True)
                raw.mkdir(parents=True, exist_ok=True)
                for archive in archives:
                    (scratch / place / archive.stem).replace(raw / archive.stem)
    return raw


def read_idx_set(set_name: str, data_dir: Path, class_names: list[str]) -> Dataset:
    raw, splits = fetch_idx_set(set_name, data_dir), []
    for names in IDX_FILES:
        images, labels = read_idx(raw / names[0], 3), read_idx(raw / names[1], 1).long()
        if len(images) != len(labels):
            raise InputError(f"{raw / names[0]} has {len(images)} images for {len(labels)} labels")
        splits.append(Rows.from_images(images, labels))
    return Dataset(splits[0], splits[1], class_names, (1, *images.shape[1:]))


def read_idx(path: Path, n_axes: int) -> Tensor:
    """Reads `path`, or else `path.gz`. Importing torchvision's reader takes longer than a job."""
    found = path if path.exists() else path.with_suffix(".gz")
    try:
        content = path.read_bytes() if found == path else gzip.decompress(found.read_bytes())
        kind, *shape = struct.unpack_from(f">{1 + n_axes}I", content)
        if kind != 0x800 + n_axes:
            raise ValueError(f"it has no {n_axes} axes of bytes")
        return torch.frombuffer(bytearray(content[4 + 4 * n_axes :]), dtype=torch.uint8).view(shape)
    except (EOFError, OSError, RuntimeError, ValueError, struct.error, zlib.error) as error:
        raise InputError(
            f"{found} is damaged or cut short ({first_line(error)}): replace it, or delete it "
            "to download it again"
        ) from error


def fetch_cifar10(data_dir: Path) -> None:
    source = torchvision_datasets().CIFAR10
    folder, archive = data_dir / source.base_folder, data_dir / source.filename
    if folder.exists():
        return
    advice = (
        f"Put {archive.name} (from {source.url}) into {data_dir}, or its unchanged files "
        f"into {folder}"
    )
    with downloading("CIFAR-10", data_dir, advice) as scratch:
        if not folder.exists():
            if archive.exists():  # torchvision goes to the network only if it fails its checksum
                shutil.copy(archive, scratch)
            source(scratch, download=True)
            (scratch / folder.name).replace(folder)


def read_cifar10(data_dir: Path) -> Dataset:
    fetch_cifar10(data_dir)
    source = torchvision_datasets().CIFAR10
    # The files are pickles, and torchvision's checksums are what makes them safe to open.
    try:
        train, test = source(data_dir, train=True), source(data_dir, train=False)
    except RuntimeError as error:
        raise InputError(
            f"{data_dir / source.base_folder} is damaged or cut short: delete it to fetch it again"
        ) from error
    return Dataset(as_rows(train), as_rows(test), list(train.classes), (3, 32, 32))


def as_rows(split: Any) -> Rows:
    channels_first = torch.from_numpy(split.data).permute(0, 3, 1, 2)
    return Rows.from_images(channels_first, torch.tensor(split.targets))


@contextmanager
def downloading(name: str, data_dir: Path, advice: str) -> Iterator[Path]:
    """Takes a lock and yields a scratch folder, as torchvision's downloads are not atomic.

    Check again for the files inside the block. On failure, `advice` says what to put where.
    """
    # torchvision sets no time-out, and would hang behind a firewall that drops packets.
    previous = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)
    scratch = data_dir / f".{name}.download"
    try:
        with locked(data_dir / f".{name}.lock", f"another job's download of {name}"):
            shutil.rmtree(scratch, ignore_errors=True)  # left by a job that was killed
            scratch.mkdir()
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except (OSError, RuntimeError, HTTPException) as error:
        cause = str(error).strip().rpartition("\n")[2]  # torchvision's last line gives the reason
        raise InputError(f"could not download {name} ({cause}). {advice}") from error
    finally:
        socket.setdefaulttimeout(previous)
