"""The size of each layer's weights, on which it depends whether the script's own rate still works.

SGD with momentum β is stable while the loss's curvature stays below 2(1 + β) / rate. A layer's
curvature grows with the square of its inputs and of all the weights after it. The rate is unknown,
but it suits PyTorch's own start. So our directions get no larger weights or outputs than that has.
All values here were chosen on validation rows.
"""

import math
from typing import NamedTuple

from torch import Tensor

from sgai.methods.layerwise.tracing import Call, Role, Trace

OWN_NORM = 3**-0.5  # of a unit's weights in PyTorch's start
# In a deep network that start's outputs fade, and the biases then outweigh them.
MIN_OUTPUT_SIZE = 0.1
# Unlike random branches, ours add up in the same directions. With no norms, they must be smaller.
BRANCH_SHARE = 0.3
# The slope for z in a squashing unit. Well below the unit scale of 1, tanh bears higher rates.
SLOPES = {"tanh": 0.35, "sigmoid": 2.0}

# The calibrated gain is best before training, but training ends better from a lower one.
MAX_GAIN = 0.3
# The most for the norm of a logit's weights. Norms keep the layers below stable under more.
HEAD_NORM, NORMALISED_HEAD_NORM = 0.35, 3.0
MAX_ADAPTER_SHARE = 0.05  # of the weights below the head

# A quantity has one right scale, so no gain can shrink its head. The hidden layers' outputs have
# this norm instead, and ridge's penalty rises until the head has that one.
QUANTITY_OUTPUT_NORM, QUANTITY_HEAD_NORM = 2.5, 2.0


class Surroundings(NamedTuple):
    """What a layer's size depends on in the rest of the network."""

    has_bare_branches: bool
    quantity_scale: float | None  # in a regression, its outputs' share of the target's units


def unit_norms(spreads: Tensor, input_size: float, role: Role, around: Surroundings) -> Tensor:
    """The norm for each unit's weights, whose outputs have these deviations at a norm of 1.

    `input_size` is the root mean square of the layer's inputs.
    """
    # Halfway to equal deviations, or the units of the strongest directions would drown the rest.
    norms = spreads.clamp_min(1e-3 * spreads.max()) ** (0 if role.is_centred else -0.5)
    norms *= OWN_NORM / root_mean_square(norms)
    if role.norm or role.is_head or (role.is_residual and not around.has_bare_branches):
        return norms
    # Directions from the data catch more of its variance than random ones do.
    size = root_mean_square(norms * spreads)
    like_random = min(size, OWN_NORM * input_size)
    if role.is_residual:
        return norms * BRANCH_SHARE * like_random / size
    if around.has_bare_branches and not role.is_first:
        norms *= BRANCH_SHARE
    if around.quantity_scale is not None:
        return norms * around.quantity_scale * QUANTITY_OUTPUT_NORM / (size * len(norms) ** 0.5)
    return norms if role.is_first else norms * max(like_random, MIN_OUTPUT_SIZE) / size


def surroundings(call: Call, trace: Trace, deviation: float | None) -> Surroundings:
    """`deviation` is a regression's."""
    scale = None if deviation is None else share_of_units(trace, deviation, call.depth)
    return Surroundings(count_bare_branches(trace) > 0, scale)


def count_bare_branches(trace: Trace) -> int:
    """The residual branches of a network with no norms."""
    return 0 if trace.is_normalised else sum(call.role.is_residual for call in trace.calls)


def share_of_units(trace: Trace, deviation: float, depth: int) -> float:
    """In a plain ReLU network each layer takes an equal factor of large units, as by training.

    In the head alone, they would multiply every other layer's curvature by the target's variance.
    """
    roles = [call.role for call in trace.calls]
    if trace.is_normalised or any(r.activation in SLOPES or r.is_residual for r in roles):
        return 1.0
    return max(deviation, 1) ** (depth / max(call.depth for call in trace.calls))


def quantity_head_norm(trace: Trace, deviation: float, *, is_alone: bool) -> float:
    """The most for the norm of a quantity's weights, in deviations. The layers below will train."""
    if is_alone:
        return math.inf if trace.is_normalised else QUANTITY_HEAD_NORM
    depth = max(call.depth for call in trace.calls)
    # Where the layers below take no share of the units, training would give the head about half.
    below = max(share_of_units(trace, deviation, depth - 1), max(deviation, 1) ** 0.5)
    # All branches feel the head directly, and their curvatures add up.
    return QUANTITY_HEAD_NORM / below / (1 + count_bare_branches(trace)) ** 0.5


def trains_below(head: Call, trace: Trace) -> bool:
    """If not, the head is safe at any size. Adapters alone cannot make up for a low gain."""
    below = [p for module in trace.upstream[head.layer] for p in module.parameters(recurse=False)]
    least = MAX_ADAPTER_SHARE * sum(p.numel() for p in below) if trace.is_normalised else 0
    return sum(p.numel() for p in below if p.requires_grad) > least


def training_gain(head_weight: Tensor, is_normalised: bool) -> float:
    """The factor for a calibrated head's logits, if the layers below it will train."""
    norm = root_mean_square(head_weight.norm(dim=1))
    most = NORMALISED_HEAD_NORM if is_normalised else HEAD_NORM
    return min(MAX_GAIN, most / max(norm, 1e-30))


def root_mean_square(values: Tensor) -> float:
    return float(values.square().mean().sqrt())
