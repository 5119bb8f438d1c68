"""Plans a column of categories, or finds that it holds names."""

from collections import Counter

import numpy as np

from sgai.data.files.labels import merged_spellings, similar_names
from sgai.data.files.tables.candidate import CONSTANT, EMPTY, ID, NAMES, UNIQUE, Candidate, Plan
from sgai.data.files.tables.columns import Column, category_values
from sgai.data.files.tables.identifiers import has_id_name

# Text with more values than this, or than half the rows, keeps only its frequent ones.
MAX_CATEGORIES, FEW_CATEGORIES = 100, 10
MAX_FREQUENT, MIN_FREQUENT_ROWS = 250, 5


def max_categories(column: Candidate) -> int:
    return min(MAX_CATEGORIES, max(FEW_CATEGORIES, int(column.is_training.sum()) // 2))


def is_names(n_values: int, n_filled: int) -> bool:
    return n_values > FEW_CATEGORIES and n_values >= 0.9 * n_filled


def plan_categories(column: Candidate) -> Plan:
    spellings, indices = column.block.distinct(column.name)
    counts: Counter[str] = Counter()
    for code, count in enumerate(np.bincount(indices[column.is_training]).tolist()):
        if count:
            counts[spellings[code]] += count
    has_gaps = counts.pop("", 0) > 0
    is_declared = column.name in column.table.categorical_names
    if column.may_be_left_out:
        for spelling, usual in merged_spellings(counts).items():
            counts[usual] += counts.pop(spelling)
        if len(counts) + has_gaps == 1:
            return CONSTANT if counts else EMPTY
        if is_names(len(counts), counts.total()):
            return NAMES
        if len(counts) > (MAX_FREQUENT if is_declared else max_categories(column)):
            return plan_frequent(column, counts, is_declared)
    # The model file lists the categories, and a value of one row would be that row's cell.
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
    return encoding(column, categories)


def plan_frequent(column: Candidate, counts: Counter[str], is_declared: bool) -> Plan:
    """Many values that recur, such as cities, are categories. A table's own ids are not."""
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
    return encoding(column, sorted(categories)) | {"has_others": True}


def encoding(column: Candidate, categories: list[str]) -> Column:
    """Declared categories may be numbers or times, which each program spells in its own way."""
    by_value = column.name in column.table.categorical_names and all(
        isinstance(value, float) for value in category_values(list(filter(None, categories)))
    )
    return {"name": column.name, "categories": categories} | (
        {"by_value": True} if by_value else {}
    )
