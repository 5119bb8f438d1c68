"""Finds rows that add up the rows above them, as a spreadsheet's last row often does."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise

import numpy as np
import pyarrow.compute as pc

from sgai.data.tables.cells import TEXT, matches, parse_numbers
from sgai.data.tables.table import Block

log = logging.getLogger(__name__)

CAPTION = r"(?i)^(.* )?(sub-?)?(totals?|sum|summe|gesamt|average|mean)( .*|:)?$"
CHECKED_COLUMNS, FOOTER_ROWS = 50, 3
MIN_TERMS = 4  # fewer numbers add up by chance
TOLERANCE = 1e-3  # relative, as a total may be rounded for display


def without_totals(blocks: Iterable[Block], decimal: str) -> Iterator[Block]:
    """A row counts as totals only if its numbers are the sums or the means of those above it.

    It must also have no text but a caption such as "Total", or be the last row and have none. A
    caption that any other row has is an ordinary value, such as the class "average".
    """
    above: tuple[np.ndarray, ...] = np.zeros((4, 1)), np.zeros((4, 1))
    ordinary, rows = set[str](), list[int]()
    for block, following in pairwise(chain(blocks, [None])):
        assert block is not None
        values, captions = numbers_and_captions(block, decimal, is_last=following is None)
        while True:
            candidates = {i: text for i, text in captions.items() if text not in ordinary}
            totals, after = find_totals(values, candidates, above, is_last=following is None)
            others = {text for i, text in candidates.items() if i not in totals}
            ordinary |= others
            if others.isdisjoint(candidates[i] for i in totals):
                break
        above = after
        rows += block.row_numbers[totals].tolist()
        if rows and following is None:
            more = f", as do {len(rows) - 1:,} more" if len(rows) > 1 else ""
            log.warning("%s: row %d holds totals%s, and is no data", block.path, rows[0], more)
        yield block.rows(~np.isin(np.arange(len(block)), totals))


def numbers_and_captions(
    block: Block, decimal: str, is_last: bool
) -> tuple[np.ndarray, dict[int, str]]:
    """The (n, columns) numbers, and the caption of each row that may hold totals."""
    columns, captions = [], dict[int, str]()
    has_other_text = np.zeros(len(block), bool)
    for cells in map(block.columns.__getitem__, islice(block.columns, CHECKED_COLUMNS)):
        values, is_text = parse_numbers(cells, decimal)
        if cells.type == TEXT and is_text.any():
            amounts = pc.replace_substring_regex(cells, r"\pZ?\p{Sc}\pZ?", "")
            values, is_text = parse_numbers(amounts, decimal)
            is_caption = matches(cells, CAPTION)
            captions |= {int(i): cells[i].as_py() for i in np.flatnonzero(is_caption)}
            is_text = is_text & ~is_caption
        has_other_text |= is_text
        columns.append(np.where(np.isfinite(values), values, np.nan))
    if is_last:
        captions.setdefault(len(block) - 1, "")
    return np.stack(columns, 1), {i: captions[i] for i in sorted(captions) if not has_other_text[i]}


def find_totals(
    values: np.ndarray, captions: dict[int, str], above: tuple[np.ndarray, ...], is_last: bool
) -> tuple[list[int], tuple[np.ndarray, np.ndarray]]:
    """The totals rows, and `above` updated: summaries of all rows, and since the last totals."""
    (everything, section), totals, start = above, [], 0
    for i, caption in captions.items():
        added = summary(values[start:i])
        everything, section, start = everything + added, section + added, i
        is_footer = is_last and i >= len(values) - FOOTER_ROWS
        is_total = any(is_sum(values[i], rows, bool(caption)) for rows in (everything, section))
        if is_total or (caption and is_footer and is_mean(values[i], everything)):
            totals.append(i)
            section, start = 0 * section, i + 1
    added = summary(values[start:])
    return totals, (everything + added, section + added)


def summary(values: np.ndarray) -> np.ndarray:
    """(4, columns): the sum, the sum of squares, and the counts of values and non-zero values."""
    known = np.nan_to_num(values).clip(-1e100, 1e100)
    return np.stack([part.sum(0) for part in (known, known**2, ~np.isnan(values), known != 0)])


def is_sum(row: np.ndarray, above: np.ndarray, has_caption: bool) -> bool:
    """Whether half of the columns hold sums, as ids never do. With no caption, two or more."""
    total, squares, _, n_terms = above
    # Whole numbers that cancel out would often give the next one by chance.
    is_unusual = (total != total.round()) | (total**2 > squares)
    is_informative = (n_terms >= MIN_TERMS) & ~np.isnan(row) & is_unusual
    n_sums = np.isclose(row, total, TOLERANCE, 0)[is_informative].sum()
    return n_sums >= max(is_informative.sum() / 2, 1 if has_caption else 2)


def is_mean(row: np.ndarray, above: np.ndarray) -> bool:
    total, _, count, n_terms = above
    is_informative = (n_terms >= MIN_TERMS) & ~np.isnan(row)
    is_close = np.isclose(row * count, total, TOLERANCE, 0)[is_informative]
    return bool(is_informative.any() and is_close.all())
