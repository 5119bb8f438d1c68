"""AutoClassifier on data frames, and estimators as model files."""

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from helpers import command, job, same_weights
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from tables import measurements

import sgai
from sgai._utils.errors import InputError
from sgai.prediction.run import predict_file

RANDOM = np.random.default_rng(0)
FRAME = measurements(RANDOM, 600, gap=0.8)
IS_GLOSS = RANDOM.random(600) < np.where(FRAME.grade == "high", 0.8, 0.2)
FRAME["finish"] = pd.Categorical(np.where(IS_GLOSS, "gloss", RANDOM.choice(["matt", "satin"], 600)))
FRAME["width"] = FRAME.width.mask(RANDOM.random(600) < 0.1)
FRAME["maker"] = RANDOM.choice(["Ünal", "=1+1", None], 600)
FRAME["made"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(10**7, size=600), "s")
FRAME["name"] = [f"part {i}" for i in range(600)]
X, Y = FRAME.drop(columns="grade"), FRAME.grade
NUMBERS = X.select_dtypes("number").dropna(axis=1)


@pytest.fixture(scope="module")
def fitted():
    return sgai.AutoClassifier().fit(X[:450], Y[:450])


def predicted(model, table, folder):
    table.to_csv(folder / "new.csv", index=False)
    predict_file(model, folder / "new.csv", folder / "out.csv")
    return pd.read_csv(folder / "out.csv", dtype={"prediction": str})


def test_a_frame_with_categories_text_dates_and_gaps_is_taken_as_it_is():
    assert cross_val_score(sgai.AutoClassifier(), X, Y, cv=3, error_score="raise").mean() >= 0.8


def test_a_gap_is_told_from_the_median_that_fills_it():
    frame = pd.DataFrame({"visits": np.where(Y == "high", np.nan, np.arange(600) % 5)})
    model = sgai.AutoClassifier().fit(frame, Y)
    assert model.score(frame, Y) == 1
    assert model.encode(pd.DataFrame({"visits": [4, None]})).tolist() == [[4, 0], [2, 1]]


def test_columns_are_matched_by_name_and_an_array_by_position(fitted):
    assert (list(fitted.feature_names_in_), fitted.n_features_in_) == (list(X), X.shape[1])
    expected = fitted.predict_proba(X)
    for other in (FRAME.iloc[:, ::-1], X.drop(columns="name"), X.to_numpy()):
        np.testing.assert_array_equal(fitted.predict_proba(other), expected)
    logits = fitted.network_(torch.from_numpy(fitted.encode(X))).detach()
    np.testing.assert_allclose(logits.softmax(1), expected, atol=1e-4)
    with pytest.raises(InputError, match="finish"):
        fitted.predict(X.drop(columns="finish"))
    with pytest.raises(InputError, match="X has 3 columns"):
        fitted.predict(np.ones((2, 3)))


def test_polars_and_arrow_give_the_network_of_pandas(fitted):
    table = pa.Table.from_pandas(X[:450])
    for frame in (table, pl.from_arrow(table)):
        model = sgai.AutoClassifier().fit(frame, pl.Series(Y[:450].tolist()))
        assert same_weights(model.network_, fitted.network_)


def test_a_job_on_the_same_rows_builds_the_same_network(fitted, tmp_path):
    FRAME[:450].to_parquet(tmp_path / "train.parquet")
    FRAME[450:].to_parquet(tmp_path / "test.parquet")
    keys = "data=table", f"data.path={tmp_path}", "data.label=grade"
    result = job(tmp_path / "job", "experiment=auto", *keys)
    assert same_weights(sgai.load(tmp_path / "job"), fitted.network_)
    assert result["test_accuracy"] == pytest.approx(fitted.score(X[450:], Y[450:]))


def test_a_saved_model_serves_predict_export_and_load(fitted, tmp_path):
    file = sgai.save(fitted, tmp_path / "new/parts.safetensors")
    loaded, expected = sgai.load(file), fitted.predict_proba(X)
    assert same_weights(loaded, fitted.network_)
    assert loaded.class_names == ["high", "low"]
    assert "finish=gloss" in loaded.feature_names
    FRAME.iloc[:, ::-1].to_csv(tmp_path / "new.csv", index=False)
    done = command(tmp_path, f"model={file}", "input=new.csv", module="sgai.predict")
    assert f"{fitted.score(X, Y):.2%}" in done.stdout
    rows = pd.read_csv(tmp_path / "predictions.csv")
    np.testing.assert_allclose(rows[["p_high", "p_low"]], expected, atol=1e-3)
    command(tmp_path, f"model={file}", "output=m.onnx", module="sgai.export")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    _, chances = session.run(None, {"features": fitted.encode(X)})
    np.testing.assert_allclose(chances, expected, atol=1e-3)


@pytest.mark.parametrize("kind", [sgai.AutoClassifier, sgai.SlabClassifier])
@pytest.mark.parametrize("is_named", [True, False])
def test_a_model_of_numbers_is_saved_with_or_without_names(kind, is_named, tmp_path):
    rows = NUMBERS[:200] if is_named else NUMBERS[:200].to_numpy()
    model = kind().fit(rows, (Y[:200] == "high").to_numpy(float))
    assert sgai.save(model, tmp_path / "m") == tmp_path / "m/model.safetensors"
    found = predicted(tmp_path / "m", NUMBERS.iloc[:200, :: -1 if is_named else 1], tmp_path)
    np.testing.assert_allclose(found[["p_0", "p_1"]], model.predict_proba(rows), atol=1e-3)


def test_what_cannot_be_saved_or_would_be_lost_is_refused(fitted, tmp_path):
    with pytest.raises(NotFittedError):
        sgai.save(sgai.AutoClassifier(), tmp_path)
    with pytest.raises(InputError, match="got SubspaceClassifier"):
        sgai.save(sgai.SubspaceClassifier().fit(NUMBERS, Y), tmp_path)
    with pytest.raises(InputError, match="give its best_estimator_"):
        sgai.save(GridSearchCV(sgai.SlabClassifier(), {}, cv=2).fit(NUMBERS, Y), tmp_path)
    (tmp_path / "result.json").write_text("{}")
    with pytest.raises(InputError, match="finished job"):
        sgai.save(fitted, tmp_path)
    with pytest.raises(InputError, match=r"result\.json exists"):
        sgai.save(fitted, tmp_path / "result.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]
