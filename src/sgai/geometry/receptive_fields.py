"""The vectors that a layer's units multiply: a convolution's patches, or a linear layer's rows."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d
Weighted = nn.Linear | Convolution


def receptive_fields(
    layer: Weighted, inputs: Tensor, size: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """At most `size` of them at random, as (m, groups, d), and the sample that each is from.

    A unit of group g gives `weight.flatten() @ fields[:, g] + bias`.
    """
    if isinstance(layer, nn.Linear):
        windows, groups = inputs, 1
    else:
        windows, groups = all_windows(layer, inputs), layer.groups
    grid = windows.shape[: inputs.ndim - 1]
    if math.prod(grid) > 4 * size:  # a permutation would cost more than the few repeats do
        chosen = torch.randint(math.prod(grid), [size], generator=generator)
    else:
        chosen = torch.randperm(math.prod(grid), generator=generator)[:size]
    places = tuple(map(torch.from_numpy, np.unravel_index(chosen.numpy(), grid)))
    return windows[places].reshape(len(chosen), groups, -1), places[0]


def mean_fields(layer: Weighted, inputs: Tensor, position: int | None = None) -> Tensor:
    """(n, groups × d): each sample's mean over its positions, or only position 0 or −1."""
    if inputs.ndim == 2:
        return inputs.float()
    windows = inputs.float() if isinstance(layer, nn.Linear) else all_windows(layer, inputs.float())
    if position is not None:
        for _ in range(inputs.ndim - 2):
            windows = windows[:, position]
        return windows.flatten(1)
    return windows.mean(list(range(1, inputs.ndim - 1))).flatten(1)


def all_windows(layer: Convolution, inputs: Tensor) -> Tensor:
    """A view of shape (n, *positions, channels, *kernel). Unfolding would copy each input."""
    spans = [d * (k - 1) + 1 for k, d in zip(layer.kernel_size, layer.dilation, strict=True)]
    if layer.padding == "same":
        margins = [((span - 1) // 2, span // 2) for span in spans]
    else:
        margins = [] if isinstance(layer.padding, str) else [(p, p) for p in layer.padding]
    if any(map(sum, margins)):
        mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
        inputs = pad(inputs, [side for pair in reversed(margins) for side in pair], mode)
    # A subclass may pad in its own `forward`, as a causal convolution does.
    missing = [max(span - size, 0) for span, size in zip(spans, inputs.shape[2:], strict=True)]
    if any(missing):
        inputs = pad(inputs, [side for count in reversed(missing) for side in (count, 0)])
    for axis, (span, stride) in enumerate(zip(spans, layer.stride, strict=True), start=2):
        inputs = inputs.unfold(axis, span, stride)
    dilated: tuple[Any, ...] = (..., *(slice(None, None, step) for step in layer.dilation))
    return inputs[dilated].movedim(1, 1 + len(spans))
