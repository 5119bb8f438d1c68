"""The size of each layer's weights, on which it depends whether the script's own rate still works.

SGD with momentum β is stable while the loss's curvature stays below 2(1 + β) / rate. A layer's
curvature grows with the square of its inputs and of all the weights after it. The rate is unknown,
but it suits PyTorch's own start. So our directions get no larger weights or outputs than that has.
All values here were chosen on validation rows.
"""

from torch import Tensor

from sgai.methods.layerwise.tracing import Role

OWN_NORM = 3**-0.5  # of a unit's weights in PyTorch's start
# In a deep network that start's outputs fade, and the biases then outweigh them.
MIN_OUTPUT_SIZE = 0.1
# The slope for z in a squashing unit. Well below the unit scale of 1, tanh bears higher rates.
SLOPES = {"tanh": 0.35, "sigmoid": 2.0}

# The calibrated gain is best before training, but training ends better from a lower one.
MAX_GAIN = 0.3
# The most for the norm of a logit's weights. Norms keep the layers below stable under more.
HEAD_NORM, NORMALISED_HEAD_NORM = 0.35, 3.0

# A quantity has one right scale, so no gain can shrink its head. The hidden layers' outputs have
# this norm instead, and ridge's penalty rises until the head has that one.
QUANTITY_OUTPUT_NORM, QUANTITY_HEAD_NORM = 2.5, 2.0


def unit_norms(spreads: Tensor, input_size: float, role: Role, task: str) -> Tensor:
    """The norm for each unit's weights, whose outputs have these deviations at a norm of 1.

    `input_size` is the root mean square of the layer's inputs.
    """
    # Halfway to equal deviations, or the units of the strongest directions would drown the rest.
    norms = spreads.clamp_min(1e-3 * spreads.max()) ** (0 if role.is_centred else -0.5)
    norms *= OWN_NORM / root_mean_square(norms)
    if role.norm or role.is_head or role.is_residual:
        return norms
    size = root_mean_square(norms * spreads)
    if task == "regression":
        return norms * QUANTITY_OUTPUT_NORM / (size * len(norms) ** 0.5)
    if role.is_first:
        return norms
    # Directions from the data catch more of its variance than random ones do.
    return norms * max(min(size, OWN_NORM * input_size), MIN_OUTPUT_SIZE) / size


def training_gain(head_weight: Tensor, is_normalised: bool) -> float:
    """The factor for a calibrated head's logits, if the layers below it will train."""
    norm = root_mean_square(head_weight.norm(dim=1))
    most = NORMALISED_HEAD_NORM if is_normalised else HEAD_NORM
    return min(MAX_GAIN, most / max(norm, 1e-30))


def root_mean_square(values: Tensor) -> float:
    return float(values.square().mean().sqrt())
