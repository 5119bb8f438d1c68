"""Rows that lie on disk give the jobs that rows in memory give, and are never held whole."""

import hashlib
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import blobs, image_tree, job
from PIL import Image

from sgai._utils import memory
from sgai._utils.errors import InputError
from sgai.core.source import RowSource
from sgai.data import images
from sgai.data.arrays import read_arrays
from sgai.data.image_folder import read_folder
from sgai.data.splits import hold_out
from sgai.data.tables import parquet
from sgai.data.tables.reading import read_table
from sgai.geometry import components

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
]

X, Y = blobs()


@pytest.fixture
def small_memory(monkeypatch):
    """So that small files are cut into many chunks, and go to disk."""

    def shrink():
        monkeypatch.setattr(memory, "MAX_MEMORY_BYTES", 100)
        monkeypatch.setattr(parquet, "MAX_HELD_CELLS", 500)
        for module in ("images", "arrays", "tables.parquet", "tables.columns"):
            monkeypatch.setattr(f"sgai.data.{module}.rows_per_chunk", lambda *_: 5)

    return shrink


def is_mapped(rows):
    address = rows.stored.data_ptr()
    with Path("/proc/self/maps").open() as maps:
        spans = [
            [int(end, 16) for end in line.split()[0].split("-")] for line in maps if "r--s" in line
        ]
    return any(start <= address < end for start, end in spans)


def old_fingerprint(dataset):
    """As format 1 has it: a hash of the whole arrays."""

    def text(*parts):
        return "".join(f"{part!r}\n" for part in parts).encode()

    def digest(rows):
        tensors = rows.features, rows.labels
        parts = [repr((tuple(t.shape), t.dtype)).encode() + t.numpy().tobytes() for t in tensors]
        return hashlib.sha256(b"".join(parts)).hexdigest()

    parts = dataset.class_names, dataset.input_shape, digest(dataset.train), digest(dataset.test)
    return hashlib.sha256(text(*parts)).hexdigest()


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", ">f4", "i8", "u2", "bool", "longdouble"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_any_npy_is_read_from_disk_and_split_by_indices(tmp_path, small_memory, dtype, order):
    small_memory()
    values = (10 * X.clip(0)).astype(dtype, order).reshape(len(X), 3, 4, order="A")
    np.save(tmp_path / "X", values), np.save(tmp_path / "y", np.eye(3)[Y])
    dataset = read_arrays(tmp_path / "X.npy")
    splits = [dataset.test, *hold_out(dataset.train, 0.2, 0)]
    assert len({rows.stored.data_ptr() for rows in splits}) == 1
    assert is_mapped(dataset.train)
    assert sorted(torch.cat([rows.places for rows in splits])) == list(range(len(X)))
    for rows in splits:
        np.testing.assert_array_equal(
            rows.features, values.reshape(-1, 12)[rows.places].astype("f4")
        )
        np.testing.assert_array_equal(rows.labels, Y[rows.places])
    assert dataset.fingerprint == old_fingerprint(dataset)


def test_a_nan_in_a_mapped_file_is_named_by_its_own_index(tmp_path):
    np.save(tmp_path / "X", np.where(X[177, 5] == X, np.nan, X)), np.save(tmp_path / "y", Y)
    with pytest.raises(InputError, match=r"X.npy, at index 177, feature 5, is NaN"):
        job(tmp_path / "job", "data=arrays", f"data.path={tmp_path}/X.npy")


def test_parquet_in_pieces_equals_the_same_table_as_csv(tmp_path, small_memory):
    frame = pd.DataFrame(X[:, :3], columns=["a", "a.b", "gaps"]).assign(skip=1, label=Y)
    frame["gaps"] = frame["gaps"].where(X[:, 3] < 1)
    frame["kind"] = pd.Categorical(np.where(np.arange(len(X)) > 170, "late", "early"))
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=50)
    expected = read_table(tmp_path / "t.csv", ignore=["skip"])
    small_memory()
    dataset = read_table(tmp_path / "t.parquet", ignore=["skip"])
    assert is_mapped(dataset.train)
    assert dataset.preprocessing["columns"] == expected.preprocessing["columns"]
    assert (dataset.train.digest, dataset.test.digest) == (
        expected.train.digest,
        expected.test.digest,
    )
    assert is_mapped(read_table(tmp_path / "t.csv", test_path=tmp_path / "t.parquet").test)


@pytest.mark.parametrize("late", [["RGB"], ["I;16"], ["RGB", "I;16"], ["I;16", "RGB"]], ids=str)
def test_a_late_colour_or_deep_image_widens_all_and_none_is_decoded_twice(
    tmp_path, small_memory, monkeypatch, late
):
    image_tree(tmp_path, mode="L")
    for mode, path in zip(late, ["train/dog/7.png", "test/dog/2.png"], strict=False):
        Image.new(mode, (6, 4), 200).save(tmp_path / path)
    expected, read, decoded = read_folder(tmp_path), images.read_image, []
    small_memory()
    monkeypatch.setattr(
        images, "read_image", lambda *a, **keys: decoded.append(a) or read(*a, **keys)
    )
    dataset = read_folder(tmp_path)
    assert is_mapped(dataset.train)
    assert len(decoded) == 22
    assert dataset.input_shape == (3 if "RGB" in late else 1, 4, 6)
    assert dataset.fingerprint == old_fingerprint(expected)


def test_rows_that_the_temporary_folder_cannot_hold_are_refused_at_once(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    chunks = iter([np.zeros((1, 250), "f4")] * 2)
    with pytest.raises(InputError, match=r"need 5.0 GB in .*1.0 GB free.*TMPDIR"):
        memory.spooled(chunks, n_rows=5_000_000)
    assert len(list(chunks)) == 1


@pytest.mark.parametrize(
    "overrides",
    [
        "readout=gaussian protocol=zero_epoch standardize=true",
        "readout=ridge components=2 refits=1 protocol=frozen",
        "init=pca",
        "model=mlp model.widths=[8] max_rows=1000",
    ],
)
@pytest.mark.long
def test_no_step_of_a_job_reads_more_than_a_bounded_number_of_rows(
    tmp_path, monkeypatch, overrides
):
    X, y = blobs(sizes=(20_000, 15_000), n_features=400, decay=0.5)
    np.save(tmp_path / "X", X.astype("f4")), np.save(tmp_path / "y", y)
    monkeypatch.setattr("sgai.geometry.solvers.svd.MAX_STACK_BYTES", 0)
    monkeypatch.setattr(components, "MAX_CLUSTERED_ROWS", 3000)
    sizes, take = [], RowSource.take
    monkeypatch.setattr(RowSource, "take", lambda s, i: sizes.append(len(i)) or take(s, i))
    keys = ["data=arrays", f"data.path={tmp_path}", "epochs=1", "batch_size=512", "cache_gb=0"]
    assert job(tmp_path / "job", *keys, *overrides.split())["test_accuracy"] > 0.95
    assert max(sizes) <= 5000  # the sample for the columns' importance


@pytest.mark.parametrize("n_classes", [3, 500])
def test_all_classes_are_read_in_one_walk_through_the_file(monkeypatch, n_classes):
    monkeypatch.setattr("sgai.core.source.WINDOW_BYTES", 4 * 10_000)
    source = RowSource(torch.arange(50_000.0)[:, None], torch.device("cpu"))
    groups = [torch.arange(k, 50_000, n_classes) for k in range(n_classes)]
    chunks = [(k, source.take(indices)) for k, indices in source.sweep(groups)]
    windows = torch.cat([rows[:, 0] for _, rows in chunks]) // 10_000
    assert (windows.diff() >= 0).all()
    for k, members in enumerate(groups):
        assert torch.cat([rows for i, rows in chunks if i == k])[:, 0].equal(members.float())


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("4:memory:/job/step", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_a_memory_limit_is_found_under_either_version_of_cgroups(tmp_path, line, file):
    for name, text in {
        "proc/self/cgroup": f"3:cpuset:/\n{line}\n",
        f"sys/fs/cgroup/{file}": "123\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert memory.cgroup_limits(tmp_path) == [123]


def test_mapped_pages_do_not_count_against_a_memory_limit(tmp_path, monkeypatch):
    np.save(tmp_path / "X", np.ones(2**24))
    monkeypatch.setattr(memory, "cgroup_limits", lambda: [2**31])
    before = memory.available_bytes(torch.device("cpu"))
    assert (mapped := np.load(tmp_path / "X.npy", mmap_mode="r")).sum() == 2**24
    assert before - memory.available_bytes(torch.device("cpu")) < mapped.nbytes / 4
