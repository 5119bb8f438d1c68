"""A Parquet file. It can be read by rows or by columns, and so is never held whole."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from io import FileIO
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sgai._utils.errors import InputError, unreadable
from sgai._utils.spool import rows_per_chunk
from sgai.data.files.limits import require_within_limit
from sgai.data.files.packed import open_bytes
from sgai.data.files.skipping import Skipped
from sgai.data.files.tables.block import Block, LazyColumns, as_cells
from sgai.data.files.tables.table import BLOCK_ROWS, Table

MAX_HELD_CELLS = 2**23  # of the neighbouring columns that are read together


class ParquetTable(Table):
    path: Path

    def __init__(self, path: Path, skipped: Skipped) -> None:
        self.path, self.skipped = path, skipped
        with self.opened() as file:
            schema, self.n_rows = file.schema_arrow, file.metadata.num_rows
            index = pandas_index(schema)
        self.name_columns(schema.names)
        self.stored_name = dict(zip(self.names, schema.names, strict=True))
        self.index_names = {name for name in self.names if self.stored_name[name] in index}

    @contextmanager
    def opened(self) -> Iterator[pq.ParquetFile]:
        # By default Arrow would read ahead, and keep all that it has read.
        streaming = {"pre_buffer": False, "buffer_size": 1 << 16}
        with unreadable(self.path, "Parquet file"), open_bytes(self.path) as content:
            # Arrow reads a plain file faster by its path.
            is_plain = isinstance(getattr(content, "raw", None), FileIO)
            with pq.ParquetFile(self.path if is_plain else content, **streaming) as file:
                yield file

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        first, stored = 1, [self.stored_name[name] for name in names]
        size = min(max(rows_per_chunk([len(names)]), 64), 16 * BLOCK_ROWS)
        with self.opened() as file:
            for batch in file.iter_batches(size, columns=stored):
                columns = {name: as_cells(batch[self.stored_name[name]]) for name in names}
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
            return as_cells(neighbours(starts[name])[self.stored_name[name]])

        return Block(self.path, np.arange(1, self.n_rows + 1), LazyColumns(names, read))

    def blocks_again(self, whole: Block) -> Iterator[Block]:
        skipped = np.fromiter(self.skipped.items, int)
        blocks = self.blocks(list(whole.columns))
        return (block.rows(~np.isin(block.row_numbers, skipped)) for block in blocks)


def pandas_index(schema: pa.Schema) -> set[str]:
    """The columns that hold a DataFrame's index. Other tools may drop the metadata."""
    declared = (schema.pandas_metadata or {}).get("index_columns", [])
    return {name for name in schema.names if name in declared or name.startswith("__index_level_")}
