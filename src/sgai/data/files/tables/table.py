"""A table of any format as named columns."""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from sgai._utils.errors import InputError
from sgai.data.files.limits import require_within_limit
from sgai.data.files.tables.block import Block

BLOCK_ROWS = 1024


class Table(ABC):
    path: Path
    names: list[str]
    has_header = True
    separator: str | None = None
    separator_advice = ""  # ends each error that a wrong separator could cause
    first_empty_row: int | None = None  # the first row of empty cells that has data below it

    @abstractmethod
    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        """The named columns, a block of rows at a time."""

    @abstractmethod
    def whole(self, names: Sequence[str]) -> Block:
        """The named columns with all their rows, for planning one column after another."""

    @abstractmethod
    def blocks_again(self, whole: Block) -> Iterator[Block]:
        """The rows of `whole`, in the way that is cheapest for this format."""

    def find(self, name: str) -> str | None:
        """The column of this name, or else the only one that differs in case or spacing alone."""
        similar = self.names_by_key.get(name_key(name), [])
        return name if name in similar else similar[0] if len(similar) == 1 else None

    def name_columns(self, header: Iterable[Any]) -> None:
        self.names = [clean_name(cell) or unnamed(i) for i, cell in enumerate(header)]
        require_within_limit("features", len(self.names) - 1, self.path)
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InputError(f"{self.path} has several columns named {repeated[0]!r}: rename them")
        self.names_by_key: dict[str, list[str]] = defaultdict(list)
        for name in self.names:
            self.names_by_key[name_key(name)].append(name)

    def listing(self) -> str:
        """The column names, for the end of an error message."""
        more = ", …" if len(self.names) > 12 else ""
        return ", ".join(map(repr, self.names[:12])) + more + self.separator_advice


def clean_name(name: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def name_key(name: str) -> str:
    """Equal for names that differ only in case or spacing."""
    return clean_name(name).casefold()


def unnamed(index: int) -> str:
    return f"column {index + 1}"
