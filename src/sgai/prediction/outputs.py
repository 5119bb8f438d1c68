"""Streams predictions to a table, which replaces the output file only once it is complete."""

import io
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from sgai._utils.errors import InputError, naming_path, unreadable
from sgai._utils.files import csv_bytes, open_atomically
from sgai.data.tables.cells import looks_like_number
from sgai.data.tables.csv_file import TextRows
from sgai.data.tables.matching import has_names
from sgai.data.tables.opening import named_for, tables_in
from sgai.data.tables.table import name_key

SEPARATORS = {".csv": ",", ".tsv": "\t"}
SUFFIXES = (*SEPARATORS, ".xlsx")
MAX_SHEET_ROWS = 1_048_576
TOP_ROWS = 60


def require_replaceable(
    output: Path,
    source: Path,
    model_folder: Path,
    preprocessing: Mapping[str, Any],
    keep: Sequence[str | int] = (),
) -> None:
    """Predictions may replace an earlier output, but no input and no other data of the model."""
    if not output.is_file() or output.suffix.lower() not in SUFFIXES:  # `write_rows` says so
        return
    tables = tables_in(source) if source.is_dir() else []
    is_chosen = len(tables) == 1 and preprocessing["kind"] in ("table", "numbers")
    inputs = [source, *(tables if is_chosen else named_for("test", tables, source)[:1])]
    if any(file.exists() and output.samefile(file) for file in inputs):
        raise InputError(f"output={output} would overwrite the input")
    if not output.stat().st_size:
        return
    rows = first_rows(output)
    if rows and "prediction" in (header := rows[0]):
        others = header - {
            "prediction",
            "unknown",
            "lower",
            "upper",
            *(name_key(str(name)) for name in keep),
        }
        others = {name for name in others if not re.fullmatch(r"(reason|contribution)_\d+", name)}
        if not others or any(name.startswith("p_") for name in header):
            return
    names = set(chain.from_iterable(rows or ()))
    is_in_input = source.is_dir() and output.resolve().is_relative_to(source.resolve())
    is_of_job = output.resolve() == (model_folder / "test_rows.csv").resolve()
    columns = [*preprocessing.get("columns", ()), {"name": preprocessing.get("text")}]
    has_features = any(name_key(column["name"]) in names for column in columns if column["name"])
    is_unnamed_data = sum(map(looks_like_number, names)) > 1 and not has_names(
        preprocessing.get("file_columns", ())
    )
    if rows is None or is_in_input or is_of_job or has_features or is_unnamed_data:
        raise InputError(f"output={output} would overwrite data: give another name, or remove it")


def first_rows(path: Path) -> list[set[str]] | None:
    """Where a header would be. None if predictions cannot be all that the file holds."""
    with suppress(InputError), unreadable(path, "table"):
        if zipfile.is_zipfile(path):
            with closing(openpyxl.load_workbook(path, read_only=True)) as book:
                if len(book.sheetnames) > 1:
                    return None
                rows = list(islice(book.worksheets[0].values, TOP_ROWS))
        else:
            rows = [cells for _, cells in islice(TextRows(path, None, None), TOP_ROWS)]
        return [{name_key(cell) for cell in row if cell is not None} for row in rows]
    return None


def write_rows(path: Path, rows: Iterator[list[Any]]) -> None:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES or path.is_dir():
        raise InputError(f"output must be a .csv, .tsv or .xlsx file; got {path}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_atomically(path) as file:
        if suffix == ".xlsx":
            with naming_path(tempfile.gettempdir()):  # openpyxl keeps the rows there at first
                content = sheet_bytes(rows)
            file.write(content)
        else:
            while batch := list(islice(rows, 1024)):
                file.write(csv_bytes(batch, SEPARATORS[suffix]))


def sheet_bytes(rows: Iterable[list[Any]]) -> bytes:
    book, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet("predictions")

    def text_cell(text: str) -> Any:
        storable = text.encode(errors="backslashreplace").decode()
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", storable))
        cell.data_type = "s"  # otherwise text that begins with = becomes a formula
        return cell

    try:
        for number, row in enumerate(rows, 1):
            if number > MAX_SHEET_ROWS:
                raise InputError(f"a sheet ends at row {MAX_SHEET_ROWS:,}: write a .csv instead")
            sheet.append([text_cell(value) if isinstance(value, str) else value for value in row])
    finally:
        book.save(file)  # only saving removes openpyxl's temporary file
    return file.getvalue()
