"""The methods of the tables benchmark, each at its defaults. All take a frame with categories."""

from collections.abc import Callable
from typing import Any, NamedTuple

import catboost
import lightgbm
import numpy as np
import pandas as pd
import torch
from sklearn import ensemble, linear_model
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import sgai

OURS = "sgai"
NUMBERS = make_column_selector(dtype_include="number")
N_BAGS, PATIENCE = 5, 100


class Task(NamedTuple):
    is_regression: bool
    categories: list[str]
    seed: int

    def of(self, library: Any, prefix: str) -> Any:
        return getattr(library, prefix + ("Regressor" if self.is_regression else "Classifier"))


def one_hot(model: Any, *steps_for_numbers: Any) -> Any:
    numbers = make_pipeline(*steps_for_numbers) if steps_for_numbers else "passthrough"
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(make_column_transformer((numbers, NUMBERS), remainder=encoder), model)


def standardized(model: Any) -> Any:
    return one_hot(model, SimpleImputer(strategy="median"), StandardScaler())


def cat_boost(task: Task, categories: list[str] | None = None) -> Any:
    return task.of(catboost, "CatBoost")(
        cat_features=categories,
        random_seed=task.seed,
        thread_count=torch.get_num_threads(),
        verbose=False,
        allow_writing_files=False,
    )


class BaggedCatBoost(BaseEstimator):
    """The mean of five models, each stopped early on the fifth of the rows that it did not fit."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def fit(self, X: np.ndarray, y: np.ndarray) -> "BaggedCatBoost":
        splitter = KFold if self.task.is_regression else StratifiedKFold
        self.models_ = [
            cat_boost(self.task).fit(
                X[fitted], y[fitted], eval_set=(X[held], y[held]), early_stopping_rounds=PATIENCE
            )
            for fitted, held in splitter(N_BAGS, shuffle=True, random_state=0).split(X, y)
        ]
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.mean([model.predict(X) for model in self.models_], 0)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return np.mean([model.predict_proba(X) for model in self.models_], 0)


class XRFM(BaseEstimator):
    """xRFM asks its caller for validation rows, and for a target of unit variance."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def fit(self, X: np.ndarray, y: np.ndarray) -> "XRFM":
        from xrfm import xRFM

        if self.task.is_regression:
            self.mean_, self.spread_ = y.mean(), y.std()
            y = np.float32((y - self.mean_) / self.spread_)
        X, X_val, y, y_val = train_test_split(np.float32(X), y, test_size=0.2, random_state=0)
        self.model_ = xRFM(device="cpu", random_state=self.task.seed, verbose=False)
        self.model_.fit(X, y, X_val, y_val)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.model_.predict(np.float32(X)).ravel() * self.spread_ + self.mean_

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.model_.predict_proba(np.float32(X))


def hist_gradient_boosting(task: Task) -> Any:
    """It takes at most 255 values of a category, so the rare ones become one."""
    encoder = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=-1, max_categories=250
    )
    model = task.of(ensemble, "HistGradientBoosting")(
        categorical_features=[*range(len(task.categories))] or None, random_state=task.seed
    )
    return make_pipeline(
        make_column_transformer((encoder, task.categories), remainder="passthrough"), model
    )


def real_mlp(task: Task) -> Any:
    import pytabkit  # it imports Lightning, which takes seconds

    filled = make_column_transformer(
        (SimpleImputer(strategy="median"), NUMBERS), remainder="passthrough"
    )
    model = task.of(pytabkit, "RealMLP_TD_")(
        device="cpu", random_state=task.seed, n_threads=torch.get_num_threads()
    )
    return make_pipeline(filled.set_output(transform="pandas"), model)


MODELS: dict[str, Callable[[Task], Any]] = {
    OURS: lambda task: task.of(sgai, "Auto")(random_state=task.seed),
    "CatBoost, one-hot": lambda task: one_hot(cat_boost(task)),
    "CatBoost, own categories": lambda task: cat_boost(task, task.categories),
    "CatBoost, bagged": lambda task: one_hot(BaggedCatBoost(task)),
    "HistGradientBoosting": hist_gradient_boosting,
    "LightGBM": lambda task: task.of(lightgbm, "LGBM")(
        random_state=task.seed, n_jobs=torch.get_num_threads(), verbose=-1
    ),
    "Linear": lambda task: standardized(
        linear_model.RidgeCV()
        if task.is_regression
        else linear_model.LogisticRegression(max_iter=1000)
    ),
    "RealMLP": real_mlp,
    "xRFM": lambda task: standardized(XRFM(task)),
}


def task_of(X: pd.DataFrame, y: np.ndarray, seed: int) -> Task:
    return Task(y.dtype.kind == "f", list(X.select_dtypes("category")), seed)
