"""How far training may move each weight of a network whose readout was fitted.

Such a readout has large weights that cancel. A step that an ordinary network would hardly notice
then moves its logits by whole units, and undoes the fit. So each parameter is stored divided by a
step size, chosen so that an optimiser's usual learning rate moves the logits a little.
"""

import torch
from torch import Tensor, nn

from sgai._utils.layers import Layer

# One step moves a logit by at most about the learning rate times these. Chosen on validation rows,
# where 10,000 and 3,000 made the first epoch fall below the start.
MAX_HIDDEN_EFFECT = 1000
MAX_OUTPUT_EFFECT = 100


class StepSizes(nn.Module):
    """Each is (H,). The output layer sees activations minus their `centres`."""

    hidden: Tensor
    output: Tensor
    centres: Tensor

    def __init__(self, hidden: Tensor, output: Tensor, centres: Tensor) -> None:
        super().__init__()
        # Powers of two, so that dividing by them and multiplying back rounds nothing.
        self.register_buffer("hidden", hidden.log2().round().exp2().float())
        self.register_buffer("output", output.log2().round().exp2().float())
        self.register_buffer("centres", centres.float())


def step_sizes(rows: Tensor, activations: Tensor, output: Layer) -> StepSizes:
    """From a sample of centred (n, d) rows, and their (n, H) activations."""
    width = activations.shape[1]
    # How far the logits move if all of a unit's weights move by 1 in the worst directions.
    slopes = (activations * (1 - activations)).mean(0)
    leverage = output.weight.abs().amax(0) * slopes * (rows.abs().sum(1).mean() + 1)
    hidden = MAX_HIDDEN_EFFECT / width / leverage.clamp_min(leverage.mean().clamp_min(1e-12) / 10)
    spread, centres = torch.std_mean(activations, dim=0)
    steps = MAX_OUTPUT_EFFECT / width / spread.clamp_min(spread.mean().clamp_min(1e-6) / 10)
    return StepSizes(hidden.clamp(max=1), steps, centres)
