"""Cells that hold more than a plain number: an amount with its unit, a duration, or a list.

Each parser gives float64 values, NaN for a gap, and a mask of the cells that it cannot read.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sgai.data.files.tables.block import TEXT, as_cells, as_text, is_list
from sgai.data.files.tables.numbers import is_gap, matches, parse_numbers

Parsed = tuple[np.ndarray, np.ndarray]

# Letters come only after the number, since A12 is a code.
AMOUNT = (
    r"^[+\-−]?(?P<before>[A-Z]{0,2}\p{Sc})?[\pZ]*[+\-−]?[0-9.,][0-9.,'’\pZ]*"
    r"(?P<after>[^0-9.,\pZ:\-][^0-9]{0,11})?$"
)
DURATION = (
    r"^(?P<minus>-)?(?:(?P<days>\d+) days?,? ?\+?)?"
    r"(?:(?P<hours>\d+):(?P<minutes>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))?)?$"
)
PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def common_unit(cells: pa.Array) -> str | None:
    """The one unit of cells such as $1,200 or 12 kg, if most have it and none has another."""
    found = pc.extract_regex(cells, AMOUNT).drop_null()
    units = pc.binary_join_element_wise(*found.flatten(), pa.scalar("", TEXT))
    units = units.filter(pc.not_equal(units, ""))
    is_common = len(units.unique()) == 1 and len(units) >= 0.8 * len(cells)
    return units[0].as_py() if is_common else None


def without_unit(cells: pa.Array, unit: str) -> pa.Array:
    escaped = re.sub(r"([^\w\s\x80-\U0010ffff])", r"\\\1", unit)
    pattern = rf"^([+\-−]?){escaped}\pZ*|\pZ*{escaped}$"
    return pc.replace_substring_regex(cells, pattern, r"\1")


def parse_amounts(cells: pa.Array, unit: str, decimal: str) -> Parsed:
    values, is_bad = parse_numbers(
        without_unit(cells, unit) if cells.type == TEXT else cells, decimal
    )
    if unit == "%":  # a spreadsheet stores 45% as 0.45, so a bare number could mean either
        is_bad = is_bad | (~np.isnan(values) & ~matches(as_text(cells), "%"))
    return values, is_bad


def parse_durations(cells: pa.Array) -> Parsed:
    """In seconds, from Arrow's durations or from text such as 2 days 03:00:00 or 27:15."""
    if pa.types.is_duration(cells.type):
        counts, is_bad = parse_numbers(cells, "point")
        return counts / PER_SECOND[cells.type.unit], is_bad
    texts = as_text(cells)
    is_filled = ~is_gap(texts, "nat")
    is_read = is_filled & matches(texts, DURATION)
    minus, *fields = pc.extract_regex(texts.filter(is_read), DURATION).flatten()
    days, hours, minutes, seconds = (parse_numbers(field, "point")[0] for field in fields)
    clock = 3600 * np.nan_to_num(hours) + 60 * np.nan_to_num(minutes) + np.nan_to_num(seconds)
    sign = np.where(matches(minus, "-"), -1, 1)
    values = np.full(len(cells), np.nan)
    # Python and pandas write minus one hour as -1 day, 23:00:00.
    values[is_read] = np.where(np.isnan(days), sign * clock, sign * 86_400 * days + clock)
    return values, is_filled & ~is_read


def as_lists(cells: pa.Array) -> pa.Array:
    """Arrow's lists as they are, and text such as [0.1, 0.2] or [0.1 0.2] split. Else null."""
    if is_list(cells.type):
        return cells
    texts = as_text(cells)
    inner = pc.replace_substring_regex(texts, r"np\.\w+\(|[\[\](){}]", "")
    lists = pc.split_pattern_regex(pc.utf8_trim_whitespace(inner), r"\s*,\s*|\s+")
    return pc.if_else(matches(texts, r"(?s)^[\[({].*[\])}]$"), lists, None)


def list_lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def parse_lists(cells: pa.Array, length: int) -> Parsed:
    """(n, length) values. A list of another length cannot be read, and an empty one is a gap."""
    lists = as_lists(cells)
    lengths = list_lengths(lists)
    is_filled = lengths > 0 if is_list(cells.type) else ~is_gap(as_text(cells), "[]")
    fits = lengths == length
    numbers, is_text = parse_numbers(as_cells(lists.filter(fits).flatten()), "point")
    values, is_bad = np.full((len(cells), length), np.nan), is_filled & ~fits
    values[fits], is_bad[fits] = numbers.reshape(-1, length), is_text.reshape(-1, length).any(1)
    return values, is_bad
