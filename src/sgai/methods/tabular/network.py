"""The network that the search ends in: gates, the polytopes that they bound, and an output layer.

Activations are (n, units) as usual, but are stored unit by unit, which the sparse products need.
"""

from collections import OrderedDict
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from sgai.core.networks import Layer
from sgai.core.products import full_precision
from sgai.core.quantity import QuantityHead
from sgai.core.scaling import MAX_VALUE, Standardizer
from sgai.core.source import RowSource
from sgai.methods.tabular.polytopes import SHARPNESS, face_sums
from sgai.methods.tabular.scales import NO_BOUND
from sgai.methods.tabular.stack import Stack
from sgai.methods.tabular.steps import SATURATED
from sgai.methods.trainable import SigmoidNetwork, StepSizes, part_of

BATCH_ROWS, BATCH_VALUES = 64, 2**19  # few enough that their activations stay in the cache


class GateLayer(nn.Module):
    """The pre-activations of S gates on one column each, and then of D gates on all d columns."""

    columns: Tensor  # (S,)
    slopes: Tensor  # (S,)

    def __init__(self, columns: Tensor, slopes: Tensor, weight: Tensor, bias: Tensor) -> None:
        """`weight` is (D, d), and `bias` is (S + D,)."""
        super().__init__()
        self.register_buffer("columns", columns)
        self.register_buffer("slopes", slopes)
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.clamp(-MAX_VALUE, MAX_VALUE)  # infinities of both signs would add up to NaN
        # Whole rows of a transposed copy are gathered far more quickly, unless few are needed.
        by_column = rows.T.contiguous() if rows.shape[1] < len(self.columns) else rows.T
        sparse = by_column.index_select(0, self.columns).mul_(self.slopes[:, None])
        return torch.cat([sparse, self.weight @ rows.T]).add_(self.bias[:, None]).T

    def scaled(self, factors: Tensor) -> "GateLayer":
        """A float32 copy on the CPU, with each pre-activation multiplied by its factor."""
        state = {name: tensor.cpu() for name, tensor in self.state_dict().items()}
        sparse, dense = factors.cpu().split([len(self.columns), len(self.weight)])
        parts = (
            state["slopes"] * sparse,
            state["weight"] * dense[:, None],
            state["bias"] * factors.cpu(),
        )
        return GateLayer(state["columns"].clone(), *(part.float() for part in parts))

    def extra_repr(self) -> str:
        return f"sparse={len(self.columns)}, dense={len(self.weight)}"


class Sigmoid(nn.Sigmoid):
    """The same values. Far from 0, where a face's inputs lie, nn.Sigmoid is slow."""

    def forward(self, input: Tensor) -> Tensor:
        return input.clamp(-SATURATED, SATURATED).sigmoid_()


class PolytopeLayer(nn.Module):
    """Passes the gates on, followed by a gate for each polytope: a sparse linear layer's sigmoid.

    `members` and `starts` are as in `Polytopes`. A member's weight is λ, or −λ where the face is
    its gate's opposite, so that both sides of a cut share one gate.
    """

    members: Tensor
    starts: Tensor
    weights: Tensor
    bias: Tensor

    def __init__(self, members: Tensor, starts: Tensor, weights: Tensor, bias: Tensor) -> None:
        super().__init__()
        given = {"members": members, "starts": starts, "weights": weights, "bias": bias}
        for name, tensor in given.items():
            self.register_buffer(name, tensor)

    @classmethod
    def of(cls, members: Tensor, starts: Tensor, is_opposite: Tensor) -> "PolytopeLayer":
        """Equation 4, with 1 − g for the opposite of a gate g."""
        n_plain = pad((~is_opposite).cumsum(0), (1, 0))[starts].diff()
        return cls(
            members, starts, SHARPNESS * (1.0 - 2 * is_opposite), SHARPNESS * (0.5 - n_plain)
        )

    def forward(self, gates: Tensor) -> Tensor:
        inputs = face_sums(gates.T, self.members, self.starts, self.weights.float())
        inputs = inputs.add_(self.bias[:, None]).clamp_min_(-SATURATED).to(gates.dtype)
        return torch.cat([gates.T, inputs.sigmoid_()]).T

    def extra_repr(self) -> str:
        return f"polytopes={len(self.starts) - 1}"


class OutputLayer(nn.Linear):
    """The same product as nn.Linear's, which is slow on activations that are stored by unit."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer.weight.shape[1], len(layer.bias), device="meta")
        self.weight, self.bias = layer.to_linear().parameters()

    def forward(self, input: Tensor) -> Tensor:
        return torch.addmm(self.bias[:, None], self.weight, input.T).T


class Layers(NamedTuple):
    standardize: Standardizer
    gates: GateLayer
    polytopes: PolytopeLayer
    output: Layer
    quantity: QuantityHead | None = None  # for regression
    stack: Stack | None = None  # comes first, if the table has tokens, keys or an embedding

    @classmethod
    def stored_in(cls, tensors: Mapping[str, Tensor]) -> "Layers":
        """From the `state_dict` of `network`."""
        parts = (part_of(tensors, name) for name in cls._fields)
        standardize, gates, polytopes, output, quantity, stack = parts
        return cls(
            Standardizer(**standardize),
            GateLayer(**gates),
            PolytopeLayer(**polytopes),
            Layer(**output),
            QuantityHead(*quantity.values()) if quantity else None,
            Stack.stored_in(stack) if stack else None,
        )

    def network(self) -> nn.Sequential:
        steps: dict[str, nn.Module | None] = {
            "stack": self.stack,
            "standardize": self.standardize,
            "gates": self.gates,
            "sigmoid": Sigmoid(),
            "polytopes": self.polytopes,
            "output": OutputLayer(self.output),
            "quantity": self.quantity,
        }
        return nn.Sequential(
            OrderedDict((k, step) for k, step in steps.items() if step is not None)
        )


def is_polytope_network(network: nn.Module) -> bool:
    return isinstance(getattr(network, "polytopes", None), PolytopeLayer)


def steady_scores(network: Any, rows: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    """What a `Layers.network` gives before any `quantity`, with products in `dtype`.

    In float64, a row's last digits do not depend on the rows beside it. For that, the sums are
    rounded to float32, and the sigmoid is made of steps that round alike throughout a vector.
    """

    def sigmoid_(values: Tensor) -> Tensor:
        return values.clamp_(-SATURATED, SATURATED).neg_().exp_().add_(1).reciprocal_()

    gates, polytopes, output, parts = network.gates, network.polytopes, network.output, []
    n_sparse, n_gates = len(gates.columns), len(gates.bias)
    size = max(min(BATCH_ROWS, BATCH_VALUES // rows.shape[1]), 1)  # wide rows would leave the cache
    with full_precision(output.bias.device):
        rows, dense, weight = rows.to(output.bias), gates.weight.to(dtype), output.weight.to(dtype)
        rows = network.stack(rows) if hasattr(network, "stack") else rows
        units = wide = rows.new_empty(0, 0)
        for batch in rows.split(size):
            columns = network.standardize(batch).clamp_(-MAX_VALUE, MAX_VALUE).T.contiguous()
            if units.shape[1] != len(batch):  # fresh memory for each batch would double the time
                units = batch.new_empty(weight.shape[1], len(batch))
                wide = units.to(dtype)
            sparse, first = units[:n_sparse], units[:n_gates]
            torch.index_select(columns, 0, gates.columns, out=sparse).mul_(gates.slopes[:, None])
            first[n_sparse:] = dense @ columns.to(dtype)
            sigmoid_(first.add_(gates.bias[:, None]))
            sums = face_sums(first, polytopes.members, polytopes.starts, polytopes.weights.float())
            sigmoid_(torch.add(sums, polytopes.bias[:, None], out=units[n_gates:]))
            parts.append(weight @ wide.copy_(units))
        return (torch.cat(parts, 1).T + output.bias).float().to(dtype)


def restore_polytope_network(
    tensors: Mapping[str, Tensor], n_features: int, n_outputs: int
) -> nn.Sequential:
    network = Layers.stored_in(tensors).network()
    try:
        with torch.no_grad():
            fits = network(torch.zeros(1, n_features)).shape == (1, n_outputs)
    except IndexError:
        fits = False
    if not fits:
        raise ValueError("its layers do not fit its inputs and outputs")
    return network


class PolytopeNetwork(SigmoidNetwork):
    """For training. Dense gates turn and move, sparse gates only move, and polytopes follow."""

    stack: Stack | None  # only if it is not to be trained

    def __init__(self, layers: Layers, steps: StepSizes | None = None) -> None:
        nn.Module.__init__(self)
        self.standardizer, self.steps = layers.standardize, steps
        self.hidden: GateLayer  # type: ignore[assignment]
        self.hidden = layers.gates if steps is None else layers.gates.scaled(1 / steps.hidden)
        self.polytopes, self.quantity, self.stack = layers.polytopes, layers.quantity, layers.stack
        self.output = (
            layers.output if steps is None else steps.stored_output(layers.output)
        ).to_linear()

    @classmethod
    def scaled(cls, layers: Layers, rows: Tensor, error: float) -> "PolytopeNetwork":
        """With step sizes from some standardised `rows`. `error` is the outputs' usual one."""
        gates = layers.gates(rows).sigmoid()
        activations, n_gates = layers.polytopes(gates).double(), gates.shape[1]
        # A gate moves the outputs itself, and through each polytope that it bounds.
        effects, inside = layers.output.weight.abs().amax(0), activations[:, n_gates:]
        through = effects[n_gates:] * SHARPNESS * (inside * (1 - inside)).mean(0)
        members, starts = layers.polytopes.members, layers.polytopes.starts
        effects = effects[:n_gates].index_add(0, members, through.repeat_interleave(starts.diff()))
        return cls(layers, StepSizes.to_refine(rows, activations, effects, error))

    @property
    def width(self) -> int:
        return self.output.in_features

    @classmethod
    def shaped_like(cls, state: Mapping[str, Tensor]) -> SigmoidNetwork:
        if "polytopes.members" not in state:  # an earlier release's checkpoint goes on as it began
            return SigmoidNetwork.shaped_like(state)
        named = {
            k.replace("hidden.", "gates.").replace("izer.", "ize."): v for k, v in state.items()
        }
        steps = StepSizes(**part_of(state, "steps")) if "steps.hidden" in state else None
        return cls(Layers.stored_in(named), steps).to(state["hidden.weight"].dtype)

    def activations(self, features: Tensor) -> Tensor:
        return self.polytopes(super().activations(self.stack(features) if self.stack else features))

    def logits(self, activations: Tensor) -> Tensor:
        scores = super().logits(activations)
        if (head := self.quantity) is None:
            return scores
        # Beyond a bound the prediction is that bound, but an error there still has a gradient.
        standard = head.standard(scores)
        bounds = head.to_standard(torch.tensor(head.bounds).double())
        bounded = standard.clamp(*bounds.clamp(-NO_BOUND, NO_BOUND).tolist())
        return (standard + (bounded - standard).detach())[:, None]

    def frozen_activations(self, source: RowSource) -> None:
        """It has too many units to keep them for all rows."""

    def export(self) -> nn.Sequential:
        gates, steps = self.hidden, self.steps
        gates = gates.scaled(torch.ones_like(gates.bias) if steps is None else steps.hidden)
        fixed = self.standardizer, self.polytopes, self.quantity, self.stack
        standardizer, polytopes, quantity, stack = deepcopy(fixed)
        assert standardizer is not None
        layers = Layers(standardizer, gates, polytopes, self.output_layer(), quantity, stack)
        return layers.network().to("cpu", torch.float32)
