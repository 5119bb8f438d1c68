"""Another table, read into the features that training chose."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from sgai._utils.errors import InputError
from sgai.data.files.tables.block import Block
from sgai.data.files.tables.columns import Encoder
from sgai.data.files.tables.decimal_mark import find_decimal_mark
from sgai.data.files.tables.table import Table, open_table, unnamed

log = logging.getLogger(__name__)


class MatchedTable:
    def __init__(self, path: Path, preprocessing: Mapping[str, Any], **layout: Any) -> None:
        """`layout` holds any of header, decimal, sheet, sep and encoding."""
        decimal = layout.pop("decimal", None)
        self.path, columns = path, preprocessing["columns"]
        categories = {name for column in columns for name in column.get("categories", ())}
        self.table = open_table(path, preprocessing["file_columns"], categories, **layout)
        own = own_names(self.table, preprocessing)
        self.label = own.get(preprocessing["label"])
        self.needed = list(own.values())
        numeric = [own[column["name"]] for column in columns if "fill" in column]
        separator = self.table.separator
        is_alike = separator == preprocessing.get("separator")  # so likely from the same program
        usual = preprocessing.get("decimal") if is_alike else None
        decimal = decimal or find_decimal_mark(self.table.blocks(numeric), separator, usual)
        self.encoder = Encoder(columns, own, decimal)

    def encoded(self) -> Iterator[tuple[Block, Tensor]]:
        block = None
        for block in self.table.blocks(self.needed):
            yield block, self.encoder.encode(block)
        if block is None:
            raise InputError(f"{self.path} has column names but no rows")
        self.encoder.report()
        if row := self.table.first_empty_row:
            log.warning("rows with no value count as no sample, such as row %d", row)


def own_names(table: Table, preprocessing: Mapping[str, Any]) -> dict[str, str]:
    """For each column of the training file, its name in `table`. By position if either has none."""
    trained_on, label = preprocessing["file_columns"], preprocessing["label"]
    features = [column["name"] for column in preprocessing["columns"]]
    had_header = trained_on != [unnamed(i) for i in range(len(trained_on))]
    if had_header and table.has_header:
        present = set(table.names)
        own = {name: name if name in present else table.find(name) for name in [*features, label]}
        # A column that another has matched exactly is not also a near match.
        exact = present.intersection(own)
        found = {n: o for n, o in own.items() if o and (o == n or o not in exact)}
        if missing := [name for name in features if name not in found]:
            more = f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
            raise InputError(
                f"{table.path} lacks the column {missing[0]!r}{more}; it has {table.listing()}"
            )
        return found
    without_label = [name for name in trained_on if name != label]
    wanted = {*features, label}
    readings = [
        {name: own for name, own in zip(layout, table.names, strict=True) if name in wanted}
        for layout in (trained_on, without_label, features, [n for n in trained_on if n in wanted])
        if len(layout) == len(table.names)
    ]
    if len({tuple(reading[name] for name in features) for reading in readings}) > 1:
        raise InputError(
            f"{table.path} has no names to match, and could lack the labels or an ignored column: "
            f"give just the model's {len(features):,} columns, or all {len(trained_on):,}"
        )
    if readings:
        log.warning("the columns of %s are matched by their order", table.path.name)
        return readings[0]
    raise InputError(
        f"{table.path} has {len(table.names):,} columns, and no names to match them by: the "
        f"model needs {len(features):,}, in their order in training{table.separator_advice}"
    )
