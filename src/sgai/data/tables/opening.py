"""Finds a table in a folder or an archive, and opens it with the reader for its format."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from sgai._utils.errors import InputError, unreadable
from sgai.data.archives import (
    files_in,
    format_of,
    is_archive,
    is_folder,
    open_bytes,
    require_existing,
)
from sgai.data.limits import Skipped
from sgai.data.tables.arff import ArffTable, is_arff
from sgai.data.tables.csv_file import SEPARATORS, TextRows
from sgai.data.tables.parquet import ParquetTable
from sgai.data.tables.row_table import RowTable
from sgai.data.tables.table import Table, listed, name_key
from sgai.data.tables.xlsx import SheetRows

log = logging.getLogger(__name__)

UNSUPPORTED = {
    *("xls", "xlsb", "ods", "numbers", "7z", "rar"),
    *("json", "jsonl", "ndjson", "feather", "arrow", "pkl", "npy", "npz", "pt"),
}
# A CSV may begin with a column PAR1, but not with Parquet's first page header after it.
SIGNATURES = {b"PAR1\x15": "parquet", b"PK\x03\x04": "xlsx"}

NO_SEPARATOR = "\x1f"

# UCI has names such as adult.data and adult.test.
TEXT_FORMATS = ("csv", "tsv", "dat", "data", "train", "test", "arff")
FORMATS = (*TEXT_FORMATS, "parquet", "parq", "pq", "pqt", "xlsx", "xlsm")
# How Spark, Dask, DuckDB, pandas and Polars name the files of one table, and how Hugging Face does.
PART = re.compile(r"(part[-.]\d.*|data_\d+|[0-9a-f]{32}-\d+|0\d*)\.parquet")
SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}(-[0-9a-f]+)?\.parquet")
UNFINISHED = re.compile(r"_temporary.*|_staging.*")
LOGGED_FORMATS = {
    "Delta Lake": "_delta_log/*",
    "Apache Iceberg": "metadata/*.metadata.json",
    "Apache Hudi": ".hoodie/*",
    "Spark streaming": "_spark_metadata/*",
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
        if is_arff(rows):
            return ArffTable(rows, skipped)
    keys = dict.fromkeys(map(name_key, known_names))
    return RowTable(rows, keys, known_values, header, skipped)


def true_format(path: Path) -> str:
    """Parquet files and workbooks also come as x.parq, as x.csv, or with no ending at all."""
    if (suffix := format_of(path)) in UNSUPPORTED:
        raise InputError(f"{path} has an unsupported format: save it as CSV, TSV, Parquet or xlsx")
    with unreadable(path, "file"), open_bytes(path) as file:
        start = file.read(5)
    return next((name for mark, name in SIGNATURES.items() if start.startswith(mark)), suffix)


class Lines(TextRows):
    """One text on each line. Quotes and separators are part of the text."""

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        return ((number, [line.strip()]) for number, line in enumerate(self.lines(), 1))


def open_text_list(path: Path, column: str, known: Sequence[str], **layout: Any) -> RowTable | None:
    """Opens a CSV whose header is just `column`, or a .txt of one text a line. Otherwise None.

    A .txt is a table if its header has tabs, or only the `known` columns.
    """
    if path.is_dir() or "sep" in layout or layout.get("header"):
        return None
    if (suffix := true_format(path)) not in ("csv", "tsv", "txt"):
        return None
    skipped = Skipped("rows", layout.get("skip_unreadable", False))
    rows = (Lines if suffix == "txt" else TextRows)(
        path, NO_SEPARATOR, layout.get("encoding"), skipped
    )
    rows.separator_advice = ""
    with closing(rows.lines()) as lines:
        number, first = next(
            ((n, text) for n, text in enumerate(lines, 1) if text.strip()), (0, "")
        )
    cells = [name_key(cell.strip().strip('"')) for cell in re.split(f"[{SEPARATORS}]", first)]
    is_header = name_key(column) in cells and "header" not in layout
    if suffix == "txt" and "\t" not in first:
        is_header &= set(cells) <= set(map(name_key, known))
    if len(cells) > 1 if is_header else suffix != "txt":
        return None
    return RowTable(rows, (), (), number if is_header else 0, skipped, [column])


def table_of(file: Path) -> Path:
    """The path of the table that holds this file: itself, a folder, or train-*.parquet."""
    if shard := SHARD.fullmatch(file.name):
        return file.with_name(f"{shard[1]}-*.parquet")
    if PART.fullmatch(file.name):
        return next(folder for folder in file.parents if "=" not in folder.name)
    return file


def data_files(folder: Path) -> list[Path]:
    """The files below `folder`, except unfinished ones in folders such as Spark's _temporary."""
    files = files_in(folder)
    require_no_log(folder, files)
    return [
        file
        for file in files
        if not any(UNFINISHED.fullmatch(name) for name in file.relative_to(folder).parts[:-1])
    ]


def require_no_log(folder: Path, files: list[Path]) -> None:
    """Refuses table formats with a transaction log, since deleted rows stay in their files."""
    if not any(format_of(file) == "parquet" for file in files):
        return
    places = {*folder.absolute().parents, *(parent for file in files for parent in file.parents)}
    for name, log_path in LOGGED_FORMATS.items():
        is_inside = any(any(place.glob(log_path)) for place in places)
        if is_inside or any(file.match(log_path) for file in files):  # the second, in an archive
            raise InputError(
                f"{folder} holds a table in the format of {name}, and only its log tells which "
                "rows are current: export the table to plain Parquet files first"
            )


def parts_of(table: Path) -> list[Path]:
    """The files of a table that has several, with part 10 after part 9."""
    if is_folder(table):
        parts = [file for file in data_files(table) if table.is_relative_to(table_of(file))]
    else:
        beside = files_in(table.parent) if table.name.endswith("-*.parquet") else []
        parts = [file for file in beside if table_of(file) == table]
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda n: n[0].zfill(9), str(part)))


def tables_in(path: Path) -> list[Path]:
    """The tables in a folder. A .txt file may be a README, so it counts only without others."""
    files = data_files(path) if is_folder(path) else []
    tables = [file for file in files if format_of(file) in FORMATS or is_archive(file)]
    is_only_member = len(files) == 1 and is_archive(path)
    tables = tables or [file for file in files if format_of(file) == "txt" or is_only_member]
    wholes = dict.fromkeys(map(table_of, tables))
    return [table if table.is_relative_to(path) else path for table in wholes]


def named_for(split: str, tables: list[Path], root: Path) -> list[Path]:
    """The split's tables. It tries test.csv, then test_set.parquet, then test/data.csv."""
    word = rf"(?<![a-z]){split}(ing)?(set|data)?(?![a-z])"
    for pattern in (rf"(^|/){split}\.[^/]*$", rf"{word}[^/]*$", word):
        places = {table: table.relative_to(root).as_posix().lower() for table in tables}
        if named := [table for table, place in places.items() if re.search(pattern, place)]:
            depth = min(len(table.parts) for table in named)
            return [table for table in named if len(table.parts) == depth]
    is_uci = split == "train" and named_for("test", tables, root)
    return [table for table in tables if is_uci and format_of(table) == "data"]


def find_table(path: Path, split: str) -> Path:
    """The file itself, or a folder's or an archive's only table, or its one for `split`."""
    if not is_folder(path):
        if not parts_of(path):
            require_existing(path)
        return path
    if not (tables := tables_in(path)):
        raise InputError(f"{path} holds no table: give a CSV, TSV, ARFF, Parquet or xlsx file")
    if len(found := named_for(split, tables, path) or tables) > 1:
        names = [str(table.relative_to(path)) for table in found]
        raise InputError(f"{path} holds {listed(names)}: join them, or give one, as in {found[0]}")
    if len(tables) > 1:
        log.warning("reading %s", found[0])
    return find_table(found[0], split) if is_archive(found[0]) and found[0] != path else found[0]


def packed_test_table(path: Path) -> Path | None:
    """The test table that lies beside the training table in a folder or an archive."""
    if len(tables := tables_in(path)) == 1 and is_archive(tables[0]) and tables[0] != path:
        return packed_test_table(tables[0])
    if not (trains := named_for("train", tables, path)):
        return None
    # A job's own test_rows.csv may lie further down.
    beside = [t for t in tables if t != trains[0] and len(t.parts) == len(trains[0].parts)]
    if len(tests := named_for("test", beside, path)) > 1:
        names = [table.name for table in tests]
        raise InputError(f"{path} holds {listed(names)}: choose one with data.test_path")
    return tests[0] if tests else None
