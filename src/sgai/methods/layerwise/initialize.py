"""`sgai.initialize`: sample → each layer's inputs → its weights, in order → readout."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sgai._utils.errors import InputError
from sgai._utils.global_state import seeded, standard_settings
from sgai.core.options import documented
from sgai.core.products import full_precision
from sgai.geometry.receptive_fields import Weighted
from sgai.methods.layerwise import LAYERWISE_OPTIONS, LayerwiseOptions
from sgai.methods.layerwise.distributed import on_all_ranks
from sgai.methods.layerwise.examples import Examples
from sgai.methods.layerwise.feeding import passes_over
from sgai.methods.layerwise.model_state import (
    in_eval_mode,
    restored_on_failure,
    seed_of_script,
    unwrapped,
    with_present_defaults,
)
from sgai.methods.layerwise.passes import Passes
from sgai.methods.layerwise.probes import find_pooling, head_outputs
from sgai.methods.layerwise.sample import draw_batches
from sgai.methods.layerwise.selection import Entry, Summary, chosen_modules, reasons_to_leave
from sgai.methods.layerwise.setter import Setter
from sgai.methods.layerwise.shrinkage import MAX_ROWS_PER_INPUT, Shrinkage, fit_shrinkage
from sgai.methods.layerwise.tracing import BatchNorm, Call
from sgai.methods.layerwise.trained import reasons_to_keep
from sgai.methods.options import NameOrFunction, initializer_traits


@documented(LAYERWISE_OPTIONS)
def initialize(
    model: nn.Module,
    data: Any,
    layers: str | Sequence[str] | None = LayerwiseOptions.layers,
    *,
    task: str = LayerwiseOptions.task,
    init: NameOrFunction = LayerwiseOptions.init,
    readout: NameOrFunction | None = LayerwiseOptions.readout,
    seed: int | None = LayerwiseOptions.seed,
    max_rows: int | None = LayerwiseOptions.max_rows,
    refits: int = LayerwiseOptions.refits,
    gain: float | None = LayerwiseOptions.gain,
    class_weight: str | Mapping[int, float] | None = LayerwiseOptions.class_weight,
) -> Summary:
    """Sets a model's untrained layers in place, each from the class geometry of its inputs.

    Train it afterwards with the script's own optimiser and rate.

    Trained and frozen layers, train or eval mode, hooks and the global random state stay as they
    were. If it fails, the model is unchanged. Under torch.distributed, all ranks that call it get
    the same weights. All must call it if the model is inside DistributedDataParallel.

    Parameters
    ----------
    model : torch.nn.Module
        From a batch of inputs to (n_rows, n_outputs) logits or quantities. One logit may stand for
        two classes. It runs on its own device.
    data : (X, y), Dataset, DataLoader or LightningDataModule
        The training data as the model takes it. A row's label is a class number from 0, a 0 or 1
        for each output, or a quantity for each output. A class or label of -100 skips its row.
    {options}

    Returns
    -------
    Summary
        It prints what was done to each layer, or why not.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3))
    >>> initialize(model, load_iris(return_X_y=True))
    sgai set 2 of 2 layers, from 150 rows
    0  Linear  init=sgai, for a ReLU-like activation
    2  Linear  readout=ridge, for 3 classes
    """
    options, inner = LayerwiseOptions.from_keys(locals()), unwrapped(model)

    def read_along() -> None:
        """A DataModule or a loader may itself wait for all ranks. The sample is not used."""
        with seeded(0), suppress(InputError):
            draw_batches(data, inner.forward, options.max_rows)

    return on_all_ranks(model, inner, lambda: set_layers(inner, data, options), read_along)


def set_layers(
    model: nn.Module,
    data: Any,
    options: LayerwiseOptions,
    forward: nn.Module | None = None,
    n_classes: int | None = None,
    has_adam: bool = False,
) -> Summary:
    """In this process alone.

    `forward` is the submodule to call, if the model itself cannot be called. With `n_classes`, the
    model must give exactly that many logits. A job knows whether it `has_adam`, which needs no
    protection from curvature.
    """
    model = unwrapped(model)
    chosen_modules(model, options.layers)  # a misspelt name is refused before any data is read
    seed = seed_of_script(model) if options.seed is None else options.seed
    options = replace(options, seed=seed)
    scripts_defaults, device = with_present_defaults(), next(model.parameters()).device
    with standard_settings(), seeded(seed), in_eval_mode(model), full_precision(device):
        passes = passes_over(
            model if forward is None else forward, data, options, scripts_defaults, n_classes
        )
        trace = passes.trace
        with seeded(seed):  # so that judging the layers leaves the start as it would be without
            kept = reasons_to_keep(model, passes) if options.layers is None else {}
        reasons = reasons_to_leave(model, trace, options.layers, kept)
        if options.readout == "none" and initializer_traits(options.init).keeps_weights:
            for norm in (call.layer for call in trace.calls if isinstance(call.layer, BatchNorm)):
                reasons[norm] = kept.get(norm, "no layer before it was changed")
        free = [call for call in trace.calls if reasons[call.layer] is None]
        found = {reason for reason in reasons.values() if reason and reason != "not in layers"}
        if not free and found.isdisjoint(kept.values()):
            raise InputError(
                f"no layer can be set: {'; '.join(sorted(found)) or 'none has weights'}"
            )
        with restored_on_failure(call.layer for call in free) as restore:
            shrinkage = Shrinkage()
            if needs_held_out_rows(passes, free, options):
                fit_and_score = partial(held_out_logits, passes, free, options, restore)
                with seeded(seed):
                    shrinkage = fit_shrinkage(passes.sample, fit_and_score, options)
            outcomes = Setter(passes, options, has_adam).set_all(free, shrinkage)
            require_finite(model, [call.layer for call in free])

    names = {module: name for name, module in model.named_modules()}
    entries = []
    for module, reason in reasons.items():
        note, reason = outcomes.get(module, ("", reason))
        entries.append(Entry(names[module], type(module).__name__, reason is None, reason or note))
    if kept and not any(entry.changed for entry in entries):
        warnings.warn(
            "sgai changed no layer: it keeps trained ones, and its summary gives the reason for "
            'each. To replace trained weights, pass layers="all" or the names of layers',
            stacklevel=2,
        )
    head = names[trace.head.layer] if trace.head else None
    return Summary(entries, head, passes.n_rows, trace.n_logits)


def needs_held_out_rows(passes: Passes, free: list[Call], options: LayerwiseOptions) -> bool:
    """Only a gain that was asked for is worth setting all layers several times."""
    head = passes.trace.head
    if options.gain is None or options.readout != "ridge" or head not in free:
        return False
    if passes.task != "classification" or any(group.axes is None for group in passes.sample):
        return False
    hidden = [c.layer for c in free if isinstance(c.layer, Weighted) and c is not head]
    n_inputs = sum(layer.weight[0].numel() for layer in hidden)
    reads_rows = initializer_traits(options.init).reads_rows
    if not reads_rows or passes.n_rows >= MAX_ROWS_PER_INPUT * n_inputs:
        return False
    assert head is not None
    with seeded(0):
        return find_pooling(passes, head) is not None


def held_out_logits(
    passes: Passes,
    free: list[Call],
    options: LayerwiseOptions,
    restore: Callable[[], None],
    rows: list[Examples],
    held_out: list[Examples],
) -> Tensor:
    """(held-out rows, outputs) from the head, after all layers were set from `rows`."""
    Setter(passes.over(rows), replace(options, gain=1.0)).set_all(free, Shrinkage())
    scoring = passes.over(held_out)
    logits = head_outputs(scoring, scoring.n_rows)[1]
    restore()
    return logits


def require_finite(model: nn.Module, layers: Sequence[nn.Module]) -> None:
    for name, layer in model.named_modules():
        if layer in layers and not all(
            map(torch.all, map(torch.isfinite, layer.state_dict().values()))
        ):
            raise InputError(f"layer {name} would hold NaN or infinity: scale the inputs down")
