"""A data frame gives the features that `data=table` makes of the same columns."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from helpers import encode_frame
from torch import nn

from sgai._utils.errors import InputError
from sgai.data.tables.columns import feature_names
from sgai.data.tables.frames import is_frame, plan_frame
from sgai.data.tables.reading import read_table
from sgai.prediction.run import predict_file
from sgai.storage import model_file

pytestmark = pytest.mark.filterwarnings("ignore:.*(are left out|are filled)")


def mixed(n=60):
    random = np.random.default_rng(0)

    def gapped(values, **options):
        return pd.Series(values, **options).mask(random.random(n) < 0.1)

    start = pd.Timestamp("2021-03-01")
    times = start + pd.to_timedelta(random.integers(0, 400 * 86_400, n), "s")
    return pd.DataFrame(
        {
            "size": gapped(random.normal(size=n).round(3)),
            "count": gapped(random.integers(0, 9, n), dtype="Int64"),
            "finish": gapped(random.choice(["matt", "gloss"], n), dtype="category"),
            "port": gapped(random.choice(["north", "süd", "a, b"], n)),
            "is_new": gapped(random.random(n) < 0.5, dtype="boolean"),
            "seen": gapped(times),
            "local": gapped(times.tz_localize("UTC").tz_convert("Asia/Tokyo")),
            "wait": gapped(pd.to_timedelta(random.integers(0, 10**6, n), "s")),
            "name": [f"Traveller {i}" for i in range(n)],
            "batch": 7,
        }
    )


def as_polars(frame):
    return pl.from_pandas(frame)


def test_the_features_are_the_values_with_gaps_filled():
    frame = mixed()
    plan = plan_frame(frame)
    X = pd.DataFrame(encode_frame(frame, plan), columns=feature_names(plan["columns"]))
    expected = {
        "size": frame["size"],
        "count": frame["count"],
        "finish=matt": frame.finish == "matt",
        "port=": frame.port.isna(),
        "is_new": frame.is_new,
        "seen:weekday": frame.seen.dt.day_of_week,
        "local:hour": (frame.local - frame.local.dt.normalize()).dt.total_seconds() / 3600,
        "wait": frame.wait.dt.total_seconds(),
    }
    for name, values in expected.items():
        values = values.astype(float)
        np.testing.assert_allclose(X[name][values.notna()], values.dropna(), rtol=1e-6)
        low, high = values.quantile([0.47, 0.53])
        assert X[name][values.isna()].between(low, high).all()
    assert list(plan["left_out"]) == ["name", "batch"]
    assert set(X.dtypes) == {np.dtype("float32")}


@pytest.mark.parametrize("convert", [pa.table, as_polars, lambda frame: frame.astype(object)])
def test_each_library_gives_the_same(convert):
    frame, plan = convert(mixed()), plan_frame(mixed())
    assert is_frame(frame)
    assert not is_frame(np.ones((3, 2)))
    assert plan_frame(frame) == plan
    np.testing.assert_array_equal(encode_frame(frame, plan), encode_frame(mixed(), plan))


def test_the_plan_is_that_of_a_file(tmp_path):
    mixed().assign(label=["a", "b"] * 30).to_parquet(path := tmp_path / "t.parquet")
    dataset, plan = read_table(path, test_path=path), plan_frame(mixed())
    assert plan["columns"] == dataset.preprocessing["columns"]
    np.testing.assert_array_equal(encode_frame(mixed(), plan), dataset.train.features)


ODD_COLUMNS = {
    "numbered categories": (pd.Categorical([3, 1, None, 3]), ["x=", "x=1", "x=3"]),
    "intervals": (pd.cut([1, 2, 8, 9], [0, 5, 10]), ["x=(0, 5]", "x=(5, 10]"]),
    "text and numbers": (pd.Series([1, "a", "b", "c", "c", "b"]), ["x=1", "x=a", "x=b", "x=c"]),
    "decimals": ([Decimal("1.5"), None, Decimal("2.25")], ["x"]),
    "sparse": (pd.arrays.SparseArray([0, 0, 2.0]), ["x"]),
    "half precision": (np.float16([1, np.nan, 2]), ["x"]),
    "days": ([date(2024, 1, 1), None, date(2024, 1, 8)], ["x:days", "x:day_of_month"]),
    "vectors": (list(np.eye(2, dtype=np.float32)), ["x[0]", "x[1]"]),
}


@pytest.mark.parametrize("kind", ODD_COLUMNS)
def test_less_usual_types(kind):
    values, names = ODD_COLUMNS[kind]
    frame = pd.concat([pd.DataFrame({"x": values})] * 2)
    plan = plan_frame(frame)
    assert feature_names(plan["columns"]) == names
    assert np.ptp(encode_frame(frame, plan), axis=0).all()


def test_columns_are_matched_by_name_and_faults_are_named():
    frame, plan = mixed(), plan_frame(mixed())
    expected = encode_frame(frame, plan)
    np.testing.assert_array_equal(encode_frame(frame.iloc[::-1, ::-1], plan), expected[::-1])
    gaps = pd.DataFrame(dict.fromkeys(frame, (None,)))
    assert encode_frame(gaps, plan)[0, 0] == np.float32(frame["size"].median())
    with pytest.raises(InputError, match="lacks the column 'port'"):
        encode_frame(frame.drop(columns="port"), plan)
    with pytest.raises(InputError, match="row 0: column 'size' holds 'big'"):
        encode_frame(frame.assign(size="big"), plan)


def typed(n=60):
    random = np.random.default_rng(1)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, n), "D")
    columns = {
        "single": random.normal(size=n).astype(np.float32),
        "tiny": 1e-9 * random.normal(size=n),
        "thousandths": random.choice([1.234, 7.73, 950], n),
        "flag": random.random(n) < 0.5,
        "ticked": np.where(random.random(n) < 0.5, 1, np.nan),
        "level": pd.Categorical(random.choice([1, 2, np.nan], n)),
        "dose": pd.Categorical(random.choice([1e-5, 0.5, 2, 1e12], n)),
        "answer": pd.Categorical(random.random(n) < 0.5),
        "shift": pd.Categorical(random.choice(days[:3], n)),
        "zip": pd.Categorical(random.choice(["01", "1", "020"], n)),
        "text": random.choice(["NA", "None", " padded ", 'a "b"', "two\nlines", "1,5"], n),
        "day": days.date,
        "price": [Decimal(int(cents)) / 100 for cents in random.integers(0, 9999, n)],
    }
    return pd.DataFrame(columns, index=random.permutation(n))


def write_polars(frame, path):
    frame = as_polars(frame.rename(columns=str))
    frame.write_csv(path) if path.suffix == ".csv" else frame.write_parquet(path)


WRITERS = {
    "plain.csv": lambda frame, path: frame.to_csv(path, index=False),
    "indexed.csv": pd.DataFrame.to_csv,
    "pandas.parquet": pd.DataFrame.to_parquet,
    "polars.csv": write_polars,
    "polars.parquet": write_polars,
}
FRAMES = {
    "mixed": mixed(),
    "numbered": mixed().drop(columns="wait").set_axis(range(9), axis=1),
    "two numbered": pd.DataFrame(np.random.default_rng(0).integers(0, 3, (60, 2))),
    "typed": typed(),
}


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kind", FRAMES)
def test_a_model_of_a_frame_predicts_the_same_from_a_file(tmp_path, kind, name, library):
    frame = FRAMES[kind]
    if name.startswith("polars"):  # it writes no durations to a CSV
        frame = frame.drop(columns="wait", errors="ignore")
    given = as_polars(frame.rename(columns=str)) if library == "polars" else frame
    X = torch.from_numpy(encode_frame(given, plan := plan_frame(given)))
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(X.shape[1], 5), nn.Sigmoid(), nn.Linear(5, 2))
    network[0].weight.data /= X.abs().amax(0)
    model_file.save(
        network, tmp_path, ["a", "b"], X.shape[1:], plan, feature_names(plan["columns"])
    )
    expected = network(X).softmax(1).detach()
    for n_rows in (60, 1):
        WRITERS[name](frame[:n_rows], tmp_path / name)
        predict_file(tmp_path, tmp_path / name, tmp_path / "p.csv")
        probabilities = pd.read_csv(tmp_path / "p.csv").iloc[:, 1:]
        np.testing.assert_allclose(probabilities, expected[:n_rows], atol=1e-5)
