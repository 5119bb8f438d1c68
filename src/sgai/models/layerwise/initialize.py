"""`sgai.initialize`: sample → each layer's inputs → its weights, in order → readout."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from sgai._utils.errors import InputError
from sgai._utils.seeding import seeded
from sgai.geometry.products import full_precision
from sgai.geometry.receptive_fields import Weighted
from sgai.models.layerwise.guest import in_eval_mode, restored_on_failure, unwrapped
from sgai.models.layerwise.passes import Passes
from sgai.models.layerwise.sample import draw_sample
from sgai.models.layerwise.selection import chosen_modules, reasons_to_leave
from sgai.models.layerwise.setter import Setter
from sgai.models.layerwise.summary import Entry, Summary
from sgai.models.layerwise.tracing import BatchNorm
from sgai.options.docstrings import document_layerwise_options
from sgai.options.layerwise import TRAINING_GAIN, Layerwise
from sgai.options.method import NameOrFunction
from sgai.options.parts import initializer_traits


@document_layerwise_options
def initialize(
    model: nn.Module,
    data: Any,
    *,
    init: NameOrFunction = Layerwise.init,
    readout: NameOrFunction | None = Layerwise.readout,
    layers: Sequence[str] | None = Layerwise.layers,
    seed: int = Layerwise.seed,
    max_rows: int | None = Layerwise.max_rows,
    refits: int = Layerwise.refits,
    gain: float | None = Layerwise.gain,
) -> Summary:
    """Sets a classifier's layers in place, each from the class geometry of its own inputs.

    Frozen layers, train or eval mode, hooks and the global random state stay as they were. If it
    fails, the model is unchanged.

    Parameters
    ----------
    model : torch.nn.Module
        From a batch of inputs to (n_rows, n_classes) logits, or to one logit for two classes. It
        runs on its own device.
    data : (X, y), Dataset, DataLoader or LightningDataModule
        The training data as the model takes it, with one class number from 0 for each row.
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
    return set_layers(model, data, Layerwise.from_keys(locals()))


def set_layers(
    model: nn.Module, data: Any, options: Layerwise, forward: nn.Module | None = None
) -> Summary:
    """`forward` is the submodule to call, if the model itself cannot be called."""
    model = unwrapped(model)
    chosen_modules(model, options.layers)  # a misspelt name is refused before any data is read
    with seeded(options.seed), in_eval_mode(model), full_precision(next(model.parameters()).device):
        passes = Passes(model if forward is None else forward, draw_sample(data, options.max_rows))
        calls, head = passes.trace.calls, passes.trace.head
        reasons = reasons_to_leave(model, calls, options.layers)
        if options.method.readout == "none" and initializer_traits(options.init).keeps_weights:
            norms = [c.layer for c in calls if isinstance(c.layer, BatchNorm)]
            reasons |= dict.fromkeys(norms, "no layer before it was changed")
        free = [call for call in calls if reasons[call.layer] is None]
        if not free:
            found = {reason for reason in reasons.values() if reason and reason != "not in layers"}
            raise InputError(
                f"no layer can be set: {'; '.join(sorted(found)) or 'none has weights'}"
            )
        hidden = [call for call in free if isinstance(call.layer, Weighted) and call is not head]
        passes.unsettled = [call.layer for call in free if isinstance(call.layer, BatchNorm)]
        notes = dict.fromkeys(passes.unsettled, "running statistics from the sample")

        setter = Setter(passes, options)
        with restored_on_failure(call.layer for call in free):
            for call in hidden:
                notes[call.layer], reasons[call.layer] = setter.initialize(call)
            if head in free:
                assert head is not None
                passes.settle([call.layer for call in calls[: calls.index(head)]])
                gain = options.gain or (TRAINING_GAIN if hidden else 1.0)
                notes[head.layer], reasons[head.layer] = setter.read_out(head, gain)
            passes.settle(passes.unsettled)
            require_finite(model, [call.layer for call in free])

    names = {module: name for name, module in model.named_modules()}
    entries = [
        Entry(names[module], type(module).__name__, reason is None, reason or notes[module])
        for module, reason in reasons.items()
    ]
    return Summary(
        entries, names[head.layer] if head else None, passes.n_rows, passes.trace.n_logits
    )


def require_finite(model: nn.Module, layers: Sequence[nn.Module]) -> None:
    for name, layer in model.named_modules():
        if layer in layers and not all(
            map(torch.all, map(torch.isfinite, layer.state_dict().values()))
        ):
            raise InputError(f"layer {name} would hold NaN or infinity: scale the inputs down")
