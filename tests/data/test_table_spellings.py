"""However a table is saved, it gives the values that were written."""

import csv
import unicodedata

import numpy as np
import pandas as pd
import pytest
from tables import HEADER, as_csv, sample, save_xlsx

from sgai.data.tables.reading import read_table

ROWS = sample()
TABLE = [HEADER, *ROWS]
CLEAN = as_csv(TABLE)


def assert_holds_the_sample(dataset, names=("größe", "net weight")):
    is_test = np.isin(np.arange(len(ROWS)) + 1, dataset.held_out["position"])
    expected = np.array([[a, b, c != "red", c == "red"] for a, b, c, _ in ROWS], np.float32)
    kinds = np.array([row[3] for row in ROWS])
    for rows, chosen in ((dataset.train, ~is_test), (dataset.test, is_test)):
        np.testing.assert_array_equal(rows.features, expected[chosen])
        assert [dataset.class_names[k] for k in rows.labels] == kinds[chosen].tolist()
    assert tuple(dataset.feature_names[:2]) == names


def comma(number):
    return str(number).replace(".", ",")


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


TEXTS = {
    "clean": CLEAN,
    "tabs": as_csv(TABLE, "\t"),
    "pipes": as_csv(TABLE, "|"),
    "spaces": as_csv(TABLE, " "),
    "semicolons": as_csv(TABLE, ";"),
    "decimal commas": as_csv(TABLE, ";", comma),
    "quoted decimal commas": as_csv(TABLE, ",", comma),
    "thousands by commas": as_csv(TABLE, number="{:,}".format),
    "thousands by points": as_csv(TABLE, ";", german),
    "thousands by spaces": as_csv(TABLE, ";", lambda n: german(n).replace(".", "\u00a0")),
    "exponents": as_csv(TABLE, number="{:.6E}".format),
    "true minus signs": CLEAN.replace("-", "−"),
    "all quoted": as_csv(TABLE, quoting=csv.QUOTE_ALL),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n", 3) + ",,,\n  \n",
    "a title": "Fruit, as weighed\n\n" + CLEAN,
    "a padded title": as_csv([["Fruit", "", "", ""], ["Year", 2024, "", ""], *TABLE], ";", comma),
    "a title as wide as the table": "Fruit, red, blue, and more\n\n" + CLEAN,
    "a title with quotes": '"Fruit" data\n' + CLEAN,
    "a separator hint": "sep=;\n" + as_csv(TABLE, ";"),
    "padded cells": as_csv([[f" {cell} " for cell in row] for row in TABLE]),
    "a last separator": CLEAN.replace("\n", ",\n"),
    "an empty first column": as_csv([["", *row] for row in TABLE]),
    "the label in capitals": CLEAN.replace("Kind", "KIND"),
    "the label first": as_csv([[row[3], *row[:3]] for row in TABLE]),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
}
FILES = {name: text.encode() for name, text in TEXTS.items()} | {
    name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")
}


@pytest.mark.parametrize("name", FILES)
def test_a_csv(tmp_path, name):
    (path := tmp_path / "Table.CSV").write_bytes(FILES[name])
    assert_holds_the_sample(read_table(path, label="kind"))
    if name != "the label first":
        assert_holds_the_sample(read_table(path))


def as_text(number):
    return [[number(c) if isinstance(c, float) else c for c in row] for row in TABLE]


BOOKS = {
    "clean": {"data": TABLE},
    "a title and blank rows": {"data": [["Fruit"], [], HEADER, *ROWS, [], [""]]},
    "away from the corner": {"data": [[], *([None, None, *row] for row in TABLE)]},
    "behind a sheet of notes": {"notes": [["About"], ["By", "us"]], "empty": [], "data": TABLE},
    "numbers as text": {"data": as_text(str)},
    "text with decimal commas": {"data": as_text(comma)},
    "some numbers as text": {"data": as_text(str)[:9] + TABLE[9:]},
    "padded names": {"data": [[f" {name.replace(' ', chr(10))} " for name in HEADER], *ROWS]},
}


@pytest.mark.parametrize("name", BOOKS)
def test_a_workbook(tmp_path, name):
    assert_holds_the_sample(read_table(save_xlsx(tmp_path / "t.xlsx", **BOOKS[name]), label="KIND"))


def test_parquet(tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER).astype({"colour": "category"})
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=7)
    assert_holds_the_sample(read_table(tmp_path / "t.parquet"))


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_no_header(tmp_path, kind, caplog):
    path = tmp_path / f"t.{kind}"
    save_xlsx(path, data=ROWS) if kind == "xlsx" else path.write_bytes(as_csv(ROWS).encode())
    assert_holds_the_sample(read_table(path), ("column 1", "column 2"))
    assert "has no header" in caplog.text
    assert "the labels come from column 'column 4'" in caplog.text


def test_names_that_are_numbers(tmp_path):
    (path := tmp_path / "t.csv").write_bytes(as_csv([[400, 402, 404, "class"], *ROWS]).encode())
    assert_holds_the_sample(read_table(path), ("400", "402"))
