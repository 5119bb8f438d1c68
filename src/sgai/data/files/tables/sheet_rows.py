"""The rows of one sheet of an xlsx workbook."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl

from sgai._utils.errors import InputError, unreadable
from sgai.data.files.packed import open_bytes

log = logging.getLogger(__name__)

# If any sheet has this many rows of several cells, sheets with fewer are taken to be notes.
MIN_TABLE_ROWS = 8


class SheetRows:
    def __init__(self, path: Path, sheet: str | int | None) -> None:
        self.path = path
        with self.sheets() as sheets:
            self.name = choose_sheet(sheets, sheet, path)
            if len(sheets) > 1:
                log.warning("reading the sheet %r of %s", self.name, path.name)

    @contextmanager
    def sheets(self) -> Iterator[dict[str, Any]]:
        with unreadable(self.path, "xlsx file"), open_bytes(self.path) as file:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about styles and extensions, never values
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            with closing(book):
                for sheet in book.worksheets:
                    sheet.reset_dimensions()  # some writers state too few rows
                yield {sheet.title: sheet for sheet in book.worksheets}

    def __iter__(self) -> Iterator[tuple[int, list[Any]]]:
        """Each row with its number. Cells are text, except numbers stored as numbers."""
        with self.sheets() as sheets:
            for number, cells in enumerate(sheets[self.name].values, 1):
                yield number, [cell_value(cell) for cell in cells]


def cell_value(cell: Any) -> str | float:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, int | float):
        return cell
    return "" if cell is None else str(cell)


def choose_sheet(sheets: dict[str, Any], wanted: str | int | None, path: Path) -> str:
    if wanted is not None:
        for name in sheets:
            if name.strip().casefold() == str(wanted).casefold():
                return name
        if isinstance(wanted, int) and 1 <= wanted <= len(sheets):
            return list(sheets)[wanted - 1]
        raise InputError(f"{path} has no sheet {wanted!r}; it has {', '.join(map(repr, sheets))}")
    sizes = {name: count_table_rows(sheet) for name, sheet in sheets.items()}
    enough = max(min(max(sizes.values()), MIN_TABLE_ROWS), 1)
    tables = [name for name, size in sizes.items() if size >= enough] or list(sheets)[:1]
    if len(tables) > 1:
        raise InputError(
            f"{path} has tables on the sheets {', '.join(map(repr, tables))}: choose one with "
            "sheet (data.sheet in training)"
        )
    return tables[0]


def count_table_rows(sheet: Any) -> int:
    return sum(sum(cell is not None for cell in row) > 1 for row in islice(sheet.values, 100))
