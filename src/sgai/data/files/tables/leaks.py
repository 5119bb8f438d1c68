"""Finds columns that only rename the label, as label_text does beside label."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sgai.data.files.tables.block import Block, as_text
from sgai.data.files.tables.identifiers import words_of
from sgai.data.files.tables.numbers import is_gap

MIN_ROWS = 20  # fewer pair off by chance
SCREENED_ROWS = 200
LABEL_WORDS = {"label", "labels", "class", "target", "y"}


def renamed_labels(block: Block, labels: np.ndarray, rows: np.ndarray) -> Iterator[str]:
    """The columns whose values pair off one to one with the classes in these rows.

    `labels` are (n,) class numbers for the whole block. Some cells of such a column may be gaps.
    """
    n_classes = len(np.unique(labels[rows]))
    if len(rows) < max(MIN_ROWS, 2 * n_classes):
        return
    some = rows[:: len(rows) // SCREENED_ROWS + 1]
    for name, cells in block.columns.items():
        if pa.types.is_nested(cells.type) or len(cells.take(some).unique()) > n_classes + 3:
            continue
        texts = as_text(cells.take(rows))
        codes, is_filled = texts.dictionary_encode().indices.to_numpy(), ~is_gap(texts)
        if pairs_off(codes, labels[rows], n_classes) or (
            2 * is_filled.sum() > len(rows)
            and pairs_off(codes[is_filled], labels[rows][is_filled], n_classes)
        ):
            yield name


def pairs_off(codes: np.ndarray, labels: np.ndarray, n_classes: int) -> bool:
    pairs = codes.astype(np.int64) * (labels.max() + 1) + labels
    return all(len(np.unique(values)) == n_classes for values in (codes, labels, pairs))


def is_named_as_label(name: str, label_name: str) -> bool:
    """As label_text is, or species_id beside species."""
    words, label_words = set(words_of(name).split()), set(words_of(label_name).split())
    return bool(words & LABEL_WORDS or (words & label_words and words != label_words))
