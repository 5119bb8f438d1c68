"""A text file's lines, in its detected encoding."""

import io
import json
import logging
import math
from collections.abc import Generator, Iterator
from itertools import islice
from pathlib import Path
from typing import IO

from charset_normalizer import from_bytes

from sgai._utils.errors import InputError
from sgai.data.files.limits import LONGEST_LINE, require_within_limit
from sgai.data.files.packed import open_bytes

log = logging.getLogger(__name__)

BLOCK_BYTES, SAMPLED_BLOCKS = 1 << 16, 16
# Keyed by the Unicode form of the first four bytes; any other form is its own only candidate.
# Offered all forms at once, charset-normalizer reads some short Windows-1252 files as UTF-16.
CANDIDATES = {"utf-8": ["utf_8", "cp1252"], "utf-8-sig": ["utf_8"]}
ENCODING_ADVICE = "set encoding (data.encoding in training) to the file's encoding, such as cp1250"


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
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
    """UTF-8, UTF-16, UTF-32 or Windows-1252, judged from the start and the first non-ASCII text."""
    with open_bytes(path) as file:
        blocks = byte_blocks(file, path)
        sample = next(blocks)
        sample += b"".join(islice((b for b in blocks if not b.isascii()), SAMPLED_BLOCKS))
    form = json.detect_encoding(sample)
    match = from_bytes(
        sample,
        cp_isolation=CANDIDATES.get(form, [form]),
        preemptive_behaviour=False,  # a cell that says "encoding=cp1252" declares nothing
        # The scores are made for prose, and reject or misread tables with symbols such as µ or ².
        # Scoring a single byte, with no threshold, leaves only the test that the sample decodes.
        steps=1,
        chunk_size=1,
        threshold=math.inf,
    ).best()
    if match is None:
        raise InputError(
            f"{path} is cut off, or is not text in UTF-8, UTF-16 or Windows-1252: {ENCODING_ADVICE}"
        )
    if match.encoding == "cp1252":
        log.warning(
            "%s is not UTF-8, so it is read as Windows-1252; if that is wrong, %s",
            path.name,
            ENCODING_ADVICE,
        )
    return match.encoding


def byte_blocks(file: IO[bytes], path: Path) -> Iterator[bytes]:
    """Each ends in two ASCII bytes at a multiple of four, which splits no UTF character.

    A small archive can unpack to any size, so the limits are checked on the way.
    """
    held: list[bytes] = []
    n_lines = line_bytes = 0
    while read := file.read(BLOCK_BYTES):
        n_lines += (n_ends := read.count(b"\n") or read.count(b"\r"))
        line_bytes = 0 if n_ends else line_bytes + len(read)
        if line_bytes > 4 * LONGEST_LINE:  # a character has up to four bytes
            raise line_too_long(path)
        require_within_limit("rows", n_lines - 1, path)
        ends = range(len(read) // 4 * 4, 0, -4)
        end = next((end for end in ends if read[end - 2 : end].isascii()), 0)
        if end and len(read) == BLOCK_BYTES:
            yield b"".join([*held, read[:end]])
            held, read = [], read[end:]
        held.append(read)
    yield b"".join(held)


def line_too_long(path: Path) -> InputError:
    return InputError(
        f"{path} has a line of {LONGEST_LINE:,} characters or more, which is too long for a row: "
        "is it a table?"
    )
