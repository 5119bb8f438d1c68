"""What the output holds for each row, as a class or as a quantity, and the scores on any labels."""

import math
from collections import Counter
from pathlib import Path
from statistics import mean
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from sgai._utils.errors import InputError
from sgai.core.networks import FixedModule, fixed_form
from sgai.core.quantity import QuantityHead, quantity_head
from sgai.data.labels import as_classes, placeholders
from sgai.storage.model_file import SavedNetwork

DIGITS = 7  # of float32


class Columns(Protocol):
    names: list[str]  # "prediction" comes first

    def scores(self, features: Tensor) -> Tensor:
        """Computed exactly as for a job's test score."""

    def cells(self, scores: Tensor) -> list[list[Any]]: ...

    def count(self, cells: list[list[Any]], labels: Any) -> None:
        """Of the rows that have both a prediction and a label."""

    def summary(self, source: Path) -> list[str]: ...


def columns_for(model: SavedNetwork, interval: float | None) -> Columns:
    if head := quantity_head(model):
        return QuantityColumns(model, head, interval)
    if interval is not None:
        raise InputError("interval needs a model that predicts a number; this one predicts classes")
    return ClassColumns(model)


class ClassColumns:
    def __init__(self, model: SavedNetwork) -> None:
        self.class_names, self.network = model.class_names, fixed_form(model)
        self.names = ["prediction", *(f"p_{name}" for name in model.class_names)]
        self.pairs: Counter[tuple[str, str]] = Counter()  # (label, prediction)
        self.labelled: Counter[str] = Counter()
        self.correct: Counter[str] = Counter()

    def scores(self, features: Tensor) -> Tensor:
        return self.network(features).double()

    def cells(self, scores: Tensor) -> list[list[Any]]:
        pairs = zip(
            scores.argmax(1).tolist(), scores.softmax(1).numpy().round(DIGITS).tolist(), strict=True
        )
        return [[self.class_names[k], *probabilities] for k, probabilities in pairs]

    def count(self, cells: list[list[Any]], labels: list[str]) -> None:
        self.pairs.update(
            (label, row[0]) for label, row in zip(labels, cells, strict=True) if label
        )

    def summary(self, source: Path) -> list[str]:
        """Only all labels together show whether their spellings pair off with the classes."""
        classes = as_classes([label for label, _ in self.pairs], self.class_names, source)
        hidden = placeholders(classes, self.class_names)
        for name, ((_, predicted), count) in zip(classes, self.pairs.items(), strict=True):
            if name not in hidden:
                self.labelled[name] += count
                self.correct[name] += count * (name == predicted)
        if not self.labelled:
            return []
        balanced = mean(self.correct[name] / count for name, count in self.labelled.items())
        lines = [
            f"accuracy {self.accuracy:.2%} ({self.correct.total():,} of {self.labelled.total():,} "
            f"labelled rows), balanced {balanced:.2%}"
        ]
        if unknown := self.labelled.keys() - set(self.class_names):
            lines.append(f"labels unknown to the model, such as {min(unknown)!r}, count as wrong")
        return lines

    @property
    def accuracy(self) -> float:
        return self.correct.total() / self.labelled.total()


class QuantityColumns:
    def __init__(self, model: SavedNetwork, head: QuantityHead, coverage: float | None) -> None:
        self.network = FixedModule(model, without_last=True)
        self.head = head
        self.coverage = coverage
        self.names = ["prediction", *(["lower", "upper"] if coverage else [])]
        self.decimals = DIGITS - math.floor(math.log10(head.scale))
        # The sums of 1, |error|, error², y, y² and being covered, in `head`'s standard units.
        self.totals = np.zeros(6)
        if coverage:
            head.error_range(coverage)  # so that it warns only once

    def scores(self, features: Tensor) -> Tensor:
        return self.network(features)

    def cells(self, scores: Tensor) -> list[list[Any]]:
        parts = [self.head(scores)]
        if self.coverage:
            parts.append(self.head.interval(scores, self.coverage, warns=False))
        return [[round(value, self.decimals) for value in row] for row in np.hstack(parts).tolist()]

    def count(self, cells: list[list[Any]], labels: np.ndarray) -> None:
        is_known = np.isfinite(labels) & np.array([row[0] != "" for row in cells])
        true, values = labels[is_known], np.array(cells, object)[is_known].astype(float)
        errors = (values[:, 0] - true) / self.head.scale
        y = (true - self.head.shift) / self.head.scale
        is_covered = (values.min(1) <= true) & (true <= values.max(1))
        self.totals += np.sum([y**0, abs(errors), errors**2, y, y**2, is_covered], 1)

    def summary(self, source: Path) -> list[str]:
        if not (n := self.totals[0]):
            return []
        mae, squares, mean_y, mean_square, covered = self.totals[1:] / n
        text = f"RMSE {squares**0.5 * self.head.scale:,.7g}, MAE {mae * self.head.scale:,.7g}"
        if (variance := mean_square - mean_y**2) > 1e-12:
            text += f", R² {1 - squares / variance:.4f}"
        lines = [f"{text} ({int(n):,} labelled rows)"]
        return lines + [f"{covered:.1%} lie within their intervals"] * bool(self.coverage)
