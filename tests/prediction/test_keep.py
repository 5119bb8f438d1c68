"""Predictions can be joined back to their rows."""

import shutil
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from helpers import command, image_tree, job
from tables import measurements

from sgai._utils.errors import InputError
from sgai.prediction.run import predict_file

RIDGE = ("readout=ridge", "protocol=zero_epoch")
FRAME = measurements(np.random.default_rng(0), 120, gap=1.5)
FRAME.insert(0, "id", [f"{7 * i:06}" for i in range(120)])
NEW = FRAME[100:].drop(columns="grade")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    FRAME[:100].assign(grade=["rare", *FRAME.grade[1:100]]).to_csv(folder / "t.csv", index=False)
    job(folder, "data=table", f"data.path={folder}/t.csv", *RIDGE)
    return folder


def read_text(path):
    return (pd.read_excel if path.suffix == ".xlsx" else pd.read_csv)(path, dtype=str)


def test_the_command_copies_columns_as_they_are_written(model, tmp_path):
    NEW.assign(note="1.50").to_csv(tmp_path / "new.csv", index=False)
    keys = f"model={model}", "input=new.csv", "keep=[id,note]"
    assert command(tmp_path, *keys, module="sgai.predict").stderr == ""
    rows = read_text(tmp_path / "predictions.csv")
    assert list(rows) == ["id", "note", "prediction", "p_high", "p_low", "p_rare"]
    assert (list(rows.id), set(rows.note)) == (list(NEW.id), {"1.50"})
    assert (rows.prediction == FRAME.grade[100:].to_numpy()).mean() >= 0.8


IDS = {
    "text": ("007", "007"),
    "long integer": (2**62 + 1, "4611686018427387905"),
    "float": (12_345_678_901.0, "12345678901"),
    "decimal": (Decimal(10**24 + 1), "1000000000000000000000001"),
    "date": (pd.Timestamp("2024-03-01").date(), "2024-03-01"),
}


@pytest.mark.parametrize("output", ["p.csv", "p.xlsx"])
@pytest.mark.parametrize("kind", IDS)
def test_a_stored_id_keeps_all_its_digits(model, tmp_path, kind, output):
    value, text = IDS[kind]
    NEW.assign(id=value).set_index("id").to_parquet(tmp_path / "new.parquet")
    predict_file(model, tmp_path / "new.parquet", tmp_path / output, keep=["id"])
    assert list(read_text(tmp_path / output).id) == [text] * 20


def test_an_index_that_parquet_stores_as_a_range_can_be_kept(model, tmp_path):
    frame = NEW.drop(columns="id").set_axis(pd.RangeIndex(892, 932, 2, name="id"))
    frame.to_parquet(tmp_path / "new.parquet")
    predict_file(model, tmp_path / "new.parquet", tmp_path / "p.csv", keep=["id"])
    assert list(pd.read_csv(tmp_path / "p.csv").id) == list(frame.index)


def test_ids_stay_with_their_rows_when_some_are_skipped(model, tmp_path, caplog):
    path, output = tmp_path / "new.csv", tmp_path / "p.csv"
    NEW.to_csv(path, index=False)
    predict_file(model, path, output, keep=[1])
    expected = pd.read_csv(output, index_col=0)[1:]
    NEW.assign(mass=["oops", *NEW.mass[1:]]).to_csv(path, index=False)
    predict_file(model, path, output, keep=[1], skip_unreadable=True)
    pd.testing.assert_frame_equal(pd.read_csv(output, index_col=0), expected, atol=1e-5)
    assert "skipped 1 of 20 rows" in caplog.text


@pytest.mark.parametrize(
    ("name", "message"), [("key", "has no column 'key'"), ("prediction", "its own column")]
)
def test_a_column_that_cannot_be_kept_is_named(model, tmp_path, name, message):
    NEW.assign(prediction="low").to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(InputError, match=f"keep: .*{message}"):
        predict_file(model, tmp_path / "new.csv", tmp_path / "p.csv", keep=[name])


def test_labels_in_another_spelling_are_scored_the_same(model, tmp_path):
    scores = []
    for frame in (FRAME, FRAME.assign(grade=FRAME.grade.str.title() + ".")):
        frame.to_csv(tmp_path / "new.csv", index=False)
        scores.append(predict_file(model, tmp_path / "new.csv", tmp_path / "p.csv").scores)
    assert scores[0] == scores[1]


def test_unlabelled_images_in_an_archive_are_predicted_by_name(tmp_path):
    image_tree(root := tmp_path / "set", counts=[("train", 10)])
    shutil.copytree(root / "train/dog", root / "test")
    (root / "test/spoilt.png").touch()
    path = tmp_path / shutil.make_archive(root, "zip", root)
    job(tmp_path, "data=folder", f"data.path={path}", *RIDGE)
    predict_file(tmp_path, path / "test", tmp_path / "p.csv", skip_unreadable=True)
    rows = read_text(tmp_path / "p.csv")
    assert (list(rows.file), set(rows.prediction)) == ([f"{i}.png" for i in range(10)], {"dog"})
