"""Whether a table's numbers have a decimal point or a decimal comma."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable

import pyarrow as pa

from sgai._utils.errors import InputError
from sgai.data.files.tables.block import TEXT, Block
from sgai.data.files.tables.numbers import AMBIGUOUS, PATTERNS, matches

log = logging.getLogger(__name__)

OTHER = {"point": "comma", "comma": "point"}
ADVICE = "set decimal (data.decimal in training) to point or comma"


def find_decimal_mark(
    blocks: Iterable[Block],
    separator: str | None,
    default: str | None = None,
    tell: Callable[[str], None] = log.warning,
) -> str:
    """Votes with the cells that parse under only one mark, in the first block that has any."""
    ambiguous_cell = None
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
                        ambiguous_cell = ambiguous_cell or block.describe_cell(name, mask)
        if votes.total():
            mark = "comma" if votes["comma"] > votes["point"] else "point"
            if cell := undecided.get(OTHER[mark]):
                if mark == "comma" and separator == ",":  # "1,2" could be a list
                    raise InputError(f"{cell}, while others hold commas: {ADVICE}")
                tell(f"{cell}, read as thousands, since others have a decimal {mark}")
            return mark
    if ambiguous_cell and not default:
        raise InputError(f"{ambiguous_cell}, which may be a fraction or thousands: {ADVICE}")
    return default or "point"


def may_be_thousands_points(cells: pa.Array, separator: str | None) -> bool:
    """True in a semicolon file, or if 7.730 occurs with 950: a fraction would be 950.000."""
    is_uneven = matches(cells, r"\.[0-9]{2}0$").any() and matches(cells, "^[1-9][0-9]+$").any()
    return separator == ";" or bool(is_uneven)
