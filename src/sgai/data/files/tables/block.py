"""A block of consecutive table rows, stored by column."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sgai.data.files.tables.numbers import AMBIGUOUS

TEXT = pa.large_string()


class LazyColumns(Mapping[str, pa.Array]):
    """Columns that are read when they are asked for."""

    def __init__(self, names: Iterable[str], read: Callable[[str], pa.Array]) -> None:
        self.names, self.read = dict.fromkeys(names), read

    def __getitem__(self, name: str) -> pa.Array:
        return self.read(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True)
class Block:
    """Each column is stripped text without nulls, or numeric if the file stores it as numbers."""

    path: Path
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

    def split(self, n_rows: int) -> Iterator["Block"]:
        for start in range(0, len(self), n_rows):
            rows = slice(start, start + n_rows)
            columns = {name: cells[rows] for name, cells in self.columns.items()}
            yield Block(self.path, self.row_numbers[rows], columns)

    def text(self, name: str) -> list[str]:
        """The column as NFC text, since macOS and Windows encode é differently."""
        cells = self.columns[name].cast(TEXT).fill_null("").dictionary_encode()
        spellings = [unicodedata.normalize("NFC", cell) for cell in cells.dictionary.to_pylist()]
        return [spellings[i] for i in cells.indices.to_numpy()]

    def describe_cell(self, name: str, mask: np.ndarray) -> str:
        """The location and value of the first cell in `mask`, for an error message."""
        i = int(mask.argmax())
        cell = str(self.columns[name][i].as_py())[:40]
        return f"{self.path}, row {self.row_numbers[i]}: column {name!r} holds {cell!r}"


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
