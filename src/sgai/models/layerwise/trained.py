"""Which layers hold something learnt, or could not be changed without spoiling it."""

import torch
from scipy.special import chdtrc
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, pad

from sgai._utils.errors import InputError
from sgai.geometry.receptive_fields import Weighted
from sgai.models.layerwise import weight_signs
from sgai.models.layerwise.head import solve_head
from sgai.models.layerwise.head_positions import head_outputs
from sgai.models.layerwise.passes import Passes
from sgai.models.layerwise.tracing import Call, Trace
from sgai.options import Method
from sgai.readouts import ridge

# A layer with fewer weights can be trained, and still show no sign of it.
MIN_TELLING_WEIGHTS = 2048
# In a model with fewer, even PyTorch's default bound can hold by chance after training.
MIN_MODEL_WEIGHTS = 64
HEAD_ROWS, HEAD_NUMBERS = 1024, 2**24
MIN_Z_SCORE = 4.5
MAX_UNCLEAR, MAX_UNCLEAR_WEIGHTS = 4, 2**16  # each such layer costs a forward pass
PRINCIPAL_DIRECTIONS, MAX_ALIGNMENT_P_VALUE = 4, 1e-6
MIN_TOTAL_LOSS_DROP = 7  # over all rows; on noise, chance gives this about once in e⁷ times
# Of a solved head's fit. A tiny random head can be right by luck, but seldom nearly as right.
MIN_SHARE_WITH_HINT, MIN_SHARE, MIN_SHARE_AT_DEFAULT = 0.2, 0.6, 0.8


def reasons_to_keep(model: nn.Module, passes: Passes) -> dict[nn.Module, str]:
    """Every module that is not in the result is untrained, and nothing trained depends on it."""
    trace, names = passes.trace, {module: name for name, module in model.named_modules()}
    trained = trained_modules(model, passes)
    reasons = dict.fromkeys(trained, "it is trained")

    def keep_inputs_of(module: nn.Module) -> None:
        for earlier in trace.upstream.get(module, ()):
            reasons.setdefault(earlier, f"it feeds {names[module]}, which is kept")

    for module in trained:
        keep_inputs_of(module)
    bodies = trained_bodies(model, set(trained), trace.head)
    for call in trace.calls:
        layer = call.layer
        if layer in reasons or not isinstance(layer, Weighted):
            continue
        if is_adapter(call, reasons):
            reasons[layer] = "it is an adapter that starts at zero"
        elif layer in bodies and not weight_signs.has_default_start(layer):
            reasons[layer] = f"it is part of the trained {bodies[layer]}"
        elif is_in_doubt(call, trace) and not trace.upstream[layer].isdisjoint(trained):
            reasons[layer] = "it follows trained layers, and is too small to tell"
        else:
            if trained and layer not in trace.behind_logits:  # it may feed TorchScript, say
                reasons[layer] = "its outputs cannot be followed to the logits"
            continue
        keep_inputs_of(layer)
    return reasons


def trained_modules(model: nn.Module, passes: Passes) -> list[nn.Module]:
    """In the model's order."""
    head = passes.trace.head.layer if passes.trace.head else None
    layers = [call.layer for call in passes.trace.calls]
    hidden = [layer for layer in layers if isinstance(layer, Weighted) and layer is not head]
    trained = set(filter(weight_signs.shows_training, model.modules()))
    if head is not None and head not in trained and is_trained_head(head, passes, hidden):
        trained.add(head)
    # A script that draws biases in its own way draws the head's too.
    if head is None or has_usual_start(head):
        trained.update(layer for layer in hidden if weight_signs.has_moved_bias(layer))
    if not trained:
        calls = [call for call in passes.trace.calls if call.layer in hidden and is_unclear(call)]
        trained = {call.layer for call in calls[:MAX_UNCLEAR] if follows_its_inputs(call, passes)}
    return [module for module in model.modules() if module in trained]


def is_unclear(call: Call) -> bool:
    """A small layer that was drawn from a normal distribution hides its training."""
    layer = call.layer
    is_small = isinstance(layer, nn.Linear) and layer.weight.numel() <= MAX_UNCLEAR_WEIGHTS
    return is_small and not has_usual_start(layer)


def follows_its_inputs(call: Call, passes: Passes) -> bool:
    """Whether the weights are larger along the inputs' principal directions than along others."""
    try:
        inputs = passes.inputs_of(call, HEAD_ROWS // 4)[0].flatten(0, -2)[:HEAD_ROWS].cpu().double()
    except InputError:  # a random start may overflow
        return False
    n_directions = min(PRINCIPAL_DIRECTIONS, inputs.shape[1] // 2, len(inputs))
    directions = torch.linalg.svd(inputs - inputs.mean(0), full_matrices=False).Vh[:n_directions]
    weight = call.layer.weight.detach().cpu().double()
    weight = weight - weight.mean()
    # For weights that are independent of the inputs, each term is about χ² with one degree.
    terms = (weight @ directions.T).square() / weight.square().mean()
    return n_directions > 0 and chdtrc(terms.numel(), float(terms.sum())) < MAX_ALIGNMENT_P_VALUE


def has_usual_start(layer: Weighted) -> bool:
    return weight_signs.has_exact_start(layer) or weight_signs.has_default_start(layer)


def trained_bodies(
    model: nn.Module, trained: set[nn.Module], head: Call | None
) -> dict[nn.Module, str]:
    """For each module in one, the name of a block with several trained parts and without the head.

    A checkpoint can hold a layer that pretraining never reached, such as MiniLM's pooler.
    """
    bodies = {}
    for name, block in list(model.named_modules())[:0:-1]:
        n_trained = sum(not trained.isdisjoint(child.modules()) for child in block.children())
        if n_trained > 1 and not (head and head.layer in block.modules()):
            bodies.update(dict.fromkeys(block.modules(), name))
    return bodies


def is_adapter(call: Call, kept: dict[nn.Module, str]) -> bool:
    """A zero layer whose outputs are added to those of kept or frozen layers, as in LoRA."""
    if not call.added_to or call.layer.weight.any():
        return False
    return all(
        module in kept or not any(p.requires_grad for p in module.parameters(recurse=False))
        for module in call.added_to
    )


def is_in_doubt(call: Call, trace: Trace) -> bool:
    is_small = call.layer.weight.numel() < MIN_TELLING_WEIGHTS
    return is_small and call is not trace.head and not has_usual_start(call.layer)


def is_trained_head(head: Weighted, passes: Passes, hidden: list[Weighted]) -> bool:
    """For a head whose weights alone show no training. `hidden` are the other layers."""
    if weight_signs.has_exact_start(head):
        return False
    if weight_signs.has_bias_of_first_steps(head):
        return True
    # Over hidden layers that have hardly moved, a head that trained with them has hardly moved too.
    has_hint = head.weight.grad is not None or weight_signs.shows_first_steps(head, min_log_ratio=0)
    if (
        has_hint
        and any(map(weight_signs.shows_first_steps, hidden))
        and not any(map(weight_signs.has_structure, hidden))
    ):
        return True
    is_default = weight_signs.has_default_start(head)
    if is_default and sum(layer.weight.numel() for layer in (head, *hidden)) >= MIN_MODEL_WEIGHTS:
        return False
    n_rows = max(min(HEAD_ROWS, HEAD_NUMBERS // head.weight[0].numel()), 2)
    try:
        features, logits, labels = head_outputs(passes, n_rows)
    except InputError:  # a random start may overflow
        return False
    if points_at_classes(head.weight.flatten(1).float().cpu(), features, labels):
        return True
    least = MIN_SHARE_AT_DEFAULT if is_default else MIN_SHARE
    if has_hint or weight_signs.has_moved_bias(head):
        least = MIN_SHARE_WITH_HINT
    return share_of_best_fit(logits, features, labels) > least


def points_at_classes(weight: Tensor, features: Tensor, labels: Tensor) -> bool:
    """Whether the rows of `weight` lean towards their classes' means."""
    offsets = features.new_zeros(max(len(weight), 2), features.shape[1])
    offsets = offsets.index_add_(0, labels, features - features.mean(0))[-len(weight) :]
    weight = weight - weight.mean()
    # For independent weights, this is about standard normal whatever the features are.
    z_score = (weight * offsets).sum() / (weight.square().mean().sqrt() * offsets.norm())
    return bool(z_score > MIN_Z_SCORE)


def share_of_best_fit(logits: Tensor, features: Tensor, labels: Tensor) -> float:
    """How far the loss has come, from 0 at the classes' shares to 1 at a solved head's."""
    entropy = float(torch.special.entr(labels.bincount() / len(labels)).sum())

    def loss_drop(scores: Tensor) -> float:
        # A single logit is that of class 1, beside 0 for class 0.
        return entropy - float(cross_entropy(pad(scores, (int(scores.shape[1] == 1), 0)), labels))

    if not (own := loss_drop(logits)) > MIN_TOTAL_LOSS_DROP / len(labels):
        return 0.0
    solved = solve_head(ridge.initialize, features.clone(), labels, logits.shape[1], Method())
    return own / max(loss_drop(linear(features.double(), *solved)), own)
