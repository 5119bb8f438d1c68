"""Fits the encoding of one column: as categories, numbers, dates, durations, amounts or lists."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import chain, compress

import numpy as np
import pyarrow as pa

from sgai.core.scaling import large_offsets, medians
from sgai.data.labels import merged_spellings, similar_names
from sgai.data.limits import LARGEST_VALUE, require_within_limit
from sgai.data.tables.cells import (
    ANY_NUMBER,
    DURATION,
    TEXT,
    as_lists,
    common_unit,
    find_decimal_mark,
    is_gap,
    list_lengths,
    matches,
    parse_amounts,
    parse_durations,
    parse_lists,
    parse_numbers,
    without_unit,
)
from sgai.data.tables.columns import Column, category_values, described, values_of
from sgai.data.tables.dates import (
    DAY,
    NO_DATE,
    Dates,
    since_start_of,
    unknown_order,
    varying_parts,
)
from sgai.data.tables.leaks import (
    has_id_name,
    is_identifier,
    is_recurring_key,
    looks_like_row_number,
    words_of,
)
from sgai.data.tables.table import Block, Table, listed, unnamed
from sgai.data.tables.words import plan_terms

Plan = Column | str  # the column's encoding, or one of these reasons to leave it out
INDEX, ID, CONSTANT, EMPTY = "an index", "an id", "constant", "empty"
NAMES, OTHER = "names, codes or free text", "not numbers, text, dates or equally long lists"
LABEL, UNIQUE = "the label under another name", "no value that two rows share"

ROWS_FOR_MEDIANS = 2**14

# Text with more values than this, or than half the rows, becomes tokens. For a method that takes
# none, it keeps only its frequent values.
MAX_CATEGORIES, FEW_CATEGORIES = 100, 10
MAX_FREQUENT, MIN_FREQUENT_ROWS = 250, 5

MAX_PADDED_CODES = 3
DATE_WORDS = {"date", "datetime", "day", "time", "timestamp", "at", "ts", "epoch", "dob"}

SAMPLED_CELLS = 200


@dataclass(frozen=True)
class RawColumn:
    """A column's cells, with the settings that its plan depends on."""

    table: Table
    block: Block  # all rows
    name: str
    is_training: np.ndarray
    decimal: str
    date_order: str | None
    may_be_left_out: bool
    makes_tokens: bool
    notes: list[str]  # shared by a table's columns

    @property
    def cells(self) -> pa.Array:
        return self.block.columns[self.name]

    def note(self, text: str) -> None:
        self.notes.append(f"column {self.name!r} {text}")

    def warn(self, text: str) -> None:
        self.notes.append(f"warning: column {self.name!r} {text}")

    def sampled_rows(self) -> np.ndarray:
        """An evenly spaced sample of the training rows, as all lists may not fit in memory."""
        is_filled = self.cells.is_valid().to_numpy(zero_copy_only=False)
        rows = np.flatnonzero(self.is_training & is_filled)
        return rows[:: len(rows) // ROWS_FOR_MEDIANS + 1]

    def with_medians(self, kind: str, **fields: object) -> Plan:
        """A plan of this `kind`, which imputes each feature's training median."""
        column = {"name": self.name, "kind": kind, **fields}
        rows = self.sampled_rows() if kind == "list" else np.flatnonzero(self.is_training)
        values = np.ma.masked_invalid(values_of(column, self.cells.take(rows), self.decimal)[0])
        if values.mask.all():
            return EMPTY
        if not values.ptp(0).any() and self.may_be_left_out:
            return CONSTANT
        fills, offsets = self.fills_and_offsets(values.filled(np.nan))
        return column | {"fills": fills} | offsets

    def fills_and_offsets(self, values: np.ndarray) -> tuple[list[float], dict[str, list[float]]]:
        """The medians of (n, features) training values, and the field "offsets" if needed."""
        if (offsets := large_offsets(values[:: len(values) // ROWS_FOR_MEDIANS + 1])) is None:
            return medians(values).tolist(), {}
        self.note(
            f"lies too far from 0 for float32, so {offsets[offsets != 0][0]:,.15g} is taken off"
        )
        return medians(values - offsets).tolist(), {"offsets": offsets.tolist()}


def max_categories(column: RawColumn) -> int:
    return min(MAX_CATEGORIES, max(FEW_CATEGORIES, int(column.is_training.sum()) // 2))


def is_mostly_unique(n_values: int, n_filled: int) -> bool:
    return n_values > FEW_CATEGORIES and n_values >= 0.9 * n_filled


def value_counts(column: RawColumn) -> Counter[str]:
    """Of the training rows."""
    spellings, indices = column.block.distinct(column.name)
    counts: Counter[str] = Counter()
    for code, count in enumerate(np.bincount(indices[column.is_training]).tolist()):
        if count:
            counts[spellings[code]] += count
    return counts


def plan_categories(column: RawColumn, with_words: bool = True) -> Plan:
    (spellings, indices), counts = column.block.distinct(column.name), value_counts(column)
    has_gaps = counts.pop("", 0) > 0
    is_declared = column.name in column.table.categorical_names
    if column.may_be_left_out:
        for spelling, usual in merged_spellings(counts).items():
            counts[usual] += counts.pop(spelling)
        if len(counts) + has_gaps == 1:
            return CONSTANT if counts else EMPTY
    is_unique = is_mostly_unique(len(counts), counts.total())
    if column.makes_tokens and (is_unique or len(counts) > max_categories(column)):
        is_id = is_unique and has_id_name(column.name) and column.may_be_left_out
        return (
            ID if is_id else plan_tokens(column, counts + Counter({"": 2 * has_gaps}), with_words)
        )
    if column.may_be_left_out:
        if is_unique:
            return NAMES
        if len(counts) > (MAX_FREQUENT if is_declared else max_categories(column)):
            return plan_frequent(column, counts, is_declared)
    # Values of a single row are dropped, so that the model file does not reveal that row.
    categories = [""] * has_gaps + sorted(value for value, count in counts.items() if count > 1)
    if not categories:
        return UNIQUE
    n_gaps = (indices == spellings.index("")).sum() if has_gaps else 0
    gaps = f"; its {n_gaps:,} empty cells are one of them" if has_gaps else ""
    n_single = len(counts) + has_gaps - len(categories)
    single = f"; {n_single:,} more are left out, as only one row has each" if n_single else ""
    each = f"each of its {len(categories)} values becomes a 0/1 feature"
    column.note(f"holds categories: {each}{gaps}{single}")
    column.notes.extend(similar_names(categories, f"the categories of column {column.name!r}"))
    return one_hot_plan(column, categories)


def plan_tokens(column: RawColumn, counts: Counter[str], with_words: bool = True) -> Plan:
    """Each cell becomes the numbers of its value and its terms, as far as those recur."""
    plan: Column = {"name": column.name, "kind": "tokens"}
    values = sorted(value for value, count in counts.items() if count > 1)
    is_unique = is_mostly_unique(len(counts), counts.total())
    if any(values) and not (is_unique and column.may_be_left_out):
        plan |= {"values": values} | by_value(column, values)
    if with_words and column.cells.type == TEXT:
        texts = [*compress(column.block.text(column.name), column.is_training)]
        plan |= plan_terms(texts, are_distinct=is_unique and column.may_be_left_out)
    if not plan.keys() & {"values", "terms"}:
        return EMPTY if not any(counts) else ID if is_unique else UNIQUE
    column.note(f"is read as {described(plan)}")
    return plan


def plan_long_keys(column: RawColumn, plan: Column) -> list[Column]:
    """A second plan for recurring whole numbers that float32 cannot tell apart, as categories."""
    values = values_of(plan, column.cells.filter(column.is_training), column.decimal)[0][:, 0]
    values = values[np.abs(values) <= LARGEST_VALUE]
    if np.abs(values).max(initial=0) < 2**24 or (values != values.round()).any():
        return []
    distinct = np.unique(values)
    if 3 * len(distinct) > 2 * len(values) or len(np.unique(np.float32(distinct))) == len(distinct):
        return []
    tokens = plan_tokens(column, value_counts(column), with_words=False)
    return [] if isinstance(tokens, str) else [tokens | {"by_value": True}]


def plan_frequent(column: RawColumn, counts: Counter[str], is_declared: bool) -> Plan:
    """Keeps the frequent values of a high-cardinality column, such as cities, but not of ids."""
    frequent = [value for value, count in counts.items() if count >= MIN_FREQUENT_ROWS]
    if 2 * sum(map(counts.__getitem__, frequent)) < counts.total():
        return NAMES
    if has_id_name(column.name) and not is_declared:
        return ID
    categories = sorted(frequent, key=lambda value: (-counts[value], value))[:MAX_FREQUENT]
    column.note(
        f"holds {len(counts):,} categories: each of the {len(categories)} most frequent becomes a "
        "0/1 feature; data.categorical takes them all"
    )
    return one_hot_plan(column, sorted(categories)) | {"has_others": True}


def one_hot_plan(column: RawColumn, categories: list[str]) -> Column:
    return {"name": column.name, "categories": categories} | by_value(column, categories)


def by_value(column: RawColumn, categories: list[str]) -> Column:
    """Declared categories that are numbers or times are matched by value, not by spelling."""
    are_values = column.name in column.table.categorical_names and all(
        isinstance(value, float) for value in category_values(list(filter(None, categories)))
    )
    return {"by_value": True} if are_values else {}


def holds_numbers(column: RawColumn, values: np.ndarray, is_text: np.ndarray) -> bool:
    """Whether the column is numeric. `Encoder` then reports any text in it as an error."""
    if not is_text.any():
        return True
    if column.cells.type != TEXT:
        return False
    texts, numbers = column.cells.filter(is_text), values[~np.isnan(values)]
    n_other_mark = matches(texts, ANY_NUMBER).sum()  # with the other decimal mark
    if not len(numbers) or 4 * (len(numbers) + n_other_mark) < len(texts):
        return False
    if n_other_mark or (numbers != numbers.round()).any():
        return True
    # Whole numbers mixed with text may be levels such as 1, 2, 3+, or codes such as PC 17599.
    n_texts = len(texts.unique())
    if n_texts + len(np.unique(numbers)) <= FEW_CATEGORIES:
        return len(texts) < max(2 * n_texts, 0.02 * len(values))
    n_codes = matches(texts.unique(), r"^\pL.*[0-9]|[0-9][\pL\-/]+[0-9]").sum()
    return not has_id_name(column.name) and n_codes < max(3, n_texts / 2)


def plan_numbers(column: RawColumn, values: np.ndarray) -> Plan:
    name, is_known = column.name, np.abs(values) <= LARGEST_VALUE
    known = values[column.is_training & is_known]
    if not len(known):  # `Encoder` reports values that are too large
        return EMPTY if np.isnan(values).all() or is_known.any() else {"name": name, "fill": 0.0}
    if column.may_be_left_out and is_known.sum() == (~np.isnan(values)).sum():
        if known.min() == known.max():
            has_codes = conflicting_spellings(column, values)
            return plan_categories(column) if has_codes else plan_constant(column, len(known))
        if is_identifier(column.table, name, values[is_known]) and not (
            column.makes_tokens and is_recurring_key(column.table, column.block, name, values)
        ):
            return INDEX if name in {unnamed(0), *column.table.leading_unnamed} else ID
    words = words_of(name).split()
    may_be_dates = known.min() > 1e7 and DATE_WORDS.intersection(words)
    if may_be_dates and (plan := plan_dates(column, is_strict=True)):
        return plan
    if column.may_be_left_out:
        warn_of_leak(column, values)
    (fill,), offsets = column.fills_and_offsets(known[:, None])
    return {"name": name, "fill": fill} | offsets


def with_indicators(plan: Plan, column: RawColumn, values: np.ndarray, marks_gaps: bool) -> Plan:
    """Adds a missing-value indicator, and one for each of the `conflicting_spellings`."""
    if isinstance(plan, str) or "fill" not in plan:
        return plan
    has_gaps = marks_gaps and int(np.isnan(values[column.is_training]).sum()) >= MIN_FREQUENT_ROWS
    if codes := conflicting_spellings(column, values):
        column.note(f"holds codes that spell one number, so {listed(codes)} each get a 0/1 feature")
    if not (has_gaps or codes):
        return plan
    parts = ["value", *["missing"] * has_gaps, *(f"={code}" for code in codes)]
    fills = [plan["fill"], *[1.0] * has_gaps, *[0.0] * len(codes)]
    marked = {"name": plan["name"], "kind": "marked", "parts": parts, "fills": fills}
    if "offsets" in plan:
        marked["offsets"] = [*plan["offsets"], *[0.0] * (len(parts) - 1)]
    return marked


def conflicting_spellings(column: RawColumn, values: np.ndarray) -> list[str]:
    """Frequent texts that differ but give one number, such as 01 and 1, or 250.1 and 250.10."""
    if column.cells.type != TEXT:
        return []
    found = column.cells.filter(column.is_training & ~np.isnan(values)).value_counts()
    frequent = found.field("values").filter(found.field("counts").to_numpy() >= MIN_FREQUENT_ROWS)
    numbers, by_number = parse_numbers(frequent, column.decimal)[0], defaultdict(list)
    for text, number in zip(frequent.to_pylist(), numbers.tolist(), strict=True):
        by_number[number.hex()].append(text)  # which keeps the rounded -0.0 apart from 0.0
    # Programs differ in whether they write 3 or 3.0, and True or TRUE.
    conflicts = [
        texts
        for texts in by_number.values()
        if len({re.sub(r"[.,]0$", "", text.lower()) for text in texts}) > 1
    ]
    # Many pairs such as 0.5 and 0.50 are formatting by two programs, and could leak the labels.
    padded = [texts for texts in conflicts if len({text.rstrip("0.,") for text in texts}) == 1]
    if len(padded) > MAX_PADDED_CODES:
        conflicts = [texts for texts in conflicts if texts not in padded]
    return sorted(chain.from_iterable(conflicts))[:MAX_FREQUENT]


def plan_constant(column: RawColumn, n_filled: int) -> Plan:
    """A column of one value and gaps becomes an indicator. Imputing would make it constant."""
    if min(n_filled, column.is_training.sum() - n_filled) < MIN_FREQUENT_ROWS:
        return CONSTANT
    column.note("holds one value or nothing, so its feature says whether a cell is filled")
    return column.with_medians("flag")


def warn_of_leak(column: RawColumn, values: np.ndarray) -> None:
    if looks_like_row_number(values):
        column.warn(
            "looks like a row number, which can leak the labels; leave it out with data.ignore"
        )
    elif column.name in column.table.leading_unnamed:
        column.warn("has no name; if it is an index, leave it out with data.ignore")


def plan_text(column: RawColumn) -> Plan:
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
    if not matches(sample, "[0-9]").any():  # a shortcut that matters for wide tables
        return plan_categories(column)
    is_clock = matches(sample, ":") if is_few else True  # "30 days" may be a category
    if (is_clock & matches(sample, DURATION)).mean() >= (1 if is_few else 0.8):
        is_time_of_day = matches(filled, "^([01]?[0-9]|2[0-3]):").mean() > 0.999
        if not is_time_of_day and not (is_few and parse_durations(cells)[1].any()):
            return column.with_medians("duration")
    if Dates(sample).is_matched.mean() >= 0.8 and (plan := plan_dates(column, is_strict=is_few)):
        return plan
    is_varied = is_mostly_unique(n_values, len(filled)) or not is_few
    if n_values > FEW_CATEGORIES and (unit := common_unit(filled)):
        is_readable = not parse_amounts(filled, unit, column.decimal)[1].any()
        if is_readable or is_varied:  # among few values, other text means categories
            return plan_amounts(column, unit)
    if is_varied and matches(sample, r"^[\[({]").all() and (plan := plan_list(column)):
        return plan
    return plan_categories(column)


def plan_dates(column: RawColumn, is_strict: bool) -> Plan | None:
    """None if too many cells are not dates. With `is_strict`, all must be unambiguous dates."""
    dates = Dates(column.cells)
    order = column.date_order or dates.evident_order()
    # If all training dates are in UTC, later dates with other offsets are converted to UTC.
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
    parts = parts or ["days"]
    # Days count from 1 January, so that the model file does not reveal the earliest row's date.
    first_day = int(known.min() // DAY - since_start_of("Y", known.min(keepdims=True))[0])
    in_order = f" in the order {order}" if dates.needs_order.any() else ""
    column.note(f"holds dates or times{in_order}, which become the features {', '.join(parts)}")
    origins = {"first_day": first_day, "first_year": first_year}
    return column.with_medians("dates", parts=parts, zone=zone, order=order, **origins)


def plan_amounts(column: RawColumn, unit: str) -> Plan:
    numbers = {column.name: without_unit(column.cells, unit)}
    default = "comma" if column.table.separator == ";" else column.decimal
    decimal = find_decimal_mark([replace(column.block, columns=numbers)], None, default)
    column.note(f"holds numbers in {unit!r}, with a decimal {decimal}")
    return column.with_medians("amount", unit=unit, decimal=decimal)


def plan_list(column: RawColumn) -> Plan | None:
    """None unless most cells are lists of equally many numbers."""
    sample = column.cells.take(column.sampled_rows())
    lengths = list_lengths(as_lists(sample))
    if not lengths.any():
        return EMPTY
    length = int(np.bincount(lengths[lengths > 0]).argmax())
    require_within_limit("features", length, f"column {column.name!r}")
    if parse_lists(sample, length)[1].sum() > 0.2 * (lengths > 0).sum():
        return None
    column.note(f"holds lists: each of {length:,} numbers is a feature")
    return column.with_medians("list", length=length)
