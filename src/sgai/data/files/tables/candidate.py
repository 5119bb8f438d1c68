"""A column that is being planned, and the reasons for which one is left out."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sgai.data.files.tables.block import Block
from sgai.data.files.tables.columns import Column, values_of
from sgai.data.files.tables.table import Table
from sgai.geometry.aggregates import large_offsets, medians

Plan = Column | str  # the column's encoding, or one of these reasons
INDEX, ID, CONSTANT, EMPTY = "an index", "an id", "constant", "empty"
NAMES, OTHER = "names, codes or free text", "not numbers, text, dates or equally long lists"
LABEL, UNIQUE = "the label under another name", "no value that two rows share"

ROWS_FOR_MEDIANS = 2**14


@dataclass(frozen=True)
class Candidate:
    table: Table
    block: Block  # all rows
    name: str
    is_training: np.ndarray
    decimal: str
    date_order: str | None
    may_be_left_out: bool
    notes: list[str]  # shared by a table's columns

    @property
    def cells(self) -> pa.Array:
        return self.block.columns[self.name]

    def note(self, text: str) -> None:
        self.notes.append(f"column {self.name!r} {text}")

    def warn(self, text: str) -> None:
        self.notes.append(f"warning: column {self.name!r} {text}")

    def sampled_rows(self) -> np.ndarray:
        """Training rows, evenly spread. All lists of a table may not fit in memory as float64."""
        is_filled = self.cells.is_valid().to_numpy(zero_copy_only=False)
        rows = np.flatnonzero(self.is_training & is_filled)
        return rows[:: len(rows) // ROWS_FOR_MEDIANS + 1]

    def with_fills(self, kind: str, **fields: object) -> Plan:
        """The encoding as `kind`, with the training median of each of its features."""
        column = {"name": self.name, "kind": kind, **fields}
        rows = self.sampled_rows() if kind == "list" else np.flatnonzero(self.is_training)
        values = np.ma.masked_invalid(values_of(column, self.cells.take(rows), self.decimal)[0])
        if values.mask.all():
            return EMPTY
        if not values.ptp(0).any() and self.may_be_left_out:
            return CONSTANT
        fills, offsets = self.fills_and_offsets(values.filled(np.nan))
        return column | {"fills": fills} | offsets

    def fills_and_offsets(self, values: np.ndarray) -> tuple[list[float], dict[str, list[float]]]:
        """From (n, features) training values: what fills a gap, and any field "offsets"."""
        if (offsets := large_offsets(values[:: len(values) // ROWS_FOR_MEDIANS + 1])) is None:
            return medians(values).tolist(), {}
        self.note(
            f"lies too far from 0 for float32, so {offsets[offsets != 0][0]:,.15g} is taken off"
        )
        return medians(values - offsets).tolist(), {"offsets": offsets.tolist()}
