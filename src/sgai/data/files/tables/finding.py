"""Finds the training or the test table among the files of a folder or an archive."""

import re
from pathlib import Path

from sgai._utils.errors import InputError
from sgai.data.files.packed import files_in, format_of, is_archive, require_existing
from sgai.data.files.tables.table import listed

# UCI has names such as adult.data and adult.test.
FORMATS = ("csv", "tsv", "dat", "data", "train", "test", "arff", "parquet", "pq", "xlsx", "xlsm")


def tables_in(path: Path) -> list[Path]:
    """Text files count only where there is nothing better, as one may be a README."""
    if not (path.is_dir() or is_archive(path)):
        return []
    files = files_in(path)
    tables = [file for file in files if format_of(file) in FORMATS or is_archive(file)]
    is_only_member = len(files) == 1 and not path.is_dir()
    return tables or [file for file in files if format_of(file) == "txt" or is_only_member]


def named_for(split: str, tables: list[Path]) -> Path | None:
    """The only table with a name such as train.csv or test_set.parquet."""
    pattern = rf"(?<![a-z]){split}(ing)?(set|data)?(?![a-z])"
    named = [table for table in tables if re.search(pattern, table.name.lower())]
    if split == "train" and not named and named_for("test", tables):
        named = [table for table in tables if format_of(table) == "data"]
    return named[0] if len(named) == 1 else None


def find_table(path: Path, split: str) -> Path:
    """The file itself, or a folder's or an archive's only table, or its one for `split`."""
    require_existing(path)
    if not (path.is_dir() or is_archive(path)):
        return path
    if not (tables := tables_in(path)):
        raise InputError(f"{path} holds no table: give a CSV, TSV, ARFF, Parquet or xlsx file")
    if not (table := tables[0] if len(tables) == 1 else named_for(split, tables)):
        names = [str(table.relative_to(path)) for table in tables]
        raise InputError(f"{path} holds {listed(names)}: give one, such as {tables[0]}")
    return find_table(table, split)


def packed_test_table(path: Path) -> Path | None:
    """The test table that lies beside the training table in a folder or an archive."""
    tables = tables_in(path)
    test = named_for("test", tables)
    return test if len(tables) > 1 and test != named_for("train", tables) else None
