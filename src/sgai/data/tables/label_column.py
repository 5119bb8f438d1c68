"""Chooses a table's column of labels, and reads its classes."""

import logging
from collections import Counter
from collections.abc import Collection
from itertools import islice

import numpy as np
import pyarrow as pa

from sgai._utils.errors import InputError
from sgai.data.labels import class_names_of, is_placeholder, merged_spellings
from sgai.data.tables.cells import TEXT, looks_like_number
from sgai.data.tables.table import Block, Table, name_key

log = logging.getLogger(__name__)

DEFAULT_LABELS = ("label", "labels", "class", "target")


def default_label(table: Table, block: Block) -> str:
    likely = [name for name in block.columns if name_key(name) in DEFAULT_LABELS]
    if len(likely) > 1:
        raise InputError(f"{likely[0]!r} or {likely[1]!r} could hold the labels: set data.label")
    possible = (
        name
        for name in reversed(list(block.columns))
        if name not in table.index_names
        and not pa.types.is_nested(block.columns[name].type)
        and any(block.distinct(name)[0])
    )
    if (label := likely[0] if likely else next(possible, None)) is None:
        raise InputError(f"{table.path} has no column left for the labels")
    log.warning("the labels come from column %r; set data.label to choose another", label)
    return label


def labelled(
    table: Table,
    block: Block,
    name: str,
    class_names: Collection[str] | None = None,
    *,
    is_literal: bool = False,
) -> Block:
    """The rows that have a label. An empty one is an error, unless rows may be skipped.

    Rows with a placeholder such as ? are left out, unless `is_literal`.
    """
    gaps = ("",) if block.columns[name].type == TEXT else ("", "nan")
    spellings, indices = block.distinct(name)
    is_empty = np.array([spelling in gaps for spelling in spellings], bool)[indices]
    if rows := block.row_numbers[is_empty].tolist():
        fault = f"{block.path}, row {rows[0]}: the label in column {name!r} is empty"
        table.skipped.add(rows, fault)
    is_unlabelled = is_placeholder(spellings, class_names)[indices] & ~is_empty & (not is_literal)
    if is_unlabelled.any():
        first, count = table.unlabelled or (block.describe_cell(name, is_unlabelled), 0)
        table.unlabelled = first, count + int(is_unlabelled.sum())
    return block.rows(~(is_empty | is_unlabelled))


def report_unlabelled(table: Table, is_regression: bool = False) -> None:
    if table.unlabelled and is_regression:
        log.warning("warning: %s, so %d rows with no value there are left out", *table.unlabelled)
    elif table.unlabelled:
        log.warning(
            "warning: %s, which stands for no label, so %d such rows are left out; if it is a "
            "class, add the column to data.categorical in training",
            *table.unlabelled,
        )


def training_labels(block: Block, name: str, is_literal: bool) -> list[str]:
    """Each row's label, with one spelling for each class unless `is_literal`."""
    labels = block.text(name)
    if is_literal or not (merged := merged_spellings(Counter(labels))):
        return labels
    shown = ", ".join(f"{old!r} as {new!r}" for old, new in islice(merged.items(), 5))
    log.warning("column %r spells some classes in several ways: reading %s", name, shown)
    return [merged.get(label, label) for label in labels]


def classes_of(
    table: Table, labels: list[str], name: str, row: int, is_header_given: bool
) -> list[str]:
    """`row` is the number of the first label's row."""
    may_be_header = labels.count(labels[0]) == 1 and not looks_like_number(labels[0])
    advice = f". If row {row} is the header, set data.header={row}" if may_be_header else ""
    if may_be_header and not (table.has_header or is_header_given):
        raise InputError(
            f"{labels[0]!r} occurs only in the first row of column {name!r}{advice}; "
            f"if it is a class, data.header=0{table.separator_advice}"
        )
    try:
        return class_names_of(labels, f"column {name!r}")
    except InputError as error:
        if advice or not table.has_header:
            advice += table.separator_advice
        raise InputError(f"{error}{advice}") from error
