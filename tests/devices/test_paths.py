"""Each main path gives the CPU's numbers on a GPU: on the stand-ins, and on any real one."""

import re
from contextlib import nullcontext

import pytest
import torch
from paths import PATHS
from stand_in import WrongDevice, stand_in

pytestmark = pytest.mark.filterwarnings("ignore")

REAL = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
GPUS = [*(f"real {kind}" for kind in REAL if REAL[kind]), "stand-in cuda", "stand-in mps"]
if any(REAL.values()):  # a stand-in would mistake the real device's tensors
    GPUS = GPUS[:-2]
# On a stand-in these take long, and they add little to the other paths.
MARKS = {
    "slow": "embedding|balanced",
    "long": "auto protocol|regression|main memory|resuming|rank=79|resnet",
}


def marks_of(name):
    found = [mark for mark, pattern in MARKS.items() if re.search(pattern, name)]
    return [] if any(REAL.values()) else [getattr(pytest.mark, mark) for mark in found]


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks_of(name)) for name in PATHS])
def test_a_path_gives_the_numbers_of_the_cpu(tmp_path_factory, monkeypatch, name):
    # A stand-in gets no products from oneDNN, which rounds in its own way.
    monkeypatch.setattr("sgai.core.products.MIN_ONEDNN_WORK", float("inf"))
    expected = PATHS[name]("cpu", tmp_path_factory.mktemp("cpu"))
    for how, kind in map(str.split, GPUS):
        with nullcontext() if how == "real" else stand_in(kind) as gpu:
            found = PATHS[name](kind, tmp_path_factory.mktemp(kind))
        # A real GPU rounds in its own way, and draws other random numbers.
        assert list(found) == pytest.approx(list(expected), abs=0.04 if how == "real" else 1e-4)
        if gpu and kind == "cuda":
            work = {"_linalg_eigh", "_linalg_svd", "linalg_cholesky_ex"}
            if re.search(
                "experiment=auto|regression|embedding|backbone", name
            ):  # they decompose on the CPU
                work = {"addmm", "linear", "convolution"}
            assert gpu.operations.on_device & work


@pytest.mark.skipif(any(REAL.values()), reason="needs a machine with no GPU")
@pytest.mark.parametrize(
    ("name", "kind", "function"),
    [
        *((solver, "cuda", "stored") for solver in ("auto", "svd", "covariance", "streamed svd")),
        ("lanczos", "cuda", "krylov_basis"),
        ("SlabClassifier", "cuda", "forward"),
        ("SubspaceClassifier", "cuda", "distance_terms"),
        ("initialize Residual", "cuda", "fit_whitening"),
        ("readout=ridge protocol=zero_epoch rank=79 refits=1", "cuda", "for_units"),
        ("readout=mean protocol=frozen", "mps", "__iter__"),
        ("readout=mean, rows in main memory", "mps", "transfer_batch_to_device"),
        ("SlabMLP", "cuda", "test_step"),
    ],
)
def test_a_path_fails_if_one_function_leaves_its_tensors_behind(tmp_path, name, kind, function):
    with stand_in(kind, forgetful=function), pytest.raises(WrongDevice):
        PATHS[name](kind, tmp_path)
