"""Every row of data is read, and nothing else is."""

import gzip
import json
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.styles import Font
from openpyxl.worksheet.table import Table
from tables import content, measurements, save_xlsx

from sgai._utils.errors import InputError
from sgai.data.arrays import read_arrays
from sgai.data.tables.csv_file import TextRows
from sgai.data.tables.reading import read_table

FRAME = measurements(np.random.default_rng(0), 60, gap=1.5)
NUMBERS = FRAME.drop(columns="grade")
SHEET = [list(FRAME), *FRAME.to_numpy().tolist()]


def read(path, frame, **keys):
    frame.to_csv(path / "t.csv", index=False)
    return read_table(path / "t.csv", **keys)


def test_a_totals_row_that_the_workbook_declares(tmp_path):
    book = openpyxl.load_workbook(save_xlsx(tmp_path / "t.xlsx", data=[*SHEET, [7, 7, 7, 7, 60]]))
    book.active.add_table(Table(displayName="Parts", ref="A1:E62", totalsRowCount=1))
    book.save(tmp_path / "t.xlsx")
    assert content(read_table(tmp_path / "t.xlsx")) == content(read(tmp_path, FRAME))


def footer(numbers, caption):
    return pd.DataFrame([numbers]).assign(grade=caption)


TOTALS = {
    "caption": [FRAME, footer(NUMBERS.sum(), "Total")],
    "rounded": [FRAME, footer(NUMBERS.sum().round(1), "Grand total:")],
    "one column": [FRAME, footer(NUMBERS[["mass"]].sum(), "SUM")],
    "no caption": [FRAME, footer(NUMBERS.sum(), None)],
    "a count": [FRAME, footer(NUMBERS.sum(), 60)],
    "and means": [FRAME, footer(NUMBERS.sum(), "Total"), footer(NUMBERS.mean(), "Average")],
    "subtotals": [
        *(FRAME[:20], footer(NUMBERS[:20].sum(), "North Total")),
        *(FRAME[20:], footer(NUMBERS[20:].sum(), "Subtotal"), footer(NUMBERS.sum(), "Total")),
    ],
}


@pytest.mark.parametrize("kind", TOTALS)
def test_rows_that_add_up_the_others(tmp_path, caplog, kind):
    assert content(read(tmp_path, pd.concat(TOTALS[kind]))) == content(read(tmp_path, FRAME))
    assert "holds totals" in caplog.text


def test_a_class_may_be_called_total(tmp_path):
    dataset = read(tmp_path, FRAME.replace({"high": "Total", "low": "mean"}))
    assert (dataset.class_names, len(dataset.train) + len(dataset.test)) == (["Total", "mean"], 60)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_files_joined_with_their_headers(tmp_path, encoding):
    parts = (part.to_csv(index=False).encode(encoding) for part in (FRAME[:25], FRAME[25:]))
    (tmp_path / "joined.csv").write_bytes(b"".join(parts))
    assert content(read_table(tmp_path / "joined.csv")) == content(read(tmp_path, FRAME))


QUOTED_NOTES = {
    "opened and closed": {3: '"so', 9: 'it is"'},
    "never closed": {0: '"so'},
    "a quoted word": {3: '"Great" film'},
    "inches": {3: '"12', 4: '3"'},
}


@pytest.mark.parametrize("kind", QUOTED_NOTES)
def test_quotes_in_a_tsv_are_text(tmp_path, kind):
    rows = [["note", "kind"], *([QUOTED_NOTES[kind].get(i, "a, b"), "x"] for i in range(20))]
    (tmp_path / "t.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
    assert [cells for _, cells in TextRows(tmp_path / "t.tsv", None, None)] == rows


def test_stray_quotes_swallow_no_rows_of_a_csv(tmp_path):
    (tmp_path / "t.csv").write_text('n,note\n1,"so\n2,plain\n3,it is"\n4,"a\n12,c"\n')
    notes = [cells[1] for _, cells in TextRows(tmp_path / "t.csv", None, None)]
    assert notes == ["note", '"so', "plain", 'it is"', "a\n12,c"]


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
@pytest.mark.parametrize("place", ["lake", "lake/day=1", "."])
def test_parts_that_a_log_may_have_deleted_are_refused(tmp_path, log, name, place):
    for file in (log, "day=1/part-0.parquet"):
        (tmp_path / "lake" / file).parent.mkdir(parents=True)
    (tmp_path / "lake" / log).write_text(json.dumps({}))
    FRAME.to_parquet(tmp_path / "lake/day=1/part-0.parquet")
    with pytest.raises(InputError, match=name):
        read_table(tmp_path / place)
    if name == "Delta Lake":
        packed = shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "lake")
        with pytest.raises(InputError, match=name):
            read_table(tmp_path / packed)


def test_parts_that_spark_never_finished_are_not_read(tmp_path):
    (tmp_path / "parts/_temporary/0").mkdir(parents=True)
    for folder in ("parts", "parts/_temporary/0"):
        FRAME.to_parquet(tmp_path / folder / "part-0.parquet")
    assert content(read_table(tmp_path / "parts")) == content(read(tmp_path, FRAME))


@pytest.mark.parametrize(
    ("classes", "other", "is_class"),
    [
        (["no", "yes"], "?", False),
        (["no", "yes"], "NA", False),
        (["0", "1", "2"], "-1", False),
        (["0", "1"], "-100", False),
        (["0", "1"], "-1", True),
        (["EU", "SA"], "NA", True),
    ],
)
def test_a_placeholder_is_no_class(tmp_path, classes, other, is_class):
    labels = np.resize([*classes, other], 60)
    dataset = read(tmp_path, FRAME.assign(grade=labels))
    assert set(dataset.class_names) == {*classes, *[other] * is_class}
    assert other in read(tmp_path, FRAME.assign(grade=labels), categorical=["grade"]).class_names
    np.savez(tmp_path / "a.npz", X=NUMBERS, y=labels)
    assert content(read_arrays(tmp_path / "a.npz"))[2] == content(dataset)[2]
    FRAME.assign(grade=labels).to_parquet(tmp_path / "t.parquet")
    assert content(read_table(tmp_path / "t.parquet")) == content(dataset)


@pytest.mark.parametrize("hidden", [-1, "?", "high"])
def test_a_test_table_with_hidden_labels_is_no_test_set(tmp_path, hidden):
    (folder := tmp_path / "set").mkdir()
    FRAME.to_csv(folder / "train.csv", index=False)
    FRAME.assign(grade=hidden).to_csv(folder / "test.csv", index=False)
    assert content(read_table(folder)) == content(read(tmp_path, FRAME))


def test_merged_cells_and_formatting_in_a_workbook(tmp_path):
    frame = FRAME.assign(site=np.repeat(["north", "south"], 30))[["site", *FRAME]]
    book = openpyxl.load_workbook(
        save_xlsx(tmp_path / "t.xlsx", data=[list(frame), *frame.to_numpy().tolist()])
    )
    for cells in ("A2:A31", "A32:A61"):
        book.active.merge_cells(cells)
    book.active["B500"].font = Font(bold=True)
    book.save(tmp_path / "t.xlsx")
    assert content(read_table(tmp_path / "t.xlsx")) == content(read(tmp_path, frame))


def test_a_formula_that_was_never_calculated_is_no_gap(tmp_path):
    book = openpyxl.load_workbook(save_xlsx(tmp_path / "t.xlsx", data=SHEET))
    book.active["B5"] = "=A5*2"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"row 5: column 'width' holds '=A5\*2'"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize("keys", [{}, {"encoding": "utf-8"}])
@pytest.mark.parametrize("piece", ["1,", "é"])
def test_an_endless_line_is_refused_before_its_end(tmp_path, piece, keys):
    """The file is cut off after 100 MB, so a reader that got that far would say so."""
    content = gzip.compress(piece.encode() * 2**20, 1) * 50
    (tmp_path / "t.csv.gz").write_bytes(content[:-20])
    with pytest.raises(InputError, match="too long for a row"):
        read_table(tmp_path / "t.csv.gz", **keys)


@pytest.mark.parametrize("name", ["average", "Total"])
def test_small_numbers_that_add_up_by_chance_are_data(tmp_path, name):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(-2, 3, (2500, 2)), columns=["a", "b"])
    dataset = read(tmp_path, frame.assign(grade=random.choice(["good", name, "poor"], 2500)))
    assert len(dataset.train) + len(dataset.test) == 2500


def test_totals_of_amounts_with_two_captions(tmp_path):
    def written(frame):
        return frame.assign(mass=frame.mass.map("${:.3f}".format))[["site", "mass", "grade"]]

    frame, last = FRAME.assign(site=["a", "b"] * 30), footer(NUMBERS.sum(), "Total")
    whole = written(pd.concat([frame, last.assign(site="Total")]))
    assert content(read(tmp_path, whole)) == content(read(tmp_path, written(frame)))
