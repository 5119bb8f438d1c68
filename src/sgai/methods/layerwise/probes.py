"""What a model does with its head's outputs, found by putting noise in their place."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, linear, softplus

from sgai._utils.errors import InputError
from sgai.core.networks import logits_of
from sgai.geometry.receptive_fields import mean_fields
from sgai.methods.layerwise.passes import Passes
from sgai.methods.layerwise.tracing import Call, by_row

PROBE_ROWS, MIN_COSINE = 16, 0.95
MARGIN = 0.01


def above_zero(values: Tensor) -> Tensor:
    """A target at a function's bound has no inverse. The margin follows the targets' size."""
    return values.clamp_min(MARGIN * values.abs().mean(0))


def log_odds(shares: Tensor) -> Tensor:
    return above_zero(shares).log() - above_zero(1 - shares).log()


# Functions that keep a regression model's outputs in range, and their inverses.
LINKS: list[tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]] = [
    (torch.clone, torch.clone),
    (torch.relu, torch.clone),
    (torch.sigmoid, log_odds),
    (torch.tanh, lambda y: log_odds((y + 1) / 2) / 2),
    (torch.exp, lambda y: above_zero(y).log()),
    (softplus, lambda y: above_zero(y) + (-torch.expm1(-above_zero(y))).log()),
]


class Pooling(NamedTuple):
    """How a model gets its logits from a head that gives an output at each position or token."""

    position: int | None = None  # None for the mean over all of them
    factor: float = 1.0  # above 1 for a sum


def find_pooling(passes: Passes, head: Call) -> Pooling | None:
    """Replaces the head's outputs by noise, and sees what the logits follow, if anything."""
    if len(head.input_shape) == 2 or head.positions == 1:
        return Pooling()
    # The noise is small enough that a softmax is nearly linear.
    noise, logits = under_noise(passes, head, lambda shape: torch.randn(shape) / 10)
    given = centred(logits)
    for position in (None, 0, -1):
        expected = centred(noise.mean(1) if position is None else noise[:, position])
        if cosine_similarity(given, expected, dim=0) > MIN_COSINE:
            return Pooling(position, max(round(float(given.norm() / expected.norm())), 1))
    return None


def under_noise(
    passes: Passes, head: Call, draw: Callable[[torch.Size], Tensor]
) -> tuple[Tensor, Tensor]:
    """(n, positions, outputs) noise for the head's outputs, and the model's own (n, outputs)."""
    drawn = []

    def replace(layer: nn.Module, args: Any, output: Tensor) -> Tensor:
        noise = torch.empty_like(output)
        view = by_row(head, noise)
        view.copy_(draw(view.shape))
        drawn.append(view.cpu().float().unsqueeze(1).flatten(1, -2).clone())
        return noise

    with head.layer.register_forward_hook(replace):
        outputs = logits_of(passes.run(passes.first_rows(PROBE_ROWS))).float().cpu()
    return drawn[0], outputs.view(len(outputs), -1)


def targets_at_head(passes: Passes, head: Call, pooling: Pooling, targets: Tensor) -> Tensor | None:
    """What the pooled head must give, for a regression model to return these (n, outputs) targets.

    The model may pass each of the head's outputs through one of `LINKS`, and scale and shift it.
    Returns None if it does anything else.
    """

    def draw(shape: torch.Size) -> Tensor:
        same_at_all_positions = shape[0], *[1] * (len(shape) - 2), shape[-1]
        return torch.randn(same_at_all_positions).expand(shape) / pooling.factor

    noise, outputs = (tensor.double() for tensor in under_noise(passes, head, draw))
    spread = outputs - outputs.mean(0)
    tolerance = max(10 * torch.finfo(passes.like.dtype).eps, 1e-3) * spread.norm()
    for link, inverse in LINKS:
        linked = link(noise[:, 0] * pooling.factor)
        steps = linked - linked.mean(0)
        slopes = (steps * spread).sum(0) / steps.square().sum(0)
        if (spread - slopes * steps).norm() < tolerance and slopes.all():
            return inverse((targets - outputs.mean(0)) / slopes + linked.mean(0))
    return None


def head_outputs(passes: Passes, n_rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """The head's features, its logits before any softmax, and the labels, all on the CPU."""
    head = passes.trace.head
    if head is None or (pooling := find_pooling(passes, head)) is None:
        raise InputError("no layer gives the logits")
    layer = head.layer
    reduce = partial(mean_fields, layer, position=pooling.position)
    features, labels = passes.inputs_of(head, n_rows, reduce)
    bias = None if layer.bias is None else layer.bias.float()
    logits = pooling.factor * linear(features, layer.weight.flatten(1).float(), bias)
    return features.cpu(), logits.cpu(), labels


def centred(logits: Tensor) -> Tensor:
    """Without what a log-softmax adds to each row, or a sigmoid to a single logit."""
    return (logits - logits.mean(1 if logits.shape[1] > 1 else 0, keepdim=True)).flatten()
