"""The rows of a CSV or TSV file, whatever its separator and encoding."""

import csv
import json
import logging
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from sgai._utils.errors import InputError

log = logging.getLogger(__name__)

# A tie goes to the earlier one: commas also stand inside numbers.
SEPARATORS = "\t;|,"
SAMPLED_LINES = 60


class TextRows:
    def __init__(self, path: Path) -> None:
        self.path, self.encoding = path, encoding_of(path)
        with path.open(encoding=self.encoding, newline="") as file:
            lines = list(islice(filter(str.strip, file), SAMPLED_LINES))
        if any("\0" in line for line in lines):
            raise InputError(f"{path} is no text file: save it as CSV, TSV, Parquet or xlsx")
        declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None  # Excel's hint
        self.separator = declared[1] if declared else likeliest_separator(lines)
        # A title such as "Iris" data is no CSV, and would pass for a misplaced quote.
        is_title = len(lines) > 1 and self.separator in lines[1] and self.separator not in lines[0]
        has_odd_quote = is_title and re.fullmatch(r'"[^"]*"[^"]*\w[^"]*', lines[0])
        self.preamble = lines[0] if declared or has_odd_quote else None

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with the number of its first line."""
        with self.path.open(encoding=self.encoding, newline="") as file:
            # Strict, or a stray quote would swallow the rows after it.
            lines = ("\n" if text == self.preamble else text for text in file)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
            line = 1
            try:
                for cells in reader:
                    yield line, cells
                    line = reader.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"{self.path}, row {line}: a quote is misplaced or never closed ({error})"
                ) from error


def encoding_of(path: Path) -> str:
    with path.open("rb") as file:
        marked = json.detect_encoding(file.read(4))  # UTF-8, 16 or 32, with a BOM or without
    for encoding in (marked, "cp1252") if marked == "utf-8" else (marked,):
        try:
            with path.open(encoding=encoding) as text:
                while text.read(1 << 20):
                    pass
        except UnicodeError:
            continue
        if encoding != marked:
            log.warning("%s is not UTF-8, so it is read as Windows-1252", path.name)
        return encoding
    raise InputError(f"{path} is cut off, or no text in UTF-8, UTF-16 or Windows-1252")


def likeliest_separator(lines: list[str]) -> str:
    """The one that gives most rows one width. csv.Sniffer is misled by titles and by 1,5;2,5."""

    def agreeing_rows(separator: str) -> int:
        try:
            widths = Counter(
                map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True))
            )
        except csv.Error:  # a whole line as one cell can pass the module's size limit
            return 0
        count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
        return count if width > 1 else 0

    best = max(SEPARATORS, key=agreeing_rows)
    if agreeing_rows(best) < agreeing_rows(" ") == len(lines) > 1:
        return " "
    return best if agreeing_rows(best) else ";"
