"""Decides from the training rows how each column becomes features, or why it cannot."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sgai._utils.errors import InputError
from sgai.data.files.labels import similar_names
from sgai.data.files.limits import LARGEST_VALUE, require_within_limit
from sgai.data.files.tables import identifiers, quantities
from sgai.data.files.tables.block import TEXT, Block, is_list
from sgai.data.files.tables.columns import Column, feature_names, values_of
from sgai.data.files.tables.dates import DAY, Dates, unknown_order, varying_parts
from sgai.data.files.tables.decimal_mark import find_decimal_mark
from sgai.data.files.tables.numbers import ANY_NUMBER, is_gap, matches, parse_numbers
from sgai.data.files.tables.table import Table, listed, unnamed

# Text with more values than this, or than half the rows, keeps only its frequent ones.
MAX_CATEGORIES, FEW_CATEGORIES = 100, 10
MAX_FREQUENT, MIN_FREQUENT_ROWS = 250, 5
SAMPLED_CELLS, ROWS_FOR_MEDIANS = 200, 2**14
DATE_WORDS = {"date", "datetime", "day", "time", "timestamp", "at", "ts", "epoch", "dob"}
FLOAT32 = np.finfo(np.float32)

# Why a column is left out.
INDEX, ID, CONSTANT, EMPTY = "an index", "an id", "constant", "empty"
NAMES, OTHER = "names, codes or free text", "not numbers, text, dates or equally long lists"


@dataclass
class Planner:
    table: Table
    block: Block  # all rows, without the labels
    is_training: np.ndarray
    decimal: str
    categorical: Collection[str] = ()
    included: Collection[str] = ()
    date_order: str | None = None
    reading: int = 2  # 1 knows only numbers and categories, and leaves out only empty columns
    notes: list[str] = field(default_factory=list)  # for the caller to show

    def preprocessing(self, label: str) -> dict[str, Any]:
        """A field is added only where it is needed, as a table's fingerprint covers them all."""
        plans = {name: self.plan(name) for name in self.block.columns}
        columns = [plan for plan in plans.values() if not isinstance(plan, str)]
        self.left_out = {name: plan for name, plan in plans.items() if isinstance(plan, str)}
        if not columns:
            reasons = f"; left out are {self.reasons()}" if self.reasons() else ""
            raise InputError(
                f"{self.table.path} has no column of features{reasons}; "
                f"its columns are {self.table.listing()}"
            )
        require_within_limit("features", len(feature_names(columns)), self.table.path)
        unused = {name: reason for name, reason in self.left_out.items() if reason != EMPTY}
        return {
            "kind": "table",
            "label": label,
            "file_columns": self.table.names,
            "columns": columns,
            "separator": self.table.separator,
            "decimal": self.decimal,
            **({"left_out": unused} if unused else {}),
        }

    def reasons(self) -> str:
        """The columns that were left out, by reason. A last separator's empty one is no news."""
        nameless = set(map(unnamed, range(len(self.table.names))))
        groups: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            if reason != EMPTY or name not in nameless:
                groups.setdefault(reason, []).append(name)
        return "; ".join(f"{listed(names, 30)} ({reason})" for reason, names in groups.items())

    def is_free(self, name: str) -> bool:
        """Whether the column may be left out."""
        return self.reading > 1 and name not in self.included and name not in self.categorical

    def plan(self, name: str) -> Column | str:
        """The column's encoding, or the reason to leave it out."""
        if name in self.table.index_names and self.is_free(name):
            return INDEX
        cells = self.block.columns[name]
        if is_list(cells.type):
            return self.plan_list(name, cells) or OTHER
        if pa.types.is_nested(cells.type):
            return OTHER
        if name in self.categorical or name in self.table.categorical_names:
            return self.plan_categories(name)
        if pa.types.is_duration(cells.type) and self.reading > 1:
            return self.with_fills({"name": name, "kind": "duration"}, cells)
        values, is_text = parse_numbers(cells, self.decimal)
        n_numbers = (~np.isnan(values)).sum()
        if is_text.any() and cells.type == TEXT:
            n_numbers += matches(cells.filter(is_text), ANY_NUMBER).sum()
        if 4 * n_numbers >= is_text.sum() and not self.holds_codes(name, values, is_text):
            return self.plan_numbers(name, cells, values)  # `Encoder` reports any text cells
        if self.reading == 1:
            return self.plan_categories(name)
        return self.plan_text(name, cells)

    def holds_codes(self, name: str, values: np.ndarray, is_text: np.ndarray) -> bool:
        """Whether text among numbers belongs there, as in 1, 2, 3+ or in 1601, PC 17599."""
        if not is_text.any():
            return False
        texts, numbers = self.block.columns[name].filter(is_text), values[~np.isnan(values)]
        if (numbers != numbers.round()).any() or matches(texts, ANY_NUMBER).any():
            return False
        n_texts = len(texts.unique())
        if n_texts + len(np.unique(numbers)) <= FEW_CATEGORIES:
            return len(texts) >= max(2 * n_texts, 0.02 * len(values))
        n_codes = matches(texts.unique(), r"^\pL.*[0-9]|[0-9][\pL\-/]+[0-9]").sum()
        return identifiers.has_id_name(name) or n_codes >= max(3, n_texts / 2)

    def plan_numbers(self, name: str, cells: pa.Array, values: np.ndarray) -> Column | str:
        is_known = np.abs(values) <= LARGEST_VALUE  # `Encoder` reports larger ones
        if not is_known[~np.isnan(values)].all():
            return {"name": name, "fill": 0.0}
        known = values[self.is_training & is_known]
        if not len(known):
            return EMPTY
        if self.is_free(name):
            if known.min() == known.max():
                return CONSTANT
            if identifiers.is_identifier(self.table, name, values[is_known]):
                return INDEX if name == unnamed(0) else ID
        words = identifiers.words_of(name).split()
        may_be_dates = self.reading > 1 and known.min() > 1e7 and DATE_WORDS.intersection(words)
        if may_be_dates and (column := self.plan_dates(name, cells, is_strict=True)):
            return column
        if name not in self.included and identifiers.looks_like_row_number(values):
            self.notes.append(
                f"warning: column {name!r} looks like a row number, which can leak the labels; "
                "leave it out with data.ignore"
            )
        elif 0 < known.std() < 100 * FLOAT32.eps * abs(known.mean()):
            self.notes.append(
                f"warning: column {name!r} varies too little for float32 at its magnitude; "
                "subtract its mean"
            )
        return {"name": name, "fill": float(np.median(known))}

    def plan_text(self, name: str, cells: pa.Array) -> Column | str:
        """Text with few values is categories, unless all of it is dates or durations."""
        if cells.type != TEXT:
            return self.plan_dates(name, cells, is_strict=False) or OTHER
        filled = cells.filter(~is_gap(cells, "nat"))
        if not len(filled):
            return EMPTY
        n_values = len(filled.unique())
        is_index = identifiers.is_unnamed_first(self.table, name) and n_values == len(cells)
        if is_index and self.is_free(name):
            return INDEX
        is_few = n_values <= self.max_categories
        sample = filled.take(np.arange(0, len(filled), len(filled) // SAMPLED_CELLS + 1))
        is_clock = matches(sample, ":") if is_few else True  # "30 days" may be a category
        if (is_clock & matches(sample, quantities.DURATION)).mean() >= (1 if is_few else 0.8):
            duration = {"name": name, "kind": "duration"}
            is_time_of_day = matches(filled, "^([01]?[0-9]|2[0-3]):").mean() > 0.999
            if not is_time_of_day and not (is_few and quantities.parse_durations(cells)[1].any()):
                return self.with_fills(duration, cells)
        if Dates(sample).is_matched.mean() >= 0.8 and (
            column := self.plan_dates(name, cells, is_strict=is_few)
        ):
            return column
        if self.is_names(n_values, len(filled)) or not is_few:
            if unit := quantities.common_unit(filled):
                return self.plan_amounts(name, cells, unit)
            if matches(sample, r"^[\[({]").all() and (column := self.plan_list(name, cells)):
                return column
        return self.plan_categories(name)

    def plan_dates(self, name: str, cells: pa.Array, is_strict: bool) -> Column | str | None:
        """None if too many cells are not dates, or with `is_strict` if any is in doubt."""
        dates = Dates(cells)
        order = self.date_order or dates.evident_order()
        # Dates that are all in UTC stay so, whatever the offsets of those to predict.
        zone = getattr(cells.type, "tz", None) or ("UTC" if dates.is_utc else None)
        seconds = dates.seconds(order, zone)
        if (~np.isnan(seconds)).sum() < (1 if is_strict else 0.8) * dates.is_filled.sum():
            return None
        if dates.needs_order.any() and not order:
            if is_strict:
                return None
            raise unknown_order(self.table, self.block, name, dates)
        known = seconds[self.is_training & ~np.isnan(seconds)]
        if not len(known):
            return EMPTY
        if not (parts := varying_parts(known)) and self.is_free(name):
            return CONSTANT
        column = {"name": name, "kind": "dates", "parts": parts or ["days"], "zone": zone}
        column |= {"order": order, "first_day": int(known.min() // DAY)}
        self.notes.append(
            f"column {name!r} holds dates or times{f' in the order {order}' if order else ''}, "
            f"which become the features {', '.join(parts)}"
        )
        return self.with_fills(column, cells)

    def plan_amounts(self, name: str, cells: pa.Array, unit: str) -> Column | str:
        numbers = replace(self.block, columns={name: quantities.without_unit(cells, unit)})
        default = "comma" if self.table.separator == ";" else self.decimal
        decimal = find_decimal_mark([numbers], None, default)
        self.notes.append(f"column {name!r} holds numbers in {unit!r}, with a decimal {decimal}")
        column = {"name": name, "kind": "amount", "unit": unit, "decimal": decimal}
        return self.with_fills(column, cells)

    def plan_list(self, name: str, cells: pa.Array) -> Column | str | None:
        """None unless most cells are lists of equally many numbers."""
        sample = cells.take(self.sampled_rows(cells))
        lengths = quantities.list_lengths(quantities.as_lists(sample))
        if not lengths.any():
            return EMPTY
        length = int(np.bincount(lengths[lengths > 0]).argmax())
        require_within_limit("features", length, f"column {name!r}")
        if quantities.parse_lists(sample, length)[1].sum() > 0.2 * (lengths > 0).sum():
            return None
        self.notes.append(f"column {name!r} holds lists: each of {length:,} numbers is a feature")
        return self.with_fills({"name": name, "kind": "list", "length": length}, cells)

    def sampled_rows(self, cells: pa.Array) -> np.ndarray:
        """Training rows, evenly spread. All lists of a table may not fit in memory as float64."""
        rows = np.flatnonzero(self.is_training & cells.is_valid().to_numpy(zero_copy_only=False))
        return rows[:: len(rows) // ROWS_FOR_MEDIANS + 1]

    def with_fills(self, column: Column, cells: pa.Array) -> Column | str:
        is_large = column["kind"] == "list"
        rows = self.sampled_rows(cells) if is_large else np.flatnonzero(self.is_training)
        values = np.ma.masked_invalid(values_of(column, cells.take(rows), self.decimal)[0])
        if values.mask.all():
            return EMPTY
        if not values.ptp(0).any() and self.is_free(column["name"]):
            return CONSTANT
        return column | {"fills": np.ma.median(values, 0).filled(0).tolist()}

    @property
    def max_categories(self) -> int:
        return min(MAX_CATEGORIES, max(FEW_CATEGORIES, int(self.is_training.sum()) // 2))

    def is_names(self, n_values: int, n_filled: int) -> bool:
        return n_values > FEW_CATEGORIES and n_values >= 0.9 * n_filled

    def plan_categories(self, name: str) -> Column | str:
        spellings, indices = self.block.distinct(name)
        counts: Counter[str] = Counter()
        for code, count in zip(
            *np.unique(indices[self.is_training], return_counts=True), strict=True
        ):
            counts[spellings[code]] += int(count)
        has_gaps = counts.pop("", 0) > 0
        if self.is_free(name):
            if len(counts) + has_gaps == 1:
                return CONSTANT if counts else EMPTY
            if self.is_names(len(counts), counts.total()):
                return NAMES
            is_declared = name in self.table.categorical_names
            if len(counts) > (MAX_FREQUENT if is_declared else self.max_categories):
                return self.plan_frequent(name, counts)
        categories = [""] * bool(has_gaps) + sorted(counts)
        n_gaps = (indices == spellings.index("")).sum() if has_gaps else 0
        gaps = f"; its {n_gaps:,} empty cells are one of them" if has_gaps else ""
        self.notes.append(
            f"column {name!r} holds categories: each of its {len(categories)} values becomes a 0/1 "
            f"feature{gaps}"
        )
        self.notes += similar_names(categories, f"the categories of column {name!r}")
        return {"name": name, "categories": categories}

    def plan_frequent(self, name: str, counts: Counter[str]) -> Column | str:
        """Many values that recur, such as cities, are categories. A table's own ids are not."""
        frequent = [value for value, count in counts.items() if count >= MIN_FREQUENT_ROWS]
        if 2 * sum(map(counts.__getitem__, frequent)) < counts.total():
            return NAMES
        if identifiers.has_id_name(name) and name not in self.table.categorical_names:
            return ID
        categories = sorted(frequent, key=lambda value: (-counts[value], value))[:MAX_FREQUENT]
        self.notes.append(
            f"column {name!r} holds {len(counts):,} categories: each of the {len(categories)} most "
            "frequent becomes a 0/1 feature; data.categorical takes them all"
        )
        return {"name": name, "categories": sorted(categories), "has_others": True}
