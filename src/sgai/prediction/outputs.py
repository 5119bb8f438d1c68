"""Streams predictions to a table, which replaces the output file only once it is complete."""

import io
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from sgai._utils.errors import InputError, naming_path
from sgai._utils.files import open_atomically
from sgai._utils.spreadsheet import csv_bytes

SEPARATORS = {".csv": ",", ".tsv": "\t"}
MAX_SHEET_ROWS = 1_048_576


def write_rows(path: Path, rows: Iterator[list[Any]]) -> None:
    suffix = path.suffix.lower()
    if suffix not in (*SEPARATORS, ".xlsx") or path.is_dir():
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
