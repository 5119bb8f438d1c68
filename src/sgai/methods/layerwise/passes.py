"""Forward passes over the sample, which stop at the layer that they are for."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from copy import copy
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn

from sgai._utils.errors import InputError
from sgai.methods.layerwise.sample import Examples
from sgai.methods.layerwise.tracing import Call, first_input, trace

# A batch's largest activation has about this many numbers, so that it stays in a CPU's cache.
BATCH_NUMBERS = {"cpu": 2**21}
ACCELERATOR_BATCH_NUMBERS = 2**26
MIN_BATCH_ROWS, MIN_NORM_ROWS = 4, 32
STATISTICS_ROWS = 1024


class Reached(Exception):
    """Ends a forward pass early."""


class Passes:
    """The model must be in eval mode. `unsettled` BatchNorms follow the rows that reach them."""

    def __init__(
        self,
        model: nn.Module,
        sample: list[Examples],
        around_forward: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.model, self.sample, self.around_forward = model, sample, around_forward
        self.like = next(p for p in model.parameters() if p.is_floating_point())
        self.unsettled: list[nn.Module] = []
        self.trace = trace(model, lambda n: self.run(self.first_rows(n)))
        numbers = BATCH_NUMBERS.get(self.like.device.type, ACCELERATOR_BATCH_NUMBERS)
        self.batch_rows = numbers // self.trace.numbers_per_row

    @property
    def n_rows(self) -> int:
        return sum(len(group.labels) for group in self.sample)

    def over(self, sample: list[Examples]) -> "Passes":
        """The same model and trace, for other rows."""
        other = copy(self)
        other.sample, other.unsettled = sample, []
        return other

    def first_rows(self, n_rows: int) -> Examples:
        """With repeats, if the sample has too few."""
        return self.sample[0].take(torch.arange(n_rows) % len(self.sample[0].labels))

    def run(self, batch: Examples) -> Any:
        """A copy of the inputs, since a model may change them in place."""
        inputs = {
            name: x.to(
                self.like.device, self.like.dtype if x.is_floating_point() else None, copy=True
            )
            for name, x in batch.inputs.items()
        }
        with self.around_forward():
            return self.call(inputs)

    def call(self, inputs: dict[str, Tensor]) -> Any:
        if len(inputs) == 1:
            return self.model(*inputs.values())
        parameters = signature(self.model.forward).parameters
        if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            return self.model(**inputs)
        named = {name: x for name, x in inputs.items() if name in parameters}
        if not named and isinstance(self.model, nn.Sequential):
            raise InputError(f"it takes one tensor, but a batch has {', '.join(inputs)}")
        return self.model(**named) if named else self.model(inputs)

    def batches(self, n_rows: int) -> Iterator[Examples]:
        """Each group's share of `n_rows`."""
        size = max(self.batch_rows, MIN_NORM_ROWS if self.unsettled else MIN_BATCH_ROWS)
        for group in self.sample:
            share = min(math.ceil(len(group.labels) * n_rows / self.n_rows), len(group.labels))
            count = max(share // size, 1)
            yield from map(group.take, torch.arange(share).tensor_split(count))

    def inputs_of(
        self, call: Call, n_rows: int, reduce: Callable[[Tensor], Tensor] = Tensor.detach
    ) -> tuple[Tensor, Tensor]:
        """The layer's inputs for about `n_rows` rows, with the rows first, and their labels."""
        reached: list[Tensor] = []

        def stop(layer: nn.Module, args: Any, kwargs: Any) -> None:
            reached.append(first_input(args, kwargs).movedim(call.row_axis or 0, 0))
            raise Reached

        collected = Collected(min(n_rows + len(self.sample), self.n_rows))
        with self.following_rows(), call.layer.register_forward_pre_hook(stop, with_kwargs=True):
            for batch in self.batches(n_rows):
                with suppress(Reached):
                    self.run(batch)
                if reached:  # a model may skip a layer for some batches
                    collected.add(reduce(reached.pop()), batch.labels)
        inputs, labels = collected.result()
        if not torch.stack(inputs.aminmax()).isfinite().all():
            raise InputError("the model gives NaN or infinity on this data")
        return inputs, labels

    @contextmanager
    def following_rows(self) -> Iterator[None]:
        with ExitStack() as stack:
            for norm in self.unsettled:
                stack.enter_context(norm.register_forward_pre_hook(RunningStatistics()))
            yield

    def settle(self, layers: Sequence[nn.Module]) -> None:
        """Fixes the running statistics of the BatchNorms among `layers`, from one more pass."""
        if set(layers) & set(self.unsettled):
            with self.following_rows():
                for batch in self.batches(STATISTICS_ROWS):
                    self.run(batch)
            self.unsettled = [norm for norm in self.unsettled if norm not in layers]


class Collected:
    """Batches of a layer's inputs. Sequences or images that differ in size are cut to the smallest.

    Room is taken once: many small tensors among large, short-lived ones would fragment the heap.
    """

    def __init__(self, n_rows: int) -> None:
        self.n_rows, self.count = n_rows, 0

    def add(self, inputs: Tensor, labels: Tensor) -> None:
        repeats = len(inputs) // len(labels)  # a model may merge its tokens into the batch
        if self.count == 0:
            self.inputs = inputs.new_empty(self.n_rows * repeats, *inputs.shape[1:])
            self.labels = labels.new_empty(len(self.inputs))
        self.inputs = self.inputs[(slice(None), *map(slice, inputs.shape[1:]))]
        room = self.inputs[self.count : self.count + len(inputs)]
        room.copy_(inputs[tuple(map(slice, room.shape))])
        end = self.count + len(room)
        self.labels[self.count : end] = labels.repeat_interleave(repeats)[: len(room)]
        self.count = end

    def result(self) -> tuple[Tensor, Tensor]:
        return self.inputs[: self.count], self.labels[: self.count]


class RunningStatistics:
    """A hook that gives a BatchNorm the mean and variance of all that it has seen in this pass.

    Train mode would do the same, but then SyncBatchNorm waits for the other ranks.
    """

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, norm: Any, args: tuple[Tensor]) -> None:
        x = args[0].float()
        axes, count = [0, *range(2, x.ndim)], x.numel() // x.shape[1]
        mean = x.mean(axes, keepdim=True)
        variance, mean = (x - mean).square_().mean(axes), mean.flatten()
        self.count += count
        share = count / self.count
        if share < 1:
            step = mean - norm.running_mean
            variance = torch.lerp(norm.running_var.float(), variance, share)
            variance += share * (1 - share) * step.square()
            mean = norm.running_mean + share * step
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)
