"""Plans a column that does not hold plain numbers: dates, durations, amounts or lists."""

from dataclasses import replace

import numpy as np

from sgai.data.files.limits import require_within_limit
from sgai.data.files.tables import quantities
from sgai.data.files.tables.block import TEXT
from sgai.data.files.tables.candidate import CONSTANT, EMPTY, INDEX, OTHER, Candidate, Plan
from sgai.data.files.tables.category_plan import (
    FEW_CATEGORIES,
    is_names,
    max_categories,
    plan_categories,
)
from sgai.data.files.tables.dates import (
    DAY,
    NO_DATE,
    Dates,
    since_start_of,
    unknown_order,
    varying_parts,
)
from sgai.data.files.tables.decimal_mark import find_decimal_mark
from sgai.data.files.tables.numbers import is_gap, matches

SAMPLED_CELLS = 200


def plan_text(column: Candidate) -> Plan:
    """Text with few values is categories, unless all of it is dates or durations."""
    if (cells := column.cells).type != TEXT:
        return plan_dates(column, is_strict=False) or OTHER
    filled = cells.filter(~is_gap(cells, *NO_DATE))
    if not len(filled):
        return EMPTY
    n_values = len(filled.unique())
    is_index = column.name in column.table.leading_unnamed and n_values == len(cells)
    if is_index and column.may_be_left_out:
        return INDEX
    is_few = n_values <= max_categories(column)
    sample = filled.take(np.arange(0, len(filled), len(filled) // SAMPLED_CELLS + 1))
    if not matches(sample, "[0-9]").any():  # which saves a wide table many patterns
        return plan_categories(column)
    is_clock = matches(sample, ":") if is_few else True  # "30 days" may be a category
    if (is_clock & matches(sample, quantities.DURATION)).mean() >= (1 if is_few else 0.8):
        is_time_of_day = matches(filled, "^([01]?[0-9]|2[0-3]):").mean() > 0.999
        if not is_time_of_day and not (is_few and quantities.parse_durations(cells)[1].any()):
            return column.with_fills("duration")
    if Dates(sample).is_matched.mean() >= 0.8 and (plan := plan_dates(column, is_strict=is_few)):
        return plan
    is_varied = is_names(n_values, len(filled)) or not is_few
    if n_values > FEW_CATEGORIES and (unit := quantities.common_unit(filled)):
        is_readable = not quantities.parse_amounts(filled, unit, column.decimal)[1].any()
        if is_readable or is_varied:  # among few values, other text means categories
            return plan_amounts(column, unit)
    if is_varied and matches(sample, r"^[\[({]").all() and (plan := plan_list(column)):
        return plan
    return plan_categories(column)


def plan_dates(column: Candidate, is_strict: bool) -> Plan | None:
    """None if too many cells are not dates, or with `is_strict` if any is in doubt."""
    dates = Dates(column.cells)
    order = column.date_order or dates.evident_order()
    # Dates that are all in UTC stay so, whatever the offsets of those to predict.
    zone = getattr(column.cells.type, "tz", None) or ("UTC" if dates.is_utc else None)
    first_year = dates.first_year(order, column.is_training)
    seconds = dates.seconds(order, zone, first_year)
    if (~np.isnan(seconds)).sum() < (1 if is_strict else 0.8) * dates.is_filled.sum():
        return None
    if dates.needs_order.any() and not order:
        if is_strict:
            return None
        raise unknown_order(column.table, column.block, column.name, dates)
    known = seconds[column.is_training & ~np.isnan(seconds)]
    if not len(known):
        return EMPTY
    if not (parts := varying_parts(known)) and column.may_be_left_out:
        return CONSTANT
    # The first date itself would be one row's cell.
    parts = parts or ["days"]
    first_day = int(known.min() // DAY - since_start_of("Y", known.min(keepdims=True))[0])
    in_order = f" in the order {order}" if dates.needs_order.any() else ""
    column.note(f"holds dates or times{in_order}, which become the features {', '.join(parts)}")
    origins = {"first_day": first_day, "first_year": first_year}
    return column.with_fills("dates", parts=parts, zone=zone, order=order, **origins)


def plan_amounts(column: Candidate, unit: str) -> Plan:
    numbers = {column.name: quantities.without_unit(column.cells, unit)}
    default = "comma" if column.table.separator == ";" else column.decimal
    decimal = find_decimal_mark([replace(column.block, columns=numbers)], None, default)
    column.note(f"holds numbers in {unit!r}, with a decimal {decimal}")
    return column.with_fills("amount", unit=unit, decimal=decimal)


def plan_list(column: Candidate) -> Plan | None:
    """None unless most cells are lists of equally many numbers."""
    sample = column.cells.take(column.sampled_rows())
    lengths = quantities.list_lengths(quantities.as_lists(sample))
    if not lengths.any():
        return EMPTY
    length = int(np.bincount(lengths[lengths > 0]).argmax())
    require_within_limit("features", length, f"column {column.name!r}")
    if quantities.parse_lists(sample, length)[1].sum() > 0.2 * (lengths > 0).sum():
        return None
    column.note(f"holds lists: each of {length:,} numbers is a feature")
    return column.with_fills("list", length=length)
