"""Training scripts with and without `sgai.initialize`. docs/benchmarks.md holds the results.

python scripts/benchmarks/one_line.py [--only NAME ...] [--starts plain sgai airbench]

It runs on one thread and counts that thread's CPU seconds, so that --only can split it over the
cores. Finished runs are kept in outputs/benchmarks/one_line/.
"""

import argparse
import json
import math
import time
from collections.abc import Callable, Mapping
from itertools import takewhile
from statistics import fmean
from typing import Any

import torch
from measuring import OUTPUT, hardware
from tabulate import tabulate
from torch import Tensor, nn
from torch.nn.functional import mse_loss, unfold
from training_scripts import SCRIPTS, Script

import sgai
from sgai._utils.files import write_atomically

FOLDER = OUTPUT / "one_line"
SEEDS = (0, 1, 2)

Curve = list[tuple[float, float]]  # seconds and score, at the start and after each epoch


@torch.no_grad()
def airbench(model: nn.Module, loader: Any) -> None:
    """After Jordan's cifar10-airbench: whitened pairs first, and partial identities after them."""
    first, *later = (layer for layer in model.modules() if isinstance(layer, nn.Conv2d))
    images = torch.cat([batch[0] for batch, _ in zip(loader, range(8), strict=False)])
    patches = unfold(images, first.kernel_size).mT.flatten(0, 1)
    variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
    axes = (directions.T / (variances[:, None] + 5e-4).sqrt()).flip(0)[: len(first.weight) // 2]
    first.weight[: 2 * len(axes)] = torch.cat([axes, -axes]).view(-1, *first.weight.shape[1:])
    for layer in later:
        nn.init.dirac_(layer.weight[: layer.in_channels])


STARTS: dict[str, Callable[[nn.Module, Any], object]] = {
    "plain": lambda model, loader: None,
    "sgai": sgai.initialize,
    "airbench": airbench,
}
WITH_AIRBENCH = ("mnist", "cnn_slow", "cnn_fast", "resnet")


def outputs_and_targets(model: nn.Module, batch: Any) -> tuple[Tensor, Tensor]:
    if isinstance(batch, Mapping):
        return model(**{k: v for k, v in batch.items() if k != "labels"}).logits, batch["labels"]
    return model(batch[0]), batch[1]


@torch.no_grad()
def score(model: nn.Module, loader: Any) -> float:
    """Accuracy, or R², in %."""
    pairs = [outputs_and_targets(model.eval(), batch) for batch in loader]
    outputs, targets = map(torch.cat, zip(*pairs, strict=True))
    if targets.is_floating_point():
        return 100 * float(1 - mse_loss(outputs, targets) / targets.var())
    return 100 * float((outputs.argmax(1) == targets).float().mean())


def run(script: Script, start: Callable[..., object], seed: int, split: str = "test") -> Curve:
    data = script.data()
    torch.manual_seed(seed)
    model, loader = script.model(), data.loader("train", script.batch_size)
    optimizer, steps = script.optimizer(model.parameters()), script.epochs * len(loader)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: script.schedule(i / steps))

    def epoch() -> None:
        for batch in loader:
            optimizer.zero_grad()
            script.loss(*outputs_and_targets(model.train(), batch)).backward()
            optimizer.step()
            schedule.step()

    curve, seconds = [], 0.0
    for work in (lambda: start(model, loader), *[epoch] * script.epochs):
        began = time.process_time()
        work()
        seconds += time.process_time() - began
        curve.append((seconds, score(model, data.loader(split, 100))))
    return curve


def mean_curve(name: str, start: str) -> tuple[Curve, float]:
    """Over the seeds, with the lowest final score."""
    curves = []
    for seed in SEEDS:
        if not (path := FOLDER / f"{name}-{start}-{seed}.json").exists():
            write_atomically(path, json.dumps(run(SCRIPTS[name], STARTS[start], seed)).encode())
        curves.append(json.loads(path.read_text()))
    points = [tuple(map(fmean, zip(*p, strict=True))) for p in zip(*curves, strict=True)]
    return points, min(curve[-1][1] for curve in curves)  # type: ignore[return-value]


def row(name: str, starts: list[str]) -> dict[str, str]:
    found = {s: mean_curve(name, s) for s in starts if s != "airbench" or name in WITH_AIRBENCH}
    cells = {"Script": SCRIPTS[name].title}
    cells |= {s: f"{curve[-1][1]:.1f} ({worst:.1f})" for s, (curve, worst) in found.items()}
    if {"plain", "sgai"} <= found.keys():
        (seconds, goal), ours = found["plain"][0][-1], found["sgai"][0]
        ahead = takewhile(lambda point: point[1] >= goal, reversed(ours))  # and staying there
        reached = min((point[0] for point in ahead), default=math.inf)
        cells |= {"Start": f"{ours[0][1]:.1f}", "1 epoch": f"{ours[1][1]:.1f}"}
        cells |= {"Start, s": f"{ours[0][0]:.1f}", "Plain, s": f"{seconds:.0f}"}
        cells["Share of the time"] = f"{reached / seconds:.2f}"
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=SCRIPTS, default=list(SCRIPTS))
    parser.add_argument("--starts", nargs="+", choices=STARTS, default=list(STARTS))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Adam's moments for dead units would slow some starts
    FOLDER.mkdir(parents=True, exist_ok=True)
    rows = [row(name, arguments.starts) for name in arguments.only]
    print(tabulate(rows, "keys", "github", disable_numparse=True), hardware(), sep="\n\n")


if __name__ == "__main__":
    main()
