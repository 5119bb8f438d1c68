"""Reads a text as terms: its words, its pairs of words, and the runs of three letters in them."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sgai.data.tables.cells import TEXT

# Model files hold terms, so the way in which they are found may not change.
# Chinese and Japanese have no spaces, so each of their signs is a word. So is an emoji.
SIGNS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{So}"
NO_LETTERS = rf"[^\pL\pM\pN{SIGNS}]+"
RUN, RUN_MARK, EDGE = 3, "#", "_"

MAX_TERMS, MAX_SLOTS = 2**16, 512  # in a column, and in a cell
SAMPLED_CELLS, SAMPLED_CHARACTERS = 30_000, 5_000_000  # from which the terms are taken
SHORT_TEXT, LONG_WORD = 150, 10  # in characters


def words_in(texts: Sequence[str]) -> list[list[str]]:
    """
    >>> words_in(["Café-au-lait, 2×", "退款😡ok"])
    [['café', 'au', 'lait', '2'], ['退', '款', '😡', 'ok']]
    """
    spaced = pc.replace_substring_regex(pc.utf8_lower(pa.array(texts, TEXT)), NO_LETTERS, " ")
    spaced = pc.replace_substring_regex(spaced, f"([{SIGNS}])", r" \1 ")
    return [text.split() for text in spaced.to_pylist()]


def terms_of(words: Sequence[str], with_letters: bool) -> list[str]:
    """
    >>> terms_of(["red", "ox"], with_letters=True)
    ['red', 'ox', 'red ox', '#_re', '#red', '#ed_', '#_ox', '#ox_']
    """
    padded = [f"{EDGE}{word}{EDGE}" for word in words if with_letters and len(word) > 1]
    runs = [RUN_MARK + word[i : i + RUN] for word in padded for i in range(len(word) - RUN + 1)]
    return [*words, *map(" ".join, pairwise(words)), *runs]


def plan_terms(texts: Sequence[str], are_distinct: bool) -> dict[str, Any]:
    """A column's fields, from each training row's text. Empty if no term recurs.

    The terms are those that two rows or more have, and not all, with the most frequent first.
    If nearly all texts `are_distinct`, parts of numbers are no terms: the leading digits of a
    serial number can leak the labels, as a row number can.
    """
    from sklearn.feature_extraction.text import CountVectorizer  # slow to import

    length = sum(map(len, texts)) / len(texts)
    count = min(len(texts), SAMPLED_CELLS, int(SAMPLED_CHARACTERS / max(length, 1)))
    cells = words_in([texts[i] for i in np.random.default_rng(0).permutation(len(texts))[:count]])
    # Letters help with short texts, and with long words, as in Thai.
    has_letters = length <= SHORT_TEXT or length * count > LONG_WORD * sum(map(len, cells))
    if not any(cells):
        return {}
    vectorizer = CountVectorizer(analyzer=partial(terms_of, with_letters=has_letters), binary=True)
    matrix, terms = vectorizer.fit_transform(cells), vectorizer.get_feature_names_out()
    counts = np.bincount(matrix.indices)
    is_usable = (counts > 1) & (counts < count)
    if are_distinct:
        is_usable &= [term[0] != RUN_MARK or not any(map(str.isnumeric, term)) for term in terms]
    kept = np.argsort(-counts * is_usable, kind="stable")[: min(is_usable.sum(), MAX_TERMS)]
    if not len(kept):
        return {}
    n_slots = 8 * math.ceil(1.25 * np.quantile(matrix[:, kept].getnnz(1), 0.995) / 8 + 0.01)
    return {"terms": terms[kept].tolist(), "letters": has_letters, "slots": min(n_slots, MAX_SLOTS)}


def term_numbers(
    texts: Sequence[str], numbers: Mapping[str, int], column: Mapping[str, Any]
) -> np.ndarray:
    """(n, slots) each text's distinct terms, the rarest first, and then zeros."""
    slots = np.zeros((len(texts), column["slots"]), np.float32)
    for row, words in zip(slots, words_in(texts), strict=True):
        found = {numbers.get(term, 0) for term in terms_of(words, column["letters"])}
        row[: len(found)] = sorted(found, reverse=True)[: len(row)]
    return slots
