"""Which layers `initialize` may change, and its summary of what it did to each, or why not."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

from torch import nn

from sgai._utils.errors import InputError
from sgai.geometry.receptive_fields import Weighted
from sgai.methods.layerwise import ALL
from sgai.methods.layerwise.tracing import BatchNorm, Trace
from sgai.methods.layerwise.trained import is_constant

NORMS = nn.LayerNorm | nn.GroupNorm | nn.RMSNorm


class Entry(NamedTuple):
    name: str
    kind: str
    changed: bool
    note: str


@dataclass(frozen=True, repr=False)
class Summary:
    """It prints as a table.

    Attributes
    ----------
    layers : list
        For each module with weights, in the model's order: its `name`, its `kind`, whether it was
        `changed`, and a `note` that says how, or why not.
    head : str or None
        The name of the layer that gives the logits, if there is one.
    n_rows : int
        The size of the sample.
    n_logits : int
        The number of the model's outputs.
    """

    layers: list[Entry]
    head: str | None
    n_rows: int
    n_logits: int

    def __repr__(self) -> str:
        names = [entry.name or "(model)" for entry in self.layers]
        left, middle = max(map(len, names)), max(len(entry.kind) for entry in self.layers)
        lines = [
            f"{name:<{left}}  {kind:<{middle}}  {'' if changed else 'left alone: '}{note}"
            for name, (_, kind, changed, note) in zip(names, self.layers, strict=True)
        ]
        n_changed = sum(entry.changed for entry in self.layers)
        title = f"sgai set {n_changed} of {len(lines)} layers, from {self.n_rows:,} rows"
        missing = ["No Linear or convolution gives the logits, so no readout was solved."]
        return "\n".join([title, *lines, *(missing if self.head is None else [])])


def chosen_modules(model: nn.Module, layers: Sequence[str] | None) -> set[nn.Module]:
    if layers is None or layers == ALL:
        return set(model.modules())
    modules = dict(model.named_modules(remove_duplicate=False))
    for name in layers:
        if name not in modules:
            weighted = [key for key, module in modules.items() if isinstance(module, Weighted)]
            close = get_close_matches(name, weighted) or weighted[-3:]
            raise InputError(f"layers names {name!r}, which the model lacks; it has {close}")
    return {inner for name in layers for inner in modules[name].modules()}


def reasons_to_leave(
    model: nn.Module, trace: Trace, layers: Sequence[str] | None, kept: Mapping[nn.Module, str]
) -> dict[nn.Module, str | None]:
    """For each module with weights or statistics: None if it may be changed.

    `kept` has the reasons of the modules that training has made worth keeping.
    """
    chosen = chosen_modules(model, layers)
    uses = Counter(p for module in model.modules() for p in module.parameters(recurse=False))
    reached = {call.layer: call for call in trace.calls}

    def reason(module: nn.Module) -> str | None:
        own = list(module.parameters(recurse=False))
        if module not in chosen:
            return "not in layers"
        if not all(parameter.requires_grad for parameter in own):
            return "frozen"
        if module in kept:
            return kept[module]
        if not isinstance(module, Weighted | BatchNorm):
            is_norm = isinstance(module, NORMS)
            return "it needs no data" if is_norm else "not a Linear layer or a plain convolution"
        if module not in reached:
            return "forward does not call it"
        if isinstance(module, BatchNorm):
            return None if module.track_running_stats else "it keeps no statistics"
        if not isinstance(module.weight, nn.Parameter):
            return "its weight is computed, as by weight norm or pruning"
        if any(uses[parameter] > 1 for parameter in own):
            return "its weights are tied to another layer's"
        if reached[module].count > 1:
            return "forward calls it more than once"
        if reached[module].row_axis is None:
            return "its inputs have no axis for the rows"
        return None

    reasons = {
        module: reason(module)
        for module in model.modules()
        if isinstance(module, Weighted | BatchNorm) or list(module.parameters(recurse=False))
    }
    for call in trace.calls:
        if isinstance(norm := call.layer, BatchNorm):
            earlier = [module for module in trace.upstream[norm] if isinstance(module, Weighted)]
            # Its statistics go stale exactly when a layer before it changes.
            if any(reasons[module] is None for module in earlier):
                if reasons[norm] == "not in layers" and is_trainable(norm):
                    reasons[norm] = None
            elif earlier and layers is None and not is_untrained(norm):
                reasons[norm] = reasons[norm] or "no layer before it was changed"
    return reasons


def is_trainable(norm: BatchNorm) -> bool:
    return norm.track_running_stats and all(p.requires_grad for p in norm.parameters())


def is_untrained(norm: BatchNorm) -> bool:
    """By its weights if it has any: a mere forward pass in train mode moves the statistics."""
    if norm.affine:
        return all(map(is_constant, norm.parameters()))
    return norm.running_mean is None or not norm.running_mean.any()
