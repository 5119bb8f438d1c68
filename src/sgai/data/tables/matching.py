"""Reads a test or prediction table with the column encoding that was fitted in training."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sgai._utils.errors import InputError
from sgai.data.tables.cells import find_decimal_mark
from sgai.data.tables.columns import Column, Encoder
from sgai.data.tables.dates import Dates, unknown_order
from sgai.data.tables.label_column import labelled, report_unlabelled
from sgai.data.tables.opening import find_table, open_table, open_text_list
from sgai.data.tables.quantity_column import parse_quantities, with_quantities
from sgai.data.tables.row_table import RowTable
from sgai.data.tables.table import Block, Table, listed, unnamed
from sgai.data.tables.totals import CHECKED_COLUMNS, without_totals

log = logging.getLogger(__name__)


class MatchedTable:
    def __init__(
        self,
        path: Path,
        preprocessing: Mapping[str, Any],
        *,
        keep: Sequence[str | int] = (),
        decimal: str | None = None,
        date_order: str | None = None,
        split: str = "test",
        **layout: Any,
    ) -> None:
        """`layout` holds keys of `open_table`. Blocks also hold the columns in `keep`."""
        self.path, columns = find_table(path, split), preprocessing["columns"]
        trained_on = preprocessing["file_columns"]
        categories = {name for column in columns for name in column.get("categories", ())}
        text = preprocessing.get("text")
        listing = (
            open_text_list(self.path, text, trained_on, **layout) if text and not columns else None
        )
        if text and not has_names(trained_on):  # a first text would look like a header
            layout.setdefault("header", 0)
        self.table = listing or open_table(self.path, trained_on, categories, **layout)
        names = matched_names(self.table, preprocessing)
        self.text = names[text] if text else ""
        self.label = names.get(preprocessing["label"])
        self.quantity = preprocessing.get("quantity")  # how to read the label, in a regression
        self.kept = list(dict.fromkeys(map(self.table.require_to_keep, keep)))
        self.needed = list(dict.fromkeys([*names.values(), *self.kept]))
        numeric = [
            names[column["name"]]
            for column in columns
            if "fill" in column or column.get("kind") == "marked"
        ]
        numeric += [self.label] if self.label and self.quantity else []
        separator = self.table.separator
        # A file with the same separator probably comes from the same program.
        is_same = separator == preprocessing.get("separator")
        default = preprocessing.get("decimal") if is_same else None
        decimal = decimal or find_decimal_mark(self.table.blocks(numeric), separator, default)
        columns = ordered_dates(self.table, columns, names, date_order)
        self.encoder = Encoder(self.table, columns, names, decimal)
        self.inputs = [name for name in names.values() if name != self.label]

    def data_blocks(self) -> Iterator[Block]:
        if not isinstance(self.table, RowTable):
            return self.table.blocks(self.needed)
        first = self.table.names[:CHECKED_COLUMNS]  # a caption may stand in an unused column
        blocks = self.table.blocks(list(dict.fromkeys([*first, *self.needed])))
        unused = set(first).difference(self.needed)
        return (block.without(unused) for block in without_totals(blocks, self.encoder.decimal))

    def labels(self, block: Block) -> list[str] | np.ndarray | None:
        """Texts with "" for a gap, or in a regression numbers with NaN."""
        if not self.label:
            return None
        if self.quantity:
            return parse_quantities(block, self.label, self.quantity, self.encoder.decimal)[0]
        return block.text(self.label)

    def encoded(
        self, class_names: Collection[str] | None = None
    ) -> Iterator[tuple[Block, np.ndarray]]:
        """Every row. Given the model's `class_names`, only those with a label."""
        self.table.keeps_empty_rows = class_names is None
        n_rows, blocks = 0, self.data_blocks()
        if class_names is not None and (name := self.label):
            blocks = (
                with_quantities(self.table, block, name, self.quantity, self.encoder.decimal)
                if self.quantity
                else labelled(self.table, block, name, class_names)
                for block in blocks
            )
        for block, features in self.encoder.encoded(blocks):
            n_rows += len(block)
            yield block, features
        report_unlabelled(self.table, bool(self.quantity))
        self.table.skipped.report(n_rows)
        if not n_rows:
            what = "rows" if class_names is None else "rows with a label"
            raise InputError(f"{self.path} has column names but no {what}")
        for note in self.encoder.gap_notes() + self.encoder.category_notes():
            log.warning(note)


def ordered_dates(
    table: Table, columns: Sequence[Column], names: Mapping[str, str], order: str | None = None
) -> list[Column]:
    """Sets each date column's order: as given, else as in training, else as detected."""
    return [
        column
        | {"order": order or column["order"] or detect_date_order(table, names[column["name"]])}
        if column.get("kind") == "dates"
        else column
        for column in columns
    ]


def detect_date_order(table: Table, name: str) -> str | None:
    doubt = None
    for block in table.blocks([name]):
        if pa.types.is_timestamp(block.columns[name].type):
            break
        dates = Dates(block.columns[name])
        if not table.has_one_source and dates.is_ambiguous.any():
            raise unknown_order(table, block, name, dates)
        if order := dates.evident_order():
            return order
        if dates.needs_order.any():
            doubt = doubt or unknown_order(table, block, name, dates)
    if doubt:
        raise doubt
    return None


def has_names(file_columns: Sequence[str]) -> bool:
    return any(name != unnamed(i) for i, name in enumerate(file_columns))


def matched_names(table: Table, preprocessing: Mapping[str, Any]) -> dict[str, str]:
    """Maps training columns to those of `table`: by name, or by position without a header."""
    trained_on, label = preprocessing["file_columns"], preprocessing["label"]
    features = [column["name"] for column in preprocessing["columns"]]
    features += [preprocessing["text"]] if "text" in preprocessing else []
    wanted = {*features, label}
    if preprocessing.get("by_order") == [table.name_source, len(table.names)] and not all(
        map(table.find, trained_on)
    ):
        pairs = zip(trained_on, table.names, strict=False)
        return {name: other for name, other in pairs if name in wanted}
    if has_names(trained_on) and table.has_header:
        names = {name: table.find(name) for name in [*features, label]}
        # A column that matches one name exactly cannot also match another loosely.
        exact = names.keys() & table.names
        found = {n: o for n, o in names.items() if o and (o == n or o not in exact)}
        if missing := [name for name in features if name not in found]:
            may_be_garbled = table.separator and not "".join(table.names).isascii()
            advice = ". If its letters look wrong, set encoding" if may_be_garbled else ""
            if features == [preprocessing.get("text")]:
                advice += ". For texts with no header, give a .txt with one on each line"
            raise InputError(
                f"{table.path} lacks the column {listed(missing, 1)}; it has {table.listing()}"
                + advice
            )
        return found
    unused = set(preprocessing.get("left_out", ()))

    def candidates_among(*kept: Collection[str]) -> list[dict[str, str]]:
        layouts = ([name for name in trained_on if name in names] for names in kept)
        return [
            {name: other for name, other in zip(layout, table.names, strict=True) if name in wanted}
            for layout in layouts
            if len(layout) == len(table.names)
        ]

    # Users often remove the columns that they ignored, but rarely those that sgai left out.
    every, given = set(trained_on), wanted | unused
    candidates = candidates_among(every, every - {label}, given, given - {label})
    candidates = candidates or candidates_among(wanted, wanted - {label})
    if len({tuple(candidate[name] for name in features) for candidate in candidates}) > 1:
        raise InputError(
            f"{table.path} has no header to match, and could lack the labels or an ignored column: "
            f"give just the model's {len(features):,} columns, or all {len(trained_on):,}"
        )
    if candidates:
        log.warning("the columns of %s are matched by their order", Path(table.path).name)
        return candidates[0]
    raise InputError(
        f"{table.path} has {len(table.names):,} columns, and no names to match them by: the "
        f"model needs {len(features):,}, in their order in training{table.separator_advice}"
    )
