"""Opens a table by the format that its name or its first bytes give."""

from collections.abc import Collection
from pathlib import Path

from sgai._utils.errors import InputError, unreadable
from sgai.data.dataset import READING
from sgai.data.files.packed import format_of, open_bytes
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
# A CSV may begin with a column PAR1, but not with Parquet's first page header after it.
SIGNATURES = {b"PAR1\x15": "parquet", b"PK\x03\x04": "xlsx"}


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
    parts, skipped = parts_of(path), Skipped("rows", skip_unreadable)
    suffix = "parquet" if parts else true_format(path)
    if suffix in ("parquet", "pq"):
        return ParquetTable(path, parts or [path], skipped)
    rows: SheetRows | TextRows
    if suffix in ("xlsx", "xlsm"):
        rows = SheetRows(path, sheet)
    else:
        rows = TextRows(path, sep, encoding, skipped)
        if reading > 1 and is_arff(rows):
            return ArffTable(rows, skipped)
    keys = dict.fromkeys(map(name_key, known_names))
    return RowTable(rows, keys, known_values, header, skipped, reading)


def true_format(path: Path) -> str:
    """Parquet files and workbooks also come as x.parq, as x.csv, or with no ending at all."""
    if (suffix := format_of(path)) in UNSUPPORTED:
        raise InputError(f"{path} has an unsupported format: save it as CSV, TSV, Parquet or xlsx")
    with unreadable(path, "file"), open_bytes(path) as file:
        start = file.read(5)
    return next((name for mark, name in SIGNATURES.items() if start.startswith(mark)), suffix)
