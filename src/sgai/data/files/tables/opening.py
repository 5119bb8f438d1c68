"""Opens a table by the format that its name gives."""

from collections.abc import Collection
from pathlib import Path

from sgai._utils.errors import InputError
from sgai.data.dataset import READING
from sgai.data.files.packed import format_of
from sgai.data.files.skipping import Skipped
from sgai.data.files.tables.arff import ArffTable, is_arff
from sgai.data.files.tables.finding import parts_of
from sgai.data.files.tables.parquet import ParquetTable
from sgai.data.files.tables.row_table import RowTable
from sgai.data.files.tables.sheet_rows import SheetRows
from sgai.data.files.tables.table import Table, name_key
from sgai.data.files.tables.text_rows import TextRows

UNSUPPORTED = {
    *("xls", "xlsb", "ods", "numbers", "7z", "rar"),
    *("json", "jsonl", "ndjson", "feather", "arrow", "pkl", "npy", "npz", "pt"),
}


def open_table(
    path: Path,
    known_names: Collection[str] = (),
    known_values: Collection[str] = (),
    *,
    header: int | None = None,
    sheet: str | int | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    skip_unreadable: bool = False,
    reading: int = READING,
) -> Table:
    """Known column names and cell values help to detect the header, if `header` is None."""
    suffix, skipped = format_of(path), Skipped("rows", skip_unreadable)
    if (parts := parts_of(path)) or suffix in ("parquet", "pq"):
        return ParquetTable(path, parts or [path], skipped)
    if suffix in UNSUPPORTED:
        raise InputError(f"{path} has an unsupported format: save it as CSV, TSV, Parquet or xlsx")
    rows: SheetRows | TextRows
    if suffix in ("xlsx", "xlsm"):
        rows = SheetRows(path, sheet)
    else:
        rows = TextRows(path, sep, encoding, skipped)
        if reading > 1 and is_arff(rows):
            return ArffTable(rows, skipped)
    keys = dict.fromkeys(map(name_key, known_names))
    return RowTable(rows, keys, known_values, header, skipped, reading)
