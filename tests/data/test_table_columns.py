"""What becomes of a table's gaps, text and faults."""

import numpy as np
import pandas as pd
import pytest
from tables import HEADER, as_csv, sample, save_csv, save_xlsx

from sgai._utils.errors import InputError
from sgai.data import limits
from sgai.data.tables import table
from sgai.data.tables.reading import read_table


def changed(row, column, value):
    rows = sample()
    rows[row][column] = value
    return [HEADER, *rows]


def with_column(name, values, n=40):
    return [[name, *HEADER], *([v, *row] for v, row in zip(values, sample(n), strict=False))]


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "?", "NaN"])
def test_a_gap_takes_the_median_of_the_training_rows(tmp_path, caplog, gap):
    dataset = read_table(save_csv(tmp_path / "t.csv", changed(0, 1, gap)))
    held = dataset.held_out["position"]
    known = [row[1] for i, row in enumerate(sample(), 1) if i > 1 and i not in held]
    first = (dataset.test if 1 in held else dataset.train).features[0]
    assert first[1] == np.float32(np.median(known))
    assert "training median: 1 in 'net weight'" in caplog.text


def test_a_sparse_first_row_is_no_title(tmp_path):
    dataset = read_table(save_csv(tmp_path / "t.csv", [["", "", "", "007"], *sample()]))
    assert len(dataset.train) + len(dataset.test) == 41


def test_text_becomes_features_and_the_split_is_told(tmp_path, caplog):
    dataset = read_table(save_csv(tmp_path / "t.csv", [HEADER, *sample(60)]))
    assert dataset.feature_names[2:] == ["colour=deep, blue", "colour=red"]
    assert dataset.test.labels.bincount().tolist() == [4, 4, 4]
    assert dataset.held_out["row"] == [position + 1 for position in dataset.held_out["position"]]
    assert "'colour' holds categories" in caplog.text
    assert "12 of 60 rows are held out" in caplog.text
    assert "row number" not in caplog.text


def test_columns_are_ignored_or_made_categories_on_request(tmp_path):
    path = save_csv(tmp_path / "t.csv", with_column("zip", ["01", "2", "x"] * 20))
    dataset = read_table(path, ignore=["COLOUR", 2], categorical=["zip"], label=-1)
    assert dataset.feature_names == ["zip=01", "zip=2", "zip=x", "net weight"]


@pytest.mark.parametrize(
    "ids",
    [
        range(40),
        range(7, 400, 3),
        np.roll(np.arange(40), 5),
        range(900, 0, -9),
    ],
)
def test_a_row_number_gets_a_warning(tmp_path, caplog, ids):
    read_table(save_csv(tmp_path / "t.csv", with_column("depth", ids)))
    assert "'depth' looks like a row number" in caplog.text


def test_whole_numbers_as_labels_keep_their_spelling_and_order(tmp_path):
    rows = [[*row[:3], ["10", "-1", "02"][i % 3]] for i, row in enumerate(sample())]
    assert read_table(save_csv(tmp_path / "t.csv", [HEADER, *rows])).class_names == [
        "-1",
        "02",
        "10",
    ]


def test_a_test_table_is_matched_by_name_in_its_own_spelling(tmp_path):
    rows = [row[::-1] for row in [HEADER, *sample(5)]]
    test = save_csv(
        tmp_path / "b.csv", rows, separator=";", number=lambda n: str(n).replace(".", ",")
    )
    dataset = read_table(save_csv(tmp_path / "a.csv", [HEADER, *sample()]), test_path=test)
    np.testing.assert_array_equal(dataset.test.features, dataset.train.features[:5])
    np.testing.assert_array_equal(dataset.test.labels, dataset.train.labels[:5])
    save_csv(test, changed(3, 3, "new"))
    with pytest.raises(InputError, match=r"class 'new' is in .*b.csv but not in the training"):
        read_table(tmp_path / "a.csv", test_path=test)


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)]
)
def test_a_doubtful_decimal_mark_is_asked_for(tmp_path, cell, point, comma):
    rows = [["x", "y"], *[[cell, "a"], ["5", "b"]] * 5]
    path = save_csv(tmp_path / "t.csv", rows, separator=";")
    with pytest.raises(InputError, match=f"row 2: column 'x' holds '{cell}'.*data.decimal"):
        read_table(path)
    for decimal, value in (("point", point), ("comma", comma)):
        assert np.float32(value) in read_table(path, decimal=decimal).train.features.numpy()


CLEAN = as_csv([HEADER, *sample()])
FAULTS = {
    "row 7: column 'net weight' holds '12 kg'": as_csv(changed(5, 1, "12 kg")),
    "row 7: column 'größe' holds '1,5'": as_csv(changed(5, 0, "1,5")),
    "row 7: column 'größe' holds 'inf', which is infinite": as_csv(changed(5, 0, "inf")),
    "row 7: column 'größe' holds '1e39', which is infinite": as_csv(changed(5, 0, "1e39")),
    "row 7: the label in column 'Kind' is empty": as_csv(changed(5, 3, "")),
    "these look like names or ids": as_csv(
        [r[::-1] for r in with_column("n", map("n{}".format, range(40)))]
    ),
    "column 'net weight' looks continuous": as_csv(row[:2] for row in [HEADER, *sample()]),
    "2 or more classes": as_csv([HEADER, *sample()[::3]]),
    "several columns named 'colour'": as_csv(with_column("colour", range(40))),
    "'label' or 'class' could hold": CLEAN.replace("colour", "label").replace("Kind", "class"),
    "row 42: 2 cells for 4 columns; is the file cut off": CLEAN + "0.5,12",
    "row 42: 5 cells for 4 columns": CLEAN + "0,5,12,red,007\n",
    "row 42: a quote is misplaced": CLEAN + '0.5,12,"red,007\n1,2,red,007\n',
    "holds '-3.4e38', which is infinite or beyond": as_csv(changed(5, 0, "-3.4e38")),
    "holds '4.236', while others hold commas": "w,q,y\n" + '4.236,"1,2",a\n5.125,"2,3",b\n' * 9,
    "holds '7.730', which may be a fraction": "w\ty\n" + "7.730\ta\n950\tb\n" * 9,
    "If row 1 is the header, set data.header=1": "2019,2020,type\n" + "1,2,a\n3,4,b\n" * 9,
    "names but no rows": as_csv([HEADER]),
    "holds no rows": "\n",
    "not a text file": "\x7fELF\2\1\1\0\0\0" * 9,
    "no column of features": "kind\n" + "a\nb\n" * 9,
    "cannot tell whether": "a,u,p\n" + "a,v,q\nb,w,r\n" * 9,
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(tmp_path, message):
    (path := tmp_path / "t.csv").write_bytes(FAULTS[message].encode())
    with pytest.raises(InputError, match=message):
        read_table(path)


def test_one_of_two_sheets_must_be_chosen(tmp_path):
    path = save_xlsx(tmp_path / "t.xlsx", a=[HEADER, *sample()], b=[HEADER, *sample(30)])
    with pytest.raises(InputError, match="sheets 'a', 'b'"):
        read_table(path)
    assert [len(read_table(path, sheet=sheet).train) for sheet in ("B", 1)] == [24, 31]


def test_a_long_sheet_whose_cells_change_their_type(tmp_path):
    values = [1] * 1024 + [1.234] * 1024 + ["2.5", None]
    dataset = read_table(save_xlsx(tmp_path / "t.xlsx", data=with_column("x", values, 2050)))
    read = np.concatenate([dataset.train.features[:, 0], dataset.test.features[:, 0]])
    assert set(read) - {np.float32(dataset.preprocessing["columns"][0]["fill"])} <= set(
        np.float32([1, 1.234, 2.5])
    )
    assert (read == np.float32(1.234)).sum() in (1024, 1025)


@pytest.mark.parametrize("kind", ["xlsx", "parquet"])
def test_a_file_that_is_cut_off_is_named(tmp_path, kind):
    path, frame = tmp_path / f"t.{kind}", pd.DataFrame(sample(), columns=HEADER)
    frame.to_excel(path) if kind == "xlsx" else frame.to_parquet(path)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=f"t.{kind} is not a readable"):
        read_table(path)


@pytest.mark.parametrize("what", ["rows", "features", "classes"])
def test_a_table_past_a_limit_is_refused(tmp_path, monkeypatch, what):
    monkeypatch.setitem(limits.LIMITS, what, 2)
    with pytest.raises(InputError, match=f"{what}, and sgai takes at most 2"):
        read_table(save_csv(tmp_path / "t.csv", [HEADER, *sample()]))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["x", "y"], *[[i % 7, 18 + i % 40] for i in range(200)]], "may be a measurement"),
        ([["x", "y"], *[["", "a"], ["u", "b"]] * 5], "5 empty cells are one of them"),
        ([["w", "x", "y"], *[["5.100", "3,5", "a"], ["7", "1", "b"]] * 5], "read as thousands"),
    ],
)
def test_a_doubtful_reading_is_told(tmp_path, caplog, rows, message):
    read_table(save_csv(tmp_path / "t.csv", rows, separator=";"))
    assert message in caplog.text


def test_what_pandas_adds_to_a_table_is_no_row_and_no_label(tmp_path, caplog):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 4)))
    frame = pd.concat([frame, pd.Series([0, 1, 2] * 30)], axis=1)
    frame.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match="several columns named '0'"):
        read_table(tmp_path / "t.csv")
    frame.set_axis(list("abcdy"), axis=1).sample(70, random_state=0).to_parquet(tmp_path / "t.pq")
    assert read_table(tmp_path / "t.pq").class_names == ["0", "1", "2"]
    assert "left out: '__index_level_0__' (an index)" in caplog.text


def test_matching_columns_in_another_case_looks_at_each_name_a_few_times(tmp_path, monkeypatch):
    names, rows = (
        [f"Gene{i}" for i in range(300)],
        [[i % 7] * 300 + ["ab"[i % 2]] for i in range(8)],
    )
    save_csv(tmp_path / "a.csv", [[*names, "label"], *rows])
    save_csv(tmp_path / "b.csv", [[*map(str.upper, names), "LABEL"], *rows])
    seen, name_key = [], table.name_key
    monkeypatch.setattr(table, "name_key", lambda name: seen.append(name) or name_key(name))
    dataset = read_table(tmp_path / "a.csv", test_path=tmp_path / "b.csv")
    assert dataset.test.features.equal(dataset.train.features)
    assert 300 < len(seen) < 5 * 300
