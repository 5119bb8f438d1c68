"""A user's batch: which part is the labels, how the rest goes to `forward`, and where its rows lie.

The inputs may be any nest of values, which torch's pytree takes apart and puts together again.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from copy import copy
from inspect import Parameter, signature
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten

from sgai._utils.errors import InputError, first_line

LABEL_KEYS = ("labels", "label", "targets", "target", "y")
POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD

Arguments = tuple[tuple[Any, ...], dict[str, Any]]  # positional and named


class Batch(NamedTuple):
    inputs: Any
    labels: Tensor | None  # with the rows first

    @property
    def n_rows(self) -> int:
        if self.labels is not None:
            return len(self.labels)
        return next((len(leaf) for leaf in flatten(self.inputs)[0] if shape_of(leaf)), 0)


class Examples(NamedTuple):
    """The arguments of one call of `forward`, taken apart, and their labels."""

    leaves: list[Any]
    spec: TreeSpec
    labels: Tensor  # zeros if there are none
    # The axis of each leaf's rows; None for a constant. None for a batch that must stay whole.
    axes: tuple[int | None, ...] | None

    @classmethod
    def of(cls, arguments: Arguments, batch: Batch, axes: tuple[int, ...]) -> "Examples":
        """Each leaf's rows lie on the first of `axes` that is as long as the labels."""
        (leaves, spec), n_rows = flatten(arguments), batch.n_rows
        found = [
            next((a for a in axes if shape_of(x)[a : a + 1] == (n_rows,)), None) for x in leaves
        ]
        is_whole = any(a is None and not is_constant(x) for x, a in zip(leaves, found, strict=True))
        labels = torch.zeros(n_rows, dtype=torch.long) if batch.labels is None else batch.labels
        return cls(leaves, spec, labels, None if is_whole else tuple(found))

    @classmethod
    def join(cls, parts: Sequence["Examples"]) -> "Examples":
        """They must have one `kind`."""
        first = parts[0]
        if len(parts) == 1 or first.axes is None:
            return first
        columns = zip(zip(*(part.leaves for part in parts), strict=True), first.axes, strict=True)
        leaves = [joined(values, axis) for values, axis in columns]
        return first._replace(leaves=leaves, labels=torch.cat([part.labels for part in parts]))

    @property
    def kind(self) -> Hashable:
        """Equal for batches that can be joined."""
        if self.axes is None:
            return id(self)
        parts = [
            repr(leaf) if axis is None else (axis, *np.delete(shape_of(leaf), axis))
            for leaf, axis in zip(self.leaves, self.axes, strict=True)
        ]
        return repr(self.spec), *parts

    def take(self, indices: Tensor) -> "Examples":
        assert self.axes is not None
        leaves = [
            rows_of(leaf, axis, indices) for leaf, axis in zip(self.leaves, self.axes, strict=True)
        ]
        return self._replace(leaves=leaves, labels=self.labels[indices])

    def arguments(self, like: Tensor) -> Arguments:
        """Copies, since a model may change them in place, with the device and floats of `like`."""

        def moved(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return leaf.to(
                    like.device, like.dtype if leaf.is_floating_point() else None, copy=True
                )
            return copy(leaf).to(like.device) if hasattr(leaf, "to") else leaf

        return tree_unflatten([*map(moved, self.leaves)], self.spec)

    @property
    def numbers_per_row(self) -> int:
        return count_numbers(self.leaves) // len(self.labels)


def flatten(nest: Any) -> tuple[list[Any], TreeSpec]:
    """A list of texts or numbers is one leaf, and so is what can move itself to a device."""
    return tree_flatten(nest, is_leaf=lambda value: hasattr(value, "to") or is_column(value))


def is_column(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], str | Number)


def is_constant(leaf: Any) -> bool:
    return leaf is None or isinstance(leaf, str | Number)


def shape_of(leaf: Any) -> tuple[int, ...]:
    return (len(leaf),) if is_column(leaf) else tuple(getattr(leaf, "shape", ()))


def count_numbers(nest: Any) -> int:
    return sum(int(np.prod(shape_of(leaf))) for leaf in flatten(nest)[0])


def rows_of(leaf: Any, axis: int | None, indices: Tensor) -> Any:
    if axis is None:
        return leaf
    if is_column(leaf):
        return [leaf[i] for i in indices.tolist()]
    return leaf[(*[slice(None)] * axis, indices.numpy())]


def joined(values: Sequence[Any], axis: int | None) -> Any:
    if axis is None:
        return values[0]
    if is_column(values[0]):
        return [x for part in values for x in part]
    return torch.cat([*values], axis)


def converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    """The same nest of plain containers, with `convert` applied to each array."""
    if isinstance(value, Mapping):  # pytree knows no subclass, such as a tokenizer's BatchEncoding
        return {key: converted(inner, convert) for key, inner in value.items()}
    if type(value) in (tuple, list) and value and all(isinstance(x, str) for x in value):
        return list(value)  # a DataLoader collates texts as a tuple
    if type(value) in (tuple, list) and not is_column(value):
        return type(value)(converted(inner, convert) for inner in value)
    return convert(value) if hasattr(value, "__array__") else value


def as_tensor(values: Any, name: str = "inputs") -> Tensor:
    try:
        tensor = values if isinstance(values, Tensor) else torch.tensor(np.array(values))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the {name} must be an array of numbers: {first_line(error)}") from error
    return tensor.detach().cpu()


def as_input(values: Any) -> Any:
    is_text = not isinstance(values, Tensor) and np.ndim(values) == 1 and len(values)
    return list(values) if is_text and isinstance(next(iter(values)), str) else as_tensor(values)


def split_labels(batch: Any, forward: Callable[..., Any]) -> Batch:
    """The inputs stay as they are, so that they may be a memory map."""
    inputs: Any
    if not set(getattr(batch, "_fields", ())).isdisjoint(LABEL_KEYS):
        batch = batch._asdict()
    if isinstance(batch, Mapping):
        key = next((key for key in LABEL_KEYS if key in batch), None)
        inputs, labels = {name: x for name, x in batch.items() if name != key}, batch.get(key)
    elif isinstance(batch, tuple | list):
        count = count_inputs(batch, forward)
        inputs = batch[0] if count == 1 else tuple(batch[:count])
        labels, *others = batch[count:] or [None]
        if any(map(could_be_classes, others)):
            raise InputError(
                f"a batch has {len(batch)} items, and forward takes {count}, so several could be "
                "the labels: give (inputs, labels), or a dictionary with the key 'labels'"
            )
    else:  # a bare tensor, or an object such as a batch of graphs
        inputs, labels = (
            batch,
            next((getattr(batch, k) for k in LABEL_KEYS if hasattr(batch, k)), None),
        )
    if (
        labels is not None
        and (labels := as_tensor(labels, "labels, such as class numbers,")).ndim == 0
    ):
        raise InputError("a batch must have a label for each row; got one number. Use a DataLoader")
    return Batch(inputs, labels)


def count_inputs(items: Sequence[Any], forward: Callable[..., Any]) -> int:
    """How many of a flat batch's items come before the labels."""
    if not items or isinstance(items[0], tuple | list | Mapping):
        return 1
    positional = [p for p in signature(forward).parameters.values() if p.kind in POSITIONAL]
    count = max(sum(p.default is p.empty for p in positional), 1)
    # An optional argument, such as the mask in (tokens, mask, labels).
    while count < min(len(items) - 1, len(positional)) and len(shape := shape_of(items[count])) > 1:
        if shape[:2] != shape_of(items[0])[:2] and not could_be_classes(items[-1]):
            break
        count += 1
    return count


def could_be_classes(values: Any) -> bool:
    try:
        labels = as_tensor(values).double().squeeze()
    except InputError:
        return False
    return labels.ndim <= 1 and bool(((labels >= 0) & (labels == labels.round())).all())


class Convention(NamedTuple):
    """A way to call `forward`."""

    arguments: Callable[[Any], Arguments]
    guess: str | None = None  # the key that it takes for forward's input, which has another name


def conventions(inputs: Any, forward: Callable[..., Any]) -> Iterator[Convention]:
    """The likeliest first."""
    parameters = signature(forward).parameters
    whole = Convention(lambda given: ((given,), {}))
    if type(inputs) in (tuple, list) and not is_column(inputs):
        spread = Convention(lambda given: (tuple(given), {}))
        yield from (spread, whole) if len(parameters) > 1 else (whole, spread)
        return
    if not isinstance(inputs, dict):
        yield whole
        return

    def by_name(keys: list[str], guess: str | None = None) -> Convention:
        first = [] if guess is None else [guess]
        return Convention(lambda d: (tuple(d[k] for k in first), {k: d[k] for k in keys}), guess)

    named = [key for key in inputs if key in parameters]
    if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        yield by_name(list(inputs))
        yield by_name([key for key, x in inputs.items() if key in named or len(shape_of(x)) > 1])
    if named:
        yield by_name(named)
    yield whole
    yield from (by_name(named, key) for key in inputs if key not in named)
