"""Encodes columns as features. The encoding is fitted on the training rows and saved."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sgai._utils.errors import InputError
from sgai._utils.spool import rows_per_chunk
from sgai.data.files.labels import match_spelling, warn_of_similar_names
from sgai.data.files.limits import LARGEST_VALUE, TOO_LARGE
from sgai.data.files.tables.block import Block
from sgai.data.files.tables.numbers import ANY_NUMBER, matches, parse_numbers

log = logging.getLogger(__name__)

# {"name", "fill"} for numbers, or {"name", "categories"} for text.
Column = dict[str, Any]

# Text with more values than this, or than half the rows, is probably a name or a date.
MAX_CATEGORIES, FEW_CATEGORIES = 100, 10
INDEX_NAME = re.compile(r"(?i:^column 1$|^unnamed|index|(^|[ _])id$)|[a-z]I[dD]$")
FLOAT32 = np.finfo(np.float32)


def plan_column(
    block: Block, name: str, is_training: np.ndarray, decimal: str, as_categories: bool
) -> Column | None:
    """How to encode the column, or None if it is empty in all training rows."""
    if not as_categories:
        values, is_text = parse_numbers(block.columns[name], decimal)
        n_numbers = (~np.isnan(values)).sum()
        if is_text.any():
            n_numbers += matches(block.columns[name].filter(is_text), ANY_NUMBER).sum()
        if 4 * n_numbers >= is_text.sum():  # numeric: `encode` will report the text cells
            return plan_numbers(name, values, is_training)
    cells = block.text(name)
    categories = sorted({cell for cell, kept in zip(cells, is_training, strict=True) if kept})
    limit = min(MAX_CATEGORIES, max(FEW_CATEGORIES, is_training.sum() // 2))
    if not as_categories and len(categories) > limit:
        raise InputError(
            f"{block.describe_cell(name, is_text)}, one of {len(categories):,} different texts: "
            "leave the column out with data.ignore, or name it in data.categorical"
        )
    log.warning(
        "column %r holds categories: each of its %d values becomes a 0/1 feature%s",
        name,
        len(categories),
        f"; its {cells.count(''):,} empty cells are one of them" if "" in categories else "",
    )
    warn_of_similar_names(categories, f"the categories of column {name!r}")
    return {"name": name, "categories": categories}


def plan_numbers(name: str, values: np.ndarray, is_training: np.ndarray) -> Column | None:
    known = values[is_training & ~np.isnan(values)]
    if not len(known):
        return None
    if not np.abs(known).max() <= LARGEST_VALUE:
        return {"name": name, "fill": 0.0}  # `encode` will report the cell
    if looks_like_row_number(name, values):
        log.warning(
            "warning: column %r looks like a row number, which can leak the labels; "
            "leave it out with data.ignore",
            name,
        )
    elif 0 < known.std() < 100 * FLOAT32.eps * abs(known.mean()):
        log.warning(
            "warning: column %r varies too little for float32 at its magnitude; subtract its mean",
            name,
        )
    return {"name": name, "fill": float(np.median(known))}


def looks_like_row_number(name: str, values: np.ndarray) -> bool:
    """True for distinct integers that are sorted, densely packed, or named like an index."""
    n = len(values)
    if n <= FEW_CATEGORIES or (values != values.round()).any() or len(np.unique(values)) < n:
        return False
    is_sorted = abs(np.sign(np.diff(values)).sum()) == n - 1
    # n draws from s values are all distinct with a chance of about exp(−n² / 2s).
    is_dense = np.ptp(values) < max(n, n * n / 12)
    return bool(is_sorted or is_dense or INDEX_NAME.search(name))


def feature_names(columns: Sequence[Column]) -> list[str]:
    return [
        name
        for column in columns
        for name in (
            [f"{column['name']}={category}" for category in column["categories"]]
            if "categories" in column
            else [column["name"]]
        )
    ]


class Encoder:
    """Encodes one file's blocks, and then logs filled cells and unknown categories."""

    def __init__(
        self, columns: Sequence[Column], matched_names: Mapping[str, str], decimal: str
    ) -> None:
        """`matched_names` maps each training column to its name in this file."""
        self.columns, self.matched_names, self.decimal = columns, matched_names, decimal
        self.width = len(feature_names(columns))
        self.filled: dict[str, int] = {}
        self.unknown: dict[str, tuple[str, int]] = {}

    def encoded(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, np.ndarray]]:
        """In smaller blocks where need be, as categories can make a row far wider."""
        for block in blocks:
            for part in block.split(rows_per_chunk([self.width], 2**24)):
                yield part, self.encode(part)
        self.report()

    def encode(self, block: Block) -> np.ndarray:
        features, offset = np.zeros((len(block), self.width), np.float32), 0
        for column in self.columns:
            name = self.matched_names[column["name"]]
            if "categories" in column:
                codes = self.codes(block, name, column["categories"])
                features[np.flatnonzero(codes >= 0), offset + codes[codes >= 0]] = 1
                offset += len(column["categories"])
            else:
                features[:, offset] = self.numbers(block, name, column["fill"])
                offset += 1
        return features

    def numbers(self, block: Block, name: str, fill: float | None) -> np.ndarray:
        values, is_text = parse_numbers(block.columns[name], self.decimal)
        if is_text.any():
            raise InputError(
                f"{block.describe_cell(name, is_text)}, which is not a number with a decimal "
                f"{self.decimal}: fix the cell, or add the column to data.categorical or "
                "data.ignore in training"
            )
        if (is_huge := np.abs(values) > LARGEST_VALUE).any():
            raise InputError(f"{block.describe_cell(name, is_huge)}, which is {TOO_LARGE}")
        if not (is_empty := np.isnan(values)).any():
            return values
        if fill is None:
            raise InputError(
                f"{block.describe_cell(name, is_empty)}, and this model cannot fill missing values"
            )
        self.filled[name] = self.filled.get(name, 0) + int(is_empty.sum())
        return np.where(is_empty, fill, values)

    def codes(self, block: Block, name: str, categories: Sequence[str]) -> np.ndarray:
        index = {category: i for i, category in enumerate(categories)}
        cells = match_spelling(block.text(name), categories)
        codes = np.array([index.get(cell, -1) for cell in cells])
        if (is_new := codes < 0).any():
            first, count = self.unknown.get(name) or (block.describe_cell(name, is_new), 0)
            self.unknown[name] = first, count + int(is_new.sum())
        return codes

    def report(self) -> None:
        if self.filled:
            counts = [f"{count:,} in {name!r}" for name, count in self.filled.items()]
            more = f" and others in {len(counts) - 8:,} more columns" if len(counts) > 8 else ""
            log.warning(
                "missing numbers are filled with their column's training median: %s%s",
                ", ".join(counts[:8]),
                more,
            )
        for first, count in self.unknown.values():
            log.warning(
                "warning: %s, a category not seen in training; %d such cells are encoded as zeros",
                first,
                count,
            )
