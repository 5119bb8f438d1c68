"""Indexes, ids, names and constants are left out, and columns that only resemble them are not."""

import csv
import uuid

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import job
from tables import content, features_in_order, measurements

from sgai._utils.errors import InputError
from sgai.data.tables.reading import read_table

N = 300
FRAME = measurements(np.random.default_rng(0), N, gap=0.4)
ORDER = np.random.default_rng(1).permutation(N)
MEASURED = ["length", "width", "depth", "mass"]


def read(tmp_path, frame, **keys):
    frame.to_csv(tmp_path / "t.csv", index=False)
    return read_table(tmp_path / "t.csv", **{"label": "grade"} | keys)


def test_row_names_that_give_the_label_away_do_not_raise_the_score(tmp_path, caplog):
    frame = measurements(random := np.random.default_rng(0), 500, gap=0.4)
    frame.index = random.choice(50_000, 500, replace=False) + 1 + 50_000 * (frame.grade == "high")
    frame.rename(index=str).to_csv(tmp_path / "t.csv", index_label="", quoting=2)
    keys = "data=table", f"data.path={tmp_path}/t.csv", "readout=ridge", "protocol=zero_epoch"
    assert job(tmp_path / "a", *keys)["test_accuracy"] == pytest.approx(0.63, abs=0.02)
    assert "left out: 'column 1' (an index)" in caplog.text
    assert job(tmp_path / "b", *keys, "data.include=1")["test_accuracy"] > 0.95


INDEXES = {
    "counted": pd.RangeIndex(N),
    "shuffled": pd.Index(7 * ORDER),
    "text": pd.Index([f"S{i}" for i in ORDER]),
    "dates": pd.date_range("2024-01-01", periods=N),
    "joined": pd.Index(np.arange(N) % 50),
    "resampled": pd.Index(np.random.default_rng(0).integers(N, size=N)),
    "two levels": pd.MultiIndex.from_arrays([ORDER, [f"S{i}" for i in ORDER]]),
}


def saved_twice(frame, path):
    frame.to_csv(path)
    pd.read_csv(path).to_csv(path)


def parquet_without_metadata(frame, path):
    frame.to_parquet(path, index=True)
    pq.write_table(pq.read_table(path).replace_schema_metadata(), path)


SAVERS = {
    "a.csv": pd.DataFrame.to_csv,
    "quoted.csv": lambda frame, path: frame.to_csv(path, quoting=csv.QUOTE_ALL, sep="\t"),
    "twice.csv": saved_twice,
    "a.xlsx": lambda frame, path: frame.to_excel(path, startcol=2),
    "a.parquet": pd.DataFrame.to_parquet,
    "bare.parquet": parquet_without_metadata,
    "named.parquet": lambda frame, path: frame.rename_axis(
        list("ab"[: frame.index.nlevels])
    ).to_parquet(path),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("index", INDEXES)
def test_a_saved_index_changes_nothing(tmp_path, name, index):
    SAVERS[name](FRAME.set_axis(INDEXES[index]), tmp_path / name)
    assert content(read_table(tmp_path / name)) == content(read(tmp_path, FRAME))


UNUSABLE = {
    "PassengerId": np.arange(N) + 1,
    "customer_id": 10**15 + 977 * ORDER,
    "patient id": ORDER // 2,
    "No.": np.arange(N) + 1,
    "key": [str(uuid.UUID(int=int(i) * 7919**9)) for i in ORDER],
    "name": [f'Traveller, "No." {i}' for i in ORDER],
    "ticket": [f"TK {i}" if i % 4 == 0 else str(i) for i in 1000 + 13 * ORDER],
    "cabin": [f"{'ABC'[i % 3]}{i}" if i < 60 else "" for i in ORDER],
    "phone": [f"555-{i:04}" for i in ORDER],
    "comment": [f"Line {i // 2},\nand another" for i in ORDER],
    "batch": 7,
    "site": "north",
    "exported": "2024-03-01 12:00",
    "spare": np.nan,
}


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet"])
def test_all_unusable_columns_go_in_one_pass_with_one_note(tmp_path, caplog, kind):
    frame, path = pd.DataFrame(UNUSABLE).join(FRAME), tmp_path / f"all.{kind}"
    getattr(frame, f"to_{kind.replace('xlsx', 'excel')}")(path, index=False)
    dataset = read_table(path)
    (note,) = [note for note in caplog.messages if any(repr(name) in note for name in UNUSABLE)]
    assert all(repr(name) in note for name in UNUSABLE)
    assert content(dataset) == content(read(tmp_path, FRAME))


USABLE = {
    "year": 1700 + np.arange(N),
    "paid": 100 + 31 * ORDER,
    "body mass index": 15 + ORDER / 10,
    "NO": 3 * ORDER,
    "store_id": ORDER % 5,
    "price": 10**5 + ORDER**2,
    "": ORDER % 7,
}


@pytest.mark.parametrize("name", USABLE)
def test_a_measurement_that_resembles_an_id_is_kept(tmp_path, name):
    features = features_in_order(read(tmp_path, pd.DataFrame({name: USABLE[name]}).join(FRAME)))
    np.testing.assert_array_equal(features[name or "column 1"], np.float32(USABLE[name]))


def test_a_column_of_ones_and_gaps_is_no_constant(tmp_path):
    dataset = read(tmp_path, FRAME.assign(urgent=np.where(ORDER < 90, 1, np.nan)))
    np.testing.assert_array_equal(features_in_order(dataset).urgent, ORDER < 90)


def test_text_with_many_values_keeps_its_frequent_ones(tmp_path, caplog):
    cities = [f"city {i % 4 if i < 170 else i}" for i in ORDER]
    dataset = read(tmp_path, FRAME.assign(city=cities))
    assert dataset.feature_names[4:] == [f"city=city {i}" for i in range(4)]
    assert "not seen in training" not in caplog.text


def test_left_out_columns_come_back_on_request(tmp_path):
    frame = FRAME.assign(id=ORDER, name=[f"name {i // 2}" for i in ORDER])
    dataset = read(tmp_path, frame, include=["ID"], categorical=["name"])
    assert dataset.feature_names[:5] == [*MEASURED, "id"]
    counts = frame.name.drop(frame.index[np.array(dataset.held_out["position"]) - 1]).value_counts()
    assert len(dataset.feature_names) == 5 + (counts == 2).sum()


def test_a_table_of_only_such_columns_says_why_it_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"no column of features; left out are 'id' \(an id\)"):
        read(tmp_path, FRAME[["grade"]].assign(id=ORDER))
