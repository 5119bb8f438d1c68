"""Takes the sample through the model once, and shows each layer its inputs on the way.

Each batch's forward pass is a greenlet, which waits in front of a layer until that is set. Memory
then holds only what the waiting passes still need, and batches may differ in shape.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from typing import Any

import torch
from greenlet import getcurrent, greenlet
from torch import Tensor, nn

from sgai._utils.errors import InputError
from sgai._utils.progress import progress_bar
from sgai.methods.layerwise.examples import Examples
from sgai.methods.layerwise.tasks import is_labelled
from sgai.methods.layerwise.tracing import Call, first_input, trace

# A batch's largest activation has about this many numbers, so that it stays in a CPU's cache.
BATCH_NUMBERS = {"cpu": 2**21}
ACCELERATOR_BATCH_NUMBERS = 2**26
MIN_BATCH_ROWS, MAX_BATCH_ROWS = 4, 512
MAX_WAITING_NUMBERS = 2**28  # further batches start again from the input, for each layer

Around = Callable[[], AbstractContextManager[None]]


class Passes:
    """The model must be in eval mode. `task` is None if the sample has no labels."""

    def __init__(
        self, model: nn.Module, probe: Examples, around_forward: Around = nullcontext
    ) -> None:
        """It traces the model on `probe`, and fails if the model does."""
        self.model, self.sample, self.around_forward = model, [probe], around_forward
        self.like = next(p for p in model.parameters() if p.is_floating_point())
        self.task: str | None = None
        self.waiting: dict[int, greenlet] = {}  # by the batch's number
        self.may_wait = False
        sizes = [len(probe.labels)] if probe.axes is None else [2, 3]
        self.trace = trace(model, lambda n: self.run(self.first_rows(n)), sizes)
        numbers = BATCH_NUMBERS.get(self.like.device.type, ACCELERATOR_BATCH_NUMBERS)
        self.batch_rows = min(
            max(numbers // self.trace.numbers_per_row, MIN_BATCH_ROWS), MAX_BATCH_ROWS
        )

    @property
    def n_rows(self) -> int:
        return sum(len(group.labels) for group in self.sample)

    def over(self, sample: list[Examples]) -> "Passes":
        """The same model and trace, for other rows."""
        other = copy(self)
        other.sample, other.waiting = sample, {}
        return other

    def first_rows(self, n_rows: int) -> Examples:
        """With repeats, if the sample has too few. A whole batch has as many as it has."""
        group = max(self.sample, key=lambda group: len(group.labels))
        return group if group.axes is None else group.take(torch.arange(n_rows) % len(group.labels))

    def run(self, batch: Examples) -> Any:
        with self.around_forward():
            return self.call(batch)

    def call(self, batch: Examples) -> Any:
        torch.clear_autocast_cache()  # it holds the weights as they were before they were set
        args, kwargs = batch.arguments(self.like)
        return self.model(*args, **kwargs)

    def batches(self, size: int) -> list[tuple[Examples, Tensor | None]]:
        """Each one's group and rows, in an order in which any start has every group's share."""
        found = []
        for number, group in enumerate(self.sample):
            count = 1 if group.axes is None else math.ceil(len(group.labels) / size)
            parts = torch.arange(len(group.labels)).tensor_split(count)
            phase = number * 0.618 % 1  # spreads the groups of one batch
            found += [((i + phase) / count, group, rows) for i, rows in enumerate(parts)]
        found.sort(key=lambda item: item[0])
        return [(group, None if group.axes is None else rows) for _, group, rows in found]

    @contextmanager
    def in_order(self, calls: Sequence[Call]) -> Iterator[None]:
        """Within it, inputs are asked for in the order of `calls`, so each pass can go on."""
        try:
            self.may_wait = len(calls) > 1 and self.can_take_turns(calls)
            yield
        finally:
            self.may_wait = False
            while self.waiting:
                self.resume(self.waiting.popitem()[1].throw)
            torch.clear_autocast_cache()

    def can_take_turns(self, calls: Sequence[Call]) -> bool:
        """Not if `forward` keeps a batch's tensors on the model, or enters autocast by itself."""
        probe = self.first_rows(4)
        pair = (
            self.sample[:2] if probe.axes is None else [*map(probe.take, torch.arange(4).chunk(2))]
        )
        trial = self.over(pair)
        try:
            with trial.in_order([]):
                alone = [x.clone() for x, _ in trial.arrivals(calls[-1], trial.n_rows)]
                trial.may_wait = True
                for call in calls:
                    in_turns = [x.clone() for x, _ in trial.arrivals(call, trial.n_rows)]
            torch.testing.assert_close(in_turns, alone, equal_nan=True)
        except Exception:  # the user's `forward` may raise anything
            return False
        return True

    def resume(self, switch: Callable[..., Any], *arguments: Any) -> Any:
        """A pass may wait inside `enable_grad` or `autocast`, which must not reach sgai's work."""
        with (
            self.around_forward(),
            torch.autocast(self.like.device.type, enabled=False),
            torch.no_grad(),
        ):
            return switch(*arguments)

    def arrivals(self, call: Call, n_rows: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of the layer's inputs with the rows first, and their labels.

        They have `n_rows` rows or more in all. The caller must not change them.
        """
        caller, count = getcurrent(), 0

        def wait(layer: nn.Module, args: Any, kwargs: Any) -> None:
            caller.switch(first_input(args, kwargs))

        with (
            call.layer.register_forward_pre_hook(wait, with_kwargs=True),
            progress_bar("Rows", n_rows, "row", show=n_rows > 8 * self.batch_rows) as bar,
        ):
            for number, (group, rows) in enumerate(self.batches(self.batch_rows)):
                if (running := self.waiting.pop(number, None)) is not None:
                    inputs = self.resume(running.switch)
                elif count < n_rows:
                    running = greenlet(self.call)
                    inputs = self.resume(
                        running.switch, group if rows is None else group.take(rows)
                    )
                else:
                    continue
                if running.dead:  # a model may skip a layer for some batches
                    continue
                self.waiting[number], labels = (
                    running,
                    group.labels if rows is None else group.labels[rows],
                )
                count += len(labels)
                bar.update(len(labels))
                yield inputs.movedim(call.row_axis or 0, 0), labels
                if not self.may_wait or count * call.live_numbers > MAX_WAITING_NUMBERS:
                    self.resume(self.waiting.pop(number).throw)

    def inputs_of(
        self, call: Call, n_rows: int, reduce: Callable[[Tensor], Tensor] = Tensor.detach
    ) -> tuple[Tensor, Tensor]:
        """The layer's inputs for at most `n_rows` labelled rows, and their labels."""
        collected = Collected(n_rows := min(n_rows, self.n_rows))
        for inputs, labels in self.arrivals(call, n_rows):
            if not collected.is_full:
                collected.add(reduce(inputs), labels)
        inputs, labels = collected.result()
        if not (is_kept := is_labelled(labels)).all():  # a whole batch still has them
            inputs, labels = inputs[is_kept], labels[is_kept]
        if not torch.stack(inputs.aminmax()).isfinite().all():
            raise InputError("the model gives NaN or infinity on this data")
        return inputs, labels


class Collected:
    """Batches of a layer's inputs. Sequences or images that differ in size are cut to the smallest.

    Room is taken once: many small tensors among large, short-lived ones would fragment the heap.
    """

    def __init__(self, n_rows: int) -> None:
        self.n_rows, self.count = n_rows, 0

    @property
    def is_full(self) -> bool:
        return self.count > 0 and self.count == len(self.labels)

    def add(self, inputs: Tensor, labels: Tensor) -> None:
        repeats = len(inputs) // len(labels)  # a model may merge its tokens into the batch
        if self.count == 0:
            self.inputs = inputs.new_empty(self.n_rows * repeats, *inputs.shape[1:])
            self.labels = labels.new_empty(len(self.inputs), *labels.shape[1:])
        self.inputs = self.inputs[(slice(None), *map(slice, inputs.shape[1:]))]
        room = self.inputs[self.count : self.count + len(inputs)]
        room.copy_(inputs[tuple(map(slice, room.shape))])
        end = self.count + len(room)
        self.labels[self.count : end] = labels.repeat_interleave(repeats, 0)[: len(room)]
        self.count = end

    def result(self) -> tuple[Tensor, Tensor]:
        return self.inputs[: self.count], self.labels[: self.count]
