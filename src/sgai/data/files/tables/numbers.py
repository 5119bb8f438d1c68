"""Parses numbers such as 1,234.5 or 1.234,5, and missing values such as NA."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "-", "?", "#n/a", "<na>", "n/a", "na", "nan", "none", "null")
SPACES = " \u00a0\u202f\u2009'’"  # thousands separators under either decimal mark


def number_pattern(mark: str, grouping: str) -> str:
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}([{grouping}{SPACES}][0-9]{{3}})+)"
    digits = rf"({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][+-]?[0-9]+)?"
    return rf"^([+\-−]?({digits}|[iI]nf(inity)?)|[tT]rue|TRUE|[fF]alse|FALSE)$"


PATTERNS = {"point": number_pattern(".", ","), "comma": number_pattern(",", ".")}
ANY_NUMBER = "|".join(PATTERNS.values())
# 1.234 or 1,234: a fraction under one decimal mark, and thousands under the other.
AMBIGUOUS = {
    "point": r"^[+\-−]?[1-9][0-9]{0,2}\.[0-9]{3}$",
    "comma": r"^[+\-−]?[1-9][0-9]{0,2},[0-9]{3}$",
}


def looks_like_number(cell: str) -> bool:
    return re.match(ANY_NUMBER, cell) is not None


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def is_gap(cells: pa.Array, *spellings: str) -> np.ndarray:
    gaps = pa.array([*MISSING, *spellings])
    return pc.is_in(pc.utf8_lower(cells), gaps).to_numpy(zero_copy_only=False)


def parse_numbers(cells: pa.Array, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """The float64 values (NaN if missing), and a mask of the cells that hold other text."""
    if pa.types.is_nested(cells.type):
        return np.full(len(cells), np.nan), cells.is_valid().to_numpy(zero_copy_only=False)
    if pa.types.is_temporal(cells.type):  # a duration then counts its own unit
        cells = cells.cast(pa.large_string()).fill_null("")
    if not pa.types.is_large_string(cells.type) or decimal == "point":
        with suppress(pa.ArrowInvalid):  # the fast path, for plain numbers
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            return values, np.zeros(len(cells), bool)
    # pyarrow has no thousands separator, and DuckDB's accepts any grouping: 1,5 becomes 15.
    is_number = matches(cells, PATTERNS[decimal])
    grouping, mark = ",." if decimal == "point" else ".,"
    plain = pc.replace_substring_regex(
        pc.utf8_lower(cells.filter(is_number)), f"[{grouping}{SPACES}]", ""
    )
    for old, new in ((mark, "."), ("−", "-"), ("true", "1"), ("false", "0")):
        plain = pc.replace_substring(plain, old, new)
    values = np.full(len(cells), np.nan)
    values[is_number] = plain.cast(pa.float64()).to_numpy()
    return values, ~is_number & ~is_gap(cells)
