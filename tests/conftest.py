import os
import shutil
from pathlib import Path

import pytest
from matplotlib.font_manager import findSystemFonts
from tensorboard.compat.proto.summary_pb2 import Summary

REAL_DATA = ("MNIST/raw", "FashionMNIST/raw", "cifar10-jpeg/train", "tables", "text", "photos")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the longest tests")
    parser.addoption(
        "--require-real-data", action="store_true", help="fail real-data tests that would skip"
    )
    parser.addoption(
        "--require-programs", action="store_true", help="fail tests that lack a program or SLURM"
    )


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SGAI_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def blank_pictures(monkeypatch):
    """Rendering TensorBoard's pictures takes over half of a small job's time."""
    monkeypatch.setattr("sgai.experiments.job.render", lambda figure: Summary.Image())


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("takes long: pass --slow")
    stop = pytest.fail if item.config.getoption("--require-programs") else pytest.skip
    for marker in item.iter_markers("program"):
        if not shutil.which(*marker.args):
            stop(f"needs {marker.args[0]} on the PATH")
    for marker in item.iter_markers("font"):
        if not any(marker.args[0] in path for path in findSystemFonts()):
            stop(f"needs the font {marker.args[0]}")
    if item.get_closest_marker("slurm") and "SGAI_SLURM_DIR" not in os.environ:
        stop("needs SLURM: set SGAI_SLURM_DIR, and run scripts/local-slurm start")
    if item.get_closest_marker("real_data"):
        root = os.environ.get("SGAI_DATA_DIR")
        missing = [name for name in REAL_DATA if not (root and Path(root, name).is_dir())]
        if missing:
            stop = pytest.fail if item.config.getoption("--require-real-data") else pytest.skip
            stop(f"needs real data: set SGAI_DATA_DIR to a folder with {', '.join(missing)}")
