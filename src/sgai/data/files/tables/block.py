"""A block of consecutive table rows, stored by column."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sgai._utils.errors import InputError
from sgai.data.files.tables.numbers import AMBIGUOUS, is_gap

TEXT = pa.large_string()
LIST_TYPES = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
KEPT_TYPES = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_decimal,
    pa.types.is_timestamp,
    pa.types.is_duration,
    pa.types.is_nested,
)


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
        """The column's texts, and each row's index among them.

        They are NFC, since macOS and Windows encode é differently. So two may be equal.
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


def as_cells(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Numbers, timestamps, durations and nested values keep their type. All else becomes text."""
    if pa.types.is_dictionary(cells.type):
        values = cells.type.value_type  # Polars' string views cannot be gathered
        values = TEXT if str(values) == "string_view" else values
        cells = cells.cast(pa.dictionary(cells.type.index_type, values)).cast(values)
    if pa.types.is_nested(getattr(cells.type, "storage_type", TEXT)):  # such as a tensor
        cells = cells.cast(cells.type.storage_type)
    if pa.types.is_float16(cells.type):  # pyarrow 18 can hardly compute with it
        cells = cells.cast(pa.float32())
    if not any(is_kept(cells.type) for is_kept in KEPT_TYPES):
        try:
            cells = stripped(cells.cast(TEXT))
        except pa.ArrowException:  # bytes, such as an image: as a struct, no reader takes them
            return pa.repeat(pa.scalar({"bytes": None}), len(cells))
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def as_text(cells: pa.Array) -> pa.Array:
    """Nested values have no spelling, and become an ellipsis."""
    if pa.types.is_nested(cells.type):
        cells = pc.if_else(cells.is_valid(), "…", "")
    if pa.types.is_decimal(cells.type):  # 1.50 is the category 1.5
        cells = cells.cast(pa.float64())
    return cells.cast(TEXT).fill_null("")


def is_list(kind: pa.DataType) -> bool:
    return any(is_kind(kind) for is_kind in LIST_TYPES)


def as_column(cells: Sequence[str | float | None]) -> pa.Array:
    """Converts a sheet's cells to one array: text if any cell is text, otherwise numbers."""
    values = [None if cell == "" else cell for cell in cells]
    if any(isinstance(value, str) for value in values):
        texts = [v if v is None or isinstance(v, str) else number_text(v) for v in values]
        return stripped(pa.array(texts, TEXT))
    if all(v is None or (isinstance(v, int) and abs(v) < 2**63) for v in values):
        return pa.array(values, pa.int64())
    return pa.array([None if value is None else float(value) for value in values], pa.float64())


def number_text(number: float) -> str:
    """Writes 1.234 as 1.2340, so that its point cannot be read as a thousands separator."""
    text = str(number).removesuffix(".0")
    return f"{text}0" if re.match(AMBIGUOUS["point"], text) else text


def stripped(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(cells.fill_null(""))
