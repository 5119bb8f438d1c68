"""What the benchmarks share: the data, the clock, the memory gauge and the machine's name."""

import ctypes
import gc
import os
import platform
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import torch
from hydra import compose, initialize_config_module
from threadpoolctl import threadpool_info

from sgai._utils.cache import Cache
from sgai.data.builtin import read_fashion_mnist, read_mnist
from sgai.data.dataset import Dataset
from sgai.data.image_folder import read_folder
from sgai.experiments.config import Config, checked_config
from sgai.experiments.results import Result

OUTPUT = Path(__file__).parents[2] / "outputs" / "benchmarks"
TITLES = {"mnist": "MNIST", "fashion_mnist": "Fashion-MNIST", "cifar10": "CIFAR-10 (JPEG copy)"}


def data_dir() -> Path:
    if not os.environ.get("SGAI_DATA_DIR"):
        raise SystemExit("error: set SGAI_DATA_DIR to a folder with the data sets")
    return Path(os.environ["SGAI_DATA_DIR"]).resolve()


def read(name: str) -> Dataset:
    if name == "cifar10":
        return read_folder(data_dir() / "cifar10-jpeg", Cache(OUTPUT / "cache", 10**9))
    return {"mnist": read_mnist, "fashion_mnist": read_fashion_mnist}[name](data_dir())


def frames(folder: Path) -> list[Any]:
    """Its train.csv and test.csv, in which only an empty cell is a gap."""
    import pandas as pd  # only some benchmarks need it

    files = folder / "train.csv", folder / "test.csv"
    return [pd.read_csv(file, keep_default_na=False, na_values=[""]) for file in files]


def config_of(*overrides: str) -> Config:
    with initialize_config_module("sgai.conf", version_base="1.3"):
        return checked_config(compose("train", list(overrides)))


def job_result(device: str, *overrides: str) -> Result:
    """Of a job in this process, with no validation rows and no cache."""
    from sgai.experiments.run import run_job  # Lightning takes seconds to import

    config = config_of("val_fraction=0", "cache_gb=0", f"trainer.accelerator={device}", *overrides)
    with TemporaryDirectory() as folder:
        return run_job(config, Path(folder))


def epoch_seconds(result: Result) -> float:
    return median(b["seconds"] - a["seconds"] for a, b in pairwise(result["history"]))


def now() -> float:
    """The time, once the GPU has finished what it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds_of(work: Callable[[], object]) -> float:
    started = now()
    work()
    return now() - started


@dataclass
class Cost:
    seconds: float = 0.0
    gigabytes: float = 0.0  # the most main memory held beyond that at the start


@contextmanager
def measured() -> Iterator[Cost]:
    gc.collect()
    with suppress(OSError, AttributeError):  # glibc would hide new use in what it has kept
        ctypes.CDLL("libc.so.6").malloc_trim(0)
    cost, process, is_over = Cost(), psutil.Process(), threading.Event()
    before = process.memory_info().rss

    def watch() -> None:
        while not is_over.wait(0.02):
            cost.gigabytes = max(cost.gigabytes, (process.memory_info().rss - before) / 1e9)

    threading.Thread(target=watch, daemon=True).start()
    started = now()
    try:
        yield cost
    finally:
        cost.seconds = now() - started
        is_over.set()


def hardware(device: str = "cpu") -> str:
    name = platform.processor()
    with suppress(OSError, IndexError):
        name = Path("/proc/cpuinfo").read_text().split("model name")[1].split("\n")[0].strip("\t: ")
    # OpenBLAS falls back to a slow kernel on a CPU that it does not know: see OPENBLAS_CORETYPE.
    kernels = {pool["architecture"] for pool in threadpool_info() if pool.get("architecture")}
    gpu = f"{torch.cuda.get_device_name()}; " if device == "cuda" else ""
    return (
        f"{gpu}{name}, {torch.get_num_threads()} threads, "
        f"{torch.backends.cpu.get_cpu_capability()}; torch {torch.__version__}; "
        f"NumPy's BLAS kernel: {', '.join(kernels) or 'not OpenBLAS'}"
    )
