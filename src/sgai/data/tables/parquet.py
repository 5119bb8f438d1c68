"""A Parquet table in one or more files, streamed by rows or by columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from io import FileIO
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sgai._utils.errors import InputError, unreadable
from sgai._utils.memory import rows_per_chunk
from sgai.data.archives import open_bytes
from sgai.data.limits import Skipped, require_within_limit
from sgai.data.tables.cells import as_cells
from sgai.data.tables.table import BLOCK_ROWS, Block, LazyColumns, Table

MAX_HELD_CELLS = 2**23  # of the neighbouring columns that are read together


class Part:
    """One file. Each Hive partition folder above it, such as year=2024/, adds a column."""

    def __init__(self, path: Path, root: Path) -> None:
        self.path = path
        with self.opened() as file:
            self.schema, self.n_rows = file.schema_arrow, file.metadata.num_rows
        pairs = (map(unquote, name.split("=", 1)) for name in path.parts[len(root.parts) : -1])
        self.constants = {
            name: value.replace("__HIVE_DEFAULT_PARTITION__", "")
            for name, value in pairs
            if name not in self.schema.names
        }
        self.names = [*self.schema.names, *self.constants]

    @contextmanager
    def opened(self) -> Iterator[pq.ParquetFile]:
        # By default Arrow would read ahead, and keep all that it has read.
        streaming = {"pre_buffer": False, "buffer_size": 1 << 16}
        with unreadable(self.path, "Parquet file"), open_bytes(self.path) as content:
            # Arrow reads a plain file faster by its path.
            is_plain = isinstance(getattr(content, "raw", None), FileIO)
            with pq.ParquetFile(self.path if is_plain else content, **streaming) as file:
                yield file

    def batches(self, names: Sequence[str], size: int) -> Iterator[pa.Table]:
        with self.opened() as file:
            for batch in file.iter_batches(size, columns=self.stored(names)):
                yield self.completed(pa.Table.from_batches([batch]), names)

    def read(self, names: Sequence[str]) -> pa.Table:
        with self.opened() as file:
            return self.completed(file.read(self.stored(names)), names)

    def stored(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self.constants]

    def completed(self, table: pa.Table, names: Sequence[str]) -> pa.Table:
        for name in self.constants.keys() & names:
            table = table.append_column(name, pa.repeat(self.constants[name], table.num_rows))
        return table


class ParquetTable(Table):
    def __init__(self, path: Path, files: Sequence[Path], skipped: Skipped) -> None:
        self.path, self.skipped = path, skipped
        first, *_ = self.parts = [Part(file, path) for file in files]
        for part in self.parts:
            if odd := set(part.names) ^ set(first.names):
                raise InputError(f"only one of {first.path} and {part.path} has {min(odd)!r}")
        self.n_rows = sum(part.n_rows for part in self.parts)
        self.name_columns(first.names)
        self.stored_name = dict(zip(self.names, first.names, strict=True))
        index = pandas_index(first.schema)
        self.index_names = {name for name in self.names if self.stored_name[name] in index}
        # An evenly spaced index, such as the ids 892, 893, …, is only described in the metadata.
        self.ranges = {
            index["name"]: range(index["start"], index["stop"], index["step"])
            for index in (first.schema.pandas_metadata or {}).get("index_columns", [])
            if isinstance(index, dict) and len(files) == 1 and index["name"] not in self.names
        }

    def require_to_keep(self, name: str | int) -> str:
        is_range = isinstance(name, str) and len(self.ranges.get(name, ())) == self.n_rows
        return str(name) if is_range else super().require_to_keep(name)

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        first, stored = 0, {n: self.stored_name[n] for n in names if n not in self.ranges}
        size = min(max(rows_per_chunk([len(names)]), 64), 16 * BLOCK_ROWS)
        for part in self.parts:
            for batch in part.batches(list(stored.values()), size):
                end = first + len(batch)
                columns = {name: as_cells(batch[stored[name]]) for name in stored}
                columns |= {
                    n: pa.array(self.ranges[n][first:end]) for n in self.ranges.keys() & names
                }
                yield Block(self.path, np.arange(first, end) + 1, columns)
                first = end

    def whole(self, names: Sequence[str]) -> Block:
        require_within_limit("rows", self.n_rows, self.path)
        if self.n_rows == 0:
            raise InputError(f"{self.path} has column names but no rows")
        count = rows_per_chunk([self.n_rows], MAX_HELD_CELLS)
        starts = {name: i - i % count for i, name in enumerate(names)}

        @lru_cache(1)
        def neighbours(start: int) -> pa.Table:
            stored = [self.stored_name[name] for name in names[start : start + count]]
            with unreadable(self.path, "Parquet table"):  # the parts' types may clash
                tables = [part.read(stored) for part in self.parts]
                return pa.concat_tables(tables, promote_options="permissive")

        def read(name: str) -> pa.Array:
            return as_cells(neighbours(starts[name])[self.stored_name[name]])

        return Block(self.path, np.arange(1, self.n_rows + 1), LazyColumns(names, read))

    def blocks_again(self, whole: Block) -> Iterator[Block]:
        is_kept = np.zeros(self.n_rows + 1, bool)
        is_kept[whole.row_numbers] = True
        return (block.rows(is_kept[block.row_numbers]) for block in self.blocks([*whole.columns]))


def pandas_index(schema: pa.Schema) -> set[str]:
    """The columns that hold a DataFrame's index. Other tools may drop the metadata."""
    declared = (schema.pandas_metadata or {}).get("index_columns", [])
    return {name for name in schema.names if name in declared or name.startswith("__index_level_")}
