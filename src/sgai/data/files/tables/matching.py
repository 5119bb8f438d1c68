"""Reads a test or prediction table with the column encoding that was fitted in training."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sgai._utils.errors import InputError
from sgai.data.files.tables.block import Block
from sgai.data.files.tables.columns import Encoder
from sgai.data.files.tables.decimal_mark import find_decimal_mark
from sgai.data.files.tables.opening import open_table
from sgai.data.files.tables.table import Table, unnamed

log = logging.getLogger(__name__)


class MatchedTable:
    def __init__(self, path: Path, preprocessing: Mapping[str, Any], **layout: Any) -> None:
        """`layout` holds any of header, decimal, sheet, sep and encoding."""
        decimal = layout.pop("decimal", None)
        self.path, columns = path, preprocessing["columns"]
        categories = {name for column in columns for name in column.get("categories", ())}
        self.table = open_table(path, preprocessing["file_columns"], categories, **layout)
        names = matched_names(self.table, preprocessing)
        self.label = names.get(preprocessing["label"])
        self.needed = list(names.values())
        numeric = [names[column["name"]] for column in columns if "fill" in column]
        separator = self.table.separator
        # A file with the same separator probably comes from the same program.
        is_same = separator == preprocessing.get("separator")
        default = preprocessing.get("decimal") if is_same else None
        decimal = decimal or find_decimal_mark(self.table.blocks(numeric), separator, default)
        self.encoder = Encoder(columns, names, decimal)

    def encoded(self) -> Iterator[tuple[Block, np.ndarray]]:
        block = None
        for block, features in self.encoder.encoded(self.table.blocks(self.needed)):
            yield block, features
        if block is None:
            raise InputError(f"{self.path} has column names but no rows")
        if row := self.table.first_empty_row:
            log.warning("empty rows are skipped, such as row %d", row)


def matched_names(table: Table, preprocessing: Mapping[str, Any]) -> dict[str, str]:
    """Maps training columns to those of `table`: by name, or by position without a header."""
    trained_on, label = preprocessing["file_columns"], preprocessing["label"]
    features = [column["name"] for column in preprocessing["columns"]]
    had_header = trained_on != [unnamed(i) for i in range(len(trained_on))]
    if had_header and table.has_header:
        names = {name: table.find(name) for name in [*features, label]}
        # A column that matches one name exactly cannot also match another loosely.
        exact = names.keys() & table.names
        found = {n: o for n, o in names.items() if o and (o == n or o not in exact)}
        if missing := [name for name in features if name not in found]:
            more = f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
            may_be_misread = table.separator and not "".join(table.names).isascii()
            advice = ". If its letters look wrong, set encoding" if may_be_misread else ""
            raise InputError(
                f"{table.path} lacks the column {missing[0]!r}{more}; it has {table.listing()}"
                + advice
            )
        return found
    without_label = [name for name in trained_on if name != label]
    wanted = {*features, label}
    candidates = [
        {name: other for name, other in zip(layout, table.names, strict=True) if name in wanted}
        for layout in (trained_on, without_label, features, [n for n in trained_on if n in wanted])
        if len(layout) == len(table.names)
    ]
    if len({tuple(candidate[name] for name in features) for candidate in candidates}) > 1:
        raise InputError(
            f"{table.path} has no header to match, and could lack the labels or an ignored column: "
            f"give just the model's {len(features):,} columns, or all {len(trained_on):,}"
        )
    if candidates:
        log.warning("the columns of %s are matched by their order", table.path.name)
        return candidates[0]
    raise InputError(
        f"{table.path} has {len(table.names):,} columns, and no names to match them by: the "
        f"model needs {len(features):,}, in their order in training{table.separator_advice}"
    )
