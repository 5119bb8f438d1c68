"""Finds the training or the test table among the files of a folder or an archive."""

import logging
import re
from pathlib import Path

from sgai._utils.errors import InputError
from sgai.data.files.packed import files_in, format_of, is_archive, is_folder, require_existing
from sgai.data.files.tables.table import listed

log = logging.getLogger(__name__)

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


def table_of(file: Path) -> Path:
    """The file, or what stands for all parts of its table: a folder, or as in train-*.parquet."""
    if shard := SHARD.fullmatch(file.name):
        return file.with_name(f"{shard[1]}-*.parquet")
    if PART.fullmatch(file.name):
        return next(folder for folder in file.parents if "=" not in folder.name)
    return file


def data_files(folder: Path) -> list[Path]:
    """Without those that Spark and its kin have not finished, in folders such as _temporary."""
    files = files_in(folder)
    require_no_log(folder, files)
    return [
        file
        for file in files
        if not any(UNFINISHED.fullmatch(name) for name in file.relative_to(folder).parts[:-1])
    ]


def require_no_log(folder: Path, files: list[Path]) -> None:
    """In these formats a log says which files and rows count, and deleted ones stay on disk."""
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
    """Text files count only where there is nothing better, as one may be a README."""
    files = data_files(path) if is_folder(path) else []
    tables = [file for file in files if format_of(file) in FORMATS or is_archive(file)]
    is_only_member = len(files) == 1 and is_archive(path)
    tables = tables or [file for file in files if format_of(file) == "txt" or is_only_member]
    wholes = dict.fromkeys(map(table_of, tables))
    return [table if table.is_relative_to(path) else path for table in wholes]


def named_for(split: str, tables: list[Path], root: Path) -> list[Path]:
    """Those called test.csv, or else such as test_set.parquet, or else such as test/data.csv."""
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
