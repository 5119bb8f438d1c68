"""Tells a column that names its rows from one that measures them.

Distinct values alone prove nothing, since years, prices and depths have them too. The column's name
has to agree.
"""

import re

import numpy as np

from sgai.data.files.tables.table import Table, unnamed

NUMBERED = (
    "account|case|client|code|customer|employee|invoice|line|order|patient|phone|policy|record|"
    "row|s|sample|serial|sl|sr|student|subject|ticket|transaction"
)
# These match a name's words, in lower case. A body mass index and a Mach number are measurements.
ID_NAME = re.compile(
    r"\b(id|uuid|guid|identifier)$|^id\b|^(row )?(index|idx)$|^row ?(names?|id)$|"
    rf"^({NUMBERED}) ?(no|nr|num|number|id|index|idx)$|^unnamed 0|^index level \d|^level 0$"
)
# NO is also a gas, and "paid" ends in id, so these need values that count the rows.
COUNTER_NAME = re.compile(r"^(|no|nr|num|number|row|key|obs|serial|seq)$|id$")
NAMES_FROM_R = ("X", "X.1", "...1")  # for an unnamed column that was read and saved again
FEW_ROWS, MANY_IDS = 10, 100


def words_of(name: str) -> str:
    """
    >>> words_of("PassengerId"), words_of("S.No."), words_of("__index_level_0__")
    ('passenger id', 's no', 'index level 0')
    """
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def has_id_name(name: str) -> bool:
    return ID_NAME.search(words_of(name)) is not None


def is_identifier(table: Table, name: str, values: np.ndarray) -> bool:
    """`values` are the column's numbers in the table's order, without its gaps."""
    n, is_whole = len(values), bool((values == values.round()).all())
    is_unnamed = name in table.leading_unnamed
    if not is_whole:
        return is_unnamed and len(np.unique(values)) == n
    if is_unnamed or has_id_name(name):
        # Rows may have been entered or drawn twice, and a patient may have several.
        is_varied = (n_values := len(np.unique(values))) >= 0.9 * n or n_values > MANY_IDS
        # Tables that were joined end to end count from 0 again.
        return is_varied or (is_unnamed and (np.diff(values) == 1).sum() > 0.9 * n)
    if name == unnamed(0):
        return n > FEW_ROWS and values[0] in (0, 1) and bool((np.diff(values) == 1).all())
    may_count = name in NAMES_FROM_R or COUNTER_NAME.search(words_of(name)) is not None
    return may_count and counts_rows(values, 2)


def counts_rows(values: np.ndarray, room: float) -> bool:
    """True for n distinct integers in a range of under `room` times n."""
    n = len(values)
    return n > FEW_ROWS and np.ptp(values) < room * n and len(np.unique(values)) == n


def looks_like_row_number(values: np.ndarray) -> bool:
    """True for distinct integers that are sorted or densely packed."""
    n = len(values)
    if n <= FEW_ROWS or (values != values.round()).any():
        return False
    is_sorted = abs(np.sign(np.diff(values)).sum()) == n - 1
    # n draws from s values are all distinct with a chance of about exp(−n² / 2s).
    return bool(is_sorted or counts_rows(values, max(1, n / 12)))
