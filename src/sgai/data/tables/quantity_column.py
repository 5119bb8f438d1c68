"""A table's target as a quantity: whether it is one, and its values under any decimal mark."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sgai._utils.errors import InputError
from sgai.data.labels import chooses_regression
from sgai.data.limits import LARGEST_VALUE, TOO_LARGE
from sgai.data.tables.cells import (
    TEXT,
    Parsed,
    common_unit,
    find_decimal_mark,
    is_gap,
    parse_amounts,
    parse_numbers,
    without_unit,
)
from sgai.data.tables.table import Block, Table

MIN_NUMBER_SHARE = 0.9  # of the filled cells. The others are then faults, and not classes

QuantityPlan = Mapping[str, Any]  # a model's `preprocessing.quantity`; `sgai.storage` has it


def plan_quantity(
    table: Table, block: Block, name: str, task: str, decimal: str | None
) -> dict[str, Any] | None:
    """None if the column holds classes. The block's other columns help to tell the decimal mark."""
    if task == "classification":
        return None
    cells = signed(block.plain(name))
    unit = common_unit(cells.filter(~is_gap(cells))) if cells.type == TEXT else None
    numbers = {name: without_unit(cells, unit) if unit else cells}
    trial = decimal or find_decimal_mark(
        [replace(block, columns=numbers)], None, "point", lambda note: None
    )
    values, is_bad = parse_quantities(block, name, {"unit": unit}, trial)
    values = values[np.isfinite(values)]
    has_numbers = len(values) > 0 and len(values) >= MIN_NUMBER_SHARE * (len(values) + is_bad.sum())
    if task == "auto" and not (has_numbers and chooses_regression(values, f"column {name!r}")):
        return None
    if not has_numbers and is_bad.any():
        raise InputError(f"task=regression needs numbers, and {block.describe_cell(name, is_bad)}")
    whole = replace(block, columns={**block.columns, **numbers})
    return {"unit": unit, "decimal": decimal or find_decimal_mark([whole], table.separator)}


def signed(cells: pa.Array) -> pa.Array:
    """Accounts write a loss as (1,200)."""
    return pc.replace_substring_regex(cells, r"^\((.+)\)$", r"-\1") if cells.type == TEXT else cells


def parse_quantities(block: Block, name: str, plan: QuantityPlan, decimal: str) -> Parsed:
    """`decimal` is the table's. As in other columns, an amount keeps the mark of training."""
    cells = signed(block.plain(name))
    if unit := plan["unit"]:
        return parse_amounts(cells, unit, plan.get("decimal", decimal))
    return parse_numbers(cells, decimal)


def with_quantities(
    table: Table, block: Block, name: str, plan: QuantityPlan, decimal: str
) -> Block:
    """The rows that have a value. One with a gap is left out, and other text is a fault."""
    values, is_bad = parse_quantities(block, name, plan, decimal)
    is_large = np.abs(values) > LARGEST_VALUE
    for mask, fault in ((is_bad, "not a number"), (is_large, TOO_LARGE)):
        if mask.any():
            rows = block.row_numbers[mask].tolist()
            table.skipped.add(rows, f"{block.describe_cell(name, mask)}, which is {fault}")
    if (is_missing := np.isnan(values) & ~is_bad).any():
        first, count = table.unlabelled or (block.describe_cell(name, is_missing), 0)
        table.unlabelled = first, count + int(is_missing.sum())
    return block.rows(~(is_bad | is_large | is_missing))
