"""Tables whose rows depend on each other: what a job's folds promise, and what the test set gives.

They are folders in $SGAI_DATA_DIR/grouped, laid out as for tables.py, with a column `group` or
`time`. The test set has other groups, or later rows. Scores are accuracies in %, or RMSEs.
"""

import logging
import warnings
from pathlib import Path
from typing import Any

import catboost
import numpy as np
import pandas as pd
from measuring import data_dir, frames, hardware, job_result
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import root_mean_squared_error
from tabulate import tabulate

import sgai


def job_scores(folder: Path, *keys: str) -> list[float]:
    """On the folds, and on the test set."""
    result = job_result("cpu", "experiment=auto", "data=table", f"data.path={folder}", *keys)
    name, unit = ("rmse", 1) if result["task"] == "regression" else ("accuracy", 100)
    return [unit * result[f"{rows}_{name}"] for rows in ("cv", "test")]


def test_scores(model: Any, X: pd.DataFrame, y: pd.Series) -> str:
    if y.dtype != float:
        return (
            f"{100 * model.score(X, y):.1f}, {100 * model.predict_proba(X).max(1).mean():.0f}% sure"
        )
    text = f"{root_mean_squared_error(y, model.predict(X)):.4g}"
    if not hasattr(model, "predict_interval"):
        return text
    low, high = model.predict_interval(X).T
    return f"{text}, {np.mean((low <= y) & (y <= high)):.0%} covered"


def row(folder: Path) -> list[Any]:
    train, test = frames(folder)
    key, is_regression = "time" if "time" in train else "group", train.target.dtype == float
    X = pd.get_dummies(pd.concat([train, test]).drop(columns=["target", key]))
    X, new = X[: len(train)], X[len(train) :]
    ours = sgai.AutoRegressor if is_regression else sgai.AutoClassifier
    boosting = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    cat_boost = catboost.CatBoostRegressor if is_regression else catboost.CatBoostClassifier
    models = [
        ours().fit(X, train.target, **{"groups" if key == "group" else key: train[key]}),
        ours().fit(X, train.target),
        cat_boost(verbose=False, allow_writing_files=False).fit(X, train.target),
        boosting(random_state=0).fit(X, train.target),
    ]
    unnamed = ["data.ignore=group"] * (key == "group")
    jobs = *job_scores(folder, f"data.{key}={key}"), *job_scores(folder, *unnamed)
    return [f"{folder.name}, by {key}", *jobs, *(test_scores(m, new, test.target) for m in models)]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")  # of gaps
    headers = ["", "job: folds", "test", "at random: folds", "test"]
    headers += ["estimator", "at random", "CatBoost", "HistGradientBoosting"]
    rows = [*map(row, sorted(data_dir().glob("grouped/*")))]
    print(hardware(), tabulate(rows, headers, "github", ".4g"), sep="\n\n")
