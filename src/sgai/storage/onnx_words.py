"""The part of an ONNX graph that finds a text's terms, as `data.tables.words` does in Python.

No standard operator splits a text into words or letters, so this uses onnxruntime's Tokenizer.
The rest is arithmetic: each letter gets a number, and each term a random sum of those.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sgai.data.tables.columns import Column
from sgai.data.tables.words import EDGE, RUN, RUN_MARK, SIGNS
from sgai.storage.onnx_graphs import RUNTIME, Graph

WORD = rf"[{SIGNS}]|(?:[^\PL{SIGNS}]|[^\PM{SIGNS}]|[^\PN{SIGNS}])+"
PADDING, EDGE_NUMBER, UNKNOWN = range(3)  # the letters of the terms come after these
CASED_LETTERS = 0x1E944  # Unicode has no capital beyond this


def term_slots(graph: Graph, texts: str, column: Column) -> str:
    """From (rows, 1) texts to (rows, slots) in int64."""
    add, terms = graph.add, column["terms"]
    alphabet = sorted(set("".join(terms)) - {" ", EDGE, RUN_MARK})
    numbers = {EDGE: EDGE_NUMBER} | {letter: i for i, letter in enumerate(alphabet, UNKNOWN + 1)}
    longest = max(map(len, terms)) + 1  # a longer word is no term
    # For a word, the two of a pair, and a run. Their sums stay below 2⁶³.
    bits = 62 - (2 * longest * (len(numbers) + UNKNOWN)).bit_length()
    factors = np.random.default_rng(0).integers(1, 2**bits, (4, max(longest, RUN)))

    def key_of(term: str) -> int:
        words = term.removeprefix(RUN_MARK).split(" ")
        kinds = [3] if term[0] == RUN_MARK else [0] if len(words) == 1 else [1, 2]
        pairs = zip(kinds, words, strict=True)
        return sum(int(factors[k, i]) * numbers[c] for k, word in pairs for i, c in enumerate(word))

    split: dict[str, Any] = {"domain": RUNTIME, "mark": 0, "mincharnum": 1, "pad_value": ""}
    # One more word, as the Tokenizer gives no rows at all for a batch of empty texts.
    texts = add("Concat", add("Reshape", texts, [-1]), np.array(["x"], object), axis=0)
    letters = add(
        "Tokenizer", add("Tokenizer", texts, tokenexp=WORD, **split), tokenexp=".", **split
    )
    known = {"": PADDING} | {k: numbers[v] for k, v in lower_cases(alphabet).items()}
    letters = graph.lookup(
        add("Slice", letters, [0], [-1]), list(known), list(known.values()), UNKNOWN
    )

    def part(values: str, start: int, end: int, axis: int) -> str:
        return add("Slice", values, [start], [end or 2**62], [axis])

    # (rows, words, letters). ReduceSum could round, as it may add int64 as doubles.
    padded = part(add("Pad", letters, [0, 0, 0, 0, 1, len(factors[0])]), 0, len(factors[0]), 2)
    sums = add("MatMul", padded, factors[:3].T.copy())
    own, first, second = (add("Gather", sums, k, axis=2) for k in range(3))
    is_pair = add("Greater", part(second, 1, 0, 1), 0)
    keys = [own, add("Where", is_pair, add("Add", part(first, 0, -1, 1), part(second, 1, 0, 1)), 0)]
    if column["letters"]:
        # The edge follows a word's last letter, and comes before its first.
        shifted = [add("Pad", letters, [0, 0, k, 0, 0, 1 - k]) for k in (0, 1)]
        is_end = add("And", add("Equal", shifted[0], 0), add("Greater", shifted[1], 0))
        edged = add(
            "Pad", add("Where", is_end, EDGE_NUMBER, shifted[0]), [0, 0, 1, 0, 0, 0], EDGE_NUMBER
        )
        runs = [add("Mul", part(edged, i, i + 1 - RUN, 2), factors[3, i]) for i in range(RUN)]
        keys.append(add("Flatten", add("Add", add("Add", runs[0], runs[1]), runs[2])))
    found = graph.lookup(
        add("Concat", *keys, axis=1), [*map(key_of, terms)], range(1, len(terms) + 1), 0
    )

    def greatest(values: str, count: str | list[int]) -> str:
        return add("TopK", values, count, axis=1, n_results=2)

    found = add("Pad", found, [0, 0, 0, column["slots"]])
    found = greatest(found, part(add("Shape", found), 1, 2, 0))
    is_repeat = add("Equal", found, add("Pad", part(found, 0, -1, 1), [0, 1, 0, 0]))
    return greatest(add("Where", is_repeat, 0, found), [column["slots"]])


def lower_cases(alphabet: list[str]) -> dict[str, str]:
    """Each letter whose lower case is in the alphabet, with that."""
    letters = [chr(code) for code in range(1, CASED_LETTERS) if not 0xD800 <= code < 0xE000]
    pairs, wanted = (
        zip(letters, pc.utf8_lower(pa.array(letters)).to_pylist(), strict=True),
        set(alphabet),
    )
    return {letter: letter for letter in alphabet} | {k: v for k, v in pairs if v in wanted}
