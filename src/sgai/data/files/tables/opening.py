"""Opens a table by the format that its name gives."""

from collections.abc import Collection
from pathlib import Path

from sgai._utils.errors import InputError
from sgai.data.files.tables.parquet import ParquetTable
from sgai.data.files.tables.row_table import RowTable
from sgai.data.files.tables.sheet_rows import SheetRows
from sgai.data.files.tables.table import Table, name_key
from sgai.data.files.tables.text_rows import TextRows

UNSUPPORTED = ("xls", "xlsb", "ods", "numbers", "gz", "zip", "json", "pkl", "npy", "npz", "pt")


def open_table(
    path: Path,
    known_names: Collection[str] = (),
    known_values: Collection[str] = (),
    *,
    header: int | None = None,
    sheet: str | int | None = None,
    sep: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Known column names and cell values help to detect the header, if `header` is None."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a table")
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    suffix = path.suffix.lower().removeprefix(".")
    if suffix in UNSUPPORTED:
        raise InputError(f"{path} has an unsupported format: save it as CSV, TSV, Parquet or xlsx")
    if suffix in ("parquet", "pq"):
        return ParquetTable(path)
    rows = SheetRows(path, sheet) if suffix in ("xlsx", "xlsm") else TextRows(path, sep, encoding)
    return RowTable(rows, {name_key(name) for name in known_names}, known_values, header)
