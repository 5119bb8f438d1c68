"""Tables with text, beside skrub and a linear model on n-grams; and what a useless column costs.

The tables are folders in $SGAI_DATA_DIR/text-tables, laid out as for tables.py. The unrelated
texts come from text/banking77. Every method gets one thread, and its time is the processor's.
"""

import time
import warnings
from typing import Any

import numpy as np
import pandas as pd
import skrub
import torch
from measuring import data_dir, frames, hardware
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from tabulate import tabulate
from threadpoolctl import threadpool_limits

import sgai

PLAIN_TABLES, N_CODES, SEEDS = ("phoneme", "spambase", "letter"), 5000, 3


def ours(X: pd.DataFrame, is_regression: bool, seed: int = 0) -> Any:
    return (sgai.AutoRegressor if is_regression else sgai.AutoClassifier)(random_state=seed)


def skrub_pipeline(X: pd.DataFrame, is_regression: bool) -> Any:
    return skrub.tabular_pipeline("regressor" if is_regression else "classifier")


def n_grams(X: pd.DataFrame, is_regression: bool) -> Any:
    """Its penalty is chosen by cross-validation."""
    numbers = X.select_dtypes("number").columns
    texts = [name for name in X.columns.difference(numbers) if X[name].nunique() > 40]
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        *((TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4)), name) for name in texts),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    if is_regression:
        return make_pipeline(encoder, GridSearchCV(Ridge(), {"alpha": [0.03, 0.3, 3]}, cv=3))
    model = GridSearchCV(LogisticRegression(max_iter=300), {"C": [1, 3, 10]}, cv=3)
    return make_pipeline(encoder, model)


def scored(model: Any, train: pd.DataFrame, test: pd.DataFrame) -> tuple[float, float]:
    """The accuracy or R² in %, and the seconds to fit."""
    started = time.process_time()
    model.fit(train.drop(columns="target"), train.target)
    seconds = time.process_time() - started
    return 100 * model.score(test.drop(columns="target"), test.target), seconds


def text_tables() -> str:
    methods, rows = {"sgai": ours, "skrub": skrub_pipeline, "n-grams": n_grams}, []
    for folder in sorted(data_dir().glob("text-tables/*")):
        train, test = (
            f.fillna(dict.fromkeys(f.select_dtypes(exclude="number"), "")) for f in frames(folder)
        )
        X, is_regression = train.drop(columns="target"), train.target.dtype == float
        results = [scored(make(X, is_regression), train, test) for make in methods.values()]
        rows.append([folder.name, *(f"{score:.1f} in {t:.0f} s" for score, t in results)])
    return tabulate(rows, ["", *methods], "github")


def useless_columns() -> str:
    random, rows = np.random.default_rng(0), []
    texts = frames(data_dir() / "text/banking77")[0].text.to_numpy()
    codes = np.array([f"K{code:06x}" for code in random.choice(16**6, N_CODES, replace=False)])
    for name in PLAIN_TABLES:
        splits, means = frames(data_dir() / "tables" / name), []
        for values in (None, texts, codes):
            own = [
                f if values is None else f.assign(more=random.choice(values, len(f)))
                for f in splits
            ]
            means.append(np.mean([scored(ours(own[0], False, s), *own)[0] for s in range(SEEDS)]))
        rows.append([name, *means])
    return tabulate(rows, ["", "as it is", "with text", "with codes"], "github", ".2f")


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # of rare categories and gaps
    torch.set_num_threads(1)
    threadpool_limits(1)
    print(hardware(), text_tables(), sep="\n\n", flush=True)
    print(f"\n{useless_columns()}")
