"""The full set of scores for a finished network. All come from sums over chunks of rows."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from sgai.core.networks import fixed_form
from sgai.core.quantity import quantity_head
from sgai.core.ranks import ALONE, Ranks
from sgai.core.source import in_chunks
from sgai.data.dataset import Rows
from sgai.training.regression_scores import Errors

CALIBRATION_BINS = 15
RELIABILITY_BINS = 10  # fewer, so that each point of a plot rests on more rows
MAX_RANKED_CLASSES = 20  # with more, no ROC AUC is computed
MAX_SHOWN_CLASSES = 200  # the mean activations are kept for only the first ones


@dataclass(frozen=True)
class Scores:
    accuracy: float
    balanced_accuracy: float
    nll: float
    calibration_error: float
    confusion: dict[tuple[int, int], int]  # rows by (true class, predicted class), without zeros
    reliability: Tensor  # (bins, 3): the rows, their events, and the sum of their probabilities
    activations: Tensor  # (true class, H) means; NaN for a class with no rows. H is 0 if deep
    labels: Tensor  # (n,)
    probabilities: Tensor  # (n, classes), or (n, 0) if the classes are many

    def curves(self) -> dict[str, float]:
        """As training logs them."""
        return {"loss": self.nll, "accuracy": self.accuracy}


def evaluate(network: nn.Sequential, rows: Rows, ranks: Ranks = ALONE) -> Scores | Errors:
    """Works on the network's device, wherever the rows lie. Each rank scores its share."""
    if head := quantity_head(network):
        return Errors.of(network, head, rows, ranks)
    fixed, source, labels = fixed_form(network), rows.own_source, rows.labels.cpu()
    activations, logits = fixed.activations_and_logits(source.take(torch.arange(1)))
    totals = Totals(len(rows), logits.shape[1], activations)
    for chunk in in_chunks(ranks.share(torch.arange(len(rows)))):
        totals.add(*fixed.activations_and_logits(source.take(chunk)), labels[chunk], chunk)
    ranks.reduce(*vars(totals).values())
    return totals.scores(labels, logits.shape[1])


def scores_of(logits: Tensor, labels: Tensor) -> Scores:
    totals = Totals(len(logits), logits.shape[1], activations := logits[:, :0])
    totals.add(activations, logits, labels, torch.arange(len(labels)))
    return totals.scores(labels, logits.shape[1])


def count_cells(labels: Tensor, predicted: Tensor, n_classes: int) -> dict[tuple[int, int], int]:
    """The confusion matrix without its zeros, of which thousands of classes have millions."""
    cells, counts = (labels * n_classes + predicted).unique(return_counts=True)
    pairs = (divmod(cell, n_classes) for cell in cells.tolist())
    return dict(zip(pairs, counts.tolist(), strict=True))


class Totals:
    def __init__(self, n_rows: int, n_classes: int, activations: Tensor) -> None:
        shown = min(n_classes, MAX_SHOWN_CLASSES)
        self.predicted = torch.zeros(n_rows, dtype=torch.long)  # 0 in other ranks' rows
        n_kept = n_classes if n_classes <= MAX_RANKED_CLASSES else 0
        self.probabilities = torch.zeros(n_rows, n_kept, dtype=torch.float64)
        self.loss = torch.zeros([], dtype=torch.float64)
        # Confidence less hits, in each bin. As in torchmetrics, a confidence of 1 has its own.
        self.overconfidence = torch.zeros(CALIBRATION_BINS + 1, dtype=torch.float64)
        self.reliability = torch.zeros(RELIABILITY_BINS, 3, dtype=torch.float64)
        self.activations = activations.new_zeros(shown, activations.shape[1])

    def add(self, activations: Tensor, logits: Tensor, labels: Tensor, places: Tensor) -> None:
        logits = logits.cpu().double()
        probabilities, predicted = logits.softmax(1), logits.argmax(1)
        confidence, is_hit = probabilities.amax(1), predicted == labels
        self.predicted[places] = predicted
        self.probabilities[places] = probabilities[:, : self.probabilities.shape[1]]
        self.loss += cross_entropy(logits, labels, reduction="sum")
        bins = (confidence.float().nan_to_num() * CALIBRATION_BINS).long()
        self.overconfidence.index_add_(0, bins, confidence - is_hit.double())
        if logits.shape[1] == 2:
            self.add_reliability(probabilities[:, 1], labels == 1)
        else:
            self.add_reliability(confidence, is_hit)
        members = torch.arange(len(self.activations))[:, None] == labels
        self.activations += members.to(activations) @ activations

    def scores(self, labels: Tensor, n_classes: int) -> Scores:
        hits = labels[self.predicted == labels].bincount(minlength=n_classes)
        counts = labels.bincount(minlength=n_classes).double()
        return Scores(
            accuracy=int(hits.sum()) / len(labels),
            # A class with no rows here has a recall of NaN, and is left out of the mean.
            balanced_accuracy=float((hits / counts).nanmean()),
            nll=float(self.loss) / len(labels),
            calibration_error=float(self.overconfidence.abs().sum()) / len(labels),
            confusion=count_cells(labels, self.predicted, n_classes),
            reliability=self.reliability,
            activations=self.activations.cpu() / counts[:MAX_SHOWN_CLASSES, None].float(),
            labels=labels,
            probabilities=self.probabilities,
        )

    def add_reliability(self, probability: Tensor, is_event: Tensor) -> None:
        """A bin includes its upper edge, as in scikit-learn's calibration_curve."""
        bins = (probability.nan_to_num() * RELIABILITY_BINS).ceil().long().clamp_min(1) - 1
        terms = torch.ones_like(probability), is_event.double(), probability
        self.reliability.index_add_(0, bins, torch.stack(terms, 1))
