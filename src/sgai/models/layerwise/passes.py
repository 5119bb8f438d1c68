"""Forward passes over the sample, which stop at the layer that they are for."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn

from sgai._utils.errors import InputError
from sgai.models.layerwise.sample import Examples
from sgai.models.layerwise.tracing import Call, first_input, trace

# A batch's largest activation has about this many numbers, so that it stays in a CPU's cache.
BATCH_NUMBERS = {"cpu": 2**21}
ACCELERATOR_BATCH_NUMBERS = 2**26
MIN_BATCH_ROWS, MIN_NORM_ROWS = 4, 32
STATISTICS_ROWS = 1024


class Reached(Exception):
    """Ends a forward pass early."""


class Passes:
    """The model must be in eval mode. `unsettled` BatchNorms follow the rows that reach them."""

    def __init__(self, model: nn.Module, sample: list[Examples]) -> None:
        self.model, self.sample = model, sample
        self.like = next(p for p in model.parameters() if p.is_floating_point())
        self.unsettled: list[nn.Module] = []
        first = sample[0]
        self.trace = trace(
            model, lambda n: self.run(first.take(torch.arange(n) % len(first.labels)))
        )
        numbers = BATCH_NUMBERS.get(self.like.device.type, ACCELERATOR_BATCH_NUMBERS)
        self.batch_rows = numbers // self.trace.numbers_per_row
        n_logits, last = self.trace.n_logits, max(int(group.labels.max()) for group in sample)
        if last >= max(n_logits, 2):
            raise InputError(
                f"the labels go up to {last}, but the model gives {n_logits} logits, for the "
                f"classes 0 to {max(n_logits, 2) - 1}"
            )

    @property
    def n_rows(self) -> int:
        return sum(len(group.labels) for group in self.sample)

    def run(self, batch: Examples) -> Any:
        """A copy of the inputs, since a model may change them in place."""
        inputs = {
            name: x.to(
                self.like.device, self.like.dtype if x.is_floating_point() else None, copy=True
            )
            for name, x in batch.inputs.items()
        }
        if len(inputs) == 1:
            return self.model(*inputs.values())
        parameters = signature(self.model.forward).parameters
        if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            return self.model(**inputs)
        named = {name: x for name, x in inputs.items() if name in parameters}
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

        inputs, labels = [], []
        with self.following_rows(), call.layer.register_forward_pre_hook(stop, with_kwargs=True):
            for batch in self.batches(n_rows):
                with suppress(Reached):
                    self.run(batch)
                if reached:  # a model may skip a layer for some batches
                    inputs.append(reduce(reached.pop()))
                    # A model may have merged its tokens or windows into the batch.
                    labels.append(
                        batch.labels.repeat_interleave(len(inputs[-1]) // len(batch.labels))
                    )
        result = cropped_together(inputs)
        if not torch.stack(result.aminmax()).isfinite().all():
            raise InputError("the model gives NaN or infinity on this data")
        return result, torch.cat(labels)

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


def cropped_together(parts: list[Tensor]) -> Tensor:
    """Joins batches whose sequences or images differ in size, each cut to the smallest."""
    common = [slice(min(sizes)) for sizes in zip(*(part.shape[1:] for part in parts), strict=True)]
    return torch.cat([part[(slice(None), *common)] for part in parts])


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
