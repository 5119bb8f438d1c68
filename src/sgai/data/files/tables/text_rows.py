"""The rows of a CSV or TSV file, whatever its separator and encoding."""

import csv
import re
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from sgai._utils.errors import InputError
from sgai.data.files.tables.encoding import ENCODING_ADVICE, detect_encoding

# A tie goes to the earlier one, because commas also occur inside numbers.
SEPARATORS = "\t;|,"
SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
SEPARATOR_NAMES |= {"bar": "|", "pipe": "|"}
SAMPLED_LINES = 60


class TextRows:
    def __init__(self, path: Path, sep: str | None, encoding: str | None) -> None:
        self.path, self.encoding = path, encoding or detect_encoding(path)
        with closing(self.lines()) as all_lines:
            lines = list(islice(filter(str.strip, all_lines), SAMPLED_LINES))
        if any("\0" in line for line in lines):
            raise InputError(
                f"{path} is not a text file: save it as CSV, TSV, Parquet or xlsx, "
                f"or {ENCODING_ADVICE}"
            )
        declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None  # Excel's hint
        sep = sep or (declared[1] if declared else likeliest_separator(lines))
        self.separator = SEPARATOR_NAMES.get(sep, sep)
        self.separator_advice = (
            f". If the separator is not {self.separator!r}, set sep (data.sep in training)"
        )
        # A title such as "Iris" data is not valid CSV, and would be reported as a misplaced quote.
        is_title = len(lines) > 1 and self.separator in lines[1] and self.separator not in lines[0]
        has_odd_quote = is_title and re.fullmatch(r'"[^"]*"[^"]*\w[^"]*', lines[0])
        self.preamble = lines[0] if declared or has_odd_quote else None

    def lines(self) -> Generator[str, None, None]:
        """The decoded lines, without a byte order mark."""
        try:
            with self.path.open(encoding=self.encoding, newline="") as file:
                yield file.readline().removeprefix("\ufeff")
                yield from file
        except LookupError as error:
            raise InputError(f"unknown encoding {self.encoding!r}: {ENCODING_ADVICE}") from error
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is cut off, or is not {self.encoding} text: {ENCODING_ADVICE}"
            ) from error

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with the number of its first line."""
        lines = ("\n" if text == self.preamble else text for text in self.lines())
        # pyarrow's reader refuses rows of uneven width, such as titles. Without `strict`, a stray
        # quote would swallow the rows after it.
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self.path}, row {line}: a quote is misplaced or never closed ({error})"
                f"{self.separator_advice}"
            ) from error


def likeliest_separator(lines: list[str]) -> str:
    """The separator that gives the most rows the same number of cells."""
    # DuckDB and csv.Sniffer misjudge 1,5;2,5, and CleverCSV misjudges files of a few rows.

    def agreeing_rows(separator: str) -> int:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            widths = Counter(map(len, rows))
        except csv.Error:  # a whole line as one cell can exceed the csv module's size limit
            return 0
        count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
        return count if width > 1 else 0

    best = max(SEPARATORS, key=agreeing_rows)
    if agreeing_rows(best) < agreeing_rows(" ") == len(lines) > 1:
        return " "
    return best if agreeing_rows(best) else ";"
