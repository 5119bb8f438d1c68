"""Whether a table's numbers have a decimal point or a decimal comma."""

from collections import Counter
from collections.abc import Iterable

from sgai.data.tables.block import TEXT, Block
from sgai.data.tables.numbers import AMBIGUOUS, PATTERNS, matches
from sgai.errors import InputError


def find_decimal_mark(blocks: Iterable[Block], separator: str | None) -> str:
    """By the cells that are numbers under one mark only. Reads no further than it must."""
    doubt = None
    # Semicolons come with decimal commas, so only there may 1.234 be a thousand.
    doubtful = "|".join(AMBIGUOUS.values()) if separator == ";" else AMBIGUOUS["comma"]
    for block in blocks:
        votes: Counter[str] = Counter()
        for name, cells in block.columns.items():
            if cells.type != TEXT or not matches(cells, "[.,]").any():
                continue
            point, comma = (matches(cells, PATTERNS[mark]) for mark in ("point", "comma"))
            if 2 * (point | comma).sum() < matches(cells, ".").sum():
                continue  # a column of text
            votes.update(point=int((point & ~comma).sum()), comma=int((comma & ~point).sum()))
            if doubt is None and (among := matches(cells, doubtful)).any():
                doubt = block.quote(name, among)
        if votes.total():
            return "comma" if votes["comma"] > votes["point"] else "point"
    if doubt:
        raise InputError(
            f"{doubt}, which may be a fraction or thousands: set the key decimal (data.decimal "
            "in training) to point or comma"
        )
    return "point"
