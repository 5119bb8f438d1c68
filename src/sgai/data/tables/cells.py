"""Parses a column's cells: numbers under either decimal mark, amounts, durations and lists.

Each parser returns float64 values with NaN for a missing one, and a mask of the unreadable cells.
"""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sgai._utils.errors import InputError

if TYPE_CHECKING:
    from sgai.data.tables.table import Block

log = logging.getLogger(__name__)

TEXT = pa.large_string()
LIST_TYPES = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
KEPT_TYPES = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_decimal,
    pa.types.is_timestamp,
    pa.types.is_duration,
    pa.types.is_nested,
)
MISSING = ("", "-", "?", "#n/a", "<na>", "n/a", "na", "nan", "none", "null")
SPACES = " \u00a0\u202f\u2009'’"  # thousands separators under either decimal mark

OTHER_MARK = {"point": "comma", "comma": "point"}
DECIMAL_ADVICE = "set decimal (data.decimal in training) to point or comma"

Parsed = tuple[np.ndarray, np.ndarray]

# Letters come only after the number, since A12 is a code.
AMOUNT = (
    r"^[+\-−]?(?P<before>[A-Z]{0,2}\p{Sc})?[\pZ]*[+\-−]?[0-9.,][0-9.,'’\pZ]*(?:e\+[0-9]+)?"
    r"(?P<after>[^0-9.,\pZ:\-][^0-9]{0,11})?$"
)
FACTORS = {"k|thousand": 1e3, "m|mm|mn|million": 1e6, "b|bn|billion": 1e9}
MULTIPLE, MULTIPLES = "|".join(FACTORS), "K, M or B"  # the second is the unit of 1.2K beside 3M
DURATION = (
    r"^(?P<minus>-)?(?:(?P<days>\d+) days?,? ?\+?)?"
    r"(?:(?P<hours>\d+):(?P<minutes>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))?)?$"
)
PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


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


def as_cells(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Numbers, timestamps, durations and nested values keep their type. All else becomes text."""
    if pa.types.is_dictionary(cells.type):
        values = cells.type.value_type  # Polars' string views cannot be gathered
        values = TEXT if str(values) == "string_view" else values
        cells = cells.cast(pa.dictionary(cells.type.index_type, values)).cast(values)
    if pa.types.is_nested(getattr(cells.type, "storage_type", TEXT)):  # such as a tensor
        cells = cells.cast(cells.type.storage_type)
    if pa.types.is_float16(cells.type):  # pyarrow 18 has few kernels for it
        cells = cells.cast(pa.float32())
    if not any(is_kept(cells.type) for is_kept in KEPT_TYPES):
        try:
            cells = stripped(cells.cast(TEXT))
        except pa.ArrowException:  # bytes, such as an image: a struct gets it left out
            return pa.repeat(pa.scalar({"bytes": None}), len(cells))
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def as_text(cells: pa.Array) -> pa.Array:
    """Converts to text without nulls. A nested value becomes an ellipsis."""
    if pa.types.is_nested(cells.type):
        cells = pc.if_else(cells.is_valid(), "…", "")
    if pa.types.is_decimal(cells.type):  # 1.50 is the category 1.5
        cells = cells.cast(pa.float64())
    return cells.cast(TEXT).fill_null("")


def is_list(kind: pa.DataType) -> bool:
    return any(is_kind(kind) for is_kind in LIST_TYPES)


def as_column(cells: Sequence[str | float | None]) -> pa.Array:
    """Converts a sheet's cells to one array: text if any cell is text, otherwise numbers."""
    values = [None if cell == "" else cell for cell in cells]
    if any(isinstance(value, str) for value in values):
        texts = [v if v is None or isinstance(v, str) else number_text(v) for v in values]
        return stripped(pa.array(texts, TEXT))
    if all(v is None or (isinstance(v, int) and abs(v) < 2**63) for v in values):
        return pa.array(values, pa.int64())
    return pa.array([None if value is None else float(value) for value in values], pa.float64())


def number_text(number: float) -> str:
    """Writes 1.234 as 1.2340, so that its point cannot be read as a thousands separator."""
    text = str(number).removesuffix(".0")
    return f"{text}0" if re.match(AMBIGUOUS["point"], text) else text


def stripped(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(cells.fill_null(""))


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
    if pa.types.is_temporal(cells.type):  # a duration is then a count of its unit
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


def find_decimal_mark(
    blocks: Iterable["Block"],
    separator: str | None,
    default: str | None = None,
    tell: Callable[[str], None] = log.warning,
) -> str:
    """Point or comma, by a majority of the unambiguous cells in the first block that has any."""
    ambiguous = None
    for block in blocks:
        votes: Counter[str] = Counter()
        undecided: dict[str, str] = {}  # per mark, a cell from a column that casts no vote
        for name, cells in block.columns.items():
            if cells.type != TEXT or not matches(cells, "[.,]").any():
                continue
            point, comma = (matches(cells, PATTERNS[mark]) for mark in ("point", "comma"))
            if 2 * (point | comma).sum() < matches(cells, ".").sum():
                continue  # a column of text
            votes.update(point=int((point & ~comma).sum()), comma=int((comma & ~point).sum()))
            for mark, pattern in AMBIGUOUS.items():
                if (point == comma).all() and (mask := matches(cells, pattern)).any():
                    undecided.setdefault(mark, block.describe_cell(name, mask))
                    if mark == "comma" or may_be_thousands_points(cells, separator):
                        ambiguous = ambiguous or block.describe_cell(name, mask)
        if votes.total():
            mark = "comma" if votes["comma"] > votes["point"] else "point"
            if cell := undecided.get(OTHER_MARK[mark]):
                if mark == "comma" and separator == ",":  # "1,2" could be a list
                    raise InputError(f"{cell}, while others hold commas: {DECIMAL_ADVICE}")
                tell(f"{cell}, read as thousands, since others have a decimal {mark}")
            return mark
    if ambiguous and not default:
        raise InputError(f"{ambiguous}, which may be a fraction or thousands: {DECIMAL_ADVICE}")
    return default or "point"


def may_be_thousands_points(cells: pa.Array, separator: str | None) -> bool:
    """True in a semicolon file, or if 7.730 occurs beside 950 and not beside 950.000."""
    is_uneven = matches(cells, r"\.[0-9]{2}0$").any() and matches(cells, "^[1-9][0-9]+$").any()
    return separator == ";" or bool(is_uneven)


def common_unit(cells: pa.Array) -> str | None:
    """The unit of cells such as $1,200 or 12 kg, if most have it and none has another.

    With a currency, or beside each other, K, M and B are no units but multiples.
    """
    found = pc.extract_regex(cells, AMOUNT).drop_null()
    before, after = found.flatten()
    multiples = after.filter(matches(after, f"^(?i:{MULTIPLE})$"))
    if len(multiples) and len(multiples) == matches(after, ".").sum():
        if matches(before, ".").any():
            after = pa.repeat(pa.scalar("", TEXT), len(after))
        elif len(multiples.unique()) > 1 and not matches(multiples, "^m$").any():  # km and m?
            return MULTIPLES if len(found) >= 0.8 * len(cells) else None
    units = pc.binary_join_element_wise(before, after, pa.scalar("", TEXT))
    units = units.filter(pc.not_equal(units, ""))
    is_common = len(units.unique()) == 1 and len(units) >= 0.8 * len(cells)
    return units[0].as_py() if is_common else None


def has_multiples(unit: str) -> bool:
    return unit == MULTIPLES or unicodedata.category(unit[-1]) == "Sc"


def without_unit(cells: pa.Array, unit: str) -> pa.Array:
    """Also without a multiple."""
    escaped = re.sub(r"([^\w\s\x80-\U0010ffff])", r"\\\1", unit)
    pattern = rf"^([+\-−]?){escaped}\pZ*|\pZ*{escaped}$"
    cells = pc.replace_substring_regex(cells, pattern, r"\1")
    if has_multiples(unit):
        return pc.replace_substring_regex(cells, rf"([0-9])\pZ*(?i:{MULTIPLE})$", r"\1")
    return cells


def parse_amounts(cells: pa.Array, unit: str, decimal: str) -> Parsed:
    values, is_bad = parse_numbers(
        without_unit(cells, unit) if cells.type == TEXT else cells, decimal
    )
    if cells.type == TEXT and has_multiples(unit):
        for names, factor in FACTORS.items():
            values = np.where(matches(cells, rf"[0-9]\pZ*(?i:{names})$"), values * factor, values)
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
    """Splits text such as [0.1, 0.2] or [0.1 0.2] into lists. Other text becomes null."""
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
