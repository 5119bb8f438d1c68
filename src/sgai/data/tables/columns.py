"""Encodes columns as features, by a plan that was fitted on the training rows and saved."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sgai._utils.errors import InputError
from sgai._utils.memory import rows_per_chunk
from sgai.data.labels import loose_spelling, placeholders
from sgai.data.limits import LARGEST_VALUE, TOO_LARGE
from sgai.data.tables.cells import (
    MISSING,
    TEXT,
    Parsed,
    as_text,
    parse_amounts,
    parse_durations,
    parse_lists,
    parse_numbers,
)
from sgai.data.tables.dates import POSIX_FIRST_YEAR, Dates, date_features, local_seconds
from sgai.data.tables.table import Block, Table, listed
from sgai.data.tables.words import term_numbers

# One column's plan: {"name", "fill"} for numbers, {"name", "categories"} for text, and otherwise
# a "name" and a "kind". `sgai.storage` gives the other fields.
Column = dict[str, Any]

EXPECTED = {
    "number": "a number with a decimal {decimal}",
    "amount": "a number in {unit} with a decimal {decimal}",
    "dates": "a date or a time{in_order}",
    "duration": "a duration",
    "flag": "a number",
    "marked": "a number with a decimal {decimal}",
    "list": "a list of {length} numbers",
}
KINDS = {
    "number": "numbers",
    "amount": "numbers in {unit}",
    "dates": "dates or times",
    "duration": "durations",
    "flag": "filled or empty",
    "marked": "numbers",
    "list": "lists of {length:,} numbers",
}


def plain_columns(names: Sequence[str], preprocessing: Mapping[str, Any]) -> list[Column]:
    """Plans for a model that was fitted on an array. It may have no medians to impute."""
    offsets, fills = preprocessing.get("offsets") or repeat(0), preprocessing.get("fills")
    triples = zip(names, offsets, fills or repeat(None), strict=False)
    return [{"name": n, "fill": fill} | ({"offsets": [x]} if x else {}) for n, x, fill in triples]


def feature_names(columns: Sequence[Column]) -> list[str]:
    return [name for column in columns for name in names_of(column)]


def names_of(column: Column) -> list[str]:
    name = column["name"]
    if "categories" in column:
        return [f"{name}={category}" for category in column["categories"]]
    if column.get("kind") == "tokens":
        terms = [f"{name}:term[{i}]" for i in range(column.get("slots", 0))]
        return [f"{name}:value"] * ("values" in column) + terms
    if "parts" in column:
        names = [f"{name}:{part}" for part in column["parts"]]
    else:
        names = [f"{name}[{i}]" for i in range(column["length"])] if "length" in column else [name]
    offsets = zip(names, column.get("offsets", repeat(0)), strict=False)
    return [f"{name}{-offset:+.15g}" if offset else name for name, offset in offsets]


def described(column: Column) -> str:
    """What a column's cells are read as."""
    if "categories" in column:
        return f"{len(column['categories']):,} categories"
    if column.get("kind") != "tokens":
        return KINDS[column.get("kind", "number")].format_map(column)
    parts = {"values": "categories", "terms": "words and n-grams"}
    return " and as ".join(f"{len(column[k]):,} {noun}" for k, noun in parts.items() if k in column)


def embedding_length(preprocessing: Mapping[str, Any]) -> int:
    return preprocessing.get("backbone", {}).get("length", 0)


def plans_with_spans(preprocessing: Mapping[str, Any]) -> Iterator[tuple[Column, range]]:
    """Each plan with its features, which follow any embedding. A column may have two plans."""
    start = embedding_length(preprocessing)
    for column in preprocessing.get("columns", ()):
        yield column, (span := range(start, start + len(names_of(column))))
        start = span.stop


def spans_of(preprocessing: Mapping[str, Any]) -> dict[str, range]:
    """Each column's features. Those of a backbone's text begin with its embedding."""
    embedding = range(embedding_length(preprocessing))
    spans = {preprocessing["text"]: embedding} if "text" in preprocessing else {}
    for column, span in plans_with_spans(preprocessing):
        spans[column["name"]] = range(spans.get(column["name"], span).start, span.stop)
    return spans


def all_feature_names(preprocessing: Mapping[str, Any]) -> list[str]:
    embedding = [f"{preprocessing['text']}[{i}]" for i in range(embedding_length(preprocessing))]
    return embedding + feature_names(preprocessing["columns"])


def readings(preprocessing: Mapping[str, Any], scored: Collection[int]) -> dict[str, str]:
    """What became of each column but the label. `scored` are the features that a stack reads."""
    found = {name: f"left out: {why}" for name, why in preprocessing.get("left_out", {}).items()}
    parts = {preprocessing["text"]: ["an embedding"]} if "text" in preprocessing else {}
    for column, span in plans_with_spans(preprocessing):
        is_scored, text = any(feature in scored for feature in span), described(column)
        if column.get("kind") == "tokens":
            text += ", which did not help on held-out rows" * (not is_scored)
        elif is_scored:
            text += " and as categories"
        parts.setdefault(column["name"], []).append(text)
    found |= {name: " and as ".join(own) for name, own in parts.items()}
    names = (name for name in preprocessing["file_columns"] if name != preprocessing["label"])
    return {name: found.get(name, "not used") for name in names}


def bags_of(preprocessing: Mapping[str, Any]) -> list[range]:
    """The features that hold a cell's value or its terms, as numbers from 1."""
    bags = list[range]()
    for column, span in plans_with_spans(preprocessing):
        if column.get("kind") == "tokens":
            n_values = int("values" in column)
            bags += filter(None, [span[:n_values], span[n_values:]])
    return bags


def values_of(column: Column, cells: pa.Array, decimal: str) -> Parsed:
    """(n, features) with NaN for gaps, and a mask of the cells that cannot be read."""
    values, is_bad = parsed(column, cells, decimal)
    return values - column["offsets"] if "offsets" in column else values, is_bad


def parsed(column: Column, cells: pa.Array, decimal: str) -> Parsed:
    match column.get("kind"):
        case "list":
            return parse_lists(cells, column["length"])
        case "dates":
            if pa.types.is_timestamp(cells.type):
                seconds, is_bad = local_seconds(cells, column["zone"]), np.zeros(len(cells), bool)
            else:
                dates, first_year = Dates(cells), column.get("first_year", POSIX_FIRST_YEAR)
                seconds = dates.seconds(column["order"], column["zone"], first_year)
                is_bad = dates.is_filled & np.isnan(seconds)
            return date_features(seconds, column["parts"], column["first_day"]), is_bad
        case "marked":  # a gap is NaN in all parts, and so gets all the fills
            values, is_bad = parse_numbers(cells, decimal)
            marks = [
                pc.equal(as_text(cells), part[1:]) if part[0] == "=" else np.zeros(len(cells))
                for part in column["parts"][1:]
            ]
            stacked = np.stack([values, *marks], 1)
            return np.where(np.isnan(values)[:, None], np.nan, stacked), is_bad
        case "duration":
            values, is_bad = parse_durations(cells)
        case "amount":
            values, is_bad = parse_amounts(cells, column["unit"], column["decimal"])
        case "flag":
            numbers, is_bad = parse_numbers(cells, decimal)
            values = 1.0 - np.isnan(numbers)
        case None:
            values, is_bad = parse_numbers(cells, decimal)
        case kind:
            raise InputError(f"this model reads a column as {kind!r}: upgrade sgai to use it")
    return values[:, None], is_bad


def category_values(texts: Sequence[str]) -> list[float | str]:
    """The number or the time that each text spells, "" for a gap, and else the text."""
    cells = pa.array(texts, TEXT)
    numbers, is_text = parse_numbers(cells, "point")
    values = np.where(is_text, Dates(cells).seconds(None, None), numbers)
    others = np.where(is_text, texts, "").tolist()
    return [o if np.isnan(v) else v for v, o in zip(values.tolist(), others, strict=True)]


def category_codes(
    column: Column, spellings: list[str], is_text: bool, indexes: dict[Any, Any] | None = None
) -> np.ndarray:
    """Each spelling's index among the categories, or -1. Exact matches take precedence.

    Cells that are stored as numbers or times are also matched by value, so that 1 finds 01.
    `indexes` keeps the column's lookup tables from call to call.
    """
    categories = column.get("categories") or column["values"]
    ways: list[Callable[[Sequence[str]], Iterable[Any]]] = [list, loose_spellings]
    ways += [category_values] if column.get("by_value") or not is_text else []
    codes, indexes = np.full(len(spellings), -1), {} if indexes is None else indexes
    for keys_of in ways:
        if len(open_rows := np.flatnonzero(codes < 0)):
            if (index := indexes.get(keys_of)) is None:
                index = indexes[keys_of] = {key: i for i, key in enumerate(keys_of(categories))}
            keys = keys_of([spellings[row] for row in open_rows])
            codes[open_rows] = [index.get(key, -1) for key in keys]
    # Missing values are matched last, since NA may be North America and - a DNA strand.
    is_gap = (codes < 0) & np.array([text.casefold() in MISSING for text in spellings], bool)
    if is_gap.any():
        gaps = {"", *(text for text in placeholders(categories) if text.casefold() in MISSING)}
        codes[is_gap] = next((i for i, text in enumerate(categories) if text in gaps), -1)
    return codes


def loose_spellings(texts: Sequence[str]) -> list[str]:
    """Equal for texts that differ in case, spaces or the quotes around them."""
    return [loose_spelling(text.strip("'\"")) or text for text in texts]


def has_unknown_category(columns: Sequence[Column], features: np.ndarray) -> np.ndarray:
    """A mask of the encoded rows with a new category, in a column that lists all its own."""
    is_unknown, start = np.zeros(len(features), bool), 0
    for column in columns:
        end = start + len(names_of(column))
        if "categories" in column and not column.get("has_others"):
            is_unknown |= ~features[:, start:end].any(1)
        start = end
    return is_unknown


class Encoder:
    """Encodes one table's blocks, and keeps count of filled cells and unknown categories."""

    def __init__(
        self,
        table: Table,
        columns: Sequence[Column],
        matched_names: Mapping[str, str],
        decimal: str,
        indexes: dict[str, dict[Any, Any]] | None = None,
    ) -> None:
        """`matched_names` maps each training column to its name in this table.

        `indexes` keeps each column's lookup tables for later encoders of the same plan.
        """
        self.table, self.columns = table, columns
        self.matched_names, self.decimal = matched_names, decimal
        self.ends = np.cumsum([len(names_of(column)) for column in columns]).tolist()
        self.width = self.ends[-1] if columns else 0  # a text may be the only input
        self.indexes = {} if indexes is None else indexes
        self.filled: dict[str, int] = {}
        self.unknown: dict[str, tuple[str, int]] = {}

    def encoded(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, np.ndarray]]:
        """Splits blocks if needed, as one-hot encoding can make a row far wider."""
        for block in blocks:
            for part in block.split(rows_per_chunk([self.width], 2**24)):
                part, features = self.encode(part)
                if len(part):
                    yield part, features

    def encode(self, block: Block) -> tuple[Block, np.ndarray]:
        """The block without any rows that the table skips, and its features."""
        features = np.zeros((len(block), self.width), np.float32)
        faults: dict[str, tuple[np.ndarray, str]] = {}
        for column, start, end in zip(self.columns, [0, *self.ends], self.ends, strict=False):
            name = self.matched_names[column["name"]]
            if "categories" in column:
                codes = self.codes(block, name, column)
                features[np.flatnonzero(codes >= 0), start + codes[codes >= 0]] = 1
                continue
            if column.get("kind") == "tokens":
                features[:, start:end] = self.tokens(block, name, column)
                continue
            values, is_bad = values_of(column, block.columns[name], self.decimal)
            if fault := self.fault(block, name, column, values, is_bad):
                faults[name] = fault
                values = np.where(fault[0][:, None], 0, values)
            features[:, start:end] = self.without_gaps(name, column, values)
        if not faults:
            return block, features
        (_, message), *others = faults.values()
        if others:
            message += f"; cells of {listed(list(faults)[1:])} cannot be read either"
        is_bad = np.any([mask for mask, _ in faults.values()], axis=0)
        self.table.refuse_cells(block.row_numbers[is_bad].tolist(), message)
        return block.rows(~is_bad), features[~is_bad]

    def fault(
        self, block: Block, name: str, column: Column, values: np.ndarray, is_bad: np.ndarray
    ) -> tuple[np.ndarray, str] | None:
        """The rows whose cell cannot be used, and what is wrong with one of them."""
        in_order = f" in the order {column['order']}" if column.get("order") else ""
        fields = {"decimal": self.decimal, "in_order": in_order} | column
        expected = EXPECTED[column.get("kind", "number")].format_map(fields)
        masks = {
            f"which is not {expected}": is_bad,
            f"which is {TOO_LARGE}": (np.abs(values) > LARGEST_VALUE).any(1),
        }
        if column.get("fill", 0) is None:
            has_gap = np.isnan(values).any(1)
            if has_gap.any():  # an empty row stays NaN, and gets an empty prediction
                has_gap &= ~block.is_empty(block.columns)
            masks["and this model cannot fill missing values"] = has_gap
        for cause, mask in masks.items():
            if mask.any():
                return np.any([*masks.values()], 0), f"{block.describe_cell(name, mask)}, {cause}"
        return None

    def without_gaps(self, name: str, column: Column, values: np.ndarray) -> np.ndarray:
        if not (is_empty := np.isnan(values)).any() or column.get("fill", 0) is None:
            return values
        self.filled[name] = self.filled.get(name, 0) + int(is_empty.any(1).sum())
        return np.where(is_empty, column.get("fills") or column["fill"], values)

    def codes(self, block: Block, name: str, column: Column) -> np.ndarray:
        spellings, indices = block.distinct(name)
        is_text, indexes = (
            block.columns[name].type == TEXT,
            self.indexes.setdefault(column["name"], {}),
        )
        codes = category_codes(column, spellings, is_text, indexes)[indices]
        if (is_new := codes < 0).any() and not column.get("has_others"):
            first, count = self.unknown.get(name) or (block.describe_cell(name, is_new), 0)
            self.unknown[name] = first, count + int(is_new.sum())
        return codes

    def tokens(self, block: Block, name: str, column: Column) -> np.ndarray:
        spellings, indices = block.distinct(name)
        parts, indexes = [], self.indexes.setdefault(column["name"], {})
        if "values" in column:
            is_text = block.columns[name].type == TEXT
            parts.append(1 + category_codes(column, spellings, is_text, indexes)[:, None])
        if "terms" in column:
            if "terms" not in indexes:
                indexes["terms"] = {term: i for i, term in enumerate(column["terms"], 1)}
            parts.append(term_numbers(spellings, indexes["terms"], column))
        return np.hstack(parts, dtype=np.float32)[indices]

    def gap_notes(self, expected: Collection[str] = ()) -> list[str]:
        """A note on imputed cells, if there are any outside the `expected` columns."""
        counts = [f"{n:,} in {name!r}" for name, n in self.filled.items() if name not in expected]
        more = f" and others in {len(counts) - 8:,} more columns" if len(counts) > 8 else ""
        note = "missing numbers are filled with their column's training median"
        return [f"{note}: {', '.join(counts[:8])}{more}"] if counts else []

    def category_notes(self) -> list[str]:
        return [
            f"warning: {first}, a category not seen in training, or only in one row; {count:,} "
            "such cells are encoded as zeros"
            for first, count in self.unknown.values()
        ]
