"""S-GAI beside six other starts, each at its own best scale and rate, for docs/benchmarks.md.

python scripts/benchmarks/claims.py [--only frozen full] [--data mnist]

The jobs stay in outputs/benchmarks/claims/, where a second run finds them, as does `sgai report`.
"""

import argparse
import logging
import os
import sys
from collections.abc import Callable
from functools import cache
from itertools import product

from joblib import cpu_count
from measuring import OUTPUT, TITLES, config_of, data_dir, hardware
from tabulate import tabulate

from sgai._utils.memo import Memo
from sgai._utils.workers import worker_pool
from sgai.experiments.job_name import job_name
from sgai.experiments.results import Result
from sgai.experiments.run import run_job
from sgai.reporting.findings import first_to_reach
from sgai.reporting.inference import Spread, holm
from sgai.reporting.names import method_name

INITS = ("sgai", "shuffled", "pca", "swim", "lsuv", "kaiming", "xavier")
GRID = [0.00003, 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100]
SOLVED = "protocol=zero_epoch readout=ridge"
TRAINED = "width=500 batch_size=256 scheduler=cosine"
# Each study's keys, the columns that it has for each data set, and its number of seeds.
STUDIES = {
    "solved": (f"{SOLVED} width=500", ["label_noise=0", "label_noise=0.4"], 3),
    "few": (f"{SOLVED} width=60", ["shots=5", "shots=100"], 5),
    "frozen": (f"{TRAINED} epochs=5 protocol=frozen", [""], 3),
    "full": (f"{TRAINED} epochs=3 val_every=50", [""], 3),
}
TARGETS = {"mnist": 0.96, "fashion_mnist": 0.86, "cifar10": 0.45}  # validation accuracies
MEMO = Memo()

Point = tuple[int, ...]  # places in GRID: of the scale, and for training of the rate


def climb(score: Callable[[Point], float], point: Point) -> Point:
    """Moves along one axis at a time, until no neighbour scores higher."""
    while True:
        start = point
        for axis, step in product(range(len(point)), (1, -1)):
            while 0 <= point[axis] + step < len(GRID):
                other = (*point[:axis], point[axis] + step, *point[axis + 1 :])
                if score(other) <= score(point):
                    break
                point = other
        if point == start:
            return point


def tuned_runs(study: str, data: str, column: str, init: str) -> list[Result]:
    """One for each seed, at the settings that the first seed's validation rows choose."""
    shared, _, n_seeds = STUDIES[study]
    keys = [*shared.split(), *column.split(), f"data={data}", f"init={init}"]
    keys += [f"cifar10_folder={data_dir()}/cifar10-jpeg", "trainer.accelerator=cpu"]
    logging.getLogger("sgai").setLevel(logging.ERROR)

    @cache
    def run(point: Point, seed: int = 0) -> Result:
        names = "+init_args.scale", "optimizer.lr"
        own = [f"{name}={GRID[i]}" for name, i in zip(names, point, strict=False)]
        config = config_of(*keys, *own, f"seed={seed}")
        (folder := OUTPUT / "claims" / study / job_name(config)).mkdir(parents=True, exist_ok=True)
        return run_job(config, folder, MEMO)

    start = GRID.index(1), *[GRID.index(0.001)] * (SOLVED not in shared)
    best = climb(lambda point: run(point)["val_accuracy"], start)
    print(study, data, column, init, *(GRID[i] for i in best), file=sys.stderr, flush=True)
    return [run(best), *(run(best, seed) for seed in range(1, n_seeds))]


def lead_rows(runs: dict[tuple[str, str], list[Result]], columns: list[str]) -> list[list[str]]:
    """S-GAI's test accuracy, and its leads, paired by seed. The significant ones are bold."""
    scores = {key: [run["test_accuracy"] for run in found] for key, found in runs.items()}
    leads = {
        (c, init): Spread.of(
            [a - b for a, b in zip(scores[c, "sgai"], scores[c, init], strict=True)]
        )
        for c, init in product(columns, INITS[1:])
    }
    cells = {}
    for (key, lead), p in zip(
        leads.items(), holm([s.p_value for s in leads.values()]), strict=True
    ):
        bold = "**" * (p is not None and p < 0.05)
        cells[key] = bold + lead.text(form="+.1f").replace("-", "−") + bold
    return [
        ["S-GAI, %", *(Spread.of(scores[c, "sgai"]).text(form=".1f") for c in columns)],
        *([f"Lead over {method_name(i)}", *(cells[c, i] for c in columns)] for i in INITS[1:]),
    ]


def steps_text(runs: list[Result]) -> str:
    target = TARGETS.get(runs[0]["config"]["data"]["name"], TARGETS["cifar10"])
    firsts = [first_to_reach(run, target) for run in runs]
    steps = [entry["step"] for entry in firsts if entry]
    return f"{Spread.of(steps).mean:.0f}" if all(firsts) else f"{len(steps)} of {len(runs)} seeds"


def chosen_text(runs: list[Result]) -> str:
    config = runs[0]["config"]
    rate = f", {config['optimizer']['lr']:g}" * (config["protocol"] != "zero_epoch")
    return f"{config['init_args']['scale']:g}{rate}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--data", nargs="+", choices=TITLES, default=list(TITLES))
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # here, as a worker imports torch with this file
    with worker_pool(cpu_count(), {"TQDM_DISABLE": "1"}) as pool:
        tasks = {
            study: {
                (f"{TITLES[data]} {column}".strip(), init): pool.schedule(
                    tuned_runs, [study, data, column, init]
                )
                for data, column, init in product(arguments.data, STUDIES[study][1], INITS)
            }
            for study in arguments.only
        }
        for study, own in tasks.items():
            runs = {key: task.result() for key, task in own.items()}
            columns = [*dict.fromkeys(column for column, _ in runs)]
            print(tabulate(lead_rows(runs, columns), [study, *columns], "github"), end="\n\n")
            parts = {"Chosen": chosen_text} | ({"Steps": steps_text} if study == "full" else {})
            for title, text in parts.items():
                rows = [[method_name(i), *(text(runs[c, i]) for c in columns)] for i in INITS]
                print(tabulate(rows, [title, *columns], "github"), end="\n\n", flush=True)
    print(hardware())


if __name__ == "__main__":
    main()
