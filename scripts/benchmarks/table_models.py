"""The methods of the tables benchmark, each at its defaults. All take a frame with categories."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import torch
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import sgai

OURS = "AutoClassifier"
NUMBERS = make_column_selector(dtype_include="number")


def one_hot() -> OneHotEncoder:
    return OneHotEncoder(handle_unknown="ignore", sparse_output=False)


def encoded(model: Any) -> Any:
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), NUMBERS),
        remainder=one_hot(),
    )
    return make_pipeline(columns, model)


def catboost(seed: int, categories: list[str]) -> Any:
    return CatBoostClassifier(
        cat_features=categories,
        random_seed=seed,
        thread_count=torch.get_num_threads(),
        verbose=False,
        allow_writing_files=False,
    )


def real_mlp(X: pd.DataFrame, seed: int) -> Any:
    from pytabkit import RealMLP_TD_Classifier  # it imports Lightning, which takes seconds

    filled = make_column_transformer(
        (SimpleImputer(strategy="median"), NUMBERS), remainder="passthrough"
    )
    threads = torch.get_num_threads()
    model = RealMLP_TD_Classifier(device="cpu", random_state=seed, n_threads=threads)
    return make_pipeline(filled.set_output(transform="pandas"), model)


MODELS: dict[str, Callable[[pd.DataFrame, int], Any]] = {
    OURS: lambda X, seed: sgai.AutoClassifier(random_state=seed),
    "CatBoost": lambda X, seed: catboost(seed, list(X.select_dtypes("category"))),
    "CatBoost, one-hot": lambda X, seed: make_pipeline(
        make_column_transformer(("passthrough", NUMBERS), remainder=one_hot()), catboost(seed, [])
    ),
    "HistGradientBoosting": lambda X, seed: HistGradientBoostingClassifier(random_state=seed),
    "LightGBM": lambda X, seed: LGBMClassifier(
        random_state=seed, n_jobs=torch.get_num_threads(), verbose=-1
    ),
    "RealMLP": real_mlp,
    "Logistic regression": lambda X, seed: encoded(LogisticRegression(max_iter=1000)),
    "SlabClassifier": lambda X, seed: encoded(sgai.SlabClassifier(random_state=seed)),
}
