"""Accuracy, fit time and memory of sgai and its peers. docs/benchmarks.md holds the results.

    python scripts/benchmarks/accuracy.py [--data mnist] [--method sgai SWIM] [--tune-only]

Every trial is saved as it ends, so an interrupted run goes on where it stopped. After a change
to the code, delete outputs/benchmarks.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accuracy_report import plot, table
from contenders import CONTENDERS, Contender, Predict
from measuring import OUTPUT, TITLES, hardware, measured, read

from sgai._utils.files import write_atomically
from sgai.data.dataset import Dataset, Rows
from sgai.data.splits import hold_out

SEEDS = (0, 1, 2)
Setting = dict[str, Any]


class Journal:
    """Measurements in a JSON file, each made only once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries = json.loads(path.read_text()) if path.exists() else []

    def fetch(self, measure: Callable[[], Setting], **key: Any) -> Setting:
        for entry in self.entries:
            if key.items() <= entry.items():
                return entry
        self.entries.append(key | measure())
        print(*self.entries[-1].values(), flush=True)
        lines = ",\n".join(map(json.dumps, self.entries))
        write_atomically(self.path, f"[\n{lines}\n]\n".encode())
        return self.entries[-1]


def percent_right(predict: Predict, rows: Rows) -> float:
    predicted = torch.cat([torch.as_tensor(predict(part)) for part in rows.features.split(2000)])
    return round(100 * int((predicted == rows.labels).sum()) / len(rows), 2)


def climb(score: Callable[[Setting], float], start: Setting, ladders: dict[str, list]) -> Setting:
    """Moves one rung at a time, the first ladder first, until no neighbour scores better."""
    for name, rungs in ladders.items():
        at = rungs.index(start[name])
        neighbours = [start | {name: rung} for rung in rungs[max(at - 1, 0) : at + 2]]
        best = max([start, *neighbours], key=score)
        if best != start:
            return climb(score, best, ladders)
    return start


def tune(journal: Journal, data: str, dataset: Dataset, method: str) -> list[Setting]:
    """For each of the method's sizes, the setting that is best on a tenth of the training rows."""
    contender = CONTENDERS[method]
    if not contender.ladders:
        return [{} for _ in contender.sizes_on(data)]
    train, val = hold_out(dataset.train, 0.1, seed=0)

    def score(size: Setting, setting: Setting) -> float:
        if setting.get("activation") == "relu":  # a gain only scales its outputs
            setting = setting | {"gain": 1}

        def measure() -> Setting:
            return {"val": percent_right(contender.fit(train, 0, **size, **setting), val)}

        return journal.fetch(measure, data=data, method=method, size=size, setting=setting)["val"]

    chosen = [{name: rungs[len(rungs) // 2] for name, rungs in contender.ladders.items()}]
    first_ladder = dict([next(iter(contender.ladders.items()))])
    for i, size in enumerate(contender.sizes_on(data)):
        ladders = contender.ladders if i < contender.fully_tuned else first_ladder
        chosen.append(climb(partial(score, size), chosen[-1], ladders))
    return chosen[1:]


def final_run(contender: Contender, dataset: Dataset, seed: int, setting: Setting) -> Setting:
    with measured() as cost:
        predict = contender.fit(dataset.train, seed, **setting)
    return {
        "test": percent_right(predict, dataset.test),
        "seconds": round(cost.seconds, 2),
        "gigabytes": round(cost.gigabytes, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", nargs="+", choices=TITLES, default=list(TITLES))
    parser.add_argument("--method", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--tune-only", action="store_true", help="stop before the timed runs")
    arguments = parser.parse_args()
    OUTPUT.mkdir(parents=True, exist_ok=True)

    runs = []
    for data in arguments.data:
        dataset = read(data)
        trials, finals = (Journal(OUTPUT / f"{data}_{split}.json") for split in ("val", "test"))
        for method in arguments.method:
            contender, settings = CONTENDERS[method], tune(trials, data, dataset, method)
            if arguments.tune_only:
                continue
            for size, setting in zip(contender.sizes_on(data), settings, strict=True):
                for seed in SEEDS:
                    measure = partial(final_run, contender, dataset, seed, size | setting)
                    key = {"data": data, "method": method, "size": size, "setting": setting}
                    runs.append(finals.fetch(measure, **key, seed=seed, hardware=hardware()))
    if runs:
        plot(runs).savefig(OUTPUT / "accuracy.png", dpi=110)
        print(f"\n{table(runs)}\n\n{hardware()}\nPlot and trials: {OUTPUT}")


if __name__ == "__main__":
    with torch.no_grad():
        main()
