"""A file of nothing but texts, where a comma or a semicolon is no separator."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from sgai.data.dataset import READING
from sgai.data.files.packed import format_of
from sgai.data.files.skipping import Skipped
from sgai.data.files.tables.opening import true_format
from sgai.data.files.tables.row_table import RowTable
from sgai.data.files.tables.table import name_key
from sgai.data.files.tables.text_rows import SEPARATORS, TextRows

NO_SEPARATOR = "\x1f"


class Lines(TextRows):
    """Quotes are part of the text."""

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        return ((number, [line.strip()]) for number, line in enumerate(self.lines(), 1))


def open_text_list(path: Path, column: str, **layout: Any) -> RowTable | None:
    """A CSV whose header is just `column`, or a .txt with a text on each line. Otherwise None."""
    if path.is_dir() or layout.keys() & {"sep", "header"}:
        return None
    if (suffix := true_format(path)) not in ("csv", "tsv", "txt"):
        return None
    skipped = Skipped("rows", layout.get("skip_unreadable", False))
    kind = Lines if format_of(path) == "txt" else TextRows
    rows = kind(path, NO_SEPARATOR, layout.get("encoding"), skipped)
    with closing(rows.lines()) as lines:
        number, first = next(
            ((n, line) for n, line in enumerate(lines, 1) if line.strip()), (0, "")
        )
    cells = first.translate(dict.fromkeys(map(ord, SEPARATORS), "\t")).split("\t")
    is_header = name_key(column) in (name_key(cell.strip().strip('"')) for cell in cells)
    if len(cells) > 1 if is_header else suffix != "txt":
        return None
    table = RowTable(rows, (), (), number if is_header else 0, skipped, READING, [column])
    table.separator_advice = rows.separator_advice = ""
    return table
