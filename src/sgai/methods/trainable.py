"""Networks in the form that gradient descent works on."""

import math
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from sgai._utils.errors import InputError
from sgai._utils.memory import fits
from sgai.core.networks import FixedLayer, FixedNetwork, Layer, as_logits, sigmoid_network
from sgai.core.scaling import Standardizer
from sgai.core.source import CHUNK_ROWS, RowSource
from sgai.core.splitter import sample
from sgai.linear.calibration import calibrate
from sgai.methods.base import SigmoidMethod, TrainingSet
from sgai.methods.options import readout_traits

# All of these were chosen on validation rows. In units of the learning rate, a step moves a
# pre-activation by at most the first, and a logit by about the second.
HIDDEN_MOVE, OUTPUT_MOVE = 1900, 120
FULL_STEP_WIDTH = 500  # in a wider layer more units add up their moves, so each moves less
MIN_SPREAD = 0.02  # an activation that varies less gets no larger step
# After a fitted readout, even the worst step moves a logit by only this much. At 10,000 and 3,000,
# the first epoch fell below the start.
MAX_HIDDEN_EFFECT = 1000
MAX_OUTPUT_EFFECT = 100
STEP_SIZE_ROWS, ROUNDING_CHECK_ROWS = 2048, 128
# Step sizes bound Adam's steps, but SGD's grow with the gradient, so its rate is lower.
SGD_PEAK, FITTED_SGD_PEAK = 0.01, 0.1
WARM_UP, CAUTIOUS_WARM_UP = 0.1, 0.25  # the second protects a fitted readout
MAX_FROZEN_BYTES = 2**30  # of main memory, which must not grow with the rows


class Trainable(nn.Module):
    """From (n, d) unstandardised features to logits. It knows how it is best trained.

    A regression's one "logit" is its prediction, in the standard units of its `QuantityHead`.
    """

    has_cheap_steps = False  # so cheap that a job spares them Lightning's work

    @property
    def width(self) -> int:
        """Its hidden units in all."""
        raise NotImplementedError

    @property
    def warm_up_share(self) -> float:
        """Of a short run, under `scheduler=auto`. At 0, that key leaves the rate constant."""
        return CAUTIOUS_WARM_UP

    @property
    def sgd_peak(self) -> float:
        """The share of its learning rate that SGD rises to."""
        return 1.0

    def export(self) -> nn.Sequential:
        """A plain float32 copy on the CPU."""
        raise NotImplementedError

    def freeze(self) -> None:
        """Leaves only the output layer to be trained."""
        raise NotImplementedError

    def before_step(self, n_rows: int) -> None:
        """Called with the size of each training batch."""

    def frozen_activations(self, source: RowSource) -> Tensor | None:
        """The (n, H) inputs of `logits`, if they are worth keeping for all epochs."""
        return None

    def logits(self, activations: Tensor) -> Tensor:
        raise NotImplementedError

    def for_state(self, state: Mapping[str, Tensor]) -> "Trainable":
        """A network that can load this `state_dict()`: itself, unless its shapes came from data."""
        return self


class TrainableSequential(nn.Sequential, Trainable):
    """A network that is trained as it stands."""

    def __init__(
        self,
        network: nn.Sequential,
        width: int,
        head: str | None = None,
        copy: Callable[[nn.Sequential], nn.Sequential] = deepcopy,
    ) -> None:
        """`head` names the layer that gives the logits, and `copy` serves `export`."""
        super().__init__(OrderedDict(network.named_children()))
        self.n_units, self.head, self.copy, self.is_frozen = width, head, copy, False

    @property
    def width(self) -> int:
        return self.n_units

    def forward(self, input: Tensor) -> Tensor:
        dtype = next(p.dtype for p in self.parameters() if p.is_floating_point())
        return as_logits(super().forward(input.to(dtype)))

    def export(self) -> nn.Sequential:
        return self.copy(nn.Sequential(OrderedDict(self.named_children()))).eval()

    def freeze(self) -> None:
        if self.head is None:
            raise InputError("protocol=frozen needs a Linear layer that gives the logits")
        self.requires_grad_(False).get_submodule(self.head).requires_grad_()
        self.is_frozen = True

    def before_step(self, n_rows: int) -> None:
        # A BatchNorm has no statistics for one row, and a frozen network must keep its own.
        self.train(n_rows > 1 and not self.is_frozen)


class StepSizes(nn.Module):
    """`parametrization=scaled`: how far one step of the optimiser moves each unit's weights.

    Raw weights have no common scale. Gates stay close to 1 and differ little, so a step that hardly
    moves a gate shifts all logits by more than they differ. So each layer sees centred inputs, and
    each parameter is stored divided by a step size.

    `hidden`, `output` and the activations' `centres` are (H,). The hidden layer sees its inputs
    less the (d,) `shift`, divided by `unit`. Before a fitted readout both are None, as the inputs
    are centred already.
    """

    hidden: Tensor
    output: Tensor
    centres: Tensor
    shift: Tensor | None
    unit: Tensor | None

    def __init__(
        self,
        hidden: Tensor,
        output: Tensor,
        centres: Tensor,
        shift: Tensor | None = None,
        unit: Tensor | None = None,
    ) -> None:
        super().__init__()
        # Powers of two, so that dividing by them and multiplying back rounds nothing.
        self.register_buffer("hidden", hidden.log2().round().exp2().float())
        self.register_buffer("output", output.log2().round().exp2().float())
        self.register_buffer("centres", centres.float())
        self.register_buffer("shift", None if shift is None else shift.float())
        self.register_buffer("unit", unit)

    def inputs(self, rows: Tensor) -> Tensor:
        return (
            rows if self.shift is None or self.unit is None else (rows - self.shift).div_(self.unit)
        )

    def stored(self, hidden: Layer) -> Layer:
        weight, bias = hidden
        if self.shift is not None and self.unit is not None:
            weight, bias = weight * self.unit, bias + weight.double() @ self.shift.double()
        return Layer(weight / self.hidden[:, None], bias / self.hidden)

    def stored_output(self, output: Layer) -> Layer:
        weight = output.weight.double()
        return Layer(weight / self.output, output.bias + weight @ self.centres.double())

    def raw(self, stored: Layer) -> Layer:
        """The inverse of `stored`."""
        weight, bias = stored.weight * self.hidden[:, None], stored.bias * self.hidden
        if self.shift is not None and self.unit is not None:
            weight = weight / self.unit
            bias = (bias.cpu() - weight.cpu().double() @ self.shift.cpu().double()).to(weight)
        return Layer(weight, bias)

    @classmethod
    def to_learn(cls, rows: Tensor, activations: Tensor) -> "StepSizes":
        """For a start that has much to learn. From (n, d) rows and their (n, H) activations."""
        shift, (spread, centres) = rows.mean(0), torch.std_mean(activations, dim=0)
        centred = (rows - shift).double()
        # Adam moves each weight equally far, and so a pre-activation by up to the row's 1-norm.
        length = float(centred.abs().sum(1).mean()) or 1.0
        # In these units, a bias learns as a weight would from an input of four deviations.
        deviation = float(centred.square().mean().sqrt()) or 1.0
        unit = torch.tensor(min(4 * deviation, length / 4)).log2().round().exp2()
        share = min(FULL_STEP_WIDTH / len(spread), 1)
        output = share * OUTPUT_MOVE / math.sqrt(len(spread)) / spread.clamp_min(MIN_SPREAD)
        return cls(
            torch.full_like(spread, share * HIDDEN_MOVE * float(unit) / length),
            output,
            centres,
            shift,
            unit,
        )

    @classmethod
    def to_refine(
        cls, rows: Tensor, activations: Tensor, effects: Tensor, error: float = 1.0
    ) -> "StepSizes":
        """For a fitted readout, whose large weights cancel. An ordinary step would undo it.

        `effects` has the outputs' slope in each gate, and the gates come first in `activations`.
        `error` is the outputs' usual one, where that of a logit is 1.
        """
        width, gates = activations.shape[1] / error, activations[:, : len(effects)]
        # How far the logits move if all of a unit's weights move by 1 in the worst directions.
        leverage = effects * (gates * (1 - gates)).mean(0) * (rows.abs().sum(1).mean() + 1)
        least = leverage.mean().clamp_min(1e-12) / 10
        hidden = MAX_HIDDEN_EFFECT / width / leverage.clamp_min(least)
        spread, centres = torch.std_mean(activations, dim=0, correction=int(len(activations) > 1))
        steps = MAX_OUTPUT_EFFECT / width / spread.clamp_min(spread.mean().clamp_min(1e-6) / 10)
        return cls(hidden.clamp(max=1), steps, centres)


class SigmoidNetwork(Trainable):
    """Linear, Sigmoid, Linear with an optional standardiser and step sizes kept apart.

    If they were folded into the weights, each weight would have its own scale, and no single
    learning rate would suit them all. `export` folds them in after training.
    """

    has_cheap_steps = True

    def __init__(
        self,
        hidden: Layer,
        output: Layer,
        standardizer: Standardizer | None,
        steps: StepSizes | None = None,
    ) -> None:
        super().__init__()
        self.standardizer, self.steps = standardizer, steps
        if steps is not None:
            hidden, output = steps.stored(hidden), steps.stored_output(output)
        self.hidden = hidden.to_linear()
        self.output = output.to_linear()

    @property
    def width(self) -> int:
        return self.hidden.out_features

    @property
    def warm_up_share(self) -> float:
        if self.steps is None:
            return 0
        return CAUTIOUS_WARM_UP if self.steps.shift is None else WARM_UP

    @property
    def sgd_peak(self) -> float:
        if self.steps is None:
            return 1.0
        return FITTED_SGD_PEAK if self.steps.shift is None else SGD_PEAK

    def freeze(self) -> None:
        self.hidden.requires_grad_(False)

    def for_state(self, state: Mapping[str, Tensor]) -> "SigmoidNetwork":
        """If the layers fit they stay, as an optimiser may already hold their parameters."""
        shapes = [
            {key: value.shape for key, value in s.items()} for s in (state, self.state_dict())
        ]
        return self if shapes[0] == shapes[1] else self.shaped_like(state)

    @classmethod
    def shaped_like(cls, state: Mapping[str, Tensor]) -> "SigmoidNetwork":
        """A network that can load this `state_dict()`."""
        hidden, output, standardizer, steps = (
            part_of(state, name) for name in ("hidden", "output", "standardizer", "steps")
        )
        return cls(
            Layer(**hidden),
            Layer(**output),
            Standardizer(**standardizer) if standardizer else None,
            StepSizes(**steps) if steps else None,
        ).to(state["hidden.weight"].dtype)

    def standardized(self, features: Tensor) -> Tensor:
        """(n, d) rows as the geometry and the hidden layer see them."""
        rows = features.flatten(1).to(self.hidden.weight)
        return rows if self.standardizer is None else self.standardizer(rows)

    def activations(self, features: Tensor) -> Tensor:
        rows, steps = self.standardized(features), self.steps
        if steps is None:
            return torch.sigmoid(self.hidden(rows))
        return torch.sigmoid(self.hidden(steps.inputs(rows)) * steps.hidden)

    def logits(self, activations: Tensor) -> Tensor:
        if self.steps is None:
            return self.output(activations)
        weight = self.output.weight * self.steps.output
        return nn.functional.linear(activations - self.steps.centres, weight, self.output.bias)

    def forward(self, features: Tensor) -> Tensor:
        return self.logits(self.activations(features))

    @torch.no_grad()
    def frozen_activations(self, source: RowSource) -> Tensor | None:
        """`activations` for many rows, without ever holding a second (n, H) array."""
        weight, n_bytes = self.hidden.weight, len(source) * self.hidden.bias.nbytes
        if not ((n_bytes <= MAX_FROZEN_BYTES or weight.is_cuda) and fits(n_bytes, weight.device)):
            return None
        layer = FixedLayer(self.hidden_layer(), weight.device)
        result = weight.new_empty(len(source), len(weight))
        with torch.autocast(weight.device.type, enabled=False):
            for rows, chunk in zip(result.split(CHUNK_ROWS), source.own_chunks(), strict=True):
                rows.copy_(layer(self.standardized(source.take(chunk))))
        return result

    def hidden_layer(self) -> Layer:
        stored = Layer.of(self.hidden)
        return stored if self.steps is None else self.steps.raw(stored)

    def output_layer(self) -> Layer:
        """In float64 on the CPU."""
        output = Layer.of(self.output).double()
        if self.steps is None:
            return output
        weight = output.weight * self.steps.output.cpu()
        return Layer(weight, output.bias - weight @ self.steps.centres.cpu().double())

    def export(self) -> nn.Sequential:
        """A plain float32 copy on the CPU, from unstandardised features to logits."""
        hidden = self.hidden_layer()
        if self.standardizer is not None:
            hidden = self.standardizer.fold_into(hidden.double())
        return sigmoid_network(hidden, self.output_layer())


def part_of(state: Mapping[str, Tensor], name: str) -> dict[str, Tensor]:
    """One submodule's tensors, on the CPU."""
    prefix = f"{name}."
    return {k.removeprefix(prefix): v.cpu() for k, v in state.items() if k.startswith(prefix)}


def trainable_network(
    hidden: Layer,
    output: Layer,
    standardizer: Standardizer | None,
    data: TrainingSet,
    method: SigmoidMethod,
    n_rows: int = STEP_SIZE_ROWS,
) -> SigmoidNetwork:
    """In the method's parametrization, from a sample of the rows. It is the same on all ranks."""
    source, is_fitted = data.rows, readout_traits(method.readout).is_fitted
    if not method.is_scaled:
        return source.ranks.from_first(lambda: SigmoidNetwork(hidden, output, standardizer))
    inputs = source.through(standardizer) if standardizer else source
    some = sample(torch.arange(len(inputs)), n_rows, method.seed)
    rows = inputs.take_together(some[: inputs.chunk_rows]).cpu()
    activations = inputs.through(FixedLayer(hidden, inputs.device)).take_together(some)
    activations = activations.cpu().double()
    if is_fitted:
        steps = StepSizes.to_refine(rows, activations, output.weight.abs().amax(0))
    else:
        # One gain for all logits, which changes no prediction. A fitted readout has its own.
        logits = nn.functional.linear(activations, *output.double())
        gain = calibrate(logits, data.target[some], source.weights_of(some)).gains[0]
        output = Layer(*(gain * tensor for tensor in output.double()))
        steps = StepSizes.to_learn(rows, activations)
    network = source.ranks.from_first(lambda: SigmoidNetwork(hidden, output, standardizer, steps))
    if is_fitted and standardizer and source.ranks.rank == 0:
        few = rows[:ROUNDING_CHECK_ROWS]
        warn_about_rounding(hidden, output, few, network.export()(standardizer.undo(few).float()))
    return network


def warn_about_rounding(hidden: Layer, output: Layer, rows: Tensor, logits: Tensor) -> None:
    """Compares the float32 network's `logits` for these rows with those computed in float64."""
    exact = FixedNetwork(hidden.double(), output.double())(rows)
    moved = float((exact.softmax(1) - logits.softmax(1)).abs().sum(1).mean()) / 2
    if not moved < 0.02:
        warnings.warn(
            f"float32 cannot hold this network: rounding moves {moved:.0%} of its probabilities. "
            "Centre the features that lie far from 0 for their spread, or raise any low beta",
            stacklevel=2,
        )


def restore_sigmoid_network(
    tensors: Mapping[str, Tensor], description: Mapping[str, Any]
) -> nn.Sequential:
    width, n_classes = tensors["0.bias"].numel(), len(description["class_names"])
    n_features = math.prod(description["input_shape"])
    shapes = [(width, n_features), (width,), (n_classes, width), (n_classes,)]
    if [tensors[f"{i}.{name}"].shape for i in (0, 2) for name in Layer._fields] != shapes:
        raise ValueError("its layers do not fit its inputs and classes")
    return sigmoid_network(*(Layer(tensors[f"{i}.weight"], tensors[f"{i}.bias"]) for i in (0, 2)))
