"""Runs a model on a few rows, to learn the order of its layers and what follows each.

torch.fx would refuse a `forward` that branches on its data, so this watches the real calls.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from sgai._utils.errors import InputError, located
from sgai.core.networks import logits_of, tensors_in
from sgai.geometry.receptive_fields import Weighted

BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d | nn.SyncBatchNorm

RECTIFIERS = "relu relu6 leaky_relu prelu rrelu elu selu celu gelu silu mish hardswish softplus"
ACTIVATIONS = {
    **dict.fromkeys([*RECTIFIERS.split(), "clamp", "clamp_min", "threshold"], "ReLU"),
    **dict.fromkeys(("tanh", "softsign", "hardtanh"), "tanh"),
    **dict.fromkeys(("sigmoid", "expit", "hardsigmoid"), "sigmoid"),
}
NORMS = {"batch_norm", "layer_norm", "group_norm", "instance_norm", "rms_norm"}
# Past these, a layer's outputs are mixed by other weights.
MIXERS = {"linear", "embedding", "multi_head_attention_forward", "lstm", "gru", "matmul", "einsum"}
SUMS = {"add", "iadd", "radd"}
# A transformer block has 3 layers for each norm, or more with adapters.
MAX_LAYERS_PER_NORM, ENOUGH_NORMS = 3.5, 4


class Role(NamedTuple):
    """What a network does with a layer's outputs."""

    activation: str | None = None  # the kind: "ReLU" for all rectifiers, "tanh" or "sigmoid"
    norm: str | None = None  # the function that comes before the activation, such as "batch_norm"
    is_residual: bool = False  # it ends a branch that is added to a shortcut
    is_first: bool = False  # it sees the network's own inputs
    is_head: bool = False
    # The weighted layers between it and an average over all positions, if the network has one.
    layers_to_pooling: int | None = None

    @property
    def is_centred(self) -> bool:
        """Whether a norm removes each unit's bias."""
        return self.norm in ("batch_norm", "instance_norm")

    @property
    def is_near_pooling(self) -> bool:
        return self.layers_to_pooling is not None and self.layers_to_pooling < 3


@dataclass(eq=False)
class Call:
    """A layer that data reaches."""

    layer: Any
    input_shape: torch.Size
    positions: int  # the outputs of one unit, for one row of the batch
    numbers_per_row: int  # of its input
    role: Role
    live_numbers: int  # for one row, in all the tensors that a pass holds here
    count: int = 1
    depth: int = 0  # the most weighted layers on a path from the input, with this one
    row_axis: int | None = None  # the axis of its input that grows with the batch
    # The modules behind the other term of the first sum that its outputs enter.
    added_to: set[nn.Module] = field(default_factory=set)


@dataclass
class Trace:
    calls: list[Call]  # of weighted layers and BatchNorms, in order
    head: Call | None  # the layer that gives the logits
    n_logits: int
    is_flat: bool  # whether the outputs have no positions
    numbers_per_row: int  # in the largest activation
    output_sizes: list[int]  # the numbers for one row, in each tensor that the model returns
    # For each module with weights or statistics, those that its inputs depend on.
    upstream: dict[nn.Module, set[nn.Module]]
    behind_logits: frozenset[nn.Module]

    @property
    def is_normalised(self) -> bool:
        """Whether norms come between the layers throughout, as in a ResNet or a transformer."""
        norms = [module for module in self.behind_logits if "Norm" in type(module).__name__]
        inner = sum(bool(self.upstream.get(norm)) for norm in norms)
        weighted = [call for call in self.calls if isinstance(call.layer, Weighted)]
        n_norms = max(inner, sum(bool(call.role.norm) for call in weighted))
        return n_norms >= min(max(len(weighted) - 1, 1) / MAX_LAYERS_PER_NORM, ENOUGH_NORMS)


class Origin(NamedTuple):
    depth: int
    calls: set[Call]


class Watcher(TorchFunctionMode):
    """Marks each tensor with the nearest weighted layers that it comes from, and with all."""

    def __init__(self, model: nn.Module, n_rows: int) -> None:
        super().__init__()
        self.n_rows = n_rows
        self.calls: dict[nn.Module, Call] = {}
        self.origins: Any = WeakIdKeyDictionary()
        self.largest = 1
        self.sizes: Any = WeakIdKeyDictionary()  # of the tensors that are still alive
        self.owners: dict[int, set[nn.Module]] = defaultdict(set)  # by a parameter's id
        for module in model.modules():
            for parameter in module.parameters(recurse=False):
                self.owners[id(parameter)].add(module)
        self.lineage: Any = WeakIdKeyDictionary()
        self.upstream: dict[nn.Module, set[nn.Module]] = defaultdict(set)

    def behind(self, *tensors: Tensor) -> frozenset[nn.Module]:
        return frozenset().union(*(self.lineage.get(tensor, ()) for tensor in tensors))

    def after_layer(self, layer: nn.Module, args: Any, kwargs: Any, output: Tensor) -> None:
        self.upstream[layer] |= self.behind(first_input(args, kwargs))
        self.lineage[output] = self.behind(output) | {layer}
        if layer in self.calls:
            self.calls[layer].count += 1
        else:
            shape = first_input(args, kwargs).shape
            n_units = output.shape[-1 if isinstance(layer, nn.Linear) else 1]
            sizes = output.numel() // n_units, shape.numel(), sum(self.sizes.values())
            positions, numbers, live = (math.ceil(size / self.n_rows) for size in sizes)
            self.calls[layer] = Call(layer, shape, positions, numbers, Role(), live)
        if isinstance(layer, Weighted):
            call = self.calls[layer]
            call.depth = self.origins[output].depth if output in self.origins else 1
            self.origins[output] = Origin(call.depth, {call})

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "").strip("_").removeprefix("special_")
        given = list(tensors_in((args, kwargs)))
        if name in SUMS and len(given) == 2:
            self.note_sum(*given)
            self.note_sum(*reversed(given))
        self.pass_lineage(given, given[:1] if name == "setitem" else list(tensors_in(result)))
        sources = [self.origins[x] for x in given if x in self.origins]
        origins: set[Call] = set().union(*(source.calls for source in sources))
        depths = [source.depth for source in sources] or [0]
        if name == "hardtanh" and (kwargs or {}).get("min_val") == 0:
            name = "relu6"
        for call in origins:
            if call.role.activation:
                continue
            if name in ACTIVATIONS:
                call.role = call.role._replace(activation=ACTIVATIONS[name])
            elif name in NORMS and not (call.role.is_residual or call.role.norm):
                call.role = call.role._replace(norm=name)
            elif name in SUMS and min(depths) < call.depth == max(depths):
                call.role = call.role._replace(is_residual=True)
        for tensor in tensors_in(result):
            if not nn.parameter.is_lazy(tensor):
                self.largest = max(self.largest, tensor.numel())
                if id(tensor) not in self.owners and tensor._base is None:
                    self.sizes[tensor] = tensor.numel()
            if name in MIXERS or name.startswith("conv"):
                self.origins[tensor] = Origin(max(depths) + 1, set())
            elif sources:
                self.origins[tensor] = Origin(max(depths), origins)
        return result

    def pass_lineage(self, given: list[Tensor], results: list[Tensor]) -> None:
        """By parameters, so that it covers modules of any kind, and calls such as F.linear."""
        earlier = self.behind(*given)
        owners = {owner for tensor in given for owner in self.owners.get(id(tensor), ())}
        for tensor in results:
            for owner in owners:
                self.upstream[owner] |= earlier
            if id(tensor) not in self.owners:
                self.lineage[tensor] = earlier | owners

    def note_sum(self, term: Tensor, other: Tensor) -> None:
        for call in self.origins[term].calls if term in self.origins else ():
            if not call.added_to and call.layer not in self.behind(other):
                beside = set(self.behind(other) - self.behind(term))
                before = self.origins[other].calls if other in self.origins else ()
                call.added_to = beside or {earlier.layer for earlier in before}


def trace(model: nn.Module, run: Callable[[int], Any], sizes: list[int]) -> Trace:
    """`run(n)` gives the model's output for n rows. Two `sizes` tell the rows' axis more surely."""
    runs = [watch(model, run, size) for size in sizes]
    (first, _), (second, output), n_rows = runs[0], runs[-1], sizes[-1]
    for layer, call in second.calls.items():
        smaller = first.calls[layer].input_shape if layer in first.calls else ()
        call.row_axis = next(
            (
                axis
                for axis, (a, b) in enumerate(zip(smaller, call.input_shape, strict=False))
                if (n_rows * a == sizes[0] * b if len(sizes) > 1 else b == n_rows)
            ),
            None,
        )
    logits = logits_of(output)
    if n_rows not in logits.shape[:2] or (logits.ndim < 3 and len(logits) != n_rows):
        raise InputError(
            f"the model must give one row of outputs for each input; for {n_rows} inputs it gave "
            f"the shape {tuple(logits.shape)}"
        )
    calls, n_logits = list(second.calls.values()), logits.numel() // n_rows
    weighted = [call for call in calls if isinstance(call.layer, Weighted)]
    nearest = second.origins[logits].calls if logits in second.origins else ()
    heads = [
        call
        for call in weighted
        if call in nearest
        and len(call.layer.weight) == n_logits
        and getattr(call.layer, "groups", 1) == 1
    ]
    head = heads[-1] if heads else None
    mark_pooling(weighted)
    for call in weighted:
        call.role = call.role._replace(is_first=call.depth == 1)
    if head:
        head.role = Role(is_first=head.role.is_first, is_head=True)
    sizes_returned = [x.numel() // n_rows for x in tensors_in(output) if x.is_floating_point()]
    largest, behind_logits = math.ceil(second.largest / n_rows), second.behind(logits)
    is_flat = math.prod(logits.shape[:2]) == logits.numel() and len(logits) == n_rows
    return Trace(
        calls, head, n_logits, is_flat, largest, sizes_returned, second.upstream, behind_logits
    )


def mark_pooling(calls: list[Call]) -> None:
    """Positions were averaged if the next Linear layer takes one number for each channel."""
    spatial = [call for call in calls if len(call.input_shape) > 2]
    later = calls[calls.index(spatial[-1]) + 1 :] if spatial else []
    if not later or later[0].numbers_per_row <= len(spatial[-1].layer.weight):
        for distance, call in enumerate(reversed(spatial)):
            call.role = call.role._replace(layers_to_pooling=distance)


def watch(model: nn.Module, run: Callable[[int], Any], n_rows: int) -> tuple[Watcher, Any]:
    watcher = Watcher(model, n_rows)
    with ExitStack() as stack:
        for layer in model.modules():
            if isinstance(layer, Weighted | BatchNorm):
                hook = layer.register_forward_hook(watcher.after_layer, with_kwargs=True)
                stack.enter_context(hook)
        try:
            with watcher:
                output = run(n_rows)
        except Exception as error:  # the user's `forward` may raise anything
            raise InputError(
                f"the model fails on {n_rows} rows of this data: {located(error)}"
            ) from error
    return watcher, output


def by_row(call: Call, output: Tensor) -> Tensor:
    """A view of the layer's output, of shape (rows, *positions, units)."""
    units_last = output if isinstance(call.layer, nn.Linear) else output.movedim(1, -1)
    return units_last.movedim(call.row_axis or 0, 0)


def first_input(args: Any, kwargs: Any) -> Tensor:
    return next(tensors_in((args, kwargs)))
