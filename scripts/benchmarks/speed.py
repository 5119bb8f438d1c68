"""sgai's speed, each figure beside its baseline. docs/benchmarks.md holds the results.

python scripts/benchmarks/speed.py [--device cuda] [--only geometry epochs]

If SGAI_OTHER_PYTHON names the Python of another release, its sweeps are timed in turns with ours.
"""

import argparse
import logging
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import textbook
import torch
from measuring import (
    TITLES,
    data_dir,
    epoch_seconds,
    hardware,
    job_result,
    measured,
    read,
    seconds_of,
)
from tabulate import tabulate

import sgai
from sgai.core.source import RowSource
from sgai.core.target import Target
from sgai.data.dataset import Rows
from sgai.experiments.results import Result
from sgai.methods.base import TrainingSet
from sgai.methods.slab import Slab

TAU = 0.9
EPOCHS = 5
SWEEP = {"tau": (0.8, 0.9, 0.95), "rho": (1, 2, 3), "beta": (1, 2, 4)}


class Line(NamedTuple):
    work: str
    seconds: float
    baseline: str = ""
    baseline_seconds: float | None = None

    def cells(self) -> list[str]:
        cells = [self.work, f"{self.seconds:.2f}", self.baseline]
        if self.baseline_seconds is not None:
            cells += [f"{self.baseline_seconds:.2f}", f"{self.baseline_seconds / self.seconds:.2f}"]
        return cells


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    return median(seconds_of(work) for _ in range(repeats))


def seconds_at_rest(work: Callable[[], object]) -> float:
    time.sleep(0.5)  # idle BLAS threads spin for a while, and would slow the next library's
    return seconds_of(work)


def geometry(device: str) -> Iterator[Line]:
    for name, repeats in (("mnist", 7), ("cifar10", 1)):
        on_cpu = read(name).train
        rows, work = on_cpu.to(torch.device(device)), f"{TITLES[name]} geometry"
        fit = partial(sgai.fit_geometry, rows.features, rows.labels, TAU)
        rivals = fit, partial(textbook.svd_loop, rows), partial(textbook.scikit_pca, on_cpu, TAU)
        # In turns, so that a slow spell of the machine falls on all alike.
        rounds = [list(map(seconds_at_rest, rivals)) for _ in range(repeats)]
        ours, loop, peer = map(median, zip(*rounds, strict=True))
        yield Line(work, ours, "A loop of `torch.linalg.svd`", loop)
        yield Line(work, ours, "scikit-learn's `covariance_eigh`", peer)


def mnist_job(device: str, *overrides: str) -> Result:
    return job_result(device, "data=mnist", *overrides)


def epochs(device: str) -> Iterator[Line]:
    for protocol in ("full", "frozen"):
        result = mnist_job(device, f"protocol={protocol}", f"epochs={EPOCHS}")
        work, ours, width = f"MNIST {protocol} epoch", epoch_seconds(result), result["width"]
        lightning = textbook.lightning_epochs(width, protocol == "frozen", 3, device)
        yield Line(work, ours, "Textbook Lightning", median(lightning))
        if protocol == "frozen":
            first = result["history"][1]["seconds"]
            yield Line("The first, with its activations", first, "Textbook Lightning", lightning[0])


def overhead(device: str) -> Iterator[Line]:
    rows, rounds = read("mnist").train.to(torch.device(device)), []
    for _ in range(7):  # in turns, as the differences are smaller than a shared machine's swings
        blocks = mnist_job(device, "epochs=3")
        bare = median(textbook.bare_epochs(rows, blocks["width"], 3))
        # Any further option of the Trainer, even at its default, asks for single steps.
        single = mnist_job(device, "epochs=3", "+trainer.accumulate_grad_batches=1")
        rounds.append((epoch_seconds(blocks), epoch_seconds(single), bare))
        print("blocks, single steps, bare:", *(f"{s:.2f}" for s in rounds[-1]), file=sys.stderr)
    in_blocks, in_steps, bare = map(median, zip(*rounds, strict=True))
    yield Line("MNIST full epoch", in_blocks, "A bare loop with fused Adam", bare)
    yield Line("The same in single steps", in_steps, "A bare loop with fused Adam", bare)


def precision(device: str) -> Iterator[Line]:
    mixed, single = (
        mnist_job(device, "epochs=2", f"trainer.precision={name}")
        for name in ("bf16-mixed", "32-true")
    )
    yield Line(
        f"MNIST full epoch in `bf16-mixed`: {mixed['test_accuracy']:.2%} after 2",
        epoch_seconds(mixed),
        f"float32: {single['test_accuracy']:.2%}",
        epoch_seconds(single),
    )


def command_seconds(*arguments: str, status: int = 0, python: str = sys.executable) -> float:
    """A whole process in an empty folder, and so with an empty cache."""

    def run() -> None:
        line = [python, "-m", "sgai.train", *arguments, "cache_dir=cache"]
        settings = os.environ | {"SGAI_DATA_DIR": str(data_dir())}
        done = subprocess.run(line, cwd=folder, env=settings, capture_output=True, text=True)
        if done.returncode != status:
            raise SystemExit(f"{' '.join(line)} ended with {done.returncode}:\n{done.stderr}")

    with TemporaryDirectory() as folder:
        return seconds_of(run)


def sweep(device: str) -> Iterator[Line]:
    shared = ["data=mnist", "protocol=zero_epoch", f"trainer.accelerator={device}"]
    swept = [f"{key}={','.join(map(str, values))}" for key, values in SWEEP.items()]
    work = "27 zero-epoch MNIST jobs in one `-m`", "`-m tau=0.8,0.9,0.95` on digits"
    lines = [*shared, *swept], ["tau=0.8,0.9,0.95", f"trainer.accelerator={device}"]
    pythons = [sys.executable, *filter(None, [os.environ.get("SGAI_OTHER_PYTHON")])]
    for name, line in zip(work, lines, strict=True):
        rounds = [[command_seconds("-m", *line, python=p) for p in pythons] for _ in range(3)]
        print(name, rounds, file=sys.stderr)
        ours, *other = map(median, zip(*rounds, strict=True))
        yield Line(name, ours, "The other release", *other) if other else Line(name, ours)


def start(device: str) -> Iterator[Line]:
    yield Line("`--help`", median(command_seconds("--help") for _ in range(3)))
    yield Line("Refusing `tau=90`", median(command_seconds("tau=90", status=1) for _ in range(3)))


def build(rows: Rows, device: str, readout: str) -> tuple[float, str]:
    """The seconds to build a network, and words for the main memory taken beyond the rows."""
    source = RowSource(rows.features, torch.device(device))
    method = Slab(readout=readout, standardize=False)
    with measured() as cost:
        network = method.fit(TrainingSet(source, Target.numbered(rows.labels))).network
    return cost.seconds, f"width {network.width:,}, {cost.gigabytes:.2f} GB"


def scale(device: str) -> Iterator[Line]:
    small = read("mnist").train
    large = Rows(small.features.repeat(10, 1), small.labels.repeat(10))
    for readout, work in (("mean", "Geometry"), ("ridge", "Geometry and ridge")):
        (usual, _), (seconds, size) = (
            sorted(build(rows, device, readout) for _ in range(repeats))[repeats // 2]
            for rows, repeats in ((small, 3), (large, 1))
        )
        yield Line(f"{work} of 600,000 rows ({size})", seconds, "Ten times 60,000 rows", 10 * usual)

    torch.manual_seed(0)
    for n_classes, n_rows, n_features in ((200, 300, 784), (10, 50, 20_000)):
        labels = torch.arange(n_classes).repeat(n_rows)
        scales = 1 / torch.arange(1, n_features + 1)
        features = (
            torch.randn(len(labels), n_features) + torch.randn(n_classes, 1)[labels]
        ) * scales
        seconds, size = build(Rows(features, labels), device, "ridge")
        shape = f"{n_classes} classes × {n_rows} rows × {n_features:,} features"
        yield Line(f"Geometry and ridge of {shape} ({size})", seconds)


PARTS = {
    part.__name__: part for part in (geometry, epochs, overhead, precision, sweep, start, scale)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="lightning")

    rows = []
    for name in arguments.only:
        for line in PARTS[name](arguments.device):
            print(*line.cells(), sep=" | ", file=sys.stderr, flush=True)
            rows.append(line.cells())
    headers = ["Work", "Seconds", "Baseline", "Seconds", "Speed-up"]
    rows = [row + [""] * (len(headers) - len(row)) for row in rows]
    print(tabulate(rows, headers, "github", disable_numparse=True))
    print(f"\n{hardware(arguments.device)}")


if __name__ == "__main__":
    main()
