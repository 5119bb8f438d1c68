"""What a network should predict, its loss, and how much each training row counts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from sgai._utils.checks import checked
from sgai._utils.errors import InputError
from sgai._utils.matrices import finite_array
from sgai.core.options import CLASS_WEIGHT
from sgai.core.products import dot
from sgai.core.splitter import INDEPENDENT, Grouping, Splitter

MIN_LOG_PROB = -30  # smaller probabilities would be denormal numbers, which are slow


@dataclass(frozen=True, eq=False)
class Target:
    """The class of each of n rows. All that depends on the task is here.

    The other tasks are its subclasses in vector_targets.py.
    """

    task: ClassVar[str] = "classification"

    values: Tensor  # (n,) on the CPU, indexing `classes`
    classes: Sequence[Any]
    smoothing: float = 0.0  # the share of each row's label that is spread over all classes
    grouping: Grouping = field(default=INDEPENDENT, kw_only=True)

    @classmethod
    def of(cls, y: Any, n_rows: int) -> "Target":
        """From a user's labels of any sortable type. The classes are in sorted order."""
        labels = y.cpu().numpy() if isinstance(y, Tensor) else np.asarray(y)
        if labels.shape != (n_rows,):
            raise InputError(
                f"expected one label for each of {n_rows} rows; got shape {labels.shape}"
            )
        if (
            labels.dtype.kind == "f"
            and not (np.isfinite(labels) & (labels == labels.round())).all()
        ):
            raise InputError("the labels must name classes; got NaN or continuous values")
        try:
            classes, indices = np.unique(labels, return_inverse=True)
        except TypeError as error:
            raise InputError("the labels mix types, or some are missing") from error
        return cls(torch.from_numpy(indices), classes.tolist())

    @classmethod
    def numbered(cls, labels: Tensor, n_classes: int | None = None) -> "Target":
        """From class numbers. By default the classes go from 0 to the greatest."""
        return cls(labels.cpu(), range(n_classes or int(labels.max()) + 1))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Tensor | slice) -> "Target":
        return replace(self, values=self.values[rows], grouping=self.grouping[rows])

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    @property
    def strata(self) -> Tensor:
        """(n,) what the geometry treats as classes, and what a split keeps in proportion."""
        return self.values

    @property
    def effective_rows(self) -> float:
        """A group tells more than one row does, and less than all its rows would if independent."""
        groups = self.grouping.groups
        return len(self) if groups is None else len(self) ** 0.25 * len(groups.unique()) ** 0.75

    def splitter(self) -> Splitter:
        return self.grouping.splitter(self.strata, self.task == "classification")

    def smoothed(self) -> "Target":
        """As in Platt scaling. Without it, the best gain is infinite if every row is right."""
        return replace(self, smoothing=1 / (self.effective_rows + 2))

    def matrix(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """(n, outputs) what ridge fits: the one-hot labels."""
        rest = self.smoothing / self.n_outputs
        columns = torch.full((self.n_outputs, len(self)), rest, dtype=dtype)
        return columns.scatter_(0, self.values[None], 1 - self.smoothing + rest).T

    def times(self, scores: Tensor) -> Tensor:
        """(..., n) each row of `matrix` times that of the (..., n, outputs) scores."""
        own = scores.gather(-1, self.values.expand(scores.shape[:-1])[..., None])[..., 0]
        return own.lerp(scores.mean(-1), self.smoothing) if self.smoothing else own

    def predictions(self, outputs: Tensor) -> Tensor:
        """What (..., n, outputs) logits predict for `matrix`: the probabilities."""
        return (outputs - outputs.amax(-1, keepdim=True)).clamp_min_(MIN_LOG_PROB).softmax(-1)

    def curvatures(self, predictions: Tensor) -> Tensor:
        """The loss's second derivative in each output, where it makes these `predictions`."""
        return predictions * (1 - predictions)

    def row_losses(self, outputs: Tensor) -> Tensor:
        """(..., n) log losses. Their gradient is `predictions` minus `matrix`."""
        return -self.times(outputs.log_softmax(-1))

    def best_constant(self) -> Tensor:
        """(outputs,) the outputs of least loss that ignore the features."""
        return self.matrix(torch.float64).mean(0).log().clamp_min(MIN_LOG_PROB)

    def loss(self, weights: Tensor) -> "Loss":
        """The weighted sum of `row_losses`, in the form that a solver needs."""
        return CrossEntropy(self, weights)

    def weights(self, class_weight: Any = None, sample_weight: Any = None) -> Tensor | None:
        """(n,) float64 weights of mean 1, or None if all are equal.

        "balanced" gives each class the same total, and a mapping takes a class to its factor,
        which is 1 by default.

        >>> Target.of(["a", "a", "b"], 3).weights("balanced").tolist()
        [0.75, 0.75, 1.5]
        """
        class_weight = checked("class_weight", class_weight, CLASS_WEIGHT)
        if class_weight is None and sample_weight is None:
            return None
        weights = torch.ones(len(self), dtype=torch.float64)
        if sample_weight is not None:
            weights = torch.from_numpy(finite_array("sample_weight", sample_weight, len(self)))
            if (weights < 0).any():
                raise InputError(
                    f"sample_weight must not be negative; got {float(weights.min()):g}"
                )
        if class_weight == "balanced":
            totals = self.values.bincount(weights)
            weights = weights / totals.where(totals > 0, 1)[self.values]
        elif class_weight is not None:
            weights = weights * class_factors(self.classes, class_weight)[self.values]
        if not weights.any():
            raise InputError("every row has a weight of zero: check sample_weight and class_weight")
        return normalised(weights)

    def class_weights(self, class_weight: Any) -> Tensor | None:
        """(classes,) the float32 weight of each class's rows, for a loss. None if all are equal."""
        if (weights := self.weights(class_weight)) is None:
            return None
        return weights.new_zeros(self.n_outputs).index_put_((self.values,), weights).float()


class Point(NamedTuple):
    """The loss near (L, K, n) scores."""

    value: Tensor  # (L, 1, 1)
    gradient: Tensor  # (L, K, n)
    curvature: Callable[[Tensor], Tensor]  # (L, 1, 1), along an (L, K, n) change of the scores


class Loss(Protocol):
    weights: Tensor  # (n,) of the rows
    offset: Tensor  # (K, 1) the best scores that ignore the features

    def __call__(self, scores: Tensor) -> Point: ...

    def row_curvatures(self, scores: Tensor) -> Tensor:
        """(n,) at (K, n) scores, for a preconditioner."""
        return self.weights


class CrossEntropy(Loss):
    def __init__(self, target: Target, weights: Tensor) -> None:
        self.weights, self.targets = weights, target.matrix(weights.dtype).T.mul_(weights)
        totals = self.targets.sum(1, keepdim=True) + weights.min() / 2
        self.offset = (totals / totals.sum()).log()

    def __call__(self, scores: Tensor) -> Point:
        log_probs = scores.log_softmax(1)
        value = -dot(log_probs, self.targets)
        probs = log_probs.clamp_min_(MIN_LOG_PROB).exp_()

        def curvature(change: Tensor) -> Tensor:
            products = probs * change
            variances = (products * change).sum(1) - products.sum(1).square()
            return (variances.clamp_min(0) @ self.weights)[:, None, None]

        return Point(value, torch.addcmul(-self.targets, probs, self.weights), curvature)

    def row_curvatures(self, scores: Tensor) -> Tensor:
        spreads = 1 - scores.softmax(0).square().sum(0)
        return self.weights * spreads.clamp_min(1e-6) / (len(scores) - 1)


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


def within_groups(weights: Tensor | None, groups: Sequence[Tensor]) -> Tensor | None:
    """Weights of mean 1 in each of these disjoint groups, or None if they are all 1."""
    if weights is None or all(weights[rows].min() == weights[rows].max() for rows in groups):
        return None
    relative = weights.clone()
    for rows in groups:
        relative[rows] /= weights[rows].mean()
    return relative
