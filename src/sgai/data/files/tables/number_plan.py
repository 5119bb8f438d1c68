"""Plans a column of numbers, or finds that they are codes, ids or dates."""

import re
from collections import defaultdict
from itertools import chain

import numpy as np

from sgai.data.files.limits import LARGEST_VALUE
from sgai.data.files.tables import identifiers
from sgai.data.files.tables.block import TEXT
from sgai.data.files.tables.candidate import CONSTANT, EMPTY, ID, INDEX, Candidate, Plan
from sgai.data.files.tables.category_plan import (
    FEW_CATEGORIES,
    MAX_FREQUENT,
    MIN_FREQUENT_ROWS,
    plan_categories,
)
from sgai.data.files.tables.numbers import ANY_NUMBER, matches, parse_numbers
from sgai.data.files.tables.table import listed, unnamed
from sgai.data.files.tables.text_plan import plan_dates

MAX_PADDED_CODES = 3
DATE_WORDS = {"date", "datetime", "day", "time", "timestamp", "at", "ts", "epoch", "dob"}


def holds_numbers(column: Candidate, values: np.ndarray, is_text: np.ndarray) -> bool:
    """Whether any text in the column is a fault, which `Encoder` then reports."""
    if not is_text.any():
        return True
    if column.cells.type != TEXT:
        return False
    texts, numbers = column.cells.filter(is_text), values[~np.isnan(values)]
    n_misspelt = matches(texts, ANY_NUMBER).sum()  # with the other decimal mark
    if not len(numbers) or 4 * (len(numbers) + n_misspelt) < len(texts):
        return False
    if n_misspelt or (numbers != numbers.round()).any():
        return True
    # Text belongs among whole numbers in levels such as 1, 2, 3+, and in codes such as PC 17599.
    n_texts = len(texts.unique())
    if n_texts + len(np.unique(numbers)) <= FEW_CATEGORIES:
        return len(texts) < max(2 * n_texts, 0.02 * len(values))
    n_codes = matches(texts.unique(), r"^\pL.*[0-9]|[0-9][\pL\-/]+[0-9]").sum()
    return not identifiers.has_id_name(column.name) and n_codes < max(3, n_texts / 2)


def plan_numbers(column: Candidate, values: np.ndarray, is_old_reading: bool) -> Plan:
    name, is_known = column.name, np.abs(values) <= LARGEST_VALUE
    known = values[column.is_training & is_known]
    if not len(known):  # `Encoder` reports values that are too large
        return EMPTY if np.isnan(values).all() or is_known.any() else {"name": name, "fill": 0.0}
    if column.may_be_left_out and is_known.sum() == (~np.isnan(values)).sum():
        if known.min() == known.max():
            has_codes = rival_spellings(column, values)
            return plan_categories(column) if has_codes else plan_constant(column, len(known))
        if identifiers.is_identifier(column.table, name, values[is_known]):
            return INDEX if name in {unnamed(0), *column.table.leading_unnamed} else ID
    words = identifiers.words_of(name).split()
    may_be_dates = not is_old_reading and known.min() > 1e7 and DATE_WORDS.intersection(words)
    if may_be_dates and (plan := plan_dates(column, is_strict=True)):
        return plan
    if column.may_be_left_out or is_old_reading:
        warn_of_leak(column, values)
    (fill,), offsets = column.fills_and_offsets(known[:, None])
    return {"name": name, "fill": fill} | offsets


def with_indicators(plan: Plan, column: Candidate, values: np.ndarray, marks_gaps: bool) -> Plan:
    """Adds 0/1 features for what a number does not show: that it is missing, or its spelling."""
    if isinstance(plan, str) or "fill" not in plan:
        return plan
    has_gaps = marks_gaps and int(np.isnan(values[column.is_training]).sum()) >= MIN_FREQUENT_ROWS
    if codes := rival_spellings(column, values):
        column.note(f"holds codes that spell one number, so {listed(codes)} each get a 0/1 feature")
    if not (has_gaps or codes):
        return plan
    parts = ["value", *["missing"] * has_gaps, *(f"={code}" for code in codes)]
    fills = [plan["fill"], *[1.0] * has_gaps, *[0.0] * len(codes)]
    marked = {"name": plan["name"], "kind": "marked", "parts": parts, "fills": fills}
    if "offsets" in plan:
        marked["offsets"] = [*plan["offsets"], *[0.0] * (len(parts) - 1)]
    return marked


def rival_spellings(column: Candidate, values: np.ndarray) -> list[str]:
    """Frequent texts that differ but give one number, such as 01 and 1, or 250.1 and 250.10."""
    if column.cells.type != TEXT:
        return []
    found = column.cells.filter(column.is_training & ~np.isnan(values)).value_counts()
    frequent = found.field("values").filter(found.field("counts").to_numpy() >= MIN_FREQUENT_ROWS)
    numbers, by_number = parse_numbers(frequent, column.decimal)[0], defaultdict(list)
    for text, number in zip(frequent.to_pylist(), numbers.tolist(), strict=True):
        by_number[number.hex()].append(text)  # which keeps the rounded -0.0 apart from 0.0
    # Programs differ in whether they write 3 or 3.0, and True or TRUE.
    rivals = [
        texts
        for texts in by_number.values()
        if len({re.sub(r"[.,]0$", "", text.lower()) for text in texts}) > 1
    ]
    # Many such as 0.5 and 0.50 come from two programs' formats, which may give the labels away.
    padded = [texts for texts in rivals if len({text.rstrip("0.,") for text in texts}) == 1]
    if len(padded) > MAX_PADDED_CODES:
        rivals = [texts for texts in rivals if texts not in padded]
    return sorted(chain.from_iterable(rivals))[:MAX_FREQUENT]


def plan_constant(column: Candidate, n_filled: int) -> Plan:
    """Spreadsheets mark rows with a 1 and leave the others empty, which a median would erase."""
    if min(n_filled, column.is_training.sum() - n_filled) < MIN_FREQUENT_ROWS:
        return CONSTANT
    column.note("holds one value or nothing, so its feature says whether a cell is filled")
    return column.with_fills("flag")


def warn_of_leak(column: Candidate, values: np.ndarray) -> None:
    if identifiers.looks_like_row_number(values):
        column.warn(
            "looks like a row number, which can leak the labels; leave it out with data.ignore"
        )
    elif column.name in column.table.leading_unnamed:
        column.warn("has no name; if it is an index, leave it out with data.ignore")
