"""The rows of a CSV or TSV file, whatever its separator and encoding."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

from sgai._utils.errors import InputError
from sgai.data.files.skipping import Skipped
from sgai.data.files.tables.encoding import ENCODING_ADVICE, TextFile

# A tie goes to the earlier one, because commas also occur inside numbers.
SEPARATORS = "\t;|,"
SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
SEPARATOR_NAMES |= {"bar": "|", "pipe": "|"}
SAMPLED_LINES = 60


class TextRows(TextFile):
    def __init__(
        self, path: Path, sep: str | None, encoding: str | None, skipped: Skipped | None = None
    ) -> None:
        super().__init__(path, encoding)
        self.skipped = skipped or Skipped("rows")
        with closing(self.lines()) as all_lines:
            lines = list(islice(filter(str.strip, all_lines), SAMPLED_LINES))
        if any("\0" in line for line in lines):
            raise InputError(
                f"{path} is not a text file: save it as CSV, TSV, Parquet or xlsx, "
                f"or {ENCODING_ADVICE}"
            )
        declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None  # Excel's hint
        is_guessed = not (sep or declared)
        sep = sep or (declared[1] if declared else likeliest_separator(lines))
        self.separator = SEPARATOR_NAMES.get(sep, sep)
        self.separator_advice = (
            f". If the separator is not {self.separator!r}, set sep (data.sep in training)"
        )
        # A title such as "Iris" data is not valid CSV, and would be reported as a misplaced quote.
        is_title = len(lines) > 1 and self.separator in lines[1] and self.separator not in lines[0]
        if is_guessed and is_title and (other := rival_separator(lines)):
            raise InputError(
                f"{path} has no {self.separator!r} in its first line, and {other!r} equally often "
                "in all: set sep (data.sep in training)"
            )
        has_odd_quote = is_title and re.fullmatch(r'"[^"]*"[^"]*\w[^"]*', lines[0])
        self.preamble = lines[0] if declared or has_odd_quote else None

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with the number of its first line."""
        unread = ("\n" if text == self.preamble else text for text in self.lines())
        number, again = 1, iter(list[str]())
        while True:
            taken: list[str] = []  # the lines of the current row
            # pyarrow's reader refuses rows of uneven width, such as titles. Without `strict`, a
            # stray quote would swallow the rows after it.
            lines = recorded(chain(again, unread), taken)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
            try:
                for cells in reader:
                    yield number, cells
                    number += len(taken)
                    taken.clear()
                return
            except csv.Error as error:
                fault = f"{self.path}, row {number}: a quote is misplaced or never closed ({error})"
                self.skipped.add([number], fault, self.separator_advice)
                number, again = number + 1, iter([*taken[1:], *again])


def recorded(lines: Iterable[str], record: list[str]) -> Iterator[str]:
    for line in lines:
        record.append(line)
        yield line


def rival_separator(lines: list[str]) -> str | None:
    """An unusual separator, which leaves decimal commas to split all rows but the header."""
    counts = {mark: {line.count(mark) for line in lines} for mark in ":~^#"}
    return next(
        (mark for mark, found in counts.items() if len(found) == 1 and min(found) > 2), None
    )


def likeliest_separator(lines: list[str]) -> str:
    """The separator that gives the most rows the same number of cells."""
    # DuckDB and csv.Sniffer misjudge 1,5;2,5, and CleverCSV misjudges files of a few rows.

    def agreeing_rows(separator: str, start: str = "") -> int:
        text = [*(start + line for line in lines[:1]), *lines[1:]]
        rows = csv.reader(text, delimiter=separator, skipinitialspace=True)
        try:
            widths = Counter(map(len, rows))
        except csv.Error:  # a whole line as one cell can exceed the csv module's size limit
            return 0
        count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
        return count if width > 1 else 0

    best = max(SEPARATORS, key=agreeing_rows)
    if agreeing_rows(best) < agreeing_rows(" ") == len(lines) > 1:
        return " "
    # R's write.table gives the row names no heading, so its first line has a cell fewer.
    is_short = agreeing_rows(" ", "name ") == len(lines) > 1 and " " in lines[0].strip()
    if is_short and agreeing_rows(best) < len(lines) - 1:
        return " "
    return best if agreeing_rows(best) else ";"
