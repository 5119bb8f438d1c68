"""Runs the CUDA tests, and times each solver, each SVD driver and an epoch, on made-up data.

scripts/gpu-check [--device cpu]

It takes the first GPU. For another, set CUDA_VISIBLE_DEVICES.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import TimeoutError
from functools import cache, partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import textbook
import torch
from measuring import epoch_seconds, hardware, job_result, seconds_of
from tabulate import tabulate

import sgai
from sgai._utils.devices import chosen_device
from sgai._utils.errors import InputError, first_line
from sgai._utils.workers import worker_pool
from sgai.data.dataset import Rows

ROOT = Path(__file__).parents[2]
# In seconds. A consumer GPU can be sixty times as slow in float64 as a data centre's.
TIME_FOR_TESTS, TIME_FOR_TIMINGS, TIME_FOR_ONE = 200, 250, 50
SOLVERS, DRIVERS = ("auto", "covariance", "lanczos", "svd"), ("gesvd", "gesvdj", "gesvda")
MAX_SCALE_ERROR, EPOCHS = 1e-4, 3
FAILED = "FAILED"


class Shape(NamedTuple):
    name: str
    n_classes: int
    n_rows: int  # in each class
    n_features: int

    def __str__(self) -> str:
        return f"{self.name}: {self.n_classes} × {self.n_rows:,} × {self.n_features:,}"


# Two of CIFAR-10's ten classes, or the SVDs alone could take all the time.
FULL = Shape("MNIST's shape", 10, 6000, 784), Shape("CIFAR-10's shape", 2, 5000, 3072)
SMALL = (Shape("A small shape", 3, 520, 520),)


@cache
def made_up(shape: Shape, device: str) -> Rows:
    """Gaussian classes whose scales fall as those of images do."""
    torch.manual_seed(0)
    _, n_classes, n_rows, d = shape
    axes, classes = torch.linalg.qr(torch.randn(d, d, device=device)).Q, []
    for _ in range(n_classes):
        scales = (1 + torch.randperm(d, device=device)) ** -0.7
        classes.append((torch.randn(n_rows, d, device=device) + torch.randn(d).to(axes)) * scales)
    labels = torch.arange(n_classes, device=device).repeat_interleave(n_rows)
    return Rows(torch.cat(classes) @ axes, labels)


def exact_scales(rows: Rows) -> torch.Tensor:
    """Of the first class, from float64 products and the CPU's LAPACK."""
    members = rows.features[rows.labels == 0].double()
    return torch.linalg.eigvalsh(members.T.cov().cpu()).flip(0).clamp_min(0).sqrt()


def verdict(scales: torch.Tensor, rows: Rows) -> str:
    error = float((scales.cpu() / exact_scales(rows)[: len(scales)] - 1).abs().max())
    return f"scales within {error:.0e}" + f": {FAILED}" * (not error < MAX_SCALE_ERROR)


def best_time(work: Callable[[], object]) -> float:
    """A first call also loads the kernels, so a quick one is repeated."""
    first = seconds_of(work)
    return min(first, seconds_of(work), seconds_of(work)) if first < 3 else first


def time_solver(shape: Shape, device: str, solver: str) -> tuple[float, str]:
    rows, found = made_up(shape, device), []
    seconds = best_time(
        lambda: found.append(sgai.fit_geometry(rows.features, rows.labels, solver=solver))
    )
    return seconds, verdict(found[0].spectra[0].scales, rows)


def time_driver(shape: Shape, device: str, driver: str | None) -> tuple[float, str]:
    rows, found = made_up(shape, device), []
    members = rows.features[rows.labels == 0].double()
    svd = partial(torch.linalg.svd, members - members.mean(0), full_matrices=False, driver=driver)
    seconds = best_time(lambda: found.append(svd().S))
    return seconds, verdict(found[0][:200] / (len(members) - 1) ** 0.5, rows)


def time_epoch(shape: Shape, device: str) -> tuple[float, str]:
    rows = made_up(shape, device)
    with TemporaryDirectory() as folder:
        X, y = rows.features.cpu().numpy(), rows.labels.cpu().numpy()
        np.savez(
            path := Path(folder, "rows.npz"), X_train=X, y_train=y, X_test=X[::9], y_test=y[::9]
        )
        keys = "data=arrays", f"data.path='{path}'", f"epochs={EPOCHS}"
        result = job_result(device, *keys)
    bare = median(textbook.bare_epochs(rows, result["width"], EPOCHS))
    return epoch_seconds(result), f"width {result['width']:,}; a bare loop takes {bare:.3g} s"


def timings(device: str) -> list[list[str]]:
    """Each runs in a worker, which is ended if it takes too long."""
    is_gpu = device != "cpu"
    shapes, drivers = (FULL, DRIVERS) if is_gpu else (SMALL, [None])
    tasks = [("An epoch", time_epoch, shapes[0], [])]
    for shape in shapes:
        tasks += [(f"`solver={name}`", time_solver, shape, [name]) for name in SOLVERS]
        tasks += [(f"One class's SVD, `driver={d}`", time_driver, shape, [d]) for d in drivers]
    rows, deadline = [], time.monotonic() + TIME_FOR_TIMINGS
    with worker_pool(1, {}) as pool:
        for name, timer, shape, arguments in tasks:
            is_needed = arguments in ([], ["auto"])  # the others may just be slow on this GPU
            cells = ["", "not run, for lack of time"]
            if (limit := min(TIME_FOR_ONE, deadline - time.monotonic())) > 5:
                try:
                    task = pool.schedule(timer, [shape, device, *arguments], timeout=limit)
                    seconds, note = task.result()
                    cells = [f"{seconds:.3g}", note]
                except TimeoutError:
                    cells = [f"over {limit:.0f}", "stopped" + f": {FAILED}" * is_needed]
                except Exception as error:  # the other rows are still worth having
                    cells = ["", f"{FAILED}: {first_line(error)}"]
            rows.append([name, str(shape), *cells])
            print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    return rows


def tests(device: str) -> list[str]:
    """On a CPU, only a few on the stand-in for a GPU."""
    chosen = ["-k", "numbers_of_the_cpu and covariance"] * (device == "cpu")
    line = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "tests/devices",
        *chosen,
    ]
    try:
        done = subprocess.run(
            line, cwd=ROOT, capture_output=True, text=True, timeout=TIME_FOR_TESTS
        )
    except subprocess.TimeoutExpired:
        return ["Tests", "", f"over {TIME_FOR_TESTS}", f"{FAILED}: run scripts/test tests/devices"]
    if done.returncode:
        print(done.stdout, done.stderr, file=sys.stderr)
    counts, _, seconds = done.stdout.strip().rpartition("\n")[2].rpartition(" in ")
    return ["Tests", "", seconds.partition("s")[0], counts + f": {FAILED}" * bool(done.returncode)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.device_count() else "cpu"
    )
    try:
        device = str(chosen_device(parser.parse_args().device))
    except InputError as error:
        parser.error(str(error))
    if device == "cpu":
        print("This runs small, on the CPU. Its times say nothing of a GPU.", file=sys.stderr)
    rows = [tests(device), *timings(device)]
    headers = ["Work", "Classes × rows × features", "Seconds", "Result"]
    print(tabulate(rows, headers, "github", disable_numparse=True))
    print(f"\n{hardware(device)}")
    sys.exit(any(FAILED in row[-1] for row in rows))


if __name__ == "__main__":
    main()
