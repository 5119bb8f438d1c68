"""Whether a table's numbers have a decimal point or a decimal comma."""

import logging
from collections import Counter
from collections.abc import Iterable

import pyarrow as pa

from sgai._utils.errors import InputError
from sgai.data.files.tables.block import TEXT, Block
from sgai.data.files.tables.numbers import AMBIGUOUS, PATTERNS, matches

log = logging.getLogger(__name__)

OTHER = {"point": "comma", "comma": "point"}
ADVICE = "set the key decimal (data.decimal in training) to point or comma"


def find_decimal_mark(
    blocks: Iterable[Block], separator: str | None, usual: str | None = None
) -> str:
    """By the cells that are numbers under one mark only, else `usual`. Stops when it knows."""
    doubt = None
    for block in blocks:
        votes: Counter[str] = Counter()
        undecided: dict[str, str] = {}  # by mark, a cell in a column with no evidence of its own
        for name, cells in block.columns.items():
            if cells.type != TEXT or not matches(cells, "[.,]").any():
                continue
            point, comma = (matches(cells, PATTERNS[mark]) for mark in ("point", "comma"))
            if 2 * (point | comma).sum() < matches(cells, ".").sum():
                continue  # a column of text
            votes.update(point=int((point & ~comma).sum()), comma=int((comma & ~point).sum()))
            for mark, pattern in AMBIGUOUS.items():
                if (point == comma).all() and (among := matches(cells, pattern)).any():
                    undecided.setdefault(mark, block.quote(name, among))
                    if mark == "comma" or points_may_group(cells, separator):
                        doubt = doubt or block.quote(name, among)
        if votes.total():
            mark = "comma" if votes["comma"] > votes["point"] else "point"
            if cell := undecided.get(OTHER[mark]):
                if mark == "comma" and separator == ",":  # "1,2" may as well be a list
                    raise InputError(f"{cell}, while others hold commas: {ADVICE}")
                log.warning("%s, read as thousands, since others have a decimal %s", cell, mark)
            return mark
    if doubt and not usual:
        raise InputError(f"{doubt}, which may be a fraction or thousands: {ADVICE}")
    return usual or "point"


def points_may_group(cells: pa.Array, separator: str | None) -> bool:
    """Semicolons come with decimal commas. And who writes a fraction as 7.730 writes 950.000."""
    is_uneven = matches(cells, r"\.[0-9]{2}0$").any() and matches(cells, "^[1-9][0-9]+$").any()
    return separator == ";" or bool(is_uneven)
