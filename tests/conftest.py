import gc
import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
import shortcuts

REAL_DATA = ("MNIST/raw", "FashionMNIST/raw", "cifar10-jpeg/train", "tables", "text", "photos")

shortcuts.install()
# With these, a child process takes the same shortcuts, and can import the tests' helpers.
FOLDERS = [Path(shortcuts.__file__).parent, Path(__file__).parent, os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(str(folder) for folder in FOLDERS if folder)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run tests of several seconds")
    parser.addoption("--slow", action="store_true", help="also run the longest tests")
    parser.addoption(
        "--require-real-data", action="store_true", help="fail real-data tests that would skip"
    )
    parser.addoption(
        "--require-programs", action="store_true", help="fail tests that lack a program or SLURM"
    )


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collection imports a million objects that stay, and that the collector need never visit."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SGAI_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def figures_where_marked(request):
    """Figures take most of a small job's time, and of a report's."""
    with shortcuts.with_figures() if request.node.get_closest_marker("figures") else nullcontext():
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not any(
        map(item.config.getoption, ("--long", "--slow"))
    ):
        pytest.skip("runs with --long, as in .ci/run")
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("takes long: pass --slow")
    stop = pytest.fail if item.config.getoption("--require-programs") else pytest.skip
    for marker in item.iter_markers("program"):
        if not shutil.which(*marker.args):
            stop(f"needs {marker.args[0]} on the PATH")
    for marker in item.iter_markers("font"):
        from matplotlib.font_manager import findSystemFonts  # xdist's controller does without it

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
