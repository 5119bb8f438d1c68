"""How a model gets its logits from a head that gives an output at each position or token."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, linear

from sgai._utils.errors import InputError
from sgai.geometry.receptive_fields import mean_fields
from sgai.models.layerwise.passes import Passes
from sgai.models.layerwise.tracing import Call, logits_of

PROBE_ROWS, MIN_COSINE = 16, 0.95


class Reading(NamedTuple):
    position: int | None = None  # None for the mean over all of them
    factor: float = 1.0  # above 1 for a sum


def find_reading(passes: Passes, head: Call) -> Reading | None:
    """Replaces the head's outputs by noise, and sees what the logits follow, if anything."""
    if len(head.input_shape) == 2 or head.positions == 1:
        return Reading()
    probes = []

    def replace(layer: nn.Module, args: Any, output: Tensor) -> Tensor:
        noise = torch.randn(output.shape) / 10  # small enough that a softmax is nearly linear
        units_last = noise if isinstance(layer, nn.Linear) else noise.movedim(1, -1)
        probe = units_last.movedim(head.row_axis or 0, 0).flatten(1, -2)  # (n, positions, logits)
        probes.append(probe)
        return noise.to(output)

    with head.layer.register_forward_hook(replace):
        logits = logits_of(passes.run(passes.first_rows(PROBE_ROWS))).float().cpu()
    given = centred(logits.view(PROBE_ROWS, -1))
    for position in (None, 0, -1):
        expected = centred(probes[0].mean(1) if position is None else probes[0][:, position])
        if cosine_similarity(given, expected, dim=0) > MIN_COSINE:
            return Reading(position, max(round(float(given.norm() / expected.norm())), 1))
    return None


def head_outputs(passes: Passes, n_rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """The head's features, its logits before any softmax, and the labels, all on the CPU."""
    head = passes.trace.head
    if head is None or (reading := find_reading(passes, head)) is None:
        raise InputError("no layer gives the logits")
    layer = head.layer
    reduce = partial(mean_fields, layer, position=reading.position)
    features, labels = passes.inputs_of(head, n_rows, reduce)
    bias = None if layer.bias is None else layer.bias.float()
    logits = reading.factor * linear(features, layer.weight.flatten(1).float(), bias)
    return features.cpu(), logits.cpu(), labels


def centred(logits: Tensor) -> Tensor:
    """Without what a log-softmax adds to each row, or a sigmoid to a single logit."""
    return (logits - logits.mean(1 if logits.shape[1] > 1 else 0, keepdim=True)).flatten()
