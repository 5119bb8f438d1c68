"""Reads a table as a data set."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sgai._utils.errors import InputError
from sgai._utils.spool import as_stored, spooled
from sgai.data.dataset import Dataset, Rows
from sgai.data.files.labels import class_indices, class_names_of
from sgai.data.files.limits import require_within_limit
from sgai.data.files.tables.block import Block
from sgai.data.files.tables.columns import Column, Encoder, feature_names, plan_column
from sgai.data.files.tables.decimal_mark import find_decimal_mark
from sgai.data.files.tables.matching import MatchedTable
from sgai.data.files.tables.numbers import looks_like_number
from sgai.data.files.tables.opening import open_table
from sgai.data.files.tables.table import Table, name_key, unnamed
from sgai.data.split import TEST_FRACTION, choose_test_rows

log = logging.getLogger(__name__)

DEFAULT_LABELS = ("label", "labels", "class", "target")
Name = str | int  # a column's name, or its number from 1


def read_table(
    path: Path,
    *,
    test_path: Path | None = None,
    test_fraction: float = TEST_FRACTION,
    label: Name | None = None,
    ignore: Sequence[Name] = (),
    categorical: Sequence[Name] = (),
    header: int | None = None,
    decimal: str | None = None,
    sheet: Name | None = None,
    sep: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    layout: dict[str, Any] = {"header": header, "sheet": sheet, "sep": sep, "encoding": encoding}
    table = open_table(path, [label] if isinstance(label, str) else DEFAULT_LABELS, **layout)
    if len(table.names) == 1:
        raise InputError(f"{path} has no column of features; its only column is {table.listing()}")
    ignored = {column_name(table, name, "data.ignore") for name in ignore}
    as_categories = {column_name(table, name, "data.categorical") for name in categorical}
    block = table.whole([name for name in table.names if name not in ignored])
    label = (
        default_label(table, block) if label is None else column_name(table, label, "data.label")
    )
    if label in ignored:
        raise InputError(f"column {label!r} is both data.label and in data.ignore")

    labels = labels_of(block, label)
    class_names = classes_of(table, block, labels, label)
    indices = class_indices(labels, class_names, path)
    is_test = (
        torch.zeros(len(block), dtype=torch.bool)
        if test_path
        else choose_test_rows(indices, test_fraction)
    )

    block = block.without({label})
    mark = decimal or find_decimal_mark([block.without(as_categories)], table.separator)
    columns = plan_columns(table, block, ~is_test.numpy(), mark, as_categories)
    names = feature_names(columns)
    require_within_limit("features", len(names), path)
    encoder = Encoder(columns, {name: name for name in block.columns}, mark)
    chunks = (features for _, features in encoder.encoded(table.blocks_again(block)))
    rows = Rows(as_stored(spooled(chunks, len(block))), indices)

    preprocessing = {
        "kind": "table",
        "label": label,
        "file_columns": table.names,
        "columns": columns,
        "separator": table.separator,
        "decimal": mark,
    }
    if test_path:
        test = MatchedTable(test_path, preprocessing, decimal=decimal, **layout)
        train, held_out = rows, None
        test_rows = labelled_rows(test, label, class_names)
    else:
        train, test_rows = rows.take(~is_test), rows.take(is_test)
        held_out = {
            "position": (is_test.nonzero()[:, 0] + 1).tolist(),
            "row": block.row_numbers[is_test.numpy()].tolist(),
        }
    return Dataset(train, test_rows, class_names, (len(names),), preprocessing, names, held_out)


def column_name(table: Table, name: Name, key: str) -> str:
    if found := table.find(str(name)):
        return found
    if isinstance(name, int) and 1 <= abs(name) <= len(table.names):
        return table.names[name - 1 if name > 0 else name]
    raise InputError(f"{key}: {table.path} has no column {name!r}; it has {table.listing()}")


def default_label(table: Table, block: Block) -> str:
    likely = [name for name in block.columns if name_key(name) in DEFAULT_LABELS]
    if len(likely) > 1:
        raise InputError(f"{likely[0]!r} or {likely[1]!r} could hold the labels: set data.label")
    names = [name for name in block.columns if not name.startswith("__index_level_")]  # from pandas
    filled = (name for name in reversed(names) if any(block.text(name)))
    if (label := likely[0] if likely else next(filled, None)) is None:
        raise InputError(f"{table.path} has no column left for the labels")
    log.warning("the labels come from column %r; set data.label to choose another", label)
    return label


def labels_of(block: Block, name: str) -> list[str]:
    labels = block.text(name)
    is_stored_number = block.columns[name].type != "large_string"
    for i, label in enumerate(labels):
        if not label or (is_stored_number and label == "nan"):
            raise InputError(
                f"{block.path}, row {block.row_numbers[i]}: the label in column {name!r} is empty"
            )
    return labels


def classes_of(table: Table, block: Block, labels: list[str], name: str) -> list[str]:
    try:
        return class_names_of(labels, f"column {name!r}")
    except InputError as error:
        row, advice = block.row_numbers[0], ""
        if labels.count(labels[0]) == 1 and not looks_like_number(labels[0]):
            advice = f". If row {row} is the header, set data.header={row}"
        if advice or not table.has_header:
            advice += table.separator_advice
        raise InputError(f"{error}{advice}") from error


def plan_columns(
    table: Table, block: Block, is_training: np.ndarray, decimal: str, as_categories: set[str]
) -> list[Column]:
    columns, nameless = [], {unnamed(i) for i in range(len(table.names))}
    for name in block.columns:
        if column := plan_column(block, name, is_training, decimal, name in as_categories):
            columns.append(column)
        elif name not in nameless or any(block.text(name)):
            log.warning("column %r is left out: it is empty in all training rows", name)
    if not columns:
        raise InputError(
            f"{table.path} has no column of features; its columns are {table.listing()}"
        )
    return columns


def labelled_rows(table: MatchedTable, label: str, class_names: Sequence[str]) -> Rows:
    if (name := table.label) is None:
        raise InputError(f"{table.path} has no column {label!r}: a test set needs its labels")
    labels = []

    def chunks() -> Iterator[np.ndarray]:
        for block, features in table.encoded():
            labels.extend(labels_of(block, name))
            yield features

    return Rows(as_stored(spooled(chunks())), class_indices(labels, class_names, table.path))
