"""A table of any format as named columns, which are read in blocks of rows."""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sgai._utils.errors import InputError
from sgai.data.limits import Skipped, require_within_limit
from sgai.data.tables.cells import TEXT, as_column, as_text, is_gap

BLOCK_ROWS = 1024


class LazyColumns(Mapping[str, pa.Array]):
    """Columns that are read when they are asked for."""

    def __init__(self, names: Iterable[str], read: Callable[[str], pa.Array]) -> None:
        self.names, self.read = dict.fromkeys(names), lru_cache(1)(read)

    def __getitem__(self, name: str) -> pa.Array:
        return self.read(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True)
class Block:
    """Each column is stripped text without nulls, or has a stored type that `as_cells` keeps."""

    path: Path | str
    row_numbers: np.ndarray  # as an editor or a spreadsheet shows them
    columns: Mapping[str, pa.Array]

    @classmethod
    def join(cls, blocks: Sequence["Block"]) -> "Block":
        columns = {}
        for name in blocks[0].columns:
            parts = [block.columns[name] for block in blocks]
            if len({part.type for part in parts}) > 1:
                columns[name] = as_column([cell for part in parts for cell in part.to_pylist()])
            else:
                columns[name] = pa.concat_arrays(parts)
        return cls(blocks[0].path, np.concatenate([b.row_numbers for b in blocks]), columns)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def without(self, names: set[str]) -> "Block":
        kept = [name for name in self.columns if name not in names]
        return replace(self, columns=LazyColumns(kept, self.columns.__getitem__))

    def rows(self, mask: np.ndarray) -> "Block":
        if mask.all():
            return self
        columns = LazyColumns(self.columns, lambda name: self.columns[name].filter(mask))
        return Block(self.path, self.row_numbers[mask], columns)

    def split(self, n_rows: int) -> Iterator["Block"]:
        for start in range(0, len(self), n_rows):
            rows = slice(start, start + n_rows)
            columns = {name: cells[rows] for name, cells in self.columns.items()}
            yield Block(self.path, self.row_numbers[rows], columns)

    def text(self, name: str) -> list[str]:
        spellings, indices = self.distinct(name)
        return [spellings[i] for i in indices]

    def distinct(self, name: str) -> tuple[list[str], np.ndarray]:
        """The column's distinct texts, and each row's index among them.

        They are normalised to NFC, as macOS and Windows encode é differently. Two may then match.
        """
        cells = as_text(self.plain(name)).dictionary_encode()
        spellings = [unicodedata.normalize("NFC", cell) for cell in cells.dictionary.to_pylist()]
        return spellings, cells.indices.to_numpy()

    def is_empty(self, names: Iterable[str]) -> np.ndarray:
        """The rows that have a gap in each of these columns."""
        is_empty = np.ones(len(self), bool)
        for name in names:
            if not is_empty.any():
                break
            is_empty &= is_gap(as_text(self.columns[name]), "nat")
        return is_empty

    def as_written(self, name: str) -> list[str]:
        if not pa.types.is_floating((cells := self.plain(name)).type):
            return cells.cast(TEXT).fill_null("").to_pylist()
        numbers = cells.to_numpy(zero_copy_only=False)  # Arrow would write a long id as 1.2e+10
        return ["" if np.isnan(n) else np.format_float_positional(n, trim="-") for n in numbers]

    def plain(self, name: str) -> pa.Array:
        if pa.types.is_nested((cells := self.columns[name]).type):
            raise InputError(f"{self.path}: column {name!r} holds neither numbers nor text")
        return cells

    def describe_cell(self, name: str, mask: np.ndarray) -> str:
        """The location and value of the first cell in `mask`, for an error message."""
        i = int(mask.argmax())
        cell = str(self.columns[name][i].as_py())[:40]
        return f"{self.path}, row {self.row_numbers[i]}: column {name!r} holds {cell!r}"


class Table(ABC):
    path: Path | str
    names: list[str]
    skipped: Skipped
    # What the file itself declares.
    categorical_names: Collection[str] = ()
    index_names: Collection[str] = ()
    has_header = True
    name_source = "header"  # or "short header" if it lacks the first name, or "arff"
    separator: str | None = None
    separator_advice = ""  # ends each error that a wrong separator could cause
    # Empty rows are kept in prediction, and dropped in training.
    keeps_empty_rows = False
    empty_rows: Collection[int] = ()  # their numbers, once they are read
    unlabelled: tuple[str, int] | None = None  # the first placeholder label, and their count
    has_one_source = True  # so that one row's date can tell the order of day and month in another
    order_advice = "set date_order (data.date_order in training) to dmy, mdy or ymd"

    @abstractmethod
    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        """The named columns, a block of rows at a time."""

    @abstractmethod
    def whole(self, names: Sequence[str]) -> Block:
        """The named columns with all their rows, which planning needs."""

    @abstractmethod
    def blocks_again(self, whole: Block) -> Iterator[Block]:
        """Iterates over the rows of `whole`, from memory or by reading the file again."""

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
        """The name of a column that the user wants copied to the predictions."""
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
