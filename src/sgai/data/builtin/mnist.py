"""MNIST and Fashion-MNIST, in torchvision's layout and with the official splits."""

import gzip
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from torch import Tensor
from torchvision.datasets import MNIST, FashionMNIST
from torchvision.datasets.mnist import read_image_file, read_label_file

from sgai._utils.errors import InputError, first_line
from sgai.data.builtin.download import downloading
from sgai.data.dataset import Dataset, Rows


def read_mnist(data_dir: Path) -> Dataset:
    return read_idx_set(MNIST, data_dir, [str(digit) for digit in range(10)])


def read_fashion_mnist(data_dir: Path) -> Dataset:
    return read_idx_set(FashionMNIST, data_dir, list(FashionMNIST.classes))


def fetch_idx_set(source: type[MNIST], data_dir: Path) -> Path:
    """The folder of the four files, which are downloaded if need be."""
    place = Path(source.__name__, "raw")
    raw = data_dir / place

    def missing() -> list[Path]:
        archives = [raw / name for name, _ in source.resources]
        return [gz for gz in archives if not (gz.exists() or gz.with_suffix("").exists())]

    if names := ", ".join(archive.name for archive in missing()):
        advice = f"Put {names} (from {source.mirrors[0]}) into {raw}"
        with downloading(source.__name__, data_dir, advice) as scratch:
            if archives := missing():
                source(scratch, download=True)
                raw.mkdir(parents=True, exist_ok=True)
                for archive in archives:
                    (scratch / place / archive.stem).replace(raw / archive.stem)
    return raw


def read_idx_set(source: type[MNIST], data_dir: Path, class_names: list[str]) -> Dataset:
    raw = fetch_idx_set(source, data_dir)
    splits = []
    for prefix in ("train", "t10k"):
        images = read_idx(raw / f"{prefix}-images-idx3-ubyte", read_image_file)
        labels = read_idx(raw / f"{prefix}-labels-idx1-ubyte", read_label_file)
        if len(images) != len(labels):
            raise InputError(f"{raw / prefix}-* hold {len(images)} images but {len(labels)} labels")
        splits.append(Rows.from_images(images, labels))
    return Dataset(splits[0], splits[1], class_names, (1, *images.shape[1:]))


def read_idx(path: Path, read: Callable[[str], Tensor]) -> Tensor:
    """Reads `path`, or else `path.gz`."""
    found = path if path.exists() else path.with_suffix(".gz")
    try:
        if found == path:
            return read(str(path))
        # torchvision would download a recompressed archive again, and data_dir may be read-only.
        with TemporaryDirectory() as scratch:
            unpacked = Path(scratch) / path.name
            unpacked.write_bytes(gzip.decompress(found.read_bytes()))
            return read(str(unpacked))
    except Exception as error:  # torchvision's parser fails in many ways, assertions included
        raise InputError(
            f"{found} is damaged or cut short ({first_line(error)}): replace it, or delete it "
            "to download it again"
        ) from error
