"""Some rows of a table, column by column."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sgai.data.files.tables.numbers import AMBIGUOUS

TEXT = pa.large_string()


@dataclass(frozen=True)
class Block:
    """A column is stripped text with no nulls, or numbers that the file stores as such."""

    path: Path
    row_numbers: np.ndarray  # as an editor or a spreadsheet shows them
    columns: dict[str, pa.Array]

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

    def text(self, name: str) -> list[str]:
        """In one Unicode form, since macOS and Windows write é differently."""
        cells = self.columns[name].cast(TEXT).fill_null("").dictionary_encode()
        spellings = [unicodedata.normalize("NFC", cell) for cell in cells.dictionary.to_pylist()]
        return [spellings[i] for i in cells.indices.to_numpy()]

    def quote(self, name: str, among: np.ndarray) -> str:
        """The first cell `among` those marked, and where it is."""
        i = int(among.argmax())
        cell = str(self.columns[name][i].as_py())[:40]
        return f"{self.path}, row {self.row_numbers[i]}: column {name!r} holds {cell!r}"


def as_column(cells: Sequence[str | float | None]) -> pa.Array:
    """A sheet's cells, among which text and stored numbers may mix."""
    values = [None if cell == "" else cell for cell in cells]
    if any(isinstance(value, str) for value in values):
        return stripped(
            pa.array([v if v is None or isinstance(v, str) else spell(v) for v in values], TEXT)
        )
    if all(v is None or (isinstance(v, int) and abs(v) < 2**63) for v in values):
        return pa.array(values, pa.int64())
    return pa.array([None if value is None else float(value) for value in values], pa.float64())


def spell(number: float) -> str:
    """A stored 1.234 as 1.2340, which cannot be taken for a thousand."""
    text = str(number).removesuffix(".0")
    return f"{text}0" if re.match(AMBIGUOUS["point"], text) else text


def stripped(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(cells.fill_null(""))
