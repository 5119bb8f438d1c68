"""Reads a table as a data set."""

import logging
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgai._utils.errors import InputError
from sgai._utils.memory import as_stored, rows_per_chunk, spooled
from sgai.core.splitter import Grouping
from sgai.data.dataset import Dataset, Embedded, Rows
from sgai.data.embedder import Embedder
from sgai.data.examples import text_examples
from sgai.data.labels import class_indices, placeholders
from sgai.data.splits import TEST_FRACTION, choose_test_rows, training_rows
from sgai.data.tables.cells import find_decimal_mark
from sgai.data.tables.columns import Encoder, all_feature_names
from sgai.data.tables.grouping import (
    group_numbers,
    has_key_name,
    many_valued_names,
    recurring_key,
    time_values,
)
from sgai.data.tables.label_column import (
    DEFAULT_LABELS,
    classes_of,
    default_label,
    labelled,
    report_unlabelled,
    training_labels,
)
from sgai.data.tables.leaks import label_copies, labelled_paths, quantity_copies
from sgai.data.tables.matching import MatchedTable
from sgai.data.tables.opening import find_table, open_table, packed_test_table
from sgai.data.tables.planning import Planner
from sgai.data.tables.quantity_column import parse_quantities, plan_quantity, with_quantities
from sgai.data.tables.row_table import RowTable
from sgai.data.tables.table import Block, Table
from sgai.data.tables.totals import without_totals

log = logging.getLogger(__name__)

MIN_DUMMY_ROWS = 20

Name = str | int  # a column's name, or its number from 1


def read_table(
    path: Path,
    *,
    test_path: Path | None = None,
    test_fraction: float | None = None,
    label: Name | None = None,
    ignore: Sequence[Name] = (),
    include: Sequence[Name] = (),
    categorical: Sequence[Name] = (),
    decimal: str | None = None,
    date_order: str | None = None,
    mark_gaps: bool = False,
    makes_tokens: bool = False,
    text: Name | None = None,
    group: Name | None = None,
    time: Name | None = None,
    embedder: Embedder | None = None,
    task: str = "classification",
    **layout: Any,
) -> Dataset:
    """`layout` holds keys of `open_table`, which apply to both tables."""
    file = find_table(path, "train")
    known_names = [label] if isinstance(label, str) else [*DEFAULT_LABELS]
    known_names += [text] if isinstance(text, str) else []
    table = open_table(file, known_names, **layout)
    if len(table.names) == 1:
        raise InputError(f"{file} has no column of features; its only column is {table.listing()}")
    ignored = {table.require(name, "data.ignore") for name in ignore}
    included = {table.require(name, "data.include") for name in include}
    as_categories = {table.require(name, "data.categorical") for name in categorical}
    roles = {"text": text, "group": group, "time": time}
    text, group, time = (
        None if name is None else table.require(name, f"data.{key}") for key, name in roles.items()
    )
    # A key that is ignored still groups the rows.
    key_names = [name for name in table.names if makes_tokens and not group and has_key_name(name)]
    unread = ignored - {group, time, *key_names}
    block = table.whole([name for name in table.names if name not in unread])
    texts, no_features = {text} if text else set(), ignored | ({group} if group else set())
    label = (
        default_label(table, block.without({*texts, *no_features, *filter(None, [time])}))
        if label is None
        else table.require(label, "data.label")
    )
    if text in (label, *ignored):
        key = "data.label" if text == label else "in data.ignore"
        raise InputError(f"column {text!r} is both data.text and {key}")
    if both := ignored & {label, *included}:
        key = "data.label" if label in both else "in data.include"
        raise InputError(f"column {min(both)!r} is both {key} and in data.ignore")
    if label in (group, time) or (group and group in (text, *included)):
        raise InputError(
            f"column {label if label in (group, time) else group!r} cannot both split the rows and "
            "be the label or a feature"
        )

    is_literal = label in as_categories
    numbers_block = block.without({*texts, *as_categories, *no_features})
    if is_literal and task == "regression":
        raise InputError(f"task=regression needs numbers, and {label!r} is in data.categorical")
    quantity = None if is_literal else plan_quantity(table, numbers_block, label, task, decimal)
    mark = decimal or (quantity and quantity["decimal"])
    mark = mark or find_decimal_mark([numbers_block.without({label})], table.separator)
    if isinstance(table, RowTable):
        (block,) = without_totals([block], mark)
    all_rows = np.union1d(block.row_numbers, np.fromiter(table.empty_rows, int))
    if quantity:
        block = with_quantities(table, block, label, quantity, mark)
    else:
        block = labelled(table, block, label, is_literal=is_literal)
    report_unlabelled(table, bool(quantity))

    def planner(block: Block, is_training: np.ndarray, leaks: Collection[str] = ()) -> Planner:
        choices = as_categories, included, date_order, mark_gaps, makes_tokens, text, bool(embedder)
        features = block.without({label, *no_features})
        return Planner(table, features, is_training, mark, *choices, leaks)

    if table.skipped.is_allowed and len(block):
        block = readable_rows(block, planner(block, np.ones(len(block), bool)))
    table.skipped.report(len(block))
    table.skipped.is_allowed = False  # the labels and the split now count on these rows
    if not len(block):
        raise InputError(f"{file} has no row with a label in column {label!r}")
    if quantity:
        class_names, targets = [], torch.tensor(parse_quantities(block, label, quantity, mark)[0])
    else:
        labels = training_labels(block, label, is_literal)
        is_header_given = layout.get("header") is not None
        class_names = classes_of(table, labels, label, block.row_numbers[0], is_header_given)
        targets = class_indices(labels, class_names, file)
    if not test_path and test_fraction is None:
        test_path = labelled_test_table(path, table, label, class_names, layout)
    grouping = Grouping(
        group_numbers(block, group) if group else None,
        time_values(table, block, time, mark, date_order) if time else None,
    )
    fraction = 0 if test_path else TEST_FRACTION if test_fraction is None else test_fraction
    is_test = choose_test_rows(targets, fraction, grouping)
    is_fitted = training_rows(targets, is_test, grouping, class_names)
    is_test &= ~is_fitted

    is_training, features = is_fitted.numpy(), block.without({label, *texts, *no_features})
    if quantity:
        leaks = set(quantity_copies(features, targets.numpy(), label, mark, log.warning))
    else:
        leaks = set(label_copies(features, targets.numpy(), np.flatnonzero(is_training)))
        leaks.update(labelled_paths(features, labels))
    plan = planner(block, is_training, leaks if text or len(leaks) < len(features.columns) else ())
    preprocessing = plan.preprocessing(label)
    preprocessing.update({"quantity": quantity} if quantity else {})
    for note in plan.notes:
        log.warning(note)
    if reasons := plan.reasons():
        log.warning("these columns are left out: %s. data.include brings one back", reasons)
    encoder, blocks = own_encoder(plan, preprocessing)
    chunks = (features for _, features in encoder.encoded(blocks))
    rows = Rows(as_stored(spooled(chunks, len(block))), targets, grouping=grouping)
    for note in encoder.gap_notes():
        log.warning(note)

    own = Texts(file, [], [])
    if text and embedder:
        own = Texts(file, block.row_numbers.tolist(), block.text(text))
    key_names += [] if group else many_valued_names(preprocessing["columns"])
    recurring = recurring_key(
        block.rows(is_training), (n for n in key_names if n not in {label, time, *leaks})
    )
    if test_path:
        test = MatchedTable(
            test_path, preprocessing, decimal=decimal, date_order=date_order, **layout
        )
        test_rows, test_texts = labelled_rows(test, label, class_names)
    if embedder:
        preprocessing["backbone"] = embedder.backbone.record
        rows = own.prepend_embeddings(rows, embedder)
    if test_path:
        train, held_out = rows, None
        test_rows = test_texts.prepend_embeddings(test_rows, embedder) if embedder else test_rows
    else:
        train, test_rows = rows.take(is_fitted), rows.take(is_test)
        own, test_texts = own.take(is_fitted), own.take(is_test)
        numbers = block.row_numbers[is_test.numpy()]
        predicted = np.setdiff1d(all_rows, np.fromiter(table.skipped.items, int))
        positions = np.searchsorted(predicted, numbers) + 1
        held_out = (
            {"position": positions.tolist(), "row": numbers.tolist()} if len(numbers) else None
        )
    examples = {"train": text_examples(*own), "test": text_examples(*test_texts)}
    embedded = Embedded(embedder.digests, examples) if embedder else None
    names = all_feature_names(preprocessing)
    described = class_names, (len(names),), preprocessing, names, held_out
    return Dataset(train, test_rows, *described, embedded=embedded, key=recurring)


def own_encoder(plan: Planner, preprocessing: dict[str, Any]) -> tuple[Encoder, Iterator[Block]]:
    """The encoder for the planned table itself, and the blocks to give it."""
    names = {column["name"]: column["name"] for column in preprocessing["columns"]}
    used = plan.block.without(plan.block.columns.keys() - names.keys())
    encoder = Encoder(plan.table, preprocessing["columns"], names, plan.decimal)
    return encoder, plan.table.blocks_again(used)


def readable_rows(block: Block, trial: Planner) -> Block:
    """Drops unreadable rows by a trial encoding, before they affect the split or the plan."""
    encoder, blocks = own_encoder(trial, trial.preprocessing(label=""))
    deque(encoder.encoded(blocks), maxlen=0)
    return block.rows(~np.isin(block.row_numbers, np.fromiter(trial.table.skipped.items, int)))


def labelled_test_table(
    path: Path, train: Table, label: str, class_names: list[str], layout: dict[str, Any]
) -> Path | None:
    """The test table in the same folder or archive, unless it has no labels, as on Kaggle."""
    if not (found := packed_test_table(path)):
        return None
    test = open_table(find_table(found, "test"), train.names, **layout)
    name = test.find(label)
    if not (train.has_header and test.has_header):
        by_position = dict(zip(train.names, test.names, strict=False))
        name = by_position[label] if len(test.names) == len(train.names) else None
    counts: Counter[str] = Counter()
    if name:
        counts.update(text for block in test.blocks([name]) for text in block.text(name))
    real = counts.keys() - {""} - placeholders(counts, class_names)
    # One label in all of many rows is a dummy, as in a competition's sample submission.
    if real and (len(counts) > 1 or counts.total() < MIN_DUMMY_ROWS):
        log.warning("%s serves as the test set", found)
        return found
    log.warning("%s has no labels, so it is there for sgai.predict, not for testing", found)
    return None


def labelled_rows(
    table: MatchedTable, label: str, class_names: Sequence[str]
) -> tuple[Rows, "Texts"]:
    if table.label is None:
        raise InputError(
            f"{table.path} has no column {label!r}: a test set needs its labels. Without "
            "data.test_path, the training table is split, and sgai.predict can read this one"
        )
    parts: list[Any] = []
    texts = Texts(table.path, [], [])

    def chunks() -> Iterator[np.ndarray]:
        for block, features in table.encoded(class_names):
            parts.append(table.labels(block))
            if table.text:
                texts.row_numbers.extend(block.row_numbers.tolist())
                texts.texts.extend(block.text(table.text))
            yield features

    features = as_stored(spooled(chunks()))
    if table.quantity:
        return Rows(features, torch.from_numpy(np.concatenate(parts))), texts
    return Rows(features, class_indices([*chain(*parts)], class_names, table.path)), texts


class Texts(NamedTuple):
    """The column that a backbone embeds."""

    file: Path
    row_numbers: list[int]
    texts: list[str]

    def take(self, is_kept: Tensor) -> "Texts":
        flags = is_kept.tolist()
        return Texts(
            self.file, [*compress(self.row_numbers, flags)], [*compress(self.texts, flags)]
        )

    def prepend_embeddings(self, rows: Rows, embedder: Embedder) -> Rows:
        """`rows` hold the other columns, in the table's order."""
        numbered = zip(self.row_numbers, self.texts, strict=True)
        warn_about_empty_texts(self.file, [number for number, text in numbered if not text])
        features = embeddings = embedder.embed_all(self.texts)
        if (others := rows.stored.numpy()).shape[1]:
            size = rows_per_chunk([embeddings.shape[1] + others.shape[1]])
            parts = (slice(start, start + size) for start in range(0, len(others), size))
            features = spooled((np.hstack([embeddings[p], others[p]]) for p in parts), len(others))
        return replace(rows, stored=as_stored(features))


def warn_about_empty_texts(file: Path, rows: list[int]) -> None:
    if rows:
        log.warning(
            "warning: %s has %d empty texts, such as in row %d", file.name, len(rows), rows[0]
        )
