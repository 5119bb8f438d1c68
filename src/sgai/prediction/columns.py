"""What the output holds for each row, as a class or as a quantity, and the scores on any labels."""

import math
from collections import Counter
from pathlib import Path
from statistics import mean
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from sgai._utils.errors import InputError
from sgai.core.quantity import QuantityHead, quantity_head
from sgai.data.labels import as_classes, placeholders
from sgai.data.tables.columns import spans_of
from sgai.data.tables.table import unnamed
from sgai.storage.model_file import SavedNetwork

DIGITS = 7  # of float32


class Columns(Protocol):
    names: list[str]  # "prediction" comes first

    def cells(self, scores: Tensor) -> list[list[Any]]: ...

    def count(self, cells: list[list[Any]], labels: Any) -> None:
        """Of the rows that have both a prediction and a label."""

    def summary(self, source: Path) -> list[str]: ...


def columns_for(model: SavedNetwork, interval: float | None, threshold: float | None) -> Columns:
    if threshold is not None and len(model.class_names) != 2:
        predicts = f"{len(model.class_names):,}" if model.class_names else "a number"
        raise InputError(f"threshold needs a model of two classes; this one predicts {predicts}")
    if head := quantity_head(model):
        return QuantityColumns(head, interval)
    if interval is not None:
        raise InputError("interval needs a model that predicts a number; this one predicts classes")
    return ClassColumns(model, threshold)


class Reasons:
    """Names the columns that move each row's score most, with their contributions."""

    def __init__(self, model: SavedNetwork, count: int) -> None:
        self.predictor = model._predictor()
        self.predictor.background()  # so that a model with none is refused at once
        numbered = map(unnamed, range(math.prod(model.input_shape)))
        self.columns = list(spans_of(model.preprocessing) or numbered)
        self.count = min(count, len(self.columns))
        self.names = [f"{k}_{i + 1}" for i in range(self.count) for k in ("reason", "contribution")]

    def cells(self, features: Tensor) -> list[list[Any]]:
        values = self.predictor.contributions(features)[1]
        places = values.abs().argsort(descending=True, stable=True)[:, : self.count]
        return [
            [cell for j in own for cell in (self.columns[j], float(f"{row[j]:.{DIGITS}g}") + 0)]
            for own, row in zip(places.tolist(), values.tolist(), strict=True)
        ]


class ClassColumns:
    def __init__(self, model: SavedNetwork, threshold: float | None) -> None:
        self.class_names, self.threshold = model.class_names, threshold
        self.positive, self.n_flagged = model.positive_class, 0
        self.names = ["prediction", *(f"p_{name}" for name in model.class_names)]
        self.pairs: Counter[tuple[str, str]] = Counter()  # (label, prediction)
        self.labelled: Counter[str] = Counter()
        self.correct: Counter[str] = Counter()

    def cells(self, scores: Tensor) -> list[list[Any]]:
        classes, all_probabilities = scores.argmax(1), scores.softmax(1)
        if self.threshold is not None:
            is_flagged = all_probabilities[:, self.positive] >= self.threshold
            classes = torch.where(is_flagged, self.positive, 1 - self.positive)
            self.n_flagged += int(is_flagged.sum())
        pairs = zip(classes.tolist(), all_probabilities.numpy().round(DIGITS).tolist(), strict=True)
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
        lines = [] if self.threshold is None else [self.threshold_line(classes, hidden)]
        if not self.labelled:
            return lines
        balanced = mean(self.correct[name] / count for name, count in self.labelled.items())
        lines += [
            f"accuracy {self.accuracy:.2%} ({self.correct.total():,} of {self.labelled.total():,} "
            f"labelled rows), balanced {balanced:.2%}"
        ]
        if unknown := self.labelled.keys() - set(self.class_names):
            lines.append(f"labels unknown to the model, such as {min(unknown)!r}, count as wrong")
        return lines

    def threshold_line(self, labels: list[str], hidden: set[str]) -> str:
        name = self.class_names[self.positive]
        text = f"{self.n_flagged:,} are {name!r}, with a probability of {self.threshold:g} or more"
        pairs = zip(labels, self.pairs.items(), strict=True)
        flagged = sum(n for label, ((_, own), n) in pairs if own == name and label not in hidden)
        if flagged and (rows := self.labelled[name]):
            hits = self.correct[name]
            text += f": precision {hits / flagged:.1%}, recall {hits / rows:.1%}"
        return text

    @property
    def accuracy(self) -> float:
        return self.correct.total() / self.labelled.total()


class QuantityColumns:
    def __init__(self, head: QuantityHead, coverage: float | None) -> None:
        self.head = head
        self.coverage = coverage
        self.names = ["prediction", *(["lower", "upper"] if coverage else [])]
        self.decimals = DIGITS - math.floor(math.log10(head.scale))
        # The sums of 1, |error|, error², y, y² and being covered, in `head`'s standard units.
        self.totals = np.zeros(6)
        if coverage:
            head.error_range(coverage)  # so that it warns only once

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
