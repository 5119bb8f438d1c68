"""Finds rows that add up the rows above them, as a spreadsheet's last row often does."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise

import numpy as np

from sgai.data.files.tables.block import TEXT, Block
from sgai.data.files.tables.numbers import matches, parse_numbers

log = logging.getLogger(__name__)

CAPTION = r"(?i)^(.* )?(sub-?)?(totals?|sum|summe|gesamt|average|mean)( .*|:)?$"
CHECKED_COLUMNS, FOOTER_ROWS = 50, 3
MIN_TERMS = 4  # fewer numbers add up by chance
TOLERANCE = 1e-3  # relative, as a total may be rounded for display


def without_totals(blocks: Iterable[Block], decimal: str) -> Iterator[Block]:
    """A row counts as totals only if its numbers are the sums or the means of those above it.

    It must also have a caption such as "Total" as its only text, or be the last row.
    """
    everything, section, is_told = np.zeros((3, 1)), np.zeros((3, 1)), False
    for block, following in pairwise(chain(blocks, [None])):
        assert block is not None
        names = list(islice(block.columns, CHECKED_COLUMNS))
        parsed = [parse_numbers(block.columns[name], decimal) for name in names]
        values, is_text = (np.stack(parts, 1) for parts in zip(*parsed, strict=True))
        values = np.where(np.isfinite(values), values, np.nan)
        n_texts, has_caption = is_text.sum(1), np.zeros(len(block), bool)
        for name, column_is_text in zip(names, is_text.T, strict=True):
            if block.columns[name].type == TEXT and column_is_text.any():
                has_caption |= matches(block.columns[name], CAPTION)
        has_caption &= n_texts == 1
        is_candidate, is_data, start = has_caption.copy(), np.ones(len(block), bool), 0
        is_candidate[-1] |= following is None and n_texts[-1] == 0
        for i in np.flatnonzero(is_candidate):
            added = summary(values[start:i])
            everything, section, start = everything + added, section + added, i
            is_at_end = following is None and i >= len(block) - FOOTER_ROWS
            is_total = any(
                is_sum(values[i], rows, has_caption[i]) for rows in (everything, section)
            )
            if is_total or (has_caption[i] and is_at_end and is_mean(values[i], everything)):
                if not is_told:
                    row = block.row_numbers[i]
                    log.warning("%s: row %d holds totals, and is no data", block.path, row)
                section, start, is_data[i], is_told = 0 * section, i + 1, False, True
        added = summary(values[start:])
        everything, section = everything + added, section + added
        yield block.rows(is_data)


def summary(values: np.ndarray) -> np.ndarray:
    """(3, columns): the sum, the number of values, and the number of those that are not 0."""
    known = np.nan_to_num(values)
    return np.stack([known.sum(0), (~np.isnan(values)).sum(0), (known != 0).sum(0)])


def is_sum(row: np.ndarray, above: np.ndarray, has_caption: bool) -> bool:
    """In half of the columns, as ids are never added up. With no caption, in two at least."""
    total, _, n_terms = above
    is_telling = (n_terms >= MIN_TERMS) & ~np.isnan(row)
    n_sums = np.isclose(row, total, TOLERANCE, 0)[is_telling].sum()
    return n_sums >= max(is_telling.sum() / 2, 1 if has_caption else 2)


def is_mean(row: np.ndarray, above: np.ndarray) -> bool:
    total, count, n_terms = above
    is_telling = (n_terms >= MIN_TERMS) & ~np.isnan(row)
    is_close = np.isclose(row * count, total, TOLERANCE, 0)[is_telling]
    return bool(is_telling.any() and is_close.all())
