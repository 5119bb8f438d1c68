"""Weka's ARFF format, with its quotes, comments and sparse rows.

scipy's reader has neither sparse rows nor strings, and it holds the whole file as Python objects.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from sgai._utils.errors import InputError
from sgai.data.limits import Skipped, require_within_limit
from sgai.data.tables.cells import TEXT, stripped
from sgai.data.tables.csv_file import TextFile
from sgai.data.tables.row_table import StreamedTable

QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# A value, and then what ends it. Weka also allows tabs or spaces between values.
CELL = re.compile(rf"""\s*({QUOTED}|[^,\t%'"][^,\t%]*|) *(,|\t|%.*|$)""")
SPARSE_CELL = re.compile(rf"\s*(\d+)\s+({QUOTED}|[^,]+?)\s*(?:,|$)")
SPACED_CELL = re.compile(rf"{QUOTED}|[^\s,]+")
ATTRIBUTE = re.compile(rf"@attribute\s+({QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
WEIGHT = re.compile(r",\s*\{[0-9.eE+-]+\}\s*$")
ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
JAVA_FIELDS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "dd": "%d"}
JAVA_FIELDS |= {"HH": "%H", "hh": "%I", "mm": "%M", "ss": "%S", "SSS": "%f", "a": "%p", "'": ""}


class Attribute(NamedTuple):
    name: str
    zero: str  # what a sparse row leaves out
    is_nominal: bool = False
    date_format: str = ""


class ArffTable(StreamedTable):
    name_source = "arff"

    def __init__(self, text: TextFile, skipped: Skipped) -> None:
        self.text, self.path, self.skipped = text, text.path, skipped
        self.attributes: list[Attribute] = []
        for number, line in self.lines(0):
            if line.lower().startswith("@data"):
                self.last_header_line = number
                break
            if not line.lower().startswith(("@relation", "@input", "@output")):  # KEEL adds two
                self.attributes.append(self.attribute(number, line))
                require_within_limit("features", len(self.attributes) - 1, self.path)
        else:
            raise InputError(f"{self.path} has no line @data: is the file cut off?")
        self.name_columns(attribute.name for attribute in self.attributes)
        declared = zip(self.names, self.attributes, strict=True)
        self.categorical_names = {name for name, attribute in declared if attribute.is_nominal}

    def lines(self, after: int) -> Iterator[tuple[int, str]]:
        for number, line in islice(enumerate(map(str.strip, self.text.lines()), 1), after, None):
            if line and not line.startswith("%"):
                yield number, line

    def attribute(self, number: int, line: str) -> Attribute:
        if found := ATTRIBUTE.fullmatch(line):
            name, kind = unquoted(found[1]), found[2]
            if (nominal := re.match(r"\{(.*)\}", kind)) and (values := split_cells(nominal[1])):
                return Attribute(name, values[0], is_nominal=True)
            if date := re.match(rf"date\b\s*({QUOTED}|[^\s%]*)", kind, re.IGNORECASE):
                fields = "|".join(JAVA_FIELDS)
                form = re.sub(fields, lambda field: JAVA_FIELDS[field[0]], unquoted(date[1]))
                return Attribute(name, "", date_format=form)
            if kind.lower().startswith(("numeric", "real", "integer", "string")):
                return Attribute(name, "" if kind.lower().startswith("string") else "0")
        raise InputError(
            f"{self.path}, row {number}: {line[:60]!r} does not declare a numeric, nominal, string "
            "or date attribute"
        )

    def data_rows(self) -> Iterator[tuple[int, list[str]]]:
        width, zeros = len(self.names), [attribute.zero for attribute in self.attributes]
        for number, line in self.lines(self.last_header_line):
            line = WEIGHT.sub("", line)
            cells = sparse_cells(line, zeros) if line.startswith("{") else split_cells(line)
            if len(cells or ()) < width and len(spaced := SPACED_CELL.findall(line)) == width:
                cells = list(map(unquoted, spaced))
            if cells and len(cells) >= width and not any(cells[width:]):
                yield number, cells[:width]
            else:
                fault = f"{len(cells)} cells for {width} columns" if cells else "it is malformed"
                self.skipped.add([number], f"{self.path}, row {number}: {fault}")

    def column(self, position: int, cells: Sequence[str]) -> pa.Array:
        if form := self.attributes[position].date_format:
            cells = [iso_date(cell, form) for cell in cells]
        return stripped(pa.array(cells, TEXT))


def is_arff(text: TextFile) -> bool:
    """Checks the first statement, since ARFF files are also saved as .txt, .dat or .csv."""
    with closing(text.lines()) as lines:
        statements = (line for line in map(str.strip, lines) if line and line[0] != "%")
        first = next(statements, "").lower()
        return re.match(r"@(relation|attribute)(\s|$)", first) is not None


def unquoted(text: str) -> str:
    """Removes quotes and escapes. A bare ? is a missing value."""
    if text[:1] not in ("'", '"'):
        return "" if text == "?" else text
    return re.sub(r"\\(.)", lambda found: ESCAPES.get(found[1], found[1]), text[1:-1])


def split_cells(line: str) -> list[str] | None:
    """None if a quote is misplaced."""
    if not re.search("['\"%\t]", line):
        return [unquoted(cell.strip()) for cell in line.split(",")]
    cells, start = [], 0
    while found := CELL.match(line, start):
        cells.append(unquoted(found[1].strip()))
        if found[2] not in (",", "\t"):
            return cells
        start = found.end()
    return None


def sparse_cells(line: str, zeros: list[str]) -> list[str] | None:
    """From {1 x, 3 'y z'}, or None if the row has another form."""
    if not (braced := re.fullmatch(r"\{(.*)\}\s*(%.*)?", line)):
        return None
    cells, start, inner = zeros.copy(), 0, braced[1].strip()
    while start < len(inner):
        if not (found := SPARSE_CELL.match(inner, start)) or int(found[1]) >= len(cells):
            return None
        cells[int(found[1])], start = unquoted(found[2]), found.end()
    return cells


def iso_date(cell: str, form: str) -> str:
    """A cell that does not fit its declared format is left for the general parser to judge."""
    with suppress(ValueError, re.error):
        return datetime.strptime(cell, form).isoformat(" ")
    return cell
