"""The columns that say which rows belong together, and in which order they came."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from sgai._utils.errors import InputError
from sgai.core.splitter import N_FOLDS
from sgai.data.labels import merged_spellings
from sgai.data.tables.cells import TEXT, is_gap, parse_durations, parse_numbers
from sgai.data.tables.columns import Column
from sgai.data.tables.dates import Dates, unknown_order
from sgai.data.tables.leaks import has_id_name, words_of
from sgai.data.tables.table import Block, Table

KEY_NAME = re.compile(
    r"(account|animal|author|batch|client|company|customer|device|family|farm|group|hospital|"
    r"household|machine|participant|patient|person|player|school|sensor|session|shop|site|speaker|"
    r"station|store|student|subject|user|writer)( (code|key|name|no|nr|num|number))?"
)
MAX_KEY_LENGTH = 36  # that of a UUID
MIN_RECURRING_SHARE = 0.3  # of the rows, for a column to be a key


def group_numbers(block: Block, name: str) -> Tensor:
    """(n,) equal for equal cells, as categories are matched. Each gap is a group of its own."""
    spellings, indices = block.distinct(name)
    merged = merged_spellings(Counter(spellings))
    numbers = np.unique([merged.get(text, text) for text in spellings], return_inverse=True)[1]
    is_missing = np.array([text in ("", "nan") for text in spellings])[indices]
    return torch.from_numpy(np.where(is_missing, -1 - np.arange(len(block)), numbers[indices]))


def time_values(table: Table, block: Block, name: str, decimal: str, order: str | None) -> Tensor:
    """(n,) in float64, from numbers, dates or durations."""
    cells = block.plain(name)
    values, is_bad = parse_numbers(cells, decimal)
    if is_bad.any() and (dates := Dates(cells)).is_matched.any():
        order = order or dates.evident_order()
        if dates.needs_order.any() and not order:
            raise unknown_order(table, block, name, dates)
        values = dates.seconds(order, "UTC", dates.first_year(order, np.ones(len(block), bool)))
    elif is_bad.any() and cells.type == TEXT and not is_gap(cells).all():
        values = parse_durations(cells)[0]
    if (is_missing := ~np.isfinite(values)).any():
        raise InputError(
            f"{block.describe_cell(name, is_missing)}, and a split by time needs a date or a "
            "number in every row"
        )
    return torch.tensor(values)


def has_key_name(name: str) -> bool:
    return has_id_name(name) or KEY_NAME.fullmatch(words_of(name)) is not None


def many_valued_names(columns: Sequence[Column]) -> list[str]:
    """The categories of many values, beside other columns. Sentences that recur are no keys."""
    found = (c for c in columns if "values" in c and len(columns) > 1)
    return [c["name"] for c in found if np.mean([*map(len, c["values"])]) <= MAX_KEY_LENGTH]


def recurring_key(block: Block, names: Iterable[str]) -> tuple[str, Tensor] | None:
    """The first of these columns that puts the rows into groups, with its `group_numbers`."""
    for name in names:
        values = parse_numbers(block.columns[name], "point")[0]
        if (values % 1 > 0).any() or block.columns[name].type.num_fields:
            continue
        sizes = (numbers := group_numbers(block, name)).unique(return_counts=True)[1]
        if (sizes > 1).sum() >= N_FOLDS and sizes[sizes > 1].sum() >= MIN_RECURRING_SHARE * len(
            block
        ):
            return name, numbers
    return None
