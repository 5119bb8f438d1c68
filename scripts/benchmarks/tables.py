"""AutoClassifier and AutoRegressor beside gradient boosting and others, on public tables.

Each table is a folder in $SGAI_DATA_DIR/{tables,more-tables,regression} with train.csv and
test.csv, whose label is `target`. Every method gets one thread, and its time is the processor's.
Runs are kept in outputs/benchmarks/tables/, and those that are there are not repeated.
"""

import argparse
import json
import logging
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from measuring import OUTPUT, data_dir, frames, hardware
from sklearn.metrics import log_loss, root_mean_squared_error
from table_models import MODELS, OURS, task_of
from tables_report import OWN, plot, report
from threadpoolctl import threadpool_limits

from sgai._utils.files import write_atomically

RUNS = OUTPUT / "tables"
SETS = ("regression", "more-tables", "tables")
COVERAGE = 0.9

Split = tuple[pd.DataFrame, np.ndarray]


def read(folder: Path) -> tuple[Split, Split]:
    """The labels are floats for regression, and else class numbers."""
    train, test = frames(folder)
    X = pd.concat([train, test], ignore_index=True)
    y = X.pop("target")
    y = y.to_numpy(float) if folder.parent.name == "regression" else pd.factorize(y, sort=True)[0]
    for column in X.select_dtypes(exclude="number"):
        X[column] = X[column].fillna("missing").astype(str).astype("category")
    X.columns = [f"x{i}" for i in range(X.shape[1])]  # LightGBM refuses some characters
    return (X[: len(train)], y[: len(train)]), (X[len(train) :], y[len(train) :])


def run(method: str, train: Split, test: Split, seed: int) -> dict[str, Any]:
    task, (X, y) = task_of(*train, seed), test
    model = MODELS[method](task)
    started = time.process_time()
    model.fit(*train)
    fitted = time.process_time()
    outputs = model.predict(X) if task.is_regression else model.predict_proba(X)
    scores = {"fit": fitted - started, "predict": time.process_time() - fitted}
    outputs = np.asarray(outputs, np.float64)
    if not task.is_regression:
        outputs /= outputs.sum(1, keepdims=True)
        return scores | {
            "accuracy": 100 * float(np.mean(outputs.argmax(1) == y)),
            "log_loss": log_loss(y, outputs, labels=np.unique(train[1])),
        }
    if method == OURS:
        low, high = model.predict_interval(X, COVERAGE).T
        scores["coverage"] = 100 * float(np.mean((low <= y) & (y <= high)))
    return scores | {"rmse": root_mean_squared_error(y, outputs) / y.std()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="*", default=list(MODELS), choices=MODELS)
    parser.add_argument("--sets", nargs="*", default=SETS, choices=SETS)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--max-rows", type=int, default=10**9, help="skips larger tables")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")  # of rare categories and gaps
    torch.set_num_threads(1)
    threadpool_limits(1)
    RUNS.mkdir(parents=True, exist_ok=True)
    is_warm = set()
    for folder in (
        path for name in arguments.sets for path in sorted(data_dir().glob(f"{name}/*"))
    ):
        (X, y), test = read(folder)
        methods = arguments.methods if len(y) <= arguments.max_rows else []
        if not task_of(X, y, 0).categories:  # both encodings are then the same
            methods = [method for method in methods if method != OWN]
        for method in methods:
            for seed in range(arguments.seeds):
                if (file := RUNS / f"{folder.name} {method} {seed}.json").exists():
                    continue
                if method not in is_warm:  # so that no timing holds an import
                    MODELS[method](task_of(X, y, seed)).fit(X[:300], y[:300])
                    is_warm.add(method)
                result = {"table": folder.name, "method": method, "set": folder.parent.name}
                print(result := result | run(method, (X, y), test, seed), flush=True)
                write_atomically(file, json.dumps(result).encode())
    runs = pd.DataFrame(json.loads(file.read_text()) for file in RUNS.glob("*.json"))
    print(hardware(), report(runs), sep="\n\n")
    plot(runs).savefig(OUTPUT / "tables.png", dpi=110)


if __name__ == "__main__":
    main()
