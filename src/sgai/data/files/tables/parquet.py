"""A Parquet file. It can be read by rows or by columns, and so is never held whole."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sgai._utils.errors import InputError, unreadable
from sgai._utils.spool import rows_per_chunk
from sgai.data.files.limits import require_within_limit
from sgai.data.files.tables.block import TEXT, Block, LazyColumns, stripped
from sgai.data.files.tables.table import BLOCK_ROWS, Table

MAX_HELD_CELLS = 2**23  # of the neighbouring columns that are read together


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        self.path = path
        with self.opened() as file:
            stored_names, self.n_rows = file.schema_arrow.names, file.metadata.num_rows
        self.name_columns(stored_names)
        self.stored_name = dict(zip(self.names, stored_names, strict=True))

    @contextmanager
    def opened(self) -> Iterator[pq.ParquetFile]:
        # By default Arrow would read ahead, and keep all that it has read.
        streaming = {"pre_buffer": False, "buffer_size": 1 << 16}
        with unreadable(self.path, "Parquet file"), pq.ParquetFile(self.path, **streaming) as file:
            yield file

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        first, stored = 1, [self.stored_name[name] for name in names]
        size = min(max(rows_per_chunk([len(names)]), 64), 16 * BLOCK_ROWS)
        with self.opened() as file:
            for batch in file.iter_batches(size, columns=stored):
                columns = {name: self.column(name, batch[self.stored_name[name]]) for name in names}
                yield Block(self.path, np.arange(first, first + len(batch)), columns)
                first += len(batch)

    def whole(self, names: Sequence[str]) -> Block:
        require_within_limit("rows", self.n_rows, self.path)
        if self.n_rows == 0:
            raise InputError(f"{self.path} has column names but no rows")
        count = rows_per_chunk([self.n_rows], MAX_HELD_CELLS)
        starts = {name: i - i % count for i, name in enumerate(names)}

        @lru_cache(1)
        def neighbours(start: int) -> pa.Table:
            with self.opened() as file:
                return file.read([self.stored_name[name] for name in names[start : start + count]])

        def read(name: str) -> pa.Array:
            parts = neighbours(starts[name])[self.stored_name[name]].chunks
            return pa.concat_arrays([self.column(name, part) for part in parts])

        return Block(self.path, np.arange(1, self.n_rows + 1), LazyColumns(names, read))

    def blocks_again(self, whole: Block) -> Iterator[Block]:
        return self.blocks(list(whole.columns))

    def column(self, name: str, cells: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            return cells
        if pa.types.is_decimal(cells.type):
            return cells.cast(pa.float64())
        try:
            return stripped(cells.cast(TEXT))
        except pa.ArrowException as error:
            raise InputError(
                f"{self.path}: column {name!r} holds {cells.type}, not numbers or text; "
                "leave it out with data.ignore"
            ) from error
