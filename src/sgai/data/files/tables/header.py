"""Where a table starts among a file's first rows, and whether with a header."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sgai.data.files.tables.numbers import MISSING, looks_like_number


class Start(NamedTuple):
    position: int
    is_header: bool


Row = dict[int, str]  # its filled cells, by column


def find_start(
    rows: Mapping[int, Sequence[str]], known_names: Collection[str], known_values: Collection[str]
) -> Start | None:
    """The table's first row, or None if it is unclear whether that is a header.

    `rows` are keyed by row number, not blank, and stripped. `known_names` are in lower case.
    """
    filled = [{i: cell for i, cell in enumerate(row) if cell} for row in rows.values()]
    follows_blank = [number - 1 not in rows for number in rows]
    survey = Survey(filled, known_names)
    texts = [cell for cell in filled[0].values() if not looks_like_number(cell)]
    n_values = sum(cell in known_values and cell.casefold() not in known_names for cell in texts)
    if 2 * n_values >= len(texts) > 0:
        return Start(0, False)
    first_data = next((i for i, row in enumerate(filled) if survey.is_data(row)), None)
    if first_data is None:
        return start_of_text(filled, survey)

    above = [i for i in range(first_data) if survey.is_wide(filled[i])]
    for i in [*above, first_data]:
        if survey.has_known_names(filled[i]):
            return Start(i, True)
    if above:
        fullest = max(above, key=lambda i: (len(filled[i]), i > 0 and follows_blank[i]))
        return Start(fullest, bool(survey.in_numeric_columns(filled[fullest])))
    start = first_data
    while start and survey.is_sparse_data(filled[start - 1]):
        start -= 1
    numbers = list(filter(looks_like_number, survey.in_numeric_columns(filled[start])))
    # pandas names its columns 0, 1, 2, and a Series that is joined to them 0 again.
    counted = numbers[:-1] if numbers[-1:] == ["0"] else numbers
    return Start(start, len(counted) > 2 and counted == [str(i) for i in range(len(counted))])


def start_of_text(filled: list[Row], survey: "Survey") -> Start | None:
    """With no numbers to go by, a header is a row whose cells do not come again."""
    wide = [i for i, row in enumerate(filled) if survey.is_wide(row)] or [0]
    start = next((i for i in wide[:5] if survey.has_known_names(filled[i])), wide[0])
    n_recurring = sum(survey.counts[item] > 1 for item in filled[start].items())
    if survey.has_known_names(filled[start]) or n_recurring == 0:
        return Start(start, True)
    return Start(start, False) if 2 * n_recurring > len(filled[start]) else None


class Survey:
    """The later half of the rows shows which columns are in use, and which hold numbers."""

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
        """Numbers, and text that comes again below: a title has neither."""
        return all(looks_like_number(c) or self.counts[i, c] > 1 for i, c in row.items())

    def has_known_names(self, row: Row) -> bool:
        """Names may be numbers too, such as wavelengths, but one number alone proves nothing."""
        known = [
            c for i, c in row.items() if c.casefold() in self.known_names and self.counts[i, c] == 1
        ]
        return len(known) == len(row) or not all(map(looks_like_number, known))
