"""Which layers are trained, or feed trained ones, and the signs of training in their weights.

The usual initialisations draw each weight independently, or give orthogonal or constant weights,
and leave biases and norms constant or at PyTorch's default. A sign of training is a departure from
all of these that chance would hardly give. Small layers often show none.
"""

import math
from typing import Any

import torch
from scipy.special import chdtrc
from torch import Tensor, nn
from torch.nn.functional import linear, logsigmoid, pad

from sgai._utils.errors import InputError
from sgai.core.target import Target
from sgai.geometry.receptive_fields import Weighted
from sgai.methods.layerwise import LayerwiseOptions
from sgai.methods.layerwise.head import in_unit_variance, solve_head
from sgai.methods.layerwise.passes import Passes
from sgai.methods.layerwise.probes import head_outputs
from sgai.methods.layerwise.tasks import target_of
from sgai.methods.layerwise.tracing import Call, Trace
from sgai.methods.parts import ridge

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

# Only this corner of a large matrix is read.
MAX_ROWS, MAX_COLUMNS = 512, 2048
# How far past √rows + √columns the top singular value must lie, in standard deviations of a weight.
SPECTRAL_MARGIN = 3.0
MAX_CORRELATION_P_VALUE = 1e-7
MIN_LOG_LIKELIHOOD_RATIO = 6.0
# Sizes of the training steps that are tried, as shares of the uniform start's bound.
BLURS = 1e-5, 1e-4, 5e-4, 2e-3, 0.01, 0.03, 0.07, 0.15
MAX_PATTERN_VALUES = 8  # distinct ones, in a constant, an identity or a blur filter
NEGLIGIBLE_BIAS = 1e-5  # torchvision's transformers draw biases with a deviation of 1e-6
MIN_P_VALUE = 1e-4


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
        elif layer in bodies and not has_default_start(layer):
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
    trained = set(filter(shows_training, model.modules()))
    if head is not None and head not in trained and is_trained_head(head, passes, hidden):
        trained.add(head)
    # A script that draws biases in its own way draws the head's too.
    if head is None or has_usual_start(head):
        trained.update(layer for layer in hidden if has_moved_bias(layer))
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
    return has_exact_start(layer) or has_default_start(layer)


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
    if has_exact_start(head):
        return False
    if passes.task == "classification" and has_bias_of_first_steps(head):
        return True
    # Over hidden layers that have hardly moved, a head that trained with them has hardly moved too.
    has_hint = head.weight.grad is not None or shows_first_steps(head, min_log_ratio=0)
    if has_hint and any(map(shows_first_steps, hidden)) and not any(map(has_structure, hidden)):
        return True
    is_default = has_default_start(head)
    is_large = sum(layer.weight.numel() for layer in (head, *hidden)) >= MIN_MODEL_WEIGHTS
    if (is_default and is_large) or passes.task is None:
        return False
    n_rows = max(min(HEAD_ROWS, HEAD_NUMBERS // head.weight[0].numel()), 2)
    try:
        features, logits, labels = head_outputs(passes, n_rows)
    except InputError:  # a random start may overflow
        return False
    target = target_of(labels, passes.task)
    if passes.task == "classification":
        target = Target.numbered(labels, max(logits.shape[1], 2))
    elif passes.task == "regression":
        target, units = in_unit_variance(target)
        logits = units(logits.double())
    if points_at_targets(head.weight.flatten(1).float().cpu(), features, target):
        return True
    least = MIN_SHARE_AT_DEFAULT if is_default else MIN_SHARE
    if has_hint or has_moved_bias(head):
        least = MIN_SHARE_WITH_HINT
    return share_of_best_fit(logits, features, target) > least


def points_at_targets(weight: Tensor, features: Tensor, target: Target) -> bool:
    """Whether the rows of `weight` lean towards their classes' means, or where a quantity grows."""
    offsets = (target.matrix().T @ (features - features.mean(0)))[-len(weight) :]
    weight = weight - weight.mean()
    # For independent weights, this is about standard normal whatever the features are.
    z_score = (weight * offsets).sum() / (weight.square().mean().sqrt() * offsets.norm())
    return bool(z_score > MIN_Z_SCORE)


def share_of_best_fit(logits: Tensor, features: Tensor, target: Target) -> float:
    """How far the loss has come, from 0 at the best constant to 1 at a solved head's."""
    constant = target.row_losses(target.best_constant().expand(len(target), -1)).mean()

    def loss_drop(scores: Tensor) -> float:
        # A single logit is that of class 1, beside 0 for class 0.
        outputs = pad(scores.double(), (target.n_outputs - scores.shape[1], 0))
        return float(constant - target.row_losses(outputs).mean())

    if not (own := loss_drop(logits)) > MIN_TOTAL_LOSS_DROP / len(target):
        return 0.0
    solved = solve_head(
        ridge, features.clone(), target, logits.shape[1], LayerwiseOptions(refits=0)
    )
    return own / max(loss_drop(linear(features.double(), *solved)), own)


def shows_training(module: nn.Module) -> bool:
    if is_trained_norm(module) or has_structure(module):
        return True
    return isinstance(module, Weighted) and shows_first_steps(module)


def is_trained_norm(module: nn.Module) -> bool:
    own = dict(module.named_parameters(recurse=False))
    if "Norm" not in type(module).__name__ or not is_readable(own.get("weight")):
        return False
    if any(map(is_constant, own.values())):  # some recipes draw the weight around 1
        return False
    # A script may draw every parameter around 0, and a residual branch's last norm starts there.
    weight = own["weight"].detach().float()
    return bool(weight.mean() > weight.std() or getattr(module, "num_batches_tracked", 0))


def has_structure(module: nn.Module) -> bool:
    """Whether a weight matrix of any kind of module is unlike one of independent entries."""
    weights: list[Any] = [p for name, p in module.named_parameters("", False) if "weight" in name]
    if isinstance(module, Weighted):
        weights = [module.weight]  # also one that pruning or weight norm computes
    matrices = (corner(weight) for weight in weights if is_readable(weight) and weight.ndim > 1)
    return any(is_correlated(matrix) and not is_pattern(matrix) for matrix in matrices)


def shows_first_steps(layer: Weighted, min_log_ratio: float = MIN_LOG_LIKELIHOOD_RATIO) -> bool:
    """Steps too small to give structure still carry some weights over a uniform start's bound."""
    if not is_readable(layer.weight) or is_pattern(weight := corner(layer.weight)):
        return False
    bounds = uniform_bounds(layer)
    tests = [(weight, bound) for bound in bounds]
    if layer.bias is not None and not is_constant(layer.bias):
        tests.append((corner(layer.bias), bounds[0]))
    return any(log_ratio_of_blur(*test) > min_log_ratio for test in tests)


def has_moved_bias(layer: Weighted) -> bool:
    """Neither constant nor PyTorch's default. A script may also have drawn it in its own way."""
    if layer.bias is None or is_constant(layer.bias):
        return False
    weight, bias = corner(layer.weight), corner(layer.bias)
    top = float(weight.abs().max())  # √3 deviations, if the weights are uniform
    is_drawn_alike = top < 1.85 * weight.std() and fills_bound(bias, 1.01 * top)
    is_offset = bias.mean().abs() > 2 * bias.std()  # on purpose, as for a gate
    is_default = fills_bound(bias, uniform_bounds(layer)[0])
    return not (is_offset or is_default or is_drawn_alike or bias.abs().max() < NEGLIGIBLE_BIAS)


def has_bias_of_first_steps(head: Weighted) -> bool:
    """The cross-entropy's gradients add up to zero, and so does a bias that SGD moved from zero."""
    if not has_moved_bias(head):
        return False
    assert head.bias is not None
    bias = head.bias.detach().float()
    is_small = bias.abs().max() < uniform_bounds(head)[0]  # unlike the classes' centred log shares
    return bool(is_small and bias.sum().abs() < MIN_P_VALUE * bias.norm())


def has_default_start(layer: Weighted) -> bool:
    tensors = [tensor for tensor in (layer.weight, layer.bias) if tensor is not None]
    return all(fills_bound(corner(tensor), uniform_bounds(layer)[0]) for tensor in tensors)


def has_exact_start(layer: Weighted) -> bool:
    """Whether it holds values that any training step would have changed."""
    bias = layer.bias
    if bias is not None and is_constant(bias) and (len(bias) > 1 or not bias.any()):
        return True
    return is_pattern(corner(layer.weight))


def is_readable(weight: Tensor | None) -> bool:
    """Not lazy, and not quantised."""
    return weight is not None and not nn.parameter.is_lazy(weight) and weight.is_floating_point()


def corner(tensor: Tensor) -> Tensor:
    """As a float64 matrix on the CPU."""
    rows = torch.atleast_2d(tensor.detach())[:MAX_ROWS]
    return rows.flatten(1)[:, :MAX_COLUMNS].cpu().double()


def is_constant(tensor: Tensor) -> bool:
    return bool(tensor.min() == tensor.max())


def is_pattern(matrix: Tensor) -> bool:
    """Made of a few repeated values, or orthogonal."""
    most = min(MAX_PATTERN_VALUES, math.ceil(matrix.numel() / 2))
    if all(len(part.unique()) <= most for part in (matrix[0], matrix)):  # one row is quicker
        return True
    if min(matrix.shape) < 2 or max(matrix.shape) >= MAX_ROWS:  # a corner is not orthogonal
        return False
    gram = matrix @ matrix.T if len(matrix) <= matrix.shape[1] else matrix.T @ matrix
    return bool((gram - gram[0, 0] * torch.eye(len(gram))).abs().max() < 1e-3 * gram[0, 0])


def is_correlated(matrix: Tensor) -> bool:
    """Whether it has one strong direction, or many weak ones."""
    wide = (matrix if len(matrix) <= matrix.shape[1] else matrix.T) - matrix.mean()
    if len(wide) < 2 or not wide.isfinite().all():
        return False
    gram, squares = wide @ wide.T, wide.square()
    # Independent entries of variance 1 give a top singular value of about √rows + √columns.
    limit = sum(map(math.sqrt, wide.shape)) + SPECTRAL_MARGIN
    if torch.linalg.eigvalsh(gram)[-1] > limit**2 * squares.mean():
        return True
    # Under random signs, each of these ratios is about χ² with one degree of freedom.
    ratios = (gram.square() / (squares @ squares.T).clamp_min(1e-300)).triu(1)
    return bool(chdtrc(math.comb(len(wide), 2), float(ratios.sum())) < MAX_CORRELATION_P_VALUE)


def uniform_bounds(layer: Weighted) -> tuple[float, float, float]:
    """Those of PyTorch's default, Xavier's and Kaiming's initialisation."""
    n_outputs, n_inputs, *kernel = layer.weight.shape
    fan_in, fan_out = n_inputs * math.prod(kernel), n_outputs * math.prod(kernel)
    return fan_in**-0.5, math.sqrt(6 / (fan_in + fan_out)), math.sqrt(6 / fan_in)


def exceeds(values: Tensor, bound: float) -> bool:
    """By more than rounding, also to a half precision that the values once had."""
    kinds = torch.bfloat16, torch.float16
    exact = next((kind for kind in kinds if (values.to(kind) == values).all()), torch.float32)
    return bool(values.abs().max() > bound * (1 + 2 * torch.finfo(exact).eps))


def fills_bound(values: Tensor, bound: float) -> bool:
    """Whether the largest value is where a uniform draw within ±bound would put it."""
    least = bound * min(MIN_P_VALUE ** (1 / values.numel()), 0.99)
    return bool(values.abs().max() > least) and not exceeds(values, bound)


def log_ratio_of_blur(values: Tensor, bound: float) -> float:
    """The log likelihood ratio that these were uniform within ±bound, and then moved a little.

    Against it stands the best uniform, normal or truncated normal distribution of any scale.
    """
    x = values.flatten()[: 2**16].abs() / bound
    if not exceeds(values, bound) or not 1 < x.max() < 3:
        return -math.inf
    n, top, squares = len(x), float(x.max()), float(x.square().sum())
    untrained = max(
        -n * math.log(top) - math.log(n),  # the second term pays for a bound that is free
        -n / 2 * (math.log(math.pi / 2 * squares / n) + 1),
        -n * math.log(top / 2 * math.sqrt(math.pi / 2) * math.erf(2**0.5)) - 2 * squares / top**2,
    )
    # The density of |uniform + logistic noise| is sigmoid((1 − x) / s) − sigmoid((−1 − x) / s).
    moved = max(
        float((logsigmoid((1 - x) / s) + logsigmoid((1 + x) / s)).sum())
        + n * math.log1p(-math.exp(-2 / s))
        for s in BLURS
    )
    return moved - untrained
