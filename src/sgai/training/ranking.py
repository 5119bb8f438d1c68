"""How well probabilities rank a class's rows above the others, whatever the threshold."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
CURVE_POINTS = 200


class Curve(NamedTuple):
    """The rows at or above each distinct probability, the greatest first, in float64."""

    hits: Tensor  # those of the class
    false_alarms: Tensor

    @classmethod
    def of(cls, probabilities: Tensor, is_member: Tensor) -> "Curve":
        _, places = (-probabilities).unique(return_inverse=True)
        return cls(
            *(places.bincount(flags.double()).cumsum(0) for flags in (is_member, ~is_member))
        )

    @property
    def roc_auc(self) -> float:
        hits, false_alarms = (pad(counts, (1, 0)) / counts[-1] for counts in self)
        return float(torch.trapezoid(hits, false_alarms))

    @property
    def average_precision(self) -> float:
        precisions = self.hits / (self.hits + self.false_alarms)
        return float(pad(self.hits, (1, 0)).diff() @ precisions / self.hits[-1])

    def points(self) -> list[list[int]]:
        """At most `CURVE_POINTS` pairs, evenly spaced along the ROC curve."""
        lengths = self.hits / self.hits[-1] + self.false_alarms / self.false_alarms[-1]
        places = torch.searchsorted(lengths, torch.linspace(0, 2, CURVE_POINTS).double()).unique()
        return torch.stack(self, 1)[places].long().tolist()


def curves(probabilities: Tensor, labels: Tensor, positive: int) -> list[Curve]:
    """For the `positive` one of two classes, or for each of more. Some rows must be of others."""
    classes = [positive] if probabilities.shape[1] == 2 else range(probabilities.shape[1])
    members = ((k, labels == k) for k in classes)
    return [Curve.of(probabilities[:, k], own) for k, own in members if own.any() and not own.all()]


def ranking_scores(probabilities: Tensor, labels: Tensor, positive: int) -> dict[str, Any]:
    """For result.json: means over the `curves`, or None."""
    found = curves(probabilities, labels, positive)
    return {
        f"test_{name}": sum(getattr(c, name) for c in found) / len(found) if found else None
        for name in ("roc_auc", "average_precision")
    }


def decisions(probabilities: Tensor, labels: Tensor, positive: int) -> dict[str, Any] | None:
    """For diagnostics.json. None unless the rows are of two classes, out of two."""
    if probabilities.shape[1] != 2 or not (found := curves(probabilities, labels, positive)):
        return None
    is_member, own = labels == positive, probabilities[:, positive]
    counts = [[int((own[rows] >= t).sum()) for rows in (is_member, ~is_member)] for t in THRESHOLDS]
    return {
        "positive": positive,
        "curve": found[0].points(),
        "thresholds": [[t, *pair] for t, pair in zip(THRESHOLDS, counts, strict=True)],
    }
