"""Decides from the training rows how each column becomes features, or why it cannot."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from sgai._utils.errors import InputError
from sgai.data.limits import require_within_limit
from sgai.data.tables.cells import is_list, parse_numbers
from sgai.data.tables.column_plans import (
    EMPTY,
    INDEX,
    LABEL,
    OTHER,
    Plan,
    RawColumn,
    holds_numbers,
    plan_categories,
    plan_list,
    plan_long_keys,
    plan_numbers,
    plan_text,
    plan_tokens,
    value_counts,
    with_indicators,
)
from sgai.data.tables.columns import Column, feature_names
from sgai.data.tables.table import Block, Table, listed, unnamed


@dataclass
class Planner:
    table: Table
    block: Block  # all rows, without the labels
    is_training: np.ndarray
    decimal: str
    categorical: Collection[str] = ()
    included: Collection[str] = ()
    date_order: str | None = None
    marks_gaps: bool = False
    makes_tokens: bool = False  # see `Method.reads_tokens`
    text: str | None = None  # the column to read as words, or for a backbone
    is_embedded: bool = False
    label_copies: Collection[str] = ()
    notes: list[str] = field(default_factory=list)  # for the caller to show
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason

    def preprocessing(self, label: str) -> dict[str, Any]:
        """The plan for the model file. Unused fields are omitted, as they enter the fingerprint."""
        text = self.text if self.is_embedded else None
        plans = {name: self.plan(name) for name in self.block.columns if name != text}
        # Beside other columns its words count too. They come first, next to its embedding.
        has_others = not all(isinstance(plan, str) for plan in plans.values())
        if (
            text
            and self.makes_tokens
            and has_others
            and not isinstance(own := self.plan(text), str)
        ):
            plans = {text: own} | plans
        columns = [
            own
            for plan in plans.values()
            if not isinstance(plan, str)
            for own in self.with_keys(plan)
        ]
        self.left_out = {name: plan for name, plan in plans.items() if isinstance(plan, str)}
        if not (columns or text):
            reasons = f"; left out are {self.reasons()}" if self.reasons() else ""
            advice = ". Texts need experiment=auto, or data.text and a backbone"
            advice *= not self.makes_tokens
            raise InputError(
                f"{self.table.path} has no column of features{reasons}; "
                f"its columns are {self.table.listing()}" + advice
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
            **({"text": text} if text else {}),
            **({"left_out": unused} if unused else {}),
        }

    def reasons(self) -> str:
        """The columns that were left out, by reason, except empty ones without a name."""
        nameless = set(map(unnamed, range(len(self.table.names))))
        groups: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            if reason != EMPTY or name not in nameless:
                groups.setdefault(reason, []).append(name)
        return "; ".join(f"{listed(names, 30)} ({reason})" for reason, names in groups.items())

    def with_keys(self, plan: Column) -> list[Column]:
        is_number = self.makes_tokens and ("fill" in plan or plan.get("kind") == "marked")
        return [plan, *(plan_long_keys(self.raw(plan["name"]), plan) if is_number else [])]

    def raw(self, name: str) -> RawColumn:
        may_be_left_out = name not in {*self.included, *self.categorical, self.text}
        settings = self.is_training, self.decimal, self.date_order, may_be_left_out
        return RawColumn(self.table, self.block, name, *settings, self.makes_tokens, self.notes)

    def plan(self, name: str) -> Plan:
        may_be_left_out = (column := self.raw(name)).may_be_left_out
        if name == self.text:
            return plan_tokens(column, value_counts(column))
        if name in self.table.index_names and may_be_left_out:
            return INDEX
        if name in self.label_copies and may_be_left_out:
            return LABEL
        if is_list(kind := column.cells.type):
            return plan_list(column) or OTHER
        if pa.types.is_nested(kind):
            return OTHER
        if name in self.categorical or name in self.table.categorical_names:
            return plan_categories(column, with_words=name not in self.categorical)
        if pa.types.is_duration(kind):
            return column.with_medians("duration")
        values, is_text = parse_numbers(column.cells, self.decimal)
        if holds_numbers(column, values, is_text):
            plan = plan_numbers(column, values)
            return with_indicators(plan, column, values, self.marks_gaps)
        return plan_text(column)
