"""A table that is read row by row, as a text file or a sheet is, and where its header lies."""

import logging
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sgai._utils.errors import InputError
from sgai.data.limits import Skipped, require_memory, require_within_limit
from sgai.data.tables.cells import MISSING, TEXT, as_column, looks_like_number, stripped
from sgai.data.tables.csv_file import TextRows
from sgai.data.tables.table import BLOCK_ROWS, Block, Table, clean_name
from sgai.data.tables.xlsx import SheetRows

log = logging.getLogger(__name__)

SEARCHED_ROWS = 60


class StreamedTable(Table):
    """A table that is read row by row, and so is held in memory for planning."""

    @abstractmethod
    def data_rows(self) -> Iterator[tuple[int, list[Any]]]:
        """Each row with its number, and with one cell for each column."""

    @abstractmethod
    def column(self, position: int, cells: Sequence[Any]) -> pa.Array: ...

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        position, rows = {name: i for i, name in enumerate(self.names)}, self.data_rows()
        while batch := list(islice(rows, BLOCK_ROWS)):
            cells = list(zip(*(row for _, row in batch), strict=True))
            columns = {name: self.column(position[name], cells[position[name]]) for name in names}
            yield Block(self.path, np.array([number for number, _ in batch]), columns)

    def whole(self, names: Sequence[str]) -> Block:
        blocks, n_rows = [], 0
        for block in self.blocks(names):
            blocks.append(block)
            n_rows += len(block)
            require_memory(n_rows, len(names) - 1, self.path)
        if not blocks:
            self.skipped.report(n_read=0)
            raise InputError(f"{self.path} has column names but no rows")
        return Block.join(blocks)

    def blocks_again(self, whole: Block) -> Iterator[Block]:
        return iter([whole])


class RowTable(StreamedTable):
    """A text file or a sheet, which may have a title, blank rows and no header."""

    def __init__(
        self,
        rows: TextRows | SheetRows,
        known_names: Collection[str],
        known_values: Collection[str],
        header: int | None,
        skipped: Skipped,
        names: Sequence[str] = (),
    ) -> None:
        """`names` are those of the columns, where there is no header to give them."""
        self.rows, self.path, self.skipped = rows, rows.path, skipped
        if isinstance(rows, TextRows):
            self.separator, self.separator_advice = rows.separator, rows.separator_advice
        top = []
        for number, cells in rows:
            if number >= (header or 1) and not is_blank(cells):
                require_within_limit("features", len(cells) - 1, self.path)
                top.append((number, cells))
                if len(top) == SEARCHED_ROWS:
                    break
        if not top:
            where = f" from row {header} on" if header else ""
            raise InputError(f"{self.path} holds no rows{where}")
        texts = {number: [clean_name(cell) for cell in cells] for number, cells in top}
        is_given = header is not None
        start = Start(0, bool(header)) if is_given else find_start(texts, known_names, known_values)
        if start is None:
            raise InputError(
                f"cannot tell whether {self.path} has a header: set header (data.header in "
                f"training) to its row number, or to 0 for none{self.separator_advice}"
            )
        number, cells = top[start.position]
        below = [row for n, row in texts.items() if n > number]
        is_short = self.separator and header != 0 and lacks_first_name(texts[number], below)
        if is_short:
            self.name_source = "short header"
            log.warning(
                "%s: the header is one short, so each row begins with its name", rows.path.name
            )
            cells, texts[number] = ["", *cells], ["", *texts[number]]
        self.has_header = start.is_header or bool(is_short)
        self.first_row = number + self.has_header
        if self.separator and not (self.has_header or start.position):
            self.first_row = 1  # the first rows may be all gaps
        # Python's csv module ends lines in \r\r\n on Windows, unless it is told otherwise.
        self.is_double_spaced = len(top) > 2 and all(n % 2 for n in texts)
        is_named = self.has_header and not all(map(looks_like_number, filter(None, texts[number])))
        self.header = texts[number] if is_named and len(cells) > 1 and not is_short else None
        self.has_repeated_header = False
        self.empty_rows: set[int] = set()
        if start.position:
            log.warning("%s: the table starts in row %d, below a title", rows.path.name, number)
        if self.has_header:
            self.name_columns(cells)
        elif names:
            self.has_header = True  # so that the columns are matched by these names
            self.name_columns(names)
        else:
            log.warning("%s has no header, so its columns are numbered", rows.path.name)
            widths = [len(cells) for _, cells in top[start.position :]]
            self.name_columns([""] * (widths[0] if self.separator else max(widths)))
        # A sheet omits a row's trailing empty cells. In text, a short row means a truncated file.
        last_filled = max(i for i, cell in enumerate(texts[number]) if cell)
        self.min_width = last_filled + 1 if self.separator else 0

    def is_empty_row(self, cells: list[Any]) -> bool:
        """Whether a blank line is a row of missing values, and not just spacing."""
        if not self.separator:
            return True
        if len(self.names) == 1:
            return bool(cells) or not self.is_double_spaced
        return len(cells) >= max(self.min_width, 2) and self.separator != " "

    def is_header_again(self, cells: list[Any]) -> bool:
        """Concatenated files repeat the header, perhaps after a byte order mark."""
        if not self.header or len(cells) < 2 or clean_name(cells[1]) != self.header[1]:
            return False
        first = clean_name(cells[0]).removeprefix("\ufeff").strip('"')
        return [first, *map(clean_name, cells[1:])] == self.header

    def data_rows(self) -> Iterator[tuple[int, list[Any]]]:
        width = len(self.names)
        for number, cells in self.rows:
            if number < self.first_row:
                continue
            if is_blank(cells):
                if self.is_empty_row(cells):
                    self.empty_rows.add(number)
                    if self.keeps_empty_rows:
                        yield number, [""] * width
            elif self.is_header_again(cells):
                if not self.has_repeated_header:
                    log.warning("%s: row %d repeats the header, and is no data", self.path, number)
                self.has_repeated_header = True
            elif len(cells) == width:
                yield number, cells
            elif len(cells) >= self.min_width and not any(map(clean_name, cells[width:])):
                yield number, cells[:width] + [""] * (width - len(cells))
            else:
                cause = "is the file cut off" if len(cells) < width else "is a column name missing"
                fault = f"{self.path}, row {number}: {len(cells)} cells for {width} columns"
                self.skipped.add([number], fault, f"; {cause}?{self.separator_advice[1:]}")

    def column(self, position: int, cells: Sequence[Any]) -> pa.Array:
        return stripped(pa.array(cells, TEXT)) if self.separator else as_column(cells)


def is_blank(cells: Sequence[Any]) -> bool:
    return not any(str(cell).strip() for cell in cells)


class Start(NamedTuple):
    position: int
    is_header: bool


Row = dict[int, str]  # the non-empty cells, by column index


def find_start(
    rows: Mapping[int, Sequence[str]], known_names: Collection[str], known_values: Collection[str]
) -> Start | None:
    """The table's first row, or None if it is unclear whether that is a header.

    `rows` are keyed by row number, not blank, and stripped. `known_names` are in lower case
    and in order.
    """
    filled = [{i: cell for i, cell in enumerate(row) if cell} for row in rows.values()]
    if len(known_names) > 1 and [*filled[0].values()][: len(known_names)] == [*known_names]:
        return Start(0, True)  # even if they are 0, 1, 2, and recur as values
    follows_blank = [number - 1 not in rows for number in rows]
    stats = RowStatistics(filled, known_names)
    texts = [cell for cell in filled[0].values() if not looks_like_number(cell)]
    n_values = sum(cell in known_values and cell.casefold() not in known_names for cell in texts)
    if 2 * n_values >= len(texts) > 0:
        return Start(0, False)
    first_data = next((i for i, row in enumerate(filled) if stats.is_data(row)), None)
    if first_data is None:
        return find_start_without_numbers(filled, stats)

    above = [i for i in range(first_data) if stats.is_wide(filled[i])]
    for i in [*above, first_data]:
        if stats.has_known_names(filled[i]):
            return Start(i, True)
    if above:
        fullest = max(above, key=lambda i: (len(filled[i]), i > 0 and follows_blank[i]))
        return Start(fullest, bool(stats.in_numeric_columns(filled[fullest])))
    start = first_data
    while start and stats.is_sparse_data(filled[start - 1]):
        start -= 1
    numbers = list(filter(looks_like_number, stats.in_numeric_columns(filled[start])))
    # pandas names its columns 0, 1, 2, and an appended Series 0 again.
    counted = numbers[:-1] if numbers[-1:] == ["0"] else numbers
    return Start(start, len(counted) > 2 and counted == [str(i) for i in range(len(counted))])


def find_start_without_numbers(filled: list[Row], stats: "RowStatistics") -> Start | None:
    """In a table of only text, the header is a row whose cells do not recur below."""
    wide = [i for i, row in enumerate(filled) if stats.is_wide(row)] or [0]
    start = next((i for i in wide[:5] if stats.has_known_names(filled[i])), wide[0])
    n_recurring = sum(stats.counts[item] > 1 for item in filled[start].items())
    if stats.has_known_names(filled[start]) or n_recurring == 0:
        return Start(start, True)
    return Start(start, False) if 2 * n_recurring > len(filled[start]) else None


def lacks_first_name(header: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """True if each row begins with a name that the header leaves out, as R writes them."""
    if not rows or any(len(row) != len(header) + 1 for row in rows):
        return False
    names = {row[0] for row in rows}
    # Fractions are measurements, but R names a row that was drawn twice 7 and 7.1.
    n_fractions = sum(looks_like_number(name) and not name.isdigit() for name in names)
    is_named = len(names) == len(rows) > 2 * n_fractions
    beyond_names = max(i for i, cell in enumerate(header) if cell) + 1
    return is_named and any(row[beyond_names] for row in rows)  # or rows just end in a separator


class RowStatistics:
    """Which columns are used and which are numeric, judged from the second half of the rows."""

    def __init__(self, rows: list[Row], known_names: Collection[str]) -> None:
        cells = [item for row in rows[len(rows) // 2 :] for item in row.items()]
        used = Counter(i for i, cell in cells if cell.casefold() not in MISSING)
        numbers = Counter(i for i, cell in cells if looks_like_number(cell))
        self.width = len(used)
        self.numeric = {i for i in used if 2 * numbers[i] > used[i]}
        self.counts = Counter(item for row in rows for item in row.items())
        self.known_names = known_names

    def in_numeric_columns(self, row: Row) -> list[str]:
        return [c for i, c in row.items() if i in self.numeric and c.casefold() not in MISSING]

    def is_wide(self, row: Row) -> bool:
        return len(row) >= self.width or len(row) > max(self.width / 2, 1)

    def is_data(self, row: Row) -> bool:
        cells = self.in_numeric_columns(row)
        return self.is_wide(row) and 2 * sum(map(looks_like_number, cells)) > len(cells)

    def is_sparse_data(self, row: Row) -> bool:
        """True if each cell is a number or recurs in its column, unlike those of a title."""
        return all(looks_like_number(c) or self.counts[i, c] > 1 for i, c in row.items())

    def has_known_names(self, row: Row) -> bool:
        """Numeric names, such as wavelengths, count only if the whole row is known names."""
        known = [
            c for i, c in row.items() if c.casefold() in self.known_names and self.counts[i, c] == 1
        ]
        return len(known) == len(row) or not all(map(looks_like_number, known))
