"""The scores of a finished network that predicts a quantity."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sgai.core.networks import FixedModule
from sgai.core.quantity import QuantityHead
from sgai.core.ranks import Ranks
from sgai.core.source import in_chunks
from sgai.core.splitter import sample
from sgai.data.dataset import Rows

COVERAGE = 0.9  # of the intervals that a job checks
MAX_DRAWN_ROWS = 2000


@dataclass(frozen=True)
class Errors:
    """All are in float64 on the CPU, and in the target's units."""

    true: Tensor  # (n,)
    predicted: Tensor  # (n,)
    intervals: Tensor  # (n, 2)
    scale: float  # the target's standard deviation in training

    @classmethod
    def of(cls, network: nn.Sequential, head: QuantityHead, rows: Rows, ranks: Ranks) -> "Errors":
        fixed, scores = FixedModule(network, without_last=True), torch.zeros(len(rows), 3)
        for chunk in in_chunks(ranks.share(torch.arange(len(rows)))):
            scores[chunk] = fixed(rows.own_source.take(chunk)).cpu()
        ranks.reduce(scores)
        return cls.of_scores(head, scores, rows.labels.cpu())

    @classmethod
    def of_scores(cls, head: QuantityHead, scores: Tensor, true: Tensor) -> "Errors":
        intervals = head.interval(scores, COVERAGE, warns=False)
        return cls(true, head(scores)[:, 0], intervals, head.scale)

    def curves(self) -> dict[str, float]:
        """As training logs them."""
        rmse = measures(self.true, self.predicted)["rmse"]
        return {"loss": (rmse / self.scale) ** 2, "rmse": rmse}

    def sample(self) -> dict[str, list[float]]:
        """Rows for the figures."""
        rows = sample(torch.arange(len(self.true)), MAX_DRAWN_ROWS, seed=0)
        columns = self.true, self.predicted, *self.intervals.T
        names = "true", "predicted", "lower", "upper"
        return {name: column[rows].tolist() for name, column in zip(names, columns, strict=True)}

    def fields(self, train_mean: float) -> dict[str, Any]:
        """For result.json. The baseline always predicts the training rows' mean."""
        low, high = self.intervals.T
        baseline = measures(self.true, torch.full_like(self.true, train_mean))
        return {
            **{f"test_{k}": value for k, value in measures(self.true, self.predicted).items()},
            **{f"baseline_{k}": value for k, value in baseline.items()},
            "test_coverage": float(((low <= self.true) & (self.true <= high)).double().mean()),
            "test_interval_width": float((high - low).mean()),
        }


def measures(true: Tensor, predicted: Tensor) -> dict[str, Any]:
    """R² is None if all true values are equal."""
    errors, variance = predicted - true, float(true.var(correction=0))
    squares = float(errors.square().mean())
    r2 = 1 - squares / variance if true.min() < true.max() else None
    return {"rmse": squares**0.5, "mae": float(errors.abs().mean()), "r2": r2}
