"""Tells from a module's own weights whether training has changed them.

The usual initialisations draw each weight independently, or give orthogonal or constant weights,
and leave biases and norms constant or at PyTorch's default. A sign of training is a departure from
all of these that chance would hardly give. Small layers often show none.
"""

import math
from typing import Any

import torch
from scipy.special import chdtrc
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from sgai.geometry.receptive_fields import Weighted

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
