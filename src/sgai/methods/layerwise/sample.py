"""A bounded random sample of a user's data, in whatever form it comes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from sgai._utils.errors import InputError, first_line
from sgai.core.loaders import Transformed, datamodule_base, reshuffled, training_loader
from sgai.core.source import RowSource
from sgai.core.splitter import stratified_sample

MIN_ROWS = 3  # the readout fits on two, and checks on a third
MAX_ROWS, MAX_NUMBERS = 10_000, 2**28
# A stream may never end, so the sample is drawn from at most this many times its own size.
STREAM_FACTOR = 10
LABEL_KEYS = ("labels", "label", "targets", "target", "y")
FORMS = "(X, y), a Dataset, a DataLoader or a LightningDataModule"


class Examples(NamedTuple):
    """Inputs of one shape. A dictionary's keep their names; otherwise the one name is ""."""

    inputs: dict[str, Tensor]
    labels: Tensor

    def take(self, indices: Tensor | slice) -> "Examples":
        return Examples({name: x[indices] for name, x in self.inputs.items()}, self.labels[indices])

    @property
    def numbers_per_row(self) -> int:
        return sum(math.prod(x.shape[1:]) for x in self.inputs.values())


def draw_sample(data: Any, max_rows: int | None) -> list[Examples]:
    """Shuffled rows, in one group for each shape. It draws from torch's global generator."""
    if is_pair_of_arrays(data):
        groups = [sample_arrays(data[0], data[1], max_rows)]
    else:
        groups = sample_batches(data, max_rows)
    for tensor in (x for group in groups for x in group.inputs.values()):
        if tensor.is_floating_point() and not torch.stack(tensor.aminmax()).isfinite().all():
            raise InputError("the inputs hold NaN or infinity")
    if len(classes := torch.cat([group.labels for group in groups]).unique()) < 2:
        raise InputError(f"the data needs 2 or more classes; all labels are {int(classes[0])}")
    if (n_rows := sum(len(group.labels) for group in groups)) < MIN_ROWS:
        raise InputError(f"the sample needs {MIN_ROWS} or more rows; got {n_rows}")
    return groups


def row_limit(max_rows: int | None, numbers_per_row: int) -> int:
    return max_rows or min(MAX_ROWS, max(MAX_NUMBERS // max(numbers_per_row, 1), 2))


def is_pair_of_arrays(data: Any) -> bool:
    """A list of two batches is a pair as well, but its items are pairs or dictionaries."""
    is_pair = isinstance(data, tuple | list) and len(data) == 2
    if not is_pair or isinstance(data[1], Mapping):
        return False
    return not isinstance(data[1], tuple | list) or all(np.ndim(y) == 0 for y in data[1][:2])


def sample_arrays(X: Any, y: Any, max_rows: int | None) -> Examples:
    if isinstance(X, RowSource):  # a job's rows, which may lie on disk
        chosen = stratified_sample(y.cpu(), row_limit(max_rows, X.n_features), torch.initial_seed())
        return Examples({"": X.take(chosen).cpu()}, y.cpu()[chosen])
    features = as_tensor("inputs", X) if isinstance(X, tuple | list) else X
    features = features if isinstance(features, Tensor) else np.asarray(features)
    if features.ndim == 0:
        raise InputError(f"X must be a dense array or tensor; got {type(X).__name__}")
    labels = class_numbers(y)
    if features.ndim < 2 or len(features) != len(labels):
        raise InputError(
            f"X must have one row for each of the {len(labels):,} labels; got the shape "
            f"{tuple(features.shape)}"
        )
    size = row_limit(max_rows, math.prod(features.shape[1:]))
    chosen = stratified_sample(labels, size, torch.initial_seed())
    # Only the chosen rows are converted, so X may be a memory map.
    return Examples({"": as_tensor("inputs", features[chosen.numpy()])}, labels[chosen])


def sample_batches(data: Any, max_rows: int | None) -> list[Examples]:
    """A reservoir of whole batches, so that data which is sorted by class is covered too."""
    kept: list[Examples] = []
    n_kept = n_seen = 0
    with random_batches(data, max_rows or MAX_ROWS) as (batches, is_shuffled):
        for count, batch in enumerate(map(as_examples, batches), start=1):
            size = row_limit(max_rows, batch.numbers_per_row)
            if n_kept < size:
                kept.append(batch.take(slice(size - n_kept)))
                n_kept += len(kept[-1].labels)
            elif (place := int(torch.randint(count, []))) < len(kept):
                kept[place] = batch.take(slice(len(kept[place].labels)))
            n_seen += len(batch.labels)
            if n_seen >= size * (1 if is_shuffled else STREAM_FACTOR):
                break
    if not kept:
        raise InputError("the data has no rows")
    by_shape = defaultdict(list)
    for batch in kept:
        by_shape[tuple((name, x.shape[1:]) for name, x in batch.inputs.items())].append(batch)
    return [shuffled_together(group) for group in by_shape.values()]


def shuffled_together(batches: list[Examples]) -> Examples:
    inputs = {name: torch.cat([b.inputs[name] for b in batches]) for name in batches[0].inputs}
    labels = torch.cat([batch.labels for batch in batches])
    return Examples(inputs, labels).take(torch.randperm(len(labels)))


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
    if not isinstance(data, Iterable) or isinstance(data, str | Mapping) or hasattr(data, "shape"):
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
    """A list of (input, label), where a list of batches has several labels to an item."""
    first = data[0] if isinstance(data, list) and data else None
    if isinstance(first, Mapping):
        return any(np.ndim(first[key]) == 0 for key in LABEL_KEYS if key in first)
    return isinstance(first, tuple | list) and len(first) >= 2 and np.ndim(first[1]) == 0


def as_examples(batch: Any) -> Examples:
    if isinstance(batch, Mapping) and (key := next((k for k in LABEL_KEYS if k in batch), None)):
        given, labels = {name: x for name, x in batch.items() if name != key}, batch[key]
    elif isinstance(batch, tuple | list) and len(batch) >= 2:
        given, labels, *others = batch
        if any(map(could_be_labels, others)):
            raise InputError(
                f"a batch has {len(batch)} items, and a later one than the second could be the "
                "labels: give (inputs, labels), or a dictionary with the key 'labels'"
            )
    else:
        raise InputError(
            "a batch must be (inputs, labels), or a dictionary with the key 'labels'; got "
            f"{type(batch).__name__}"
        )
    if isinstance(given, Mapping):
        inputs = {name: x.detach().cpu() for name, x in given.items() if isinstance(x, Tensor)}
    else:
        inputs = {"": as_tensor("inputs", given)}
    labels = class_numbers(labels)
    if not inputs or any(x.shape[:1] != labels.shape for x in inputs.values()):
        raise InputError("a batch's inputs must be tensors with one row for each label")
    return Examples(inputs, labels)


def could_be_labels(values: Any) -> bool:
    try:
        class_numbers(values)
    except InputError:
        return False
    return True


def as_tensor(name: str, values: Any) -> Tensor:
    try:
        tensor = values if isinstance(values, Tensor) else torch.tensor(np.array(values))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the {name} must be an array of numbers: {first_line(error)}") from error
    return tensor.detach().cpu()


def class_numbers(y: Any) -> Tensor:
    """From whole numbers of any type, a column of them, or one-hot or smoothed rows."""
    labels = as_tensor("labels, as class numbers from 0,", y).double()
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and (labels >= 0).all() and ((labels.sum(1) - 1).abs() < 1e-3).all():
        labels = labels.argmax(1).double()
    if labels.ndim != 1 or len(labels) == 0:
        raise InputError(f"each row needs one class label; got the shape {tuple(labels.shape)}")
    if (is_wrong := ~labels.isfinite() | (labels < 0) | (labels != labels.round())).any():
        raise InputError(f"labels must be class numbers from 0; got {labels[is_wrong][0]:g}")
    return labels.long()
