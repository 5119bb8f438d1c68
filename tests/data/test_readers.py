import gzip
import hashlib
import pickle
import shutil
import struct
import tarfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest
import torch
from helpers import image_tree
from torchvision.datasets import CIFAR10, MNIST

from sgai._utils.errors import InputError
from sgai.data.builtin import read_cifar10, read_mnist
from sgai.data.dataset import Rows
from sgai.data.image_folder import read_folder
from sgai.data.splits import hold_out

PIXELS = np.random.default_rng(0).integers(256, size=(6, 3072), dtype=np.uint8)


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    """Downloads come from a local server over this empty folder, and never from the network."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(MNIST, "mirrors", [url])
        monkeypatch.setattr(CIFAR10, "url", url + CIFAR10.filename)
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield folder
        server.shutdown()


def write_idx(folder, zipped=False):
    folder.mkdir(parents=True, exist_ok=True)
    for prefix, count in (("train", 6), ("t10k", 2)):
        images = struct.pack(">4i", 2051, count, 28, 28) + PIXELS[:count, :784].tobytes()
        labels = struct.pack(">2i", 2049, count) + bytes(range(count))
        for name, content in (("images-idx3-ubyte", images), ("labels-idx1-ubyte", labels)):
            path = folder / f"{prefix}-{name}{'.gz' * zipped}"
            path.write_bytes(gzip.compress(content) if zipped else content)


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("zipped", [False, True])
def test_mnist_files_in_place_need_no_download(tmp_path, zipped):
    write_idx(tmp_path / "MNIST/raw", zipped)
    dataset = read_mnist(tmp_path)
    np.testing.assert_allclose(dataset.train.features, PIXELS[:, :784] / 255, atol=1e-7)
    assert dataset.test.labels.tolist() == [0, 1]


def test_jobs_that_start_together_download_once(tmp_path, mirror, monkeypatch):
    write_idx(mirror, zipped=True)
    monkeypatch.setattr(MNIST, "resources", [(p.name, md5(p)) for p in mirror.iterdir()])
    write_idx(tmp_path / ".MNIST.download/MNIST/raw")  # what a killed job left
    downloads, download = [], MNIST.download
    monkeypatch.setattr(MNIST, "download", lambda self: downloads.append(download(self)))
    # Each call opens the lock file anew, so threads exclude each other as processes do.
    with ThreadPoolExecutor(6) as pool:
        assert [len(data.train) for data in pool.map(read_mnist, [tmp_path] * 6)] == [6] * 6
    assert len(downloads) == 1
    assert not (tmp_path / ".MNIST.download").exists()


def test_a_truncated_download_leaves_nothing_behind(tmp_path, mirror, monkeypatch):
    write_idx(mirror, zipped=True)
    monkeypatch.setattr(MNIST, "resources", [(p.name, md5(p)) for p in mirror.iterdir()])
    archive = mirror / "t10k-images-idx3-ubyte.gz"
    archive.write_bytes(archive.read_bytes()[:-9])
    with pytest.raises(InputError, match="could not download MNIST"):
        read_mnist(tmp_path)
    assert not (tmp_path / "MNIST").exists()


def test_a_failed_download_says_which_files_to_put_where(tmp_path):
    write_idx(tmp_path / "MNIST/raw")
    (tmp_path / "MNIST/raw/t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(InputError, match=rf"Put t10k-labels-idx1-ubyte.gz .* {tmp_path}/MNIST/raw"):
        read_mnist(tmp_path)
    with pytest.raises(InputError, match=rf"Put cifar-10-python.tar.gz .* into {tmp_path}"):
        read_cifar10(tmp_path)


def test_a_truncated_idx_file_is_named(tmp_path):
    write_idx(tmp_path / "MNIST/raw")
    path = tmp_path / "MNIST/raw/train-images-idx3-ubyte"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="train-images-idx3-ubyte is damaged or cut short"):
        read_mnist(tmp_path)


@pytest.mark.parametrize("given_as", ["folder", "archive", "download"])
def test_cifar10_batches_are_read_channel_by_channel(tmp_path, mirror, monkeypatch, given_as):
    folder = (tmp_path if given_as == "folder" else mirror) / CIFAR10.base_folder
    folder.mkdir()

    def write(name, content):
        (folder / name).write_bytes(pickle.dumps(content, protocol=2))
        return [name, md5(folder / name)]

    train = [
        write(f"data_batch_{i}", {"data": PIXELS[rows], "labels": [1, 0]})
        for i, rows in ((1, slice(0, 2)), (2, slice(2, 4)))
    ]
    test = write("test_batch", {"data": PIXELS[4:], "labels": [0, 1]})
    _, checksum = write("batches.meta", {"label_names": ["airplane", "automobile"]})
    monkeypatch.setattr(CIFAR10, "train_list", train)
    monkeypatch.setattr(CIFAR10, "test_list", [test])
    monkeypatch.setattr(CIFAR10, "meta", CIFAR10.meta | {"md5": checksum})
    archive = (tmp_path if given_as == "archive" else mirror) / CIFAR10.filename
    with tarfile.open(archive, "w:gz") as file:
        file.add(folder, folder.name)
    monkeypatch.setattr(CIFAR10, "tgz_md5", md5(archive))
    dataset = read_cifar10(tmp_path)
    np.testing.assert_allclose(dataset.train.features, PIXELS[:4] / 255, atol=1e-7)
    np.testing.assert_allclose(dataset.test.features, PIXELS[4:] / 255, atol=1e-7)
    assert dataset.train.labels.tolist() == [1, 0, 1, 0]
    assert dataset.class_names == ["airplane", "automobile"]


@pytest.mark.parametrize(("mode", "channels"), [("RGB", 3), ("L", 1)])
def test_a_folder_gives_its_pixels_and_class_names(tmp_path, mode, channels):
    pixels = image_tree(tmp_path, mode=mode)
    (tmp_path / "train/cat/.DS_Store").touch()
    dataset = read_folder(tmp_path)
    assert (dataset.class_names, dataset.input_shape) == (["cat", "dog"], (channels, 4, 6))
    assert dataset.test.labels.tolist() == [0, 0, 0, 1, 1, 1]
    expected = np.atleast_3d(pixels[tmp_path / "test/dog/1.png"]).transpose(2, 0, 1) / 255
    np.testing.assert_allclose(dataset.test.features[4], expected.ravel(), atol=1e-7)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "train/cat/0.png").write_text("x"), "0.png is not a readable"),
        (lambda root: (root / "test/dog").rename(root / "test/cow"), "class 'cow' is in"),
        (
            lambda root: (root / "test/dog/1.png").write_bytes(b"\x89PNG\r\n"),
            "1.png is not a readable",
        ),
        (lambda root: shutil.rmtree(root / "train/dog"), "2 or more classes"),
    ],
)
def test_a_faulty_folder_is_refused_with_its_cause(tmp_path, spoil, message):
    image_tree(tmp_path)
    spoil(tmp_path)
    with pytest.raises(InputError, match=message):
        read_folder(tmp_path)


def test_the_validation_split_is_stratified_disjoint_and_seeded():
    labels = torch.tensor([0] * 100 + [1] * 30 + [2] * 2)
    rows = Rows(torch.arange(132.0)[:, None], labels)
    kept, held = hold_out(rows, 0.1, seed=0)
    assert held.labels.bincount(minlength=3).tolist() == [10, 3, 0]
    assert torch.cat([kept.features, held.features]).unique().tolist() == list(range(132))
    assert len(kept) + len(held) == 132
    assert torch.equal(held.features, hold_out(rows, 0.1, seed=0)[1].features)
    assert not torch.equal(held.features, hold_out(rows, 0.1, seed=1)[1].features)
