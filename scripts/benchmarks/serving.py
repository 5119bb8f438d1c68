"""The time to predict one row and to explain 100, and whether all ways to predict agree.

Times are on one thread, beside LightGBM and CatBoost. $SGAI_ONNX_PYTHON names a Python that has
onnxruntime and no torch.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import torch
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from measuring import data_dir, hardware

import sgai
from sgai.storage.onnx_file import write_onnx

TABLES = ("adult", "bank_marketing", "eucalyptus", "german_credit", "vehicle_coupon", "abalone")
RUN_GRAPH = """
import importlib.util, pickle, numpy, onnxruntime
assert not importlib.util.find_spec("torch")
feeds = {name: numpy.array(*own) for name, own in pickle.load(open("feeds.pickle", "rb")).items()}
numpy.save("onnx.npy", onnxruntime.InferenceSession("model.onnx").run(None, feeds)[-1])
"""


def milliseconds(call: Callable[[], Any]) -> float:
    """The median of 15 rounds of at least 20 ms."""
    number = int(0.02 / timeit.timeit(call, number=1)) + 1
    return 1e3 * float(np.median(timeit.repeat(call, number=number, repeat=15))) / number


def made_up(n_rows: int, n_columns: int, is_mixed: bool) -> tuple[pd.DataFrame, pd.Series]:
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(n_rows, n_columns))).add_prefix("x")
    y = X.x0 * X.x1 + X.x2 + 0.3 * random.normal(size=n_rows) > 0
    if is_mixed:
        for name in X.columns[-6:-1]:
            X[name] = pd.Categorical(random.choice(list("abcdefg"), n_rows))
        X[X.columns[-1]] = dates(random, n_rows)
    return X, y


def dates(random: np.random.Generator, n: int) -> pd.DatetimeIndex:
    return pd.Timestamp("2020") + pd.to_timedelta(random.integers(0, 1000, n), "D")


def exported(model: Any, folder: Path) -> onnxruntime.InferenceSession:
    write_onnx(sgai.load(sgai.save(model, folder)), folder / "model.onnx", "columns")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(folder / "model.onnx", options)


def feeds(session: onnxruntime.InferenceSession, X: pd.DataFrame) -> dict[str, np.ndarray]:
    converters = {
        "tensor(string)": lambda cells: cells.astype("string").fillna("").to_numpy(object),
        "tensor(int64)": lambda cells: cells.to_numpy("M8[s]").astype(np.int64),
        "tensor(double)": lambda cells: cells.to_numpy(float),
    }
    return {own.name: converters[own.type](X[own.name]) for own in session.get_inputs()}


def timings(X: pd.DataFrame, y: pd.Series, folder: Path) -> dict[str, float]:
    model = sgai.AutoClassifier().fit(X, y)
    calls = {"frame": partial(model.predict_proba, X[:1])}
    session = exported(model, folder)
    calls["dictionary"] = partial(sgai.load(folder).predict_proba, X[:1].to_dict("records"))
    calls["ONNX"] = partial(session.run, None, feeds(session, X[:1]))
    if X.shape[1] == 20:
        calls["explain 100"] = partial(model.explain, X[:100])
    X = X.astype(dict.fromkeys(X.select_dtypes("datetime"), "int64"))
    light = LGBMClassifier(n_jobs=1, verbose=-1).fit(X, y)
    # A thousand trees would take many minutes on 2,000 columns.
    cat = CatBoostClassifier(
        1000 if X.shape[1] == 20 else 30,
        cat_features=list(X.select_dtypes("category")),
        one_hot_max_size=10,
        verbose=0,
        allow_writing_files=False,
    ).fit(X, y)
    calls["LightGBM"] = partial(light.predict_proba, X[:1])
    calls["CatBoost"] = partial(cat.predict_proba, X[:1], thread_count=1)
    return {name: round(milliseconds(call), 2) for name, call in calls.items()}


def differences(name: str, folder: Path) -> dict[str, float]:
    """From the estimator. Each table gains a date, and a twentieth of all cells become gaps."""
    (source,), random = data_dir().glob(f"*/{name}/train.csv"), np.random.default_rng(0)
    X = pd.read_csv(source)[:2500]
    y, is_number = X.pop("target"), source.parts[-3] == "regression"
    X["seen"] = dates(random, len(X))
    X = X.mask(random.random(X.shape) < 0.05)
    model = (sgai.AutoRegressor if is_number else sgai.AutoClassifier)().fit(X[200:], y[200:])
    new, method = X[:200], "predict" if is_number else "predict_proba"
    expected = getattr(model, method)(new).reshape(len(new), -1)

    inputs = feeds(exported(model, folder), new)
    plain = {column: (cells.tolist(), cells.dtype.str) for column, cells in inputs.items()}
    (folder / "feeds.pickle").write_bytes(pickle.dumps(plain))
    subprocess.run([os.environ["SGAI_ONNX_PYTHON"], "-c", RUN_GRAPH], cwd=folder, check=True)
    new.to_csv(folder / "new.csv", index=False)
    line = [sys.executable, "-m", "sgai.predict", "model=.", "input=new.csv"]
    subprocess.run(line, cwd=folder, check=True, capture_output=True)
    found = {
        "file": getattr(sgai.load(folder), method)(new.to_dict("records")),
        "command": pd.read_csv(folder / "predictions.csv").to_numpy()[:, -expected.shape[1] :],
        "ONNX": np.load(folder / "onnx.npy"),
    }
    return {way: abs(own.reshape(expected.shape) - expected).max() for way, own in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agreement", action="store_true", help="in place of the times")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # of gaps and rare categories
    torch.set_num_threads(1)
    print(hardware())
    shapes = (3000, 20, False), (3000, 20, True), (400, 2000, False)
    for case in TABLES if arguments.agreement else shapes:
        with tempfile.TemporaryDirectory() as folder:
            if isinstance(case, str):
                found = differences(case, Path(folder))
            else:
                found = timings(*made_up(*case), Path(folder))
        print(case, found, flush=True)


if __name__ == "__main__":
    main()
