"""CSV in which users' text cannot become a formula."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")
SIGNED_NUMBER = re.compile(r"[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def as_cell(value: Any) -> Any:
    """Text that a spreadsheet would evaluate gets an apostrophe. A label such as -1 needs none."""
    is_formula = isinstance(value, str) and FORMULA.match(value)
    return f"'{value}" if is_formula and not SIGNED_NUMBER.fullmatch(value) else value


def csv_bytes(rows: Iterable[Iterable[Any]], delimiter: str = ",") -> bytes:
    text = io.StringIO()
    plain = csv.writer(text, delimiter=delimiter)
    quoting = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        cells = [as_cell(value) for value in row]
        # A spreadsheet that guesses another separator could start a formula inside the cell.
        is_risky = any(isinstance(cell, str) and re.search(r"[;,\t]", cell) for cell in cells)
        (quoting if is_risky else plain).writerow(cells)
    return text.getvalue().encode(errors="backslashreplace")
