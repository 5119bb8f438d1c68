"""Finds columns that can leak the labels: ids, row numbers, and copies of the label column.

Years, prices and depths have distinct values too, so an id also needs a name that suggests one.
"""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sgai.data.labels import merged_spellings
from sgai.data.tables.cells import TEXT, as_text, is_gap, matches, parse_numbers
from sgai.data.tables.table import Block, Table, unnamed
from sgai.data.tables.words import words_in

NUMBERED = (
    "account|case|client|code|customer|employee|invoice|line|order|patient|phone|policy|record|"
    "row|s|sample|serial|sl|sr|student|subject|ticket|transaction"
)
# These match the output of `words_of`. "body mass index" and "mach number" must not match.
ID_NAME = re.compile(
    r"\b(id|uuid|guid|identifier)$|^id\b|^(row )?(index|idx)$|^row ?(names?|id)$|"
    rf"^({NUMBERED}) ?(no|nr|num|number|id|index|idx)$|^unnamed 0|^index level \d|^level 0$"
)
# NO is also a gas, and "paid" ends in id, so these need values that count the rows.
COUNTER_NAME = re.compile(r"^(|no|nr|num|number|row|key|obs|serial|seq)$|id$")
NAMES_FROM_R = ("X", "X.1", "...1")  # for an unnamed column that was read and saved again
FEW_ROWS, MANY_IDS = 10, 100
MAX_COPIES = 4  # of a row, on average, that drawing or joining leaves

MIN_ROWS = 20  # with fewer, a column can match the labels by chance
SCREENED_ROWS, ORDERED_ROWS = 200, 1000
MAX_MISMATCHES = 0.005  # of a class's rows
LABEL_WORDS = {"label", "labels", "class", "target", "y"}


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


def is_recurring_key(table: Table, block: Block, name: str, values: np.ndarray) -> bool:
    """Whether rows share the values of a named column, and not only as copies of each other."""
    order = np.argsort(values, kind="stable")
    places = np.flatnonzero(np.diff(values[order]) == 0)
    if name in table.leading_unnamed or len(places) <= 0.1 * np.isfinite(values).sum():
        return False
    places = places[:: len(places) // SCREENED_ROWS + 1]
    if len(places) and len(np.unique(values)) < len(values) / MAX_COPIES:
        return True
    is_copy = np.ones(len(places), bool)
    for other in block.without(table.leading_unnamed).columns.values():
        first, second = (as_text(other.take(order[places + i])) for i in (0, 1))
        is_copy &= pc.equal(first, second).to_numpy(zero_copy_only=False)
    return len(block.columns) == 1 or is_copy.mean() < 0.9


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


def label_copies(block: Block, labels: np.ndarray, rows: np.ndarray) -> Iterator[str]:
    """The columns whose values map one to one to the classes in these rows.

    `labels` are (n,) class numbers for the whole block. Some cells of such a column may be gaps.
    """
    n_classes = len(np.unique(labels[rows]))
    if len(rows) < max(MIN_ROWS, 2 * n_classes):
        return
    some = rows[:: len(rows) // SCREENED_ROWS + 1]
    for name, cells in block.columns.items():
        if pa.types.is_nested(cells.type) or len(cells.take(some).unique()) > 3 * n_classes + 3:
            continue
        texts = as_text(cells.take(rows))
        found, is_filled = texts.dictionary_encode(), ~is_gap(texts)
        spellings = found.dictionary.to_pylist()
        merged = merged_spellings(dict.fromkeys(spellings, 1))
        usual = np.unique([merged.get(text, text) for text in spellings], return_inverse=True)[1]
        codes = usual[found.indices.to_numpy()]
        if is_one_to_one(codes, labels[rows], n_classes) or (
            2 * is_filled.sum() > len(rows)
            and is_one_to_one(codes[is_filled], labels[rows][is_filled], n_classes)
        ):
            yield name


def labelled_paths(block: Block, labels: Sequence[str]) -> Iterator[str]:
    """The columns of paths or links that name each row's class, as train/cat/017.jpg does."""
    rows = np.arange(0, len(labels), len(labels) // ORDERED_ROWS + 1)
    names = sorted(set(labels))
    words = dict(zip(names, map(set, words_in(names)), strict=True))
    if len(rows) < MIN_ROWS or not all(words.values()):
        return
    for name, cells in block.columns.items():
        if cells.type != TEXT or len((some := cells.take(rows)).unique()) < 0.5 * len(rows):
            continue
        if (
            matches(some, r"[/\\_.]").mean() < 0.9
            or matches(some, r"^[^/\\]* [^/\\]*$").mean() > 0.5
        ):
            continue  # a sentence may name its class honestly
        found = words_in(pc.replace_substring_regex(some, r"(\pL)(\pN)", r"\1 \2").to_pylist())
        pairs = zip(found, words_in(some.to_pylist()), rows.tolist(), strict=True)
        named = [(words[labels[row]], {*split, *whole}) for split, whole, row in pairs]
        is_everywhere = any(all(own <= cell for _, cell in named) for own in words.values())
        if (
            not is_everywhere
            and np.mean([own <= cell for own, cell in named]) >= 1 - MAX_MISMATCHES
        ):
            yield name


def quantity_copies(
    block: Block, values: np.ndarray, label_name: str, decimal: str, tell: Callable[[str], None]
) -> Iterator[str]:
    """The columns that copy a quantity, or restate it under a like name, as log_price does price.

    Any other that orders the rows exactly as the (n,) `values` do could be its honest cause.
    """
    order = values.argsort(kind="stable")[:: len(values) // ORDERED_ROWS + 1]
    if (rises := np.diff(values[order]) > 0).sum() < MIN_ROWS:
        return
    for name, cells in block.columns.items():
        own = parse_numbers(cells.take(order), decimal)[0]
        steps = np.diff(own)[rises]
        is_monotone = (steps >= 0).all() or (steps <= 0).all()
        if not is_monotone or np.count_nonzero(steps) < max(MIN_ROWS, len(steps) / 2):
            continue
        if np.allclose(own, values[order], 1e-6, 0) or is_named_as_label(name, label_name):
            yield name
        else:
            tell(
                f"warning: column {name!r} ranks rows as the target does: if it is a copy, drop it"
            )


def is_one_to_one(codes: np.ndarray, labels: np.ndarray, n_classes: int) -> bool:
    """Whether each class has its own value, in all but `MAX_MISMATCHES` of its rows."""
    size = int(codes.max()) + 1
    pairs, counts = np.unique(labels * size + codes, return_counts=True)
    order = np.argsort(-counts)
    classes, first = np.unique(pairs[order] // size, return_index=True)
    own, n_own = pairs[order][first] % size, counts[order][first]
    is_nearly_all = (n_own >= (1 - MAX_MISMATCHES) * np.bincount(labels)[classes]).all()
    return len(np.unique(own)) == n_classes and bool(is_nearly_all)


def is_named_as_label(name: str, label_name: str) -> bool:
    """Whether the name suggests a label, as label_text does, or species_id beside species."""
    words, label_words = set(words_of(name).split()), set(words_of(label_name).split())
    return bool(words & LABEL_WORDS or (words & label_words and words != label_words))
