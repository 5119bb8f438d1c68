"""`sgai.initialize` beside other starts, each at its own best rate. docs/initialize.md has it all.

python scripts/benchmarks/any_network.py [--only mlp cnn cnn_bn] [--stages short long time report]

Finished runs are kept in outputs/benchmarks/, so the command can be stopped, or split by --only.
"""

import argparse
import json
from copy import deepcopy
from statistics import fmean, median
from typing import Any, NamedTuple

import torch
from any_network_report import write_report
from measuring import OUTPUT, hardware, seconds_of
from short_runs import Data, accuracy, splits, train
from starts import OURS, OWN, STARTS, WITH_RIDGE
from torch import nn

from sgai._utils.cache import digest
from sgai._utils.files import write_atomically
from sgai.methods.layerwise.architectures import make_network
from sgai.methods.table import checked_model

FOLDER = OUTPUT / "any_network"
SEEDS = (0, 1, 2)
LONG_EPOCHS = 10
HALF_TIME_EPOCHS = 4  # with its start, under half of a long run's seconds


class Task(NamedTuple):
    data: str
    n_rows: int
    model: dict[str, Any]
    epochs: int  # of a short run
    first_rate: float
    starts: list[str]


CONVNET = {"name": "convnet", "batch_norm": False}
TASKS = {
    "mlp": Task("fashion_mnist", 55_000, {"name": "mlp"}, 1, 2e-3, list(STARTS)),
    "cnn": Task("cifar10", 20_000, CONVNET, 2, 4e-3, [*WITH_RIDGE, OWN]),
    "cnn_bn": Task("cifar10", 20_000, CONVNET | {"batch_norm": True}, 2, 4e-3, [*WITH_RIDGE, OWN]),
}


class Study:
    def __init__(self, name: str, bf16: bool) -> None:
        self.name, self.task = name, TASKS[name]
        self.bf16 = bf16 and name != "mlp"
        self.starts: dict[tuple[str, int], nn.Module] = {}

    @property
    def data(self) -> dict[str, Data]:
        return splits(self.task.data, self.task.n_rows)

    def fresh(self, seed: int) -> nn.Module:
        torch.manual_seed(seed)
        shape = self.data["train"][0].shape[1:]
        return make_network(checked_model(self.task.model), shape, 10, None)

    def started(self, start: str, seed: int) -> nn.Module:
        if (start, seed) not in self.starts:
            self.starts[start, seed] = model = self.fresh(seed)
            STARTS[start](model, self.data["train"], seed)
        return deepcopy(self.starts[start, seed])

    def kept(self, key: dict[str, Any], measure: Any) -> dict[str, Any]:
        key = {"task": self.name, "bf16": self.bf16} | key
        path = FOLDER / f"{digest(json.dumps(key))[:16]}.json"
        if not path.exists():
            write_atomically(path, json.dumps(record := key | measure()).encode())
            print(record, flush=True)
        return json.loads(path.read_text())

    def run(self, start: str, epochs: int, rate: float, seed: int) -> dict[str, Any]:
        def measure() -> dict[str, float]:
            model = self.started(start, seed)
            if epochs:
                train(model, self.data["train"], rate, epochs, seed, self.bf16)
            return {
                split: accuracy(model, self.data[split], self.bf16) for split in ("val", "test")
            }

        return self.kept({"start": start, "epochs": epochs, "rate": rate, "seed": seed}, measure)

    def tuned(self, start: str, epochs: int, rate: float) -> dict[str, Any]:
        """Halves or doubles the rate until the first seed is worse on validation rows both ways."""

        def score(rate: float) -> float:
            return self.run(start, epochs, rate, SEEDS[0])["val"]

        for factor in (0.5, 2) if epochs else ():
            while score(rate * factor) > score(rate):
                rate *= factor
        runs = [self.run(start, epochs, rate, seed) for seed in SEEDS]
        scores = {split: [run[split] for run in runs] for split in ("val", "test")}
        return self.kept({"tuned": start, "epochs": epochs}, lambda: scores | {"rate": rate})

    def short(self) -> dict[str, dict[str, Any]]:
        results = {}
        for start in self.task.starts:
            if start in WITH_RIDGE:
                self.tuned(start, 0, 0)
            results[start] = self.tuned(start, self.task.epochs, self.task.first_rate)
        return results

    def long(self) -> None:
        """Ours, PyTorch's own, and the baseline that led the short run on validation rows."""
        short = self.short()
        rival = max(short.keys() - {OURS}, key=lambda start: fmean(short[start]["val"]))
        self.tuned(OURS, HALF_TIME_EPOCHS, short[OURS]["rate"])
        for start in dict.fromkeys([OURS, OWN, rival]):
            self.tuned(start, LONG_EPOCHS, short[start]["rate"])

    def time(self) -> None:
        """Run this stage alone on an idle machine."""

        def start_seconds(start: str) -> float:
            model = self.fresh(0)
            return seconds_of(lambda: STARTS[start](model, self.data["train"], 0))

        def epoch_seconds(bf16: bool) -> float:
            model = self.started(OWN, 0)
            return seconds_of(lambda: train(model, self.data["train"], 1e-3, 1, 0, bf16))

        def measure() -> dict[str, Any]:
            start_seconds(OURS), epoch_seconds(self.bf16)  # the first calls load kernels
            starts = {start: start_seconds(start) for start in self.task.starts}
            rounds = [(start_seconds(OURS), epoch_seconds(False)) for _ in range(3)]
            starts[OURS], epoch = map(median, zip(*rounds, strict=True))
            trained = epoch_seconds(True) if self.bf16 else epoch
            return {"starts": starts, "float32": epoch, "epoch": trained, "machine": hardware()}

        self.kept({"timing": True}, measure)


def main() -> None:
    stages = ["short", "long", "time", "report"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--stages", nargs="+", choices=stages, default=stages)
    parser.add_argument("--bf16", action="store_true", help="train the CNNs in mixed precision")
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    for stage in arguments.stages:
        if stage == "report":
            write_report(FOLDER)
            continue
        for name in arguments.only:
            getattr(Study(name, arguments.bf16), stage)()


if __name__ == "__main__":
    main()
