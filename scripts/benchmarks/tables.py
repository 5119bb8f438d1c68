"""AutoClassifier beside gradient boosting and others, on the tables in $SGAI_DATA_DIR/tables.

Each table is a folder with train.csv and test.csv, whose label is `target`. Runs are kept in
outputs/benchmarks/tables.json, and those that are there are not repeated.
"""

import argparse
import json
import logging
from typing import Any

import numpy as np
import pandas as pd
from measuring import OUTPUT, data_dir, hardware, now
from sklearn.metrics import balanced_accuracy_score, log_loss
from table_models import MODELS, OURS
from tables_report import by_table, plot, summary

from sgai._utils.files import write_atomically

RUNS = OUTPUT / "tables.json"
NOISY, NOISE_COLUMNS = ("diabetes", "segment"), 100

Split = tuple[pd.DataFrame, np.ndarray]


def read(name: str) -> tuple[Split, Split]:
    """With "+noise" in its name, a table gets columns of standard normal noise."""
    folder = data_dir() / "tables" / name.removesuffix("+noise")
    train, test = (pd.read_csv(folder / f"{split}.csv") for split in ("train", "test"))
    X = pd.concat([train, test], ignore_index=True)
    y = pd.factorize(X.pop("target"), sort=True)[0]
    for column in X.select_dtypes(exclude="number"):
        X[column] = X[column].fillna("missing").astype(str).astype("category")
    if name.endswith("+noise"):
        noise = np.random.default_rng(0).normal(size=(len(X), NOISE_COLUMNS))
        X = X.join(pd.DataFrame(noise).add_prefix("noise"))
    X.columns = [f"x{i}" for i in range(X.shape[1])]  # LightGBM refuses some characters
    return (X[: len(train)], y[: len(train)]), (X[len(train) :], y[len(train) :])


def run(method: str, train: Split, test: Split, seed: int) -> dict[str, Any]:
    model, (X, y) = MODELS[method](train[0], seed), test
    started = now()
    model.fit(*train)
    fitted = now()
    chances = np.asarray(model.predict_proba(X), np.float64)
    predicted = now()
    chances /= chances.sum(1, keepdims=True)
    return {
        "accuracy": 100 * float(np.mean(chances.argmax(1) == y)),
        "balanced": 100 * balanced_accuracy_score(y, chances.argmax(1)),
        "log_loss": log_loss(y, chances, labels=np.unique(train[1])),
        "fit": fitted - started,
        "predict": predicted - fitted,
        "width": model.network_[0].out_features if method == OURS else None,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="*", default=list(MODELS), choices=MODELS)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--noise", action="store_true", help=f"also {NOISY} with noise columns")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    names = sorted(path.parent.name for path in data_dir().glob("tables/*/train.csv"))
    names += [f"{name}+noise" for name in NOISY if arguments.noise]
    OUTPUT.mkdir(parents=True, exist_ok=True)
    runs = json.loads(RUNS.read_text()) if RUNS.exists() else []
    for method in arguments.methods:
        run(method, *read(NOISY[0]), 0)  # so that no timing holds an import
    for name in names:
        train, test = read(name)
        for method in arguments.methods:
            for seed in range(arguments.seeds):
                key = {"table": name, "method": method, "seed": seed}
                if not any(key.items() <= old.items() for old in runs):
                    runs.append(key | run(method, train, test, seed))
                    print(runs[-1], flush=True)
                    write_atomically(RUNS, json.dumps(runs).encode())
    print(hardware(), summary(runs), by_table(runs), sep="\n\n")
    plot(runs).savefig(OUTPUT / "tables.png", dpi=110)


if __name__ == "__main__":
    main()
