"""Cells that hold dates, durations, amounts or lists become the numbers that they stand for."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import job
from tables import features_in_order

from sgai._utils.errors import InputError
from sgai.data.arrays import read_arrays
from sgai.data.tables.reading import read_table

N = 120
MINUTES = np.random.default_rng(0).integers(0, 500 * 24 * 60, N)
TIMES = pd.Series(pd.Timestamp("2021-03-01") + pd.to_timedelta(MINUTES, "m"))
LABELS = ["a", "b"] * (N // 2)


def save(path, values):
    frame = pd.DataFrame({"x": values, "label": LABELS})
    getattr(frame, f"to_{path.suffix[1:].replace('xlsx', 'excel')}")(path, index=False)
    return path


def features_of(path, values, **keys):
    return features_in_order(read_table(save(path, values), **keys))


def assert_holds(features, times, name="x"):
    days = (times.dt.normalize() - times.min().normalize()).dt.days
    np.testing.assert_array_equal(np.diff(features[f"{name}:days"]), np.diff(days))
    np.testing.assert_array_equal(features[f"{name}:weekday"], times.dt.day_of_week)
    np.testing.assert_array_equal(features[f"{name}:day_of_month"], times.dt.day)
    hours = features.get(f"{name}:hour", 0)
    np.testing.assert_allclose(hours, times.dt.hour + times.dt.minute / 60, rtol=1e-6)


FORMATS = [
    *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%dT%H:%M+02:00", "%Y/%m/%d %H:%M"),
    *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%m/%d/%y %H:%M", "%d.%m.%Y %H:%M", "%d-%m-%Y %H:%M"),
    *("%a, %d %b %Y %H:%M:%S GMT", "%B %d, %Y at %I:%M %p", "%a %b %d %H:%M:%S UTC %Y"),
    *("%d/%b/%Y:%H:%M:%S +0100", "%d%b%Y:%H:%M:%S", "%Y-%m-%d %H:%M:%S +0200 CEST"),
    *("%Y-%m-%d", "%d-%b-%y", "%d %B %Y", "%A, %B %d, %Y", "%Y年%m月%d日"),
]


@pytest.mark.parametrize("form", FORMATS)
def test_dates_as_they_are_written(tmp_path, form):
    features = features_of(tmp_path / "t.csv", TIMES.dt.strftime(form))
    assert_holds(features, TIMES if "%M" in form else TIMES.dt.normalize())


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet"])
def test_dates_as_they_are_stored(tmp_path, kind):
    assert_holds(features_of(tmp_path / f"t.{kind}", TIMES), TIMES)
    assert_holds(features_of(tmp_path / f"t.{kind}", TIMES.dt.date), TIMES.dt.normalize())
    clock = features_of(tmp_path / f"t.{kind}", TIMES.dt.time)
    assert list(clock) == ["x:hour", "x:hour_sin", "x:hour_cos"]
    np.testing.assert_allclose(clock["x:hour"], MINUTES % 1440 / 60, rtol=1e-6)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_the_hour_is_that_of_the_local_clock_in_summer_too(tmp_path, kind):
    local = TIMES.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
    assert_holds(features_of(tmp_path / f"t.{kind}", local), local.dt.tz_localize(None))


@pytest.mark.parametrize("unit", ["s", "ms", "compact"])
def test_numbers_are_dates_only_under_such_a_name(tmp_path, unit):
    is_compact = unit == "compact"
    numbers = TIMES.dt.strftime("%Y%m%d") if is_compact else TIMES.dt.as_unit(unit).astype(int)
    frame = pd.DataFrame({"created_at": numbers, "bytes": numbers, "label": LABELS})
    frame.to_csv(tmp_path / "t.csv", index=False)
    features = features_in_order(read_table(tmp_path / "t.csv"))
    assert_holds(features, TIMES.dt.normalize() if is_compact else TIMES, "created_at")
    assert sum(name.startswith("bytes") for name in features) == 1


def test_an_unclear_order_is_asked_for_and_then_remembered(tmp_path):
    times = TIMES.map(lambda time: time.replace(day=time.day % 12 + 1))
    path = save(tmp_path / "t.csv", times.dt.strftime("%d/%m/%Y %H:%M"))
    with pytest.raises(InputError, match=r"row \d+: .*the day or the month.*data.date_order"):
        read_table(path)
    assert_holds(features_in_order(read_table(path, date_order="dmy")), times)
    train = save(tmp_path / "train.csv", TIMES.dt.strftime("%m/%d/%Y %H:%M"))
    dataset = read_table(train, test_path=save(path, times.dt.strftime("%m/%d/%Y %H:%M")))
    assert_holds(pd.DataFrame(dataset.test.features, columns=dataset.feature_names), times)


def test_a_missing_date_is_filled_and_an_impossible_one_is_named(tmp_path, caplog):
    assert features_of(tmp_path / "t.csv", TIMES.mask(MINUTES % 9 == 0)).notna().all(axis=None)
    assert f"{(MINUTES % 9 == 0).sum()} in 'x'" in caplog.text
    with pytest.raises(InputError, match="row 2: column 'x' holds '2021-02-30', which is not a"):
        features_of(tmp_path / "t.csv", ["2021-02-30", *map(str, TIMES[1:])])


@pytest.mark.parametrize("gap", ["NaT", "0000-00-00", "0000-00-00 00:00:00"])
def test_other_programs_spellings_of_a_missing_date(tmp_path, gap):
    expected = features_of(tmp_path / "a.csv", TIMES.mask(MINUTES % 9 == 0))
    assert features_of(tmp_path / "b.csv", TIMES.map(str).mask(MINUTES % 9 == 0, gap)).equals(
        expected
    )


@pytest.mark.parametrize("levels", ["1-2 3-5 10-12", "1.2.3 1.2.10 2.0.1", "May June July"])
def test_levels_that_resemble_dates_stay_categories(tmp_path, levels):
    assert len(features_of(tmp_path / "t.csv", levels.split() * (N // 3)).filter(like="=").T) == 3


def test_a_label_that_follows_the_hour_is_learnt(tmp_path):
    random, n = np.random.default_rng(0), 1500
    pickup = pd.Timestamp("2021-03-01") + pd.to_timedelta(random.integers(0, 60 * 86400, n), "s")
    distance, is_day = random.gamma(3, 1.5, n).round(2), (pickup.hour >= 7) & (pickup.hour < 19)
    label = np.where(4 * is_day + 0.2 * distance + random.normal(size=n) > 2.9, "slow", "fast")
    frame = pd.DataFrame({"pickup": pickup, "distance": distance, "label": label})
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    keys = "data=table", f"data.path={path}", "readout=ridge", "protocol=zero_epoch"
    assert job(tmp_path, *keys)["test_accuracy"] >= 0.9


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_durations_are_seconds(tmp_path, kind):
    waits = pd.to_timedelta(MINUTES - 10**5, "s")
    np.testing.assert_array_equal(features_of(tmp_path / f"t.{kind}", waits).x, MINUTES - 10**5)


@pytest.mark.parametrize("form", ["${:,.2f}", "{:.2f} kg", "{:.2f}%", "€ {:.2f}"])
def test_amounts_lose_their_unit(tmp_path, form):
    features = features_of(tmp_path / "t.csv", [form.format(n / 100) for n in MINUTES])
    np.testing.assert_array_equal(features.x, np.float32(MINUTES / 100))


VECTORS = np.random.default_rng(0).normal(size=(N, 32)).astype(np.float32)
LISTS = {
    "list": pa.array(list(VECTORS)),
    "large list of doubles": pa.array(VECTORS.tolist(), pa.large_list(pa.float64())),
    "fixed size": pa.array(list(VECTORS), pa.list_(pa.float32(), 32)),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS),
    "JSON": pa.array(map(str, VECTORS.tolist())),
}


@pytest.mark.parametrize("kind", LISTS)
def test_a_column_of_embeddings_equals_the_array(tmp_path, kind):
    pq.write_table(pa.table({"label": LABELS, "x": LISTS[kind]}), tmp_path / "t.parquet")
    np.savez(tmp_path / "a.npz", X=VECTORS, y=LABELS)
    table, arrays = read_table(tmp_path / "t.parquet"), read_arrays(tmp_path / "a.npz")
    assert (table.train.digest, table.test.digest) == (arrays.train.digest, arrays.test.digest)


@pytest.mark.parametrize("cells", [list(VECTORS), VECTORS.tolist()], ids=["NumPy", "Python"])
def test_embeddings_that_pandas_wrote_to_a_csv(tmp_path, cells):
    np.testing.assert_allclose(features_of(tmp_path / "t.csv", cells), VECTORS, atol=1e-6)


def test_a_missing_list_is_filled_and_one_of_another_length_is_named(tmp_path):
    features = features_of(tmp_path / "t.parquet", [None, *VECTORS[1:]])
    np.testing.assert_allclose(features.iloc[0], np.median(VECTORS, 0), atol=0.25)
    with pytest.raises(InputError, match=r"row 1: .* not a list of 32 numbers"):
        features_of(tmp_path / "t.parquet", [VECTORS[0, :5], *VECTORS[1:]])


def test_nested_columns_that_are_no_vectors_are_left_out(tmp_path):
    odd = {
        "tokens": [list(range(i % 9 + 1)) for i in range(N)],
        "tags": [["red", "new"]] * N,
        "image": [{"bytes": b"\xff", "path": "a.png"}] * N,
        "blob": [bytes([255, i]) for i in range(N)],
    }
    pq.write_table(pa.table({"x": MINUTES, "kind": LABELS, **odd}), tmp_path / "t.parquet")
    assert list(read_table(tmp_path / "t.parquet").preprocessing["left_out"]) == list(odd)
