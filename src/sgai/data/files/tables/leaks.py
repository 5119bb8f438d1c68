"""Finds columns that only rename the label, as label_text does beside label."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sgai.data.files.labels import merged_spellings
from sgai.data.files.tables.block import Block, as_text
from sgai.data.files.tables.identifiers import words_of
from sgai.data.files.tables.numbers import is_gap

MIN_ROWS = 20  # fewer pair off by chance
SCREENED_ROWS = 200
MAX_SLIPS = 0.005  # of a class's rows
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
        if pa.types.is_nested(cells.type) or len(cells.take(some).unique()) > 3 * n_classes + 3:
            continue
        texts = as_text(cells.take(rows))
        found, is_filled = texts.dictionary_encode(), ~is_gap(texts)
        spellings = found.dictionary.to_pylist()
        merged = merged_spellings(dict.fromkeys(spellings, 1))
        usual = np.unique([merged.get(text, text) for text in spellings], return_inverse=True)[1]
        codes = usual[found.indices.to_numpy()]
        if pairs_off(codes, labels[rows], n_classes) or (
            2 * is_filled.sum() > len(rows)
            and pairs_off(codes[is_filled], labels[rows][is_filled], n_classes)
        ):
            yield name


def pairs_off(codes: np.ndarray, labels: np.ndarray, n_classes: int) -> bool:
    """Whether each class has a value of its own, which all its rows have but for a rare slip."""
    size = int(codes.max()) + 1
    pairs, counts = np.unique(labels * size + codes, return_counts=True)
    order = np.argsort(-counts)
    classes, first = np.unique(pairs[order] // size, return_index=True)
    own, n_own = pairs[order][first] % size, counts[order][first]
    is_nearly_all = (n_own >= (1 - MAX_SLIPS) * np.bincount(labels)[classes]).all()
    return len(np.unique(own)) == n_classes and bool(is_nearly_all)


def is_named_as_label(name: str, label_name: str) -> bool:
    """As label_text is, or species_id beside species."""
    words, label_words = set(words_of(name).split()), set(words_of(label_name).split())
    return bool(words & LABEL_WORDS or (words & label_words and words != label_words))
