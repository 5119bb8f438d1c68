"""The lines and rows of a CSV or TSV file, whatever its separator and encoding."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice, pairwise
from pathlib import Path

import chardet

from sgai._utils.errors import InputError
from sgai.data.archives import open_bytes
from sgai.data.limits import LONGEST_LINE, Skipped, require_within_limit
from sgai.data.tables.cells import looks_like_number

log = logging.getLogger(__name__)

SAMPLED_BYTES = 1 << 23
# Offered every code page, a detector misreads tables with few accents, such as one µ in a header.
ENCODINGS = [
    *("ascii", "cp1252", "utf-8", "utf-8-sig"),
    *(f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")),
]
ENCODING_ADVICE = "set encoding (data.encoding in training) to the file's encoding, such as cp1250"

# A tie goes to the earlier one, because commas also occur inside numbers.
SEPARATORS = "\t;|,"
SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
SEPARATOR_NAMES |= {"bar": "|", "pipe": "|"}
SAMPLED_LINES, SAMPLED_CHARACTERS = 60, 2**22


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        require_line_limits(path)
        self.path, self.encoding = path, encoding or detect_encoding(path)

    def lines(self) -> Generator[str, None, None]:
        """The decoded lines, without a byte order mark."""
        with open_bytes(self.path) as content:
            try:
                with io.TextIOWrapper(content, self.encoding, newline="") as file:
                    line = file.readline(LONGEST_LINE + 1).removeprefix("\ufeff")
                    while line:
                        if len(line) >= LONGEST_LINE:
                            raise line_too_long(self.path)
                        yield line
                        line = file.readline(LONGEST_LINE)
            except LookupError as error:
                raise InputError(
                    f"unknown encoding {self.encoding!r}: {ENCODING_ADVICE}"
                ) from error
            except UnicodeError as error:
                raise InputError(
                    f"{self.path} is cut off, or is not {self.encoding} text: {ENCODING_ADVICE}"
                ) from error


def detect_encoding(path: Path) -> str:
    with open_bytes(path) as file:
        start = file.read(SAMPLED_BYTES)
    found = chardet.detect(start, max_bytes=SAMPLED_BYTES, include_encodings=ENCODINGS)["encoding"]
    if found == "Windows-1252":
        log.warning(
            "%s is not UTF-8, so it is read as Windows-1252; if that is wrong, %s",
            *(path.name, ENCODING_ADVICE),
        )
    return "utf-8" if found in (None, "ascii") else found


def require_line_limits(path: Path) -> None:
    """A small archive can unpack to any size, and bytes are counted faster than rows are parsed."""
    n_lines = line_bytes = 0
    with open_bytes(path) as file:
        while block := file.read(1 << 16):
            n_lines += (n_ends := block.count(b"\n") or block.count(b"\r"))
            line_bytes = 0 if n_ends else line_bytes + len(block)
            if line_bytes > 4 * LONGEST_LINE:  # a character has up to four bytes
                raise line_too_long(path)
            require_within_limit("rows", n_lines - 1, path)


def line_too_long(path: Path) -> InputError:
    return InputError(
        f"{path} has a line of {LONGEST_LINE:,} characters or more, which is too long for a row: "
        "is it a table?"
    )


class TextRows(TextFile):
    def __init__(
        self, path: Path, sep: str | None, encoding: str | None, skipped: Skipped | None = None
    ) -> None:
        super().__init__(path, encoding)
        self.skipped = skipped or Skipped("rows")
        with closing(self.lines()) as all_lines:
            lines = sampled(all_lines)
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
        if is_guessed and is_title and (other := unusual_separator(lines)):
            raise InputError(
                f"{path} has no {self.separator!r} in its first line, and {other!r} equally often "
                "in all: set sep (data.sep in training)"
            )
        has_odd_quote = is_title and re.fullmatch(r'"[^"]*"[^"]*\w[^"]*', lines[0])
        self.preamble = lines[0] if declared or has_odd_quote else None

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with the number of its first line."""
        unread = ("\n" if text == self.preamble else text for text in self.lines())
        number, width, again = 1, 0, iter(list[str]())
        while True:
            taken: list[str] = []  # the lines of the current row
            # pyarrow's reader refuses rows of uneven width, such as titles. Without `strict`, a
            # stray quote would swallow the rows after it.
            lines = recorded(chain(again, unread), taken)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
            try:
                for cells in reader:
                    is_odd = len(taken) > 1 or len(cells) < width
                    if is_odd and self.has_literal_quotes(taken, width):
                        break
                    yield number, cells
                    number, width = number + len(taken), len(cells) or width
                    taken.clear()
                else:
                    return
                yield number, self.split(taken[0])
            except csv.Error as error:
                if self.separator == "\t" and self.has_literal_quotes(taken[:1], width):
                    yield number, self.split(taken[0])
                else:
                    fault = f"a quote is misplaced or never closed ({error})"
                    self.skipped.add(
                        [number], f"{self.path}, row {number}: {fault}", self.separator_advice
                    )
            number, again = number + 1, iter([*taken[1:], *again])

    def split(self, line: str) -> list[str]:
        return line.rstrip("\r\n").split(self.separator)

    def has_literal_quotes(self, lines: list[str], width: int) -> bool:
        """Whether the quotes in these lines are plain text, since each line is a row of `width`.

        Most TSV files have no quoting. In a CSV, the lines must also share two columns of numbers,
        or one that counts them.
        """
        rows = [self.split(line) for line in lines if line.strip("\r\n")]
        if not rows or len(rows[0]) < 2 or any(len(row) != (width or len(rows[0])) for row in rows):
            return False
        if len(rows) == 1:
            return self.separator == "\t" and len(lines) == 1
        numeric = [c for c in zip(*rows, strict=True) if all(map(looks_like_number, c))]
        return self.separator == "\t" or len(numeric) > 1 or any(map(counts_up, numeric))


def counts_up(cells: Sequence[str]) -> bool:
    are_ids = len(cells) > 2 and all(re.fullmatch("[0-9]{1,18}", cell) for cell in cells)
    return are_ids and all(int(b) == int(a) + 1 for a, b in pairwise(cells))


def sampled(lines: Iterable[str]) -> list[str]:
    """The first lines that are not blank, and fewer of them if they are very long."""
    sample, size = [], 0
    for line in islice(filter(str.strip, lines), SAMPLED_LINES):
        sample.append(line)
        if (size := size + len(line)) > SAMPLED_CHARACTERS and len(sample) > 2:
            break
    return sample


def recorded(lines: Iterable[str], record: list[str]) -> Iterator[str]:
    for line in lines:
        record.append(line)
        yield line


def unusual_separator(lines: list[str]) -> str | None:
    """A rare separator that occurs equally often in every line, if there is one."""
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
        if separator == "\t":  # its quotes may be part of the text
            widths |= Counter(line.count("\t") + 1 for line in text)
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
