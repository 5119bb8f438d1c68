"""A table that can only be read row by row: a text file or a sheet."""

import logging
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from sgai._utils.errors import InputError
from sgai.data.files.limits import require_memory, require_within_limit
from sgai.data.files.skipping import Skipped
from sgai.data.files.tables.block import TEXT, Block, as_column, stripped
from sgai.data.files.tables.header import Start, find_start, lacks_first_name
from sgai.data.files.tables.numbers import looks_like_number
from sgai.data.files.tables.sheet_rows import SheetRows
from sgai.data.files.tables.table import BLOCK_ROWS, Table, clean_name
from sgai.data.files.tables.text_rows import TextRows

log = logging.getLogger(__name__)

SEARCHED_ROWS = 60


class StreamedTable(Table):
    """It is held whole for planning."""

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
    """It may have a title, blank rows and no header."""

    def __init__(
        self,
        rows: TextRows | SheetRows,
        known_names: Collection[str],
        known_values: Collection[str],
        header: int | None,
        skipped: Skipped,
        reading: int,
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
        # Reading 1 took the empty cell after a header's last separator for the missing name.
        may_be_short = self.separator and header != 0 and (reading > 1 or texts[number][-1])
        is_short = may_be_short and lacks_first_name(texts[number], below)
        if is_short:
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
        """Whether a blank line is a row of gaps, which keeps its place, and not mere spacing."""
        if not self.separator:
            return True
        if len(self.names) == 1:
            return bool(cells) or not self.is_double_spaced
        return len(cells) >= max(self.min_width, 2) and self.separator != " "

    def is_header_again(self, cells: list[Any]) -> bool:
        """As where files were joined end to end. Each may begin with a byte order mark."""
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
