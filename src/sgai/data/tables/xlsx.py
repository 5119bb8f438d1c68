"""The rows of one sheet of an xlsx workbook."""

import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.worksheet.table import Table as SheetTable
from openpyxl.xml.functions import fromstring

from sgai._utils.errors import InputError, unreadable
from sgai.data.archives import open_bytes

log = logging.getLogger(__name__)

# If any sheet has this many rows of several cells, sheets with fewer are taken to be notes.
MIN_TABLE_ROWS = 8
MERGE = re.compile(rb'mergeCell ref="([A-Z0-9:]+)"')
NO_RESULT = re.compile(rb"</f>(<v ?/>|<v></v>|</c>)")


class SheetRows:
    def __init__(self, path: Path, sheet: str | int | None) -> None:
        self.path = path
        with self.sheets() as sheets:
            self.name = choose_sheet(sheets, sheet, path)
            if len(sheets) > 1:
                log.warning("reading the sheet %r of %s", self.name, path.name)
            self.totals = declared_totals(sheets[self.name])
            self.merged, self.lacks_results = scan_xml(sheets[self.name])
        if self.totals:
            log.warning("%s: row %d holds totals, and is no data", path.name, min(self.totals))

    @contextmanager
    def sheets(self, *, formulas: bool = False) -> Iterator[dict[str, Any]]:
        with unreadable(self.path, "xlsx file"), open_bytes(self.path) as file:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about styles and extensions, never values
                book = openpyxl.load_workbook(file, read_only=True, data_only=not formulas)
            with closing(book):
                for sheet in book.worksheets:
                    sheet.reset_dimensions()  # some writers state too few rows
                yield {sheet.title: sheet for sheet in book.worksheets}

    def __iter__(self) -> Iterator[tuple[int, list[Any]]]:
        """Each row with its number. Cells are text, except numbers stored as numbers.

        Rows that hold nothing but formatting end the sheet, unless more data follows.
        """
        last, above = 0, list[Any]()
        for number, (cells, is_written) in enumerate(self.stored_rows(), 1):
            for column in self.merged.get(number, ()):
                cells += [""] * (column + 1 - len(cells))
                cells[column] = above[column] if column < len(above) else ""
            if is_written:
                yield from ((gap, []) for gap in range(last + 1, number))
                if number not in self.totals:
                    yield number, cells
                last = number
            above = cells

    def stored_rows(self) -> Iterator[tuple[list[Any], bool]]:
        """The cells, and whether any was written to. pandas writes a gap as an empty text.

        A formula with no saved result stays as its text, which no column of numbers accepts.
        """
        with ExitStack() as stack:
            rows = stack.enter_context(self.sheets())[self.name].rows
            formulas: Iterator[Any] = repeat(())
            if self.lacks_results:
                formulas = stack.enter_context(self.sheets(formulas=True))[self.name].values
            for row, texts in zip(rows, formulas, strict=False):
                values = [cell.value for cell in row]
                for i, text in enumerate(texts):
                    if values[i] is None and row[i].data_type == "n":
                        values[i] = text
                has_value = any(value is not None for value in values)
                yield [*map(cell_value, values)], has_value or any(c.data_type != "n" for c in row)


def declared_totals(sheet: Any) -> set[int]:
    """The totals rows of the sheet's tables, which openpyxl's streaming reader does not parse."""
    archive, totals = sheet.parent._archive, set[int]()
    if (links := get_rels_path(sheet._worksheet_path)) in archive.namelist():
        for link in get_dependents(archive, links).find(SheetTable._rel_type):
            table = fromstring(archive.read(link.target))
            end = CellRange(table.get("ref")).max_row
            totals.update(range(end, end - int(table.get("totalsRowCount", 0)), -1))
    return totals


def scan_xml(sheet: Any) -> tuple[dict[int, list[int]], bool]:
    """By row, the columns that are merged with the cell above; and if a formula lacks its result.

    Merges are listed after all rows. A search finds them far sooner than a parser would.
    """
    ranges, lacks_results, tail = set(), False, b""
    with sheet.parent._archive.open(sheet._worksheet_path) as file:
        while block := file.read(1 << 20):
            text, tail = tail + block, block[-200:]
            ranges.update(MERGE.findall(text))
            lacks_results = lacks_results or NO_RESULT.search(text) is not None
    merged = defaultdict(list)
    for cells in (CellRange(name.decode()) for name in ranges):
        for row in range(cells.min_row + 1, cells.max_row + 1):
            merged[row].append(cells.min_col - 1)
    return merged, lacks_results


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
