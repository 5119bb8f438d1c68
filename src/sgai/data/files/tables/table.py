"""A table of any format as named columns."""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from sgai._utils.errors import InputError
from sgai.data.files.limits import require_within_limit
from sgai.data.files.skipping import Skipped
from sgai.data.files.tables.block import Block

BLOCK_ROWS = 1024


class Table(ABC):
    path: Path | str
    names: list[str]
    skipped: Skipped
    # What the file itself declares.
    categorical_names: Collection[str] = ()
    index_names: Collection[str] = ()
    has_header = True
    separator: str | None = None
    separator_advice = ""  # ends each error that a wrong separator could cause
    # Rows of nothing but gaps get a prediction, but have no label to learn from.
    keeps_empty_rows = False
    empty_rows: Collection[int] = ()  # their numbers, once they are read
    unlabelled: tuple[str, int] | None = None  # the first placeholder label read, and their number
    order_advice = "set date_order (data.date_order in training) to dmy, mdy or ymd"

    @abstractmethod
    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        """The named columns, a block of rows at a time."""

    @abstractmethod
    def whole(self, names: Sequence[str]) -> Block:
        """The named columns with all their rows, for planning one column after another."""

    @abstractmethod
    def blocks_again(self, whole: Block) -> Iterator[Block]:
        """The rows of `whole`, in the way that is cheapest for this format."""

    def refuse_cells(self, rows: list[int], fault: str) -> None:
        """Raises an error, unless rows with unreadable cells may be skipped."""
        advice = ": fix the cell, or add the column to data.categorical or data.ignore in training"
        self.skipped.add(rows, fault, advice)

    def require(self, name: str | int, key: str) -> str:
        """The column that the user gave under `key`: by name, or by number from 1."""
        if found := self.find(str(name)):
            return found
        if isinstance(name, int) and 1 <= abs(name) <= len(self.names):
            return self.names[name - 1 if name > 0 else name]
        raise InputError(f"{key}: {self.path} has no column {name!r}; it has {self.listing()}")

    def require_to_keep(self, name: str | int) -> str:
        """A name that `blocks` takes, for a column to copy to the predictions."""
        return self.require(name, "keep")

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

    @cached_property
    def leading_unnamed(self) -> set[str]:
        """The columns before a header's first name, where R and pandas write their row names."""
        # pandas calls such a column "Unnamed: 0" when it reads the table, and saves it so again.
        is_named = [
            n != unnamed(i) and not n.startswith("Unnamed: ") for i, n in enumerate(self.names)
        ]
        return set(self.names[: is_named.index(True)] if any(is_named) else ())

    def listing(self) -> str:
        """The column names, for the end of an error message."""
        return listed(self.names) + self.separator_advice


def listed(names: Sequence[str], limit: int = 12) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + more


def clean_name(name: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def name_key(name: str) -> str:
    """Equal for names that differ only in case or spacing."""
    return clean_name(name).casefold()


def unnamed(index: int) -> str:
    return f"column {index + 1}"
