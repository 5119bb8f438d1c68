"""Finds the row where a table starts, and whether that row is a header."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sgai.data.files.tables.numbers import MISSING, looks_like_number


class Start(NamedTuple):
    position: int
    is_header: bool


Row = dict[int, str]  # the non-empty cells, by column index


def find_start(
    rows: Mapping[int, Sequence[str]], known_names: Collection[str], known_values: Collection[str]
) -> Start | None:
    """The table's first row, or None if it is unclear whether that is a header.

    `rows` are keyed by row number, not blank, and stripped. `known_names` are in lower case
    and in order.
    """
    filled = [{i: cell for i, cell in enumerate(row) if cell} for row in rows.values()]
    if len(known_names) > 1 and [*filled[0].values()][: len(known_names)] == [*known_names]:
        return Start(0, True)  # even if they are 0, 1, 2, and recur as values
    follows_blank = [number - 1 not in rows for number in rows]
    stats = RowStatistics(filled, known_names)
    texts = [cell for cell in filled[0].values() if not looks_like_number(cell)]
    n_values = sum(cell in known_values and cell.casefold() not in known_names for cell in texts)
    if 2 * n_values >= len(texts) > 0:
        return Start(0, False)
    first_data = next((i for i, row in enumerate(filled) if stats.is_data(row)), None)
    if first_data is None:
        return find_start_without_numbers(filled, stats)

    above = [i for i in range(first_data) if stats.is_wide(filled[i])]
    for i in [*above, first_data]:
        if stats.has_known_names(filled[i]):
            return Start(i, True)
    if above:
        fullest = max(above, key=lambda i: (len(filled[i]), i > 0 and follows_blank[i]))
        return Start(fullest, bool(stats.in_numeric_columns(filled[fullest])))
    start = first_data
    while start and stats.is_sparse_data(filled[start - 1]):
        start -= 1
    numbers = list(filter(looks_like_number, stats.in_numeric_columns(filled[start])))
    # pandas names its columns 0, 1, 2, and an appended Series 0 again.
    counted = numbers[:-1] if numbers[-1:] == ["0"] else numbers
    return Start(start, len(counted) > 2 and counted == [str(i) for i in range(len(counted))])


def find_start_without_numbers(filled: list[Row], stats: "RowStatistics") -> Start | None:
    """In a table of only text, the header is a row whose cells do not recur below."""
    wide = [i for i, row in enumerate(filled) if stats.is_wide(row)] or [0]
    start = next((i for i in wide[:5] if stats.has_known_names(filled[i])), wide[0])
    n_recurring = sum(stats.counts[item] > 1 for item in filled[start].items())
    if stats.has_known_names(filled[start]) or n_recurring == 0:
        return Start(start, True)
    return Start(start, False) if 2 * n_recurring > len(filled[start]) else None


def lacks_first_name(header: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """True if each row begins with a name that the header leaves out, as R writes them."""
    if not rows or any(len(row) != len(header) + 1 for row in rows):
        return False
    names = {row[0] for row in rows}
    # Fractions are measurements, but R names a row that was drawn twice 7 and 7.1.
    n_fractions = sum(looks_like_number(name) and not name.isdigit() for name in names)
    is_named = len(names) == len(rows) > 2 * n_fractions
    beyond_names = max(i for i, cell in enumerate(header) if cell) + 1
    return is_named and any(row[beyond_names] for row in rows)  # or rows just end in a separator


class RowStatistics:
    """Which columns are used and which are numeric, judged from the second half of the rows."""

    def __init__(self, rows: list[Row], known_names: Collection[str]) -> None:
        cells = [item for row in rows[len(rows) // 2 :] for item in row.items()]
        used = Counter(i for i, cell in cells if cell.casefold() not in MISSING)
        numbers = Counter(i for i, cell in cells if looks_like_number(cell))
        self.width = len(used)
        self.numeric = {i for i in used if 2 * numbers[i] > used[i]}
        self.counts = Counter(item for row in rows for item in row.items())
        self.known_names = known_names

    def in_numeric_columns(self, row: Row) -> list[str]:
        return [c for i, c in row.items() if i in self.numeric and c.casefold() not in MISSING]

    def is_wide(self, row: Row) -> bool:
        return len(row) >= self.width or len(row) > max(self.width / 2, 1)

    def is_data(self, row: Row) -> bool:
        cells = self.in_numeric_columns(row)
        return self.is_wide(row) and 2 * sum(map(looks_like_number, cells)) > len(cells)

    def is_sparse_data(self, row: Row) -> bool:
        """True if each cell is a number or recurs in its column, unlike those of a title."""
        return all(looks_like_number(c) or self.counts[i, c] > 1 for i, c in row.items())

    def has_known_names(self, row: Row) -> bool:
        """Numeric names, such as wavelengths, count only if the whole row is known names."""
        known = [
            c for i, c in row.items() if c.casefold() in self.known_names and self.counts[i, c] == 1
        ]
        return len(known) == len(row) or not all(map(looks_like_number, known))
