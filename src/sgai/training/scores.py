"""The full set of scores for a finished network. All come from sums over chunks of rows."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from sgai._utils.ranks import ALONE, Ranks
from sgai.data.dataset import Rows
from sgai.geometry.source import in_chunks
from sgai.models.inference import fixed_form

CALIBRATION_BINS = 15
CHUNK_ROWS = 1024
MAX_SHOWN_CLASSES = 200  # the tables for pictures hold only the first ones


@dataclass(frozen=True)
class Scores:
    accuracy: float
    balanced_accuracy: float
    nll: float
    calibration_error: float
    confusion: Tensor  # (true class, predicted class) counts
    activations: Tensor  # (true class, H) means; NaN for a class with no rows. H is 0 if deep


def evaluate(network: nn.Sequential, rows: Rows, ranks: Ranks = ALONE) -> Scores:
    """Works on the network's device, wherever the rows lie. Each rank scores its share."""
    fixed, source, labels = fixed_form(network), rows.own_source, rows.labels.cpu()
    activations, logits = fixed.activations_and_logits(source.take(torch.arange(1)))
    totals = Totals(logits.shape[1], activations)
    for chunk in in_chunks(ranks.share(torch.arange(len(rows))), CHUNK_ROWS):
        totals.add(*fixed.activations_and_logits(source.take(chunk)), labels[chunk])
    ranks.reduce(*vars(totals).values())

    counts = labels.bincount(minlength=logits.shape[1]).double()
    return Scores(
        accuracy=int(totals.hits.sum()) / len(rows),
        # A class with no rows here has a recall of NaN, and is left out of the mean.
        balanced_accuracy=float((totals.hits / counts).nanmean()),
        nll=float(totals.loss) / len(rows),
        calibration_error=float(totals.overconfidence.abs().sum()) / len(rows),
        confusion=totals.confusion,
        activations=totals.activations.cpu() / counts[:MAX_SHOWN_CLASSES, None].float(),
    )


class Totals:
    def __init__(self, n_classes: int, activations: Tensor) -> None:
        shown = min(n_classes, MAX_SHOWN_CLASSES)
        self.hits = torch.zeros(n_classes, dtype=torch.long)
        self.loss = torch.zeros([], dtype=torch.float64)
        # Confidence less hits, in each bin. As in torchmetrics, a confidence of 1 has its own.
        self.overconfidence = torch.zeros(CALIBRATION_BINS + 1, dtype=torch.float64)
        self.confusion = torch.zeros(shown, n_classes, dtype=torch.long)
        self.activations = activations.new_zeros(shown, activations.shape[1])

    def add(self, activations: Tensor, logits: Tensor, labels: Tensor) -> None:
        logits = logits.cpu().double()
        confidence, predicted = logits.softmax(1).amax(1), logits.argmax(1)
        is_hit, is_shown = predicted == labels, labels < MAX_SHOWN_CLASSES
        self.hits.index_add_(0, labels, is_hit.long())
        self.loss += cross_entropy(logits, labels, reduction="sum")
        bins = (confidence.float().nan_to_num() * CALIBRATION_BINS).long()
        self.overconfidence.index_add_(0, bins, confidence - is_hit.double())
        cells = labels[is_shown], predicted[is_shown]
        self.confusion.index_put_(cells, torch.tensor(1), accumulate=True)
        members = torch.arange(len(self.activations))[:, None] == labels
        self.activations += members.to(activations) @ activations
