"""A bounded random sample of a user's data, in whatever form it comes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from sgai._utils.errors import InputError
from sgai._utils.progress import progress_bar
from sgai.core.loaders import Transformed, datamodule_base, reshuffled, training_loader
from sgai.core.source import RowSource
from sgai.core.splitter import stratified_sample
from sgai.methods.layerwise.examples import (
    LABEL_KEYS,
    Batch,
    Examples,
    as_input,
    converted,
    could_be_classes,
    count_numbers,
    flatten,
    is_column,
    rows_of,
    shape_of,
    split_labels,
)
from sgai.methods.layerwise.tasks import is_labelled

MIN_ROWS = 3  # the readout fits on two, and checks on a third
MAX_ROWS, MAX_NUMBERS = 10_000, 2**28
# A stream may never end, so the sample is drawn from at most this many times its own size.
STREAM_FACTOR = 10
FORMS = "(X, y), a Dataset, a DataLoader or a LightningDataModule"

Forward = Callable[..., Any]  # only its signature is read


def draw_batches(data: Any, forward: Forward, max_rows: int | None) -> tuple[list[Batch], int]:
    """On the CPU, and how many of their rows to use. It draws from torch's global generator."""
    if isinstance(data, tuple) and isinstance(data[0], RowSource):  # a job's, which may lie on disk
        (source, labels), size = data, row_limit(max_rows, data[0].n_features)
        chosen = stratified_sample(labels.cpu(), size, torch.initial_seed())
        return [Batch(source.take(chosen).cpu(), labels.cpu()[chosen])], len(chosen)
    if is_one_batch(data):
        return sample_rows(split_labels(data, forward), max_rows)
    return sample_batches(data, forward, max_rows)


def row_limit(max_rows: int | None, numbers_per_row: int) -> int:
    return max_rows or min(MAX_ROWS, max(MAX_NUMBERS // max(numbers_per_row, 1), 2))


def is_one_batch(data: Any) -> bool:
    """As (X, y) is. A list of two batches is a pair as well, but of pairs or dictionaries."""
    if not isinstance(data, tuple | list):
        return isinstance(data, Mapping) or hasattr(data, "shape")
    if len(data) != 2:
        return isinstance(data, tuple) and bool(data) and all(hasattr(x, "shape") for x in data)
    last = data[1]
    if isinstance(last, tuple | list):
        return all(
            is_column(y) or (not isinstance(y, tuple | Mapping) and np.ndim(y) == 0)
            for y in last[:2]
        )
    return not isinstance(last, Mapping)


def sample_rows(batch: Batch, max_rows: int | None) -> tuple[list[Batch], int]:
    """Only the chosen rows are converted, so the inputs may be memory maps."""
    inputs, labels = batch
    if issparse(inputs):
        raise InputError(f"X must be a dense array or tensor; got {type(inputs).__name__}")
    if isinstance(inputs, list | tuple) and labels is not None and len(inputs) == len(labels):
        inputs = as_input(inputs)  # a list of rows
    inputs = converted(inputs, lambda x: x if isinstance(x, Tensor) else np.asarray(x))
    if not (n_rows := Batch(inputs, labels).n_rows):
        raise InputError("the data has no rows")
    strata, rows = torch.zeros(n_rows, dtype=torch.long), torch.arange(n_rows)
    if labels is not None and (is_known := is_labelled(labels)).any():
        rows = rows[is_known]
        if could_be_classes(labels[rows]) and len(labels.unique()) <= MAX_ROWS:
            strata = labels.flatten().unique(return_inverse=True)[1]
    size = row_limit(max_rows, count_numbers(inputs) // n_rows)
    chosen = rows[stratified_sample(strata[rows], size, torch.initial_seed())]
    size = len(chosen)  # rare classes may have added a few
    if any(shape_of(leaf)[:2] == (n_rows, n_rows) for leaf in flatten(inputs)[0]):
        chosen = torch.arange(n_rows)  # only the model can tell which axis has the rows

    def take(array: Any) -> Any:
        if n_rows not in (shape := shape_of(array))[:2]:
            raise InputError(
                f"X must have one row for each of the {n_rows:,} labels; got the shape {shape}"
            )
        return as_input(rows_of(array, shape.index(n_rows), chosen))

    taken = rows_of(inputs, 0, chosen) if is_column(inputs) else converted(inputs, take)
    return [Batch(taken, None if labels is None else labels[chosen])], size


def sample_batches(data: Any, forward: Forward, max_rows: int | None) -> tuple[list[Batch], int]:
    """A reservoir of whole batches, so that data which is sorted by class is covered too."""
    kept: list[Batch] = []
    n_kept = n_seen = 0
    with (
        random_batches(data, max_rows or MAX_ROWS) as (batches, is_shuffled),
        progress_bar("Sample", max_rows or MAX_ROWS, "row") as bar,
    ):
        for count, given in enumerate(batches, start=1):
            inputs, labels = split_labels(given, forward)
            if not (batch := Batch(converted(inputs, as_input), labels)).n_rows:
                continue
            size = row_limit(max_rows, count_numbers(batch.inputs) // batch.n_rows)
            if n_kept < size:
                kept.append(batch)
                n_kept += batch.n_rows
                bar.update(batch.n_rows)
            elif (place := int(torch.randint(count, []))) < len(kept):
                kept[place] = batch
            n_seen += batch.n_rows
            if n_seen >= size * (1 if is_shuffled else STREAM_FACTOR):
                break
    if not kept:
        raise InputError("the data has no rows")
    return kept, size


def in_groups(batches: list[Examples], size: int) -> list[Examples]:
    """At most `size` shuffled rows, in one group for each shape. A whole batch is its own group."""
    by_kind = defaultdict(list)
    for batch in batches:
        if size > 0 and len(batch.labels):
            if batch.axes is not None and len(batch.labels) > size:
                batch = batch.take(torch.randperm(len(batch.labels))[:size])
            by_kind[batch.kind].append(batch)
            size -= len(batch.labels)
    groups = map(Examples.join, by_kind.values())
    return [g if g.axes is None else g.take(torch.randperm(len(g.labels))) for g in groups]


@contextmanager
def random_batches(data: Any, size: int) -> Iterator[tuple[Iterable[Any], bool]]:
    """The batches of `data`, and whether they come in random order."""
    if datamodule_base(data):
        data = training_loader(data)
    if isinstance(data, Transformed):
        with random_batches(data.loader, size) as (batches, is_shuffled):
            yield map(data.transform, batches), is_shuffled
        return
    is_indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    if (
        isinstance(data, Dataset)
        or (is_indexed and not isinstance(data, Iterable))
        or is_samples(data)
    ):
        data = DataLoader(data, batch_size=64)
    if not isinstance(data, Iterable) or isinstance(data, str):
        raise InputError(f"data must be {FORMS}; got {type(data).__name__}")
    owners = data, getattr(data, "sampler", None)
    generators = [g for owner in owners if (g := getattr(owner, "generator", None)) is not None]
    states = [(g, g.get_state()) for g in generators if isinstance(g, torch.Generator)]
    try:
        if (
            type(data) is DataLoader
            and not isinstance(data.dataset, IterableDataset)
            and data.batch_sampler is not None
        ):
            yield reshuffled(data, size), True
        else:
            yield data, False
    finally:  # the user's own first epoch keeps its order
        for generator, state in states:
            generator.set_state(state)


def is_samples(data: Any) -> bool:
    """A list of (input, label). In a list of batches, an input has a row for each label."""
    inputs: Any
    first = data[0] if isinstance(data, list) and data else None
    if isinstance(first, Mapping) and (key := next((k for k in LABEL_KEYS if k in first), None)):
        inputs, label = [x for name, x in first.items() if name != key], first[key]
    elif isinstance(first, tuple | list) and len(first) >= 2:
        inputs, label = first[:-1], first[-1]
    else:
        return False
    shapes = [shape_of(leaf) for leaf in flatten(converted(inputs, lambda x: x))[0]]
    if not (shape := shape_of(label)):
        return not isinstance(label, tuple | list | Mapping)
    return all(shapes) and all(shape[0] not in other[:2] for other in shapes)
