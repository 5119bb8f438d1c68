"""A quantity from a file to a job, its report, predictions and ONNX."""

import json
import re
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import command, config_of, job, pictures_in
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sgai
from sgai._utils.errors import InputError
from sgai.data.tables.reading import read_table
from sgai.experiments.job_data import load_data
from sgai.prediction.run import predict_file
from sgai.reporting.write import write_report
from sgai.storage.onnx_file import write_onnx


def houses(n_rows=500):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "area": random.uniform(30, 200, n_rows).round(1),
            "town": random.choice(["Ely", "Rye", "<b>Wye"], n_rows),
            "noise": random.normal(size=n_rows).round(2),
        }
    )
    rate = frame["town"].map({"Ely": 1000, "Rye": 2500, "<b>Wye": 6000})
    return frame.assign(price=(frame["area"] * rate * random.lognormal(0, 0.1, n_rows)).round(2))


def keys(path, *others):
    return "experiment=auto", "data=table", f"data.path={path}", *others


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regression")
    houses().to_csv(folder / "houses.csv", index=False)
    result = job(folder / "job", *keys(folder / "houses.csv"))
    held = pd.read_csv(folder / "job/test_rows.csv")["position"] - 1
    houses().iloc[held].to_csv(folder / "test.csv", index=False)
    return folder, result


def test_the_result_has_scikit_learns_scores_of_the_saved_models_predictions(done):
    folder, result = done
    tally = predict_file(folder / "job", folder / "test.csv", folder / "out.csv", interval=0.9)
    out, true = pd.read_csv(folder / "out.csv"), pd.read_csv(folder / "test.csv")["price"]
    assert list(out) == ["prediction", "lower", "upper"]
    mean = (houses()["price"].sum() - true.sum()) / (500 - len(true))
    for prefix, predicted in (("test", out["prediction"]), ("baseline", [mean] * len(true))):
        measures = {"rmse": root_mean_squared_error, "mae": mean_absolute_error, "r2": r2_score}
        for name, measure in measures.items():
            assert result[f"{prefix}_{name}"] == pytest.approx(measure(true, predicted), rel=1e-5)
    assert result["test_coverage"] == pytest.approx(true.between(out["lower"], out["upper"]).mean())
    assert (result["task"], result["test_accuracy"]) == ("regression", None)
    assert result["test_r2"] > 0.95
    assert f"R² {result['test_r2']:.4f} ({len(true)} labelled rows)" in tally.scores[0]
    assert tally.scores[1] == f"{result['test_coverage']:.1%} lie within their intervals"


def test_the_command_keeps_columns_flags_strangers_and_replaces_only_its_own_output(done, tmp_path):
    (tmp_path / "new.csv").write_text(
        "town,area,noise,price\nEly,100,0,?\nEly,9000,0,\nHay,90,0,\n"
    )
    line = f"model={done[0]}/job", "input=new.csv", "interval=0.8", "reject=0.02", "keep=area"
    for _ in range(2):
        ran = command(tmp_path, *line, module="sgai.predict")
        assert ran.returncode == 0, ran.stderr
    out = pd.read_csv(tmp_path / "predictions.csv")
    assert list(out) == ["area", "prediction", "unknown", "lower", "upper"]
    assert out["unknown"].tolist() == [False, True, True]
    assert 70_000 < out["lower"][0] < out["prediction"][0] < out["upper"][0] < 125_000
    houses(5).assign(prediction=1).to_csv(tmp_path / "mine.csv", index=False)
    with pytest.raises(InputError, match="would overwrite data"):
        predict_file(done[0] / "job", tmp_path / "new.csv", tmp_path / "mine.csv")


def test_a_classifier_has_no_interval(tmp_path):
    sgai.save(sgai.SlabClassifier().fit(np.eye(4), [0, 0, 1, 1]), tmp_path)
    with pytest.raises(InputError, match="interval needs a model that predicts a number"):
        predict_file(tmp_path, tmp_path / "x.csv", tmp_path / "out.csv", interval=0.9)


@pytest.mark.parametrize("task", ["regression", "classification", "constant"])
def test_onnxruntime_agrees(tmp_path, task):
    X = houses(300)
    y = X.pop("price")
    if task == "classification":
        model = sgai.AutoClassifier().fit(X, (y // 50_000 % 3).astype(int))
    else:
        model = sgai.AutoRegressor().fit(X, 1e12 + y * (task != "constant"))
    write_onnx(sgai.load(sgai.save(model, tmp_path)), tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    for rows in (X, X[:1]):
        features = {"features": model.encode(rows)}
        if task == "classification":
            (found,) = session.run(["probabilities"], features)
            np.testing.assert_allclose(found, model.predict_proba(rows), atol=1e-4)
        else:
            (found,) = session.run(["prediction"], features)
            np.testing.assert_allclose(found[:, 0], model.predict(rows), 0, 1e-4 * y.std())


@pytest.mark.figures
def test_the_report_and_tensorboard_show_errors_and_no_classes(done, tmp_path):
    folder, result = done
    shutil.copytree(folder / "job", tmp_path / "job")
    printed = write_report(tmp_path / "job")
    page = re.sub("(?s)<style.*</style>|<[^>]*>", "", (tmp_path / "job/report.html").read_text())
    for text in (printed, page):
        assert f"a test RMSE of {result['test_rmse']:,.0f}" in text
        assert "the training mean" in text
        assert not re.search("accuracy|class(es)? ", text)
    figures = {path.stem for path in tmp_path.glob("job/figures/*.png")}
    assert figures == {"predicted", "residuals", "importance"}
    columns = json.loads((folder / "job/diagnostics.json").read_text())["importance"]["columns"]
    assert [column["name"] for column in columns] == ["town", "area", "noise"]
    assert pd.read_csv(tmp_path / "job/results.csv")["test_mae"][0] == pytest.approx(
        result["test_mae"]
    )
    scalars = EventAccumulator(str(folder / "job")).Reload().Tags()["scalars"]
    assert scalars == ["train/loss", "train/rmse"]


@pytest.mark.long
def test_a_sweep_trains_without_undoing_its_start_and_is_reported(done, tmp_path):
    line = keys(done[0] / "houses.csv", "protocol=zero_epoch,full", "epochs=2", "val_fraction=0.2")
    watching = "val_every=2", "diagnostics=true", "trainer.accelerator=cpu", "hydra.sweep.dir=runs"
    ran = command(tmp_path, "-m", *line, *watching)
    assert ran.returncode == 0, ran.stderr
    assert "which are read as a quantity" in ran.stdout + ran.stderr
    assert "RMSE" in ran.stdout
    assert "test %" not in ran.stdout
    (trained,) = (json.loads(path.read_text()) for path in tmp_path.glob("runs/*full*/result.json"))
    assert (
        trained["initial_test_rmse"] != trained["test_rmse"] < 1.05 * trained["initial_test_rmse"]
    )
    assert max(epoch["loss"] for epoch in trained["history"]) < 1.1 * trained["history"][0]["loss"]
    assert trained["history"][-1]["val_rmse"] == pytest.approx(trained["val_rmse"], rel=1e-3)
    assert trained["checks"][0]["val_rmse"] == pytest.approx(trained["val_rmse"], rel=0.1)
    job(tmp_path / "runs/digits", "protocol=zero_epoch")
    printed = write_report(tmp_path / "runs")
    assert "On houses.csv, validation RMSE chooses protocol=" in printed
    assert "On digits, the network has" in printed


@pytest.mark.figures
def test_arrays_take_the_same_way(tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 3))
    np.savez(tmp_path / "a.npz", X=X, y=(1e9 + X[:, :1] * 5).round())
    line = "experiment=auto", "data=arrays", f"data.path={tmp_path}/a.npz", "task=regression"
    assert job(tmp_path / "job", *line)["test_rmse"] < 1
    assert pictures_in(tmp_path / "job") == ["network/predicted", "network/residuals"]
    tally = predict_file(tmp_path / "job", tmp_path / "a.npz", tmp_path / "out.csv")
    assert tally.scores[0].startswith("RMSE 0.")


SPELLINGS = {
    "decimal comma": (";", lambda value: f"{value:.2f}".replace(".", ",")),
    "thousands points": (";", lambda value: f"{value:,.2f}".translate(str.maketrans(",.", ".,"))),
    "dollars": (",", lambda value: f"${value:,.2f}"),
    "a unit": (",", lambda value: f"{value} kg"),
}


@pytest.mark.parametrize(("separator", "spell"), SPELLINGS.values(), ids=SPELLINGS)
def test_a_quantity_is_read_however_it_is_spelt(tmp_path, separator, spell):
    frame = houses(60)[["town", "price"]]
    frame.assign(price=frame["price"].map(spell)).to_csv(
        tmp_path / "t.csv", sep=separator, index=False
    )
    dataset = read_table(tmp_path / "t.csv", test_path=tmp_path / "t.csv", task="auto")
    assert dataset.train.labels.tolist() == dataset.test.labels.tolist() == frame["price"].tolist()


def test_a_loss_in_brackets_is_negative(tmp_path):
    (path := tmp_path / "t.csv").write_text('x,y\n1,"($1,200.50)"\n2,$3.25\n3,-$7\n')
    assert read_table(path, test_path=path, task="auto").train.labels.tolist() == [
        -1200.5,
        3.25,
        -7,
    ]


def test_gaps_in_the_target_are_left_out_and_other_text_is_a_fault(tmp_path, caplog):
    values = [*range(-1, 40), -99, "NA", "", "?"]
    path = tmp_path / "t.csv"
    pd.DataFrame({"x": np.arange(45) % 7, "y": values}).to_csv(path, index=False)
    dataset = read_table(path, test_path=path, task="regression")
    assert dataset.train.labels.tolist() == dataset.test.labels.tolist() == values[:42]
    assert (
        "row 44: column 'y' holds 'NA', so 3 rows with no value there are left out" in caplog.text
    )
    path.write_text(path.read_text() + "1,ask\n2,inf\n")
    with pytest.raises(InputError, match="row 47: column 'y' holds 'ask', which is not a number"):
        read_table(path, task="auto")
    assert len(read_table(path, test_path=path, task="auto", skip_unreadable=True).train) == 42


@pytest.mark.parametrize(
    ("values", "others", "is_regression"),
    [
        ([3, 4, 5] * 20, "", False),
        ([3, 4, 5] * 20, "task=regression", True),
        (np.arange(60) * 1.5, "", True),
        (np.arange(120) % 30, "", False),
    ],
)
def test_the_task_is_told_from_the_target_or_given(tmp_path, caplog, values, others, is_regression):
    pd.DataFrame({"x": np.arange(len(values)) % 7, "y": values}).to_csv(
        tmp_path / "t.csv", index=False
    )
    labels = load_data(config_of(*keys(tmp_path / "t.csv", *others.split()))).dataset.train.labels
    assert labels.dtype == (torch.float64 if is_regression else torch.int64)
    assert (
        "if they count or measure something, set task=regression" in caplog.text
    ) != is_regression


@pytest.mark.parametrize(
    ("others", "message"),
    [
        ("task=classification", "looks continuous"),
        ("experiment=no_gradient", "this model predicts classes. Use experiment=auto"),
        ("experiment=no_gradient task=regression", "task=regression needs experiment=auto"),
        (
            "task=regression data.text=town backbone=a/b model=embedding",
            "needs experiment=auto, and no photographs",
        ),
        ("task=regression shots=5", "does not go with shots"),
        ("class_weight=balanced", "no class_weight"),
        ("task=regression data.label=town", "needs numbers, and .* row 2: column 'town' holds"),
    ],
)
def test_what_cannot_regress_says_so_in_one_line(done, others, message):
    line = keys(done[0] / "houses.csv")[others.startswith("experiment") :]
    with pytest.raises(InputError, match=message) as caught:
        load_data(config_of(*line, *others.split()))
    assert "\n" not in str(caught.value)
