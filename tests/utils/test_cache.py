import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
import torch
from helpers import config_of, image_tree, job
from PIL import Image

from sgai._utils.cache import Cache
from sgai._utils.memo import Memo
from sgai.data import images, readers
from sgai.data.image_folder import read_folder
from sgai.experiments.run import run_job
from sgai.geometry import solvers


def entry(value):
    return {"values": torch.full((250,), float(value))}


def test_a_damaged_entry_is_computed_again_and_mended(tmp_path):
    cache = Cache(tmp_path, 10**6).at("key")
    cache.fetch(lambda: entry(1))
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    for damaged in (b"", whole[:-4], whole[:-1] + b"\x01"):
        path.write_bytes(damaged)
        assert cache.fetch(lambda: entry(1))["values"].tolist() == [1] * 250
        assert path.read_bytes() == whole


def test_the_least_recently_used_entries_go_and_other_files_stay(tmp_path):
    (tmp_path / "notes.txt").write_bytes(bytes(5000))
    cache = Cache(tmp_path, 2500)
    for key in (1, 2, 1, 3):
        cache.at(key).fetch(lambda key=key: entry(key))
        for path in tmp_path.iterdir():  # a second passes
            os.utime(path, (0, path.stat().st_mtime - 1))
    assert {path.stem for path in tmp_path.iterdir()} == {"notes", cache.at(1).key, cache.at(3).key}


def test_concurrent_writers_and_evictions_never_give_a_wrong_entry(tmp_path):
    def fetch(i):
        return Cache(tmp_path, 3500).at(i % 5).fetch(lambda: entry(i % 5))["values"].mean().item()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(fetch, range(300))) == [i % 5 for i in range(300)]


def test_an_unusable_folder_costs_only_a_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert Cache(tmp_path / "file", 10**6).at(1).fetch(lambda: entry(1))["values"][0] == 1
    assert "without the cache" in caplog.text


@pytest.mark.parametrize("solver", ["auto", "svd"])
def test_a_result_depends_on_neither_the_cache_nor_the_first_tau(tmp_path, monkeypatch, solver):
    common = ("protocol=zero_epoch", f"solver={solver}", f"cache_dir={tmp_path}/cache")
    job(tmp_path / "uncached", *common, "tau=0.95", "cache_gb=0")
    assert not (tmp_path / "cache").exists()
    job(tmp_path / "first", *common, "tau=0.6")
    monkeypatch.setattr(solvers, "svd_spectra", None)
    monkeypatch.setattr(solvers, "covariance_spectrum", lambda *_, **__: pytest.fail("no hit"))
    job(tmp_path / "cached", *common, "tau=0.95")
    cached, uncached = (tmp_path / name / "model.safetensors" for name in ("cached", "uncached"))
    assert cached.read_bytes() == uncached.read_bytes()


def test_a_memo_forgets_the_least_recently_used_value():
    memo, computed = Memo(), []
    for key in "abacab":
        assert memo.get("kind", key, lambda key=key: computed.append(key) or key, keep=2) == key
    assert computed == list("abcb")


def test_jobs_that_share_a_memo_and_a_cache_equal_lone_ones(tmp_path, monkeypatch):
    reads, read = [], readers.read_digits
    monkeypatch.setattr(readers, "read_digits", lambda: reads.append(1) or read())
    changes = ("lam=1", "lam=0.1", "seed=1", "standardize=true", "val_fraction=0.3", "rank=3")
    changes += ("tau=0.8", "rho=3", "init=pca", "readout=ridge")
    memo, results = Memo(), []
    for change in changes:
        (tmp_path / change).mkdir()
        results.append(run_job(config_of("protocol=zero_epoch", change), tmp_path / change, memo))
    assert len(reads) == 1
    for change, shared in zip(changes[1:], results[1:], strict=True):
        alone = job(tmp_path / change / "alone", "protocol=zero_epoch", "cache_gb=0", change)
        for field in shared.keys() - {"config", "seconds"}:
            assert shared[field] == alone[field], (change, field)


def test_jobs_that_differ_in_their_gates_decompose_once_even_with_no_cache(tmp_path, monkeypatch):
    memo, common = Memo(), ("experiment=no_gradient", "rank=3", "patches=2", "cache_gb=0")
    widths = []
    for change in ("rho=1", "rho=2", "init=lsuv"):
        (tmp_path / change).mkdir()
        widths.append(run_job(config_of(*common, change), tmp_path / change, memo)["width"])
        monkeypatch.setattr("sgai.methods.slab.fit.decompose_classes", None)
    assert len(set(widths)) == 1


def test_a_sweep_lets_go_of_the_rows_that_it_has_done_with(tmp_path):
    memo, splits = Memo(), []
    for seed in range(3):
        (tmp_path / str(seed)).mkdir()
        run_job(config_of("epochs=0", f"seed={seed}"), tmp_path / str(seed), memo)
        splits += [weakref.ref(train) for train, _ in memo.values["split"].values()]
    assert [split() is None for split in splits] == [True, True, False]


def test_images_are_decoded_again_only_after_a_change(tmp_path, monkeypatch):
    image_tree(tmp_path / "images")
    cache = Cache(tmp_path / "cache", 10**6)
    first = read_folder(tmp_path / "images", cache)
    with monkeypatch.context() as patch:
        patch.setattr(images, "read_image", None)
        assert read_folder(tmp_path / "images", cache).fingerprint == first.fingerprint
    Image.new("RGB", (6, 4)).save(tmp_path / "images/train/cat/0.png")
    assert read_folder(tmp_path / "images", cache).train.features[0].max() == 0


def test_colour_images_that_would_fill_the_cache_leave_it_alone(tmp_path):
    image_tree(tmp_path / "images", counts=[("train", 100), ("test", 1)])  # 14,544 bytes
    cache = Cache(tmp_path / "cache", 14_000)
    with patch.object(images, "rows_per_chunk", lambda _: 20):
        read_folder(tmp_path / "images", cache)
    assert not (tmp_path / "cache").exists()
