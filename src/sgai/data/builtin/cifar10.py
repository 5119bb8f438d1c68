"""CIFAR-10 from the official files, through torchvision."""

import shutil
from pathlib import Path

import torch
from torchvision.datasets import CIFAR10

from sgai._utils.errors import InputError
from sgai.data.builtin.download import downloading
from sgai.data.dataset import Dataset, Rows


def fetch_cifar10(data_dir: Path) -> None:
    folder, archive = data_dir / CIFAR10.base_folder, data_dir / CIFAR10.filename
    if folder.exists():
        return
    advice = (
        f"Put {archive.name} (from {CIFAR10.url}) into {data_dir}, or its unchanged files "
        f"into {folder}"
    )
    with downloading("CIFAR-10", data_dir, advice) as scratch:
        if not folder.exists():
            if archive.exists():  # torchvision goes to the network only if it fails its checksum
                shutil.copy(archive, scratch)
            CIFAR10(scratch, download=True)
            (scratch / folder.name).replace(folder)


def read_cifar10(data_dir: Path) -> Dataset:
    fetch_cifar10(data_dir)
    # The files are pickles, and torchvision's checksums are what makes them safe to open.
    try:
        train, test = CIFAR10(data_dir, train=True), CIFAR10(data_dir, train=False)
    except RuntimeError as error:
        raise InputError(
            f"{data_dir / CIFAR10.base_folder} is damaged or cut short: delete it to fetch it again"
        ) from error
    return Dataset(as_rows(train), as_rows(test), list(train.classes), (3, 32, 32))


def as_rows(split: CIFAR10) -> Rows:
    channels_first = torch.from_numpy(split.data).permute(0, 3, 1, 2)
    return Rows.from_images(channels_first, torch.tensor(split.targets))
