"""Opens a table of any format as named columns, read one block of rows at a time."""

import logging
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sgai._utils.errors import InputError, unreadable
from sgai.data.files.limits import require_within_limit
from sgai.data.files.tables.block import TEXT, Block, as_column, stripped
from sgai.data.files.tables.header import Start, find_start
from sgai.data.files.tables.sheet_rows import SheetRows
from sgai.data.files.tables.text_rows import TextRows

log = logging.getLogger(__name__)

BLOCK_ROWS = 1024
SEARCHED_ROWS = 60
UNSUPPORTED = ("xls", "xlsb", "ods", "numbers", "gz", "zip", "json", "pkl", "npy", "npz", "pt")


class Table(ABC):
    path: Path
    names: list[str]
    has_header = True
    separator: str | None = None
    separator_advice = ""  # ends each error that a wrong separator could cause
    first_empty_row: int | None = None  # the first row of empty cells that has data below it

    @abstractmethod
    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        """The named columns, in blocks of up to BLOCK_ROWS rows."""

    def find(self, name: str) -> str | None:
        """The column of this name, or else the only one that differs in case or spacing alone."""
        if name in self.names:
            return name
        similar = [other for other in self.names if name_key(other) == name_key(name)]
        return similar[0] if len(similar) == 1 else None

    def name_columns(self, header: Iterable[Any]) -> None:
        self.names = [clean_name(cell) or unnamed(i) for i, cell in enumerate(header)]
        require_within_limit("features", len(self.names) - 1, self.path)
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InputError(f"{self.path} has several columns named {repeated[0]!r}: rename them")

    def listing(self) -> str:
        """The column names, for the end of an error message."""
        more = ", …" if len(self.names) > 12 else ""
        return ", ".join(map(repr, self.names[:12])) + more + self.separator_advice


def clean_name(name: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def name_key(name: str) -> str:
    """Equal for names that differ only in case or spacing."""
    return clean_name(name).casefold()


def unnamed(index: int) -> str:
    return f"column {index + 1}"


def open_table(
    path: Path,
    known_names: Collection[str] = (),
    known_values: Collection[str] = (),
    *,
    header: int | None = None,
    sheet: str | int | None = None,
    sep: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Known column names and cell values help to detect the header, if `header` is None."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a table")
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    suffix = path.suffix.lower().removeprefix(".")
    if suffix in UNSUPPORTED:
        raise InputError(f"{path} has an unsupported format: save it as CSV, TSV, Parquet or xlsx")
    if suffix in ("parquet", "pq"):
        return ParquetTable(path)
    rows = SheetRows(path, sheet) if suffix in ("xlsx", "xlsm") else TextRows(path, sep, encoding)
    return RowTable(rows, {name_key(name) for name in known_names}, known_values, header)


class RowTable(Table):
    """A text file or a sheet, which may have a title, blank rows and no header."""

    def __init__(
        self,
        rows: TextRows | SheetRows,
        known_names: Collection[str],
        known_values: Collection[str],
        header: int | None,
    ) -> None:
        self.rows, self.path = rows, rows.path
        if isinstance(rows, TextRows):
            self.separator, self.separator_advice = rows.separator, rows.separator_advice
        top = list(islice(self.nonblank_rows(header or 1), SEARCHED_ROWS))
        if not top:
            where = f" from row {header} on" if header else ""
            raise InputError(f"{self.path} holds no rows{where}")
        require_within_limit("features", len(top[-1][1]) - 1, self.path)
        texts = {number: [clean_name(cell) for cell in cells] for number, cells in top}
        is_given = header is not None
        start = Start(0, bool(header)) if is_given else find_start(texts, known_names, known_values)
        if start is None:
            raise InputError(
                f"cannot tell whether {self.path} has a header: set header (data.header in "
                f"training) to its row number, or to 0 for none{self.separator_advice}"
            )
        number, cells = top[start.position]
        self.has_header, self.first_row = start.is_header, number + start.is_header
        if start.position:
            log.warning("%s: the table starts in row %d, below a title", self.path.name, number)
        if self.has_header:
            self.name_columns(cells)
        else:
            log.warning("%s has no header, so its columns are numbered", self.path.name)
            widths = [len(cells) for _, cells in top[start.position :]]
            self.name_columns([""] * (widths[0] if self.separator else max(widths)))
        # A sheet omits a row's trailing empty cells. In text, a short row means a truncated file.
        last_filled = max(i for i, cell in enumerate(texts[number]) if cell)
        self.min_width = last_filled + 1 if self.separator else 0

    def nonblank_rows(self, first: int) -> Iterator[tuple[int, list[Any]]]:
        empty_row = None
        for number, cells in self.rows:
            if number < first:
                continue
            if any(str(cell).strip() for cell in cells):
                self.first_empty_row = empty_row
                yield number, cells
            elif len(cells) > 1 or not self.separator:
                empty_row = empty_row or number

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        position = {name: i for i, name in enumerate(self.names)}
        rows = self.nonblank_rows(self.first_row)
        while batch := list(islice(rows, BLOCK_ROWS)):
            cells = list(zip(*(self.fit_to_width(*row) for row in batch), strict=True))
            columns = {name: self.column(cells[position[name]]) for name in names}
            yield Block(self.path, np.array([number for number, _ in batch]), columns)

    def column(self, cells: Sequence[Any]) -> pa.Array:
        return stripped(pa.array(cells, TEXT)) if self.separator else as_column(cells)

    def fit_to_width(self, number: int, cells: list[Any]) -> list[Any]:
        width = len(self.names)
        if len(cells) == width:
            return cells
        if len(cells) < self.min_width or any(map(clean_name, cells[width:])):
            cause = "is the file cut off" if len(cells) < width else "is a column name missing"
            raise InputError(
                f"{self.path}, row {number}: {len(cells)} cells for {width} columns; {cause}?"
                + self.separator_advice.removeprefix(".")
            )
        return cells[:width] + [""] * (width - len(cells))


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        self.path = path
        with unreadable(path, "Parquet file"), pq.ParquetFile(path) as file:
            self.stored_names = file.schema_arrow.names
            self.n_rows = file.metadata.num_rows
        self.name_columns(self.stored_names)

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        position = {name: i for i, name in enumerate(self.names)}
        first = 1
        # By default Arrow would read ahead, and keep all that it has read.
        streaming = {"pre_buffer": False, "buffer_size": 1 << 16}
        with unreadable(self.path, "Parquet file"), pq.ParquetFile(self.path, **streaming) as file:
            for batch in file.iter_batches(BLOCK_ROWS):
                columns = {name: self.column(name, batch[position[name]]) for name in names}
                yield Block(self.path, np.arange(first, first + len(batch)), columns)
                first += len(batch)

    def column(self, name: str, cells: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            return cells
        if pa.types.is_decimal(cells.type):
            return cells.cast(pa.float64())
        try:
            return stripped(cells.cast(TEXT))
        except pa.ArrowException as error:
            raise InputError(
                f"{self.path}: column {name!r} holds {cells.type}, not numbers or text; "
                "leave it out with data.ignore"
            ) from error
