"""How much each training row counts: its sample weight times its class's weight."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from sgai._utils.checks import checked
from sgai._utils.errors import InputError
from sgai._utils.matrices import finite_array
from sgai.options.method import CLASS_WEIGHT


def row_weights(
    labels: Tensor, classes: Sequence[Any], class_weight: Any = None, sample_weight: Any = None
) -> Tensor | None:
    """(n,) float64 weights of mean 1 on the CPU, or None if all are equal.

    `labels` index `classes`. "balanced" gives each class the same total, and a mapping takes a
    class to its factor, which is 1 by default.

    >>> row_weights(torch.tensor([0, 0, 1]), ["a", "b"], "balanced").tolist()
    [0.75, 0.75, 1.5]
    """
    class_weight = checked("class_weight", class_weight, CLASS_WEIGHT)
    if class_weight is None and sample_weight is None:
        return None
    labels, weights = labels.cpu(), torch.ones(len(labels), dtype=torch.float64)
    if sample_weight is not None:
        weights = torch.from_numpy(finite_array("sample_weight", sample_weight, len(labels)))
        if (weights < 0).any():
            raise InputError(f"sample_weight must not be negative; got {float(weights.min()):g}")
    if class_weight == "balanced":
        totals = labels.bincount(weights)
        weights = weights / totals.where(totals > 0, 1)[labels]
    elif class_weight is not None:
        weights = weights * class_factors(classes, class_weight)[labels]
    if not weights.any():
        raise InputError("every row has a weight of zero: check sample_weight and class_weight")
    return normalised(weights)


def normalised(weights: Tensor) -> Tensor | None:
    return None if (weights == weights[0]).all() else weights / weights.mean()


def class_factors(classes: Sequence[Any], class_weight: Mapping[Any, float]) -> Tensor:
    # A fold may lack a class, so a spare key is an error only if it could be a misspelling.
    unknown = [name for name in class_weight if name not in classes]
    if unknown and any(name not in class_weight for name in classes):
        raise InputError(f"class_weight names {unknown[0]!r}, which is not a class of the labels")
    return torch.tensor([class_weight.get(name, 1.0) for name in classes], dtype=torch.float64)


def log_factors(classes: Sequence[Any], class_weight: Any) -> Tensor:
    """(n_classes,) offsets for logits that have no prior, and so are balanced already."""
    return class_factors(classes, class_weight if isinstance(class_weight, Mapping) else {}).log()


def class_weights(labels: Tensor, n_classes: int, class_weight: Any) -> Tensor | None:
    """(n_classes,) the float32 weight of each class's rows, for a loss. None if all are equal."""
    weights = row_weights(labels, range(n_classes), class_weight)
    if weights is None:
        return None
    return weights.new_zeros(n_classes).index_put_((labels.cpu(),), weights).float()


def within_groups(weights: Tensor | None, groups: Sequence[Tensor]) -> Tensor | None:
    """Weights of mean 1 in each of these disjoint groups, or None if they are all 1."""
    if weights is None or all(weights[rows].min() == weights[rows].max() for rows in groups):
        return None
    relative = weights.clone()
    for rows in groups:
        relative[rows] /= weights[rows].mean()
    return relative
