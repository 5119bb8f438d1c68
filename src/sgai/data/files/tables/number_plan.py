"""Plans a column of numbers, or finds that they are codes, ids or dates."""

import numpy as np

from sgai.data.files.limits import LARGEST_VALUE
from sgai.data.files.tables import identifiers
from sgai.data.files.tables.block import TEXT
from sgai.data.files.tables.candidate import CONSTANT, EMPTY, ID, INDEX, Candidate, Plan
from sgai.data.files.tables.category_plan import FEW_CATEGORIES, MIN_FREQUENT_ROWS
from sgai.data.files.tables.numbers import ANY_NUMBER, matches
from sgai.data.files.tables.table import unnamed
from sgai.data.files.tables.text_plan import plan_dates

DATE_WORDS = {"date", "datetime", "day", "time", "timestamp", "at", "ts", "epoch", "dob"}
FLOAT32 = np.finfo(np.float32)


def holds_numbers(column: Candidate, values: np.ndarray, is_text: np.ndarray) -> bool:
    """Whether any text in the column is a fault, which `Encoder` then reports."""
    if not is_text.any():
        return True
    if column.cells.type != TEXT:
        return False
    texts, numbers = column.cells.filter(is_text), values[~np.isnan(values)]
    n_misspelt = matches(texts, ANY_NUMBER).sum()  # with the other decimal mark
    if 4 * (len(numbers) + n_misspelt) < len(texts):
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
            return plan_constant(column, len(known))
        if identifiers.is_identifier(column.table, name, values[is_known]):
            return INDEX if name in {unnamed(0), *column.table.leading_unnamed} else ID
    words = identifiers.words_of(name).split()
    may_be_dates = not is_old_reading and known.min() > 1e7 and DATE_WORDS.intersection(words)
    if may_be_dates and (plan := plan_dates(column, is_strict=True)):
        return plan
    if column.may_be_left_out or is_old_reading:
        warn_of_leak(column, values)
    if 0 < known.std() < 100 * FLOAT32.eps * abs(known.mean()):
        column.warn("varies too little for float32 at its magnitude; subtract its mean")
    return {"name": name, "fill": float(np.median(known))}


def with_marked_gaps(plan: Plan, values: np.ndarray) -> Plan:
    """That a test was not ordered can say more than its result would."""
    if isinstance(plan, str) or "fill" not in plan or np.isnan(values).sum() < MIN_FREQUENT_ROWS:
        return plan
    parts = {"parts": ["value", "missing"], "fills": [plan["fill"], 1.0]}
    return {"name": plan["name"], "kind": "marked", **parts}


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
