"""A file of nothing but texts, where a comma or a semicolon is no separator."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from sgai.data.dataset import READING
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


def open_text_list(path: Path, column: str, known: Sequence[str], **layout: Any) -> RowTable | None:
    """A CSV whose header is just `column`, or a .txt with a text on each line. Otherwise None.

    A .txt is a table if its header has tabs, or only the `known` columns.
    """
    if path.is_dir() or "sep" in layout or layout.get("header"):
        return None
    if (suffix := true_format(path)) not in ("csv", "tsv", "txt"):
        return None
    skipped = Skipped("rows", layout.get("skip_unreadable", False))
    rows = (Lines if suffix == "txt" else TextRows)(
        path, NO_SEPARATOR, layout.get("encoding"), skipped
    )
    rows.separator_advice = ""
    with closing(rows.lines()) as lines:
        number, first = next(
            ((n, text) for n, text in enumerate(lines, 1) if text.strip()), (0, "")
        )
    cells = [name_key(cell.strip().strip('"')) for cell in re.split(f"[{SEPARATORS}]", first)]
    is_header = name_key(column) in cells and "header" not in layout
    if suffix == "txt" and "\t" not in first:
        is_header &= set(cells) <= set(map(name_key, known))
    if len(cells) > 1 if is_header else suffix != "txt":
        return None
    return RowTable(rows, (), (), number if is_header else 0, skipped, READING, [column])
