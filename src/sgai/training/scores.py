"""The full set of scores for a finished network."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot
from torchmetrics.functional.classification import (
    multiclass_calibration_error,
    multiclass_confusion_matrix,
)

from sgai.data.dataset import Rows
from sgai.geometry.products import full_precision
from sgai.models.inference import fixed_form

CALIBRATION_BINS = 15
CHUNK_ROWS = 1024


@dataclass(frozen=True)
class Scores:
    accuracy: float
    balanced_accuracy: float
    nll: float
    calibration_error: float
    confusion: Tensor  # (true class, predicted class) counts
    activations: Tensor  # (true class, H) means; NaN for a class with no rows. H is 0 if deep


def evaluate(network: nn.Sequential, rows: Rows) -> Scores:
    """Works on the network's device, wherever the rows lie."""
    fixed, chunks, sums = fixed_form(network), [], torch.zeros([])
    with full_precision(fixed.device):
        for start in range(0, len(rows), CHUNK_ROWS):
            chunk = rows.take(slice(start, start + CHUNK_ROWS))
            activations, logits = fixed.activations_and_logits(chunk.features)
            n_classes = logits.shape[1]
            sums = sums + one_hot(chunk.labels, n_classes).T.to(activations) @ activations
            chunks.append(logits)

    logits, labels = torch.cat(chunks).cpu().double(), rows.labels.cpu()
    predicted = logits.argmax(1)
    confusion = multiclass_confusion_matrix(predicted, labels, n_classes)
    # A class with no rows here has a recall of NaN, and is left out of the mean.
    recalls = confusion.diagonal().double() / confusion.sum(1)
    # Softmax first, as torchmetrics would mistake logits within 0..1 for probabilities.
    calibration_error = multiclass_calibration_error(
        logits.softmax(1), labels, n_classes, n_bins=CALIBRATION_BINS
    )
    return Scores(
        accuracy=accuracy(predicted, labels),
        balanced_accuracy=float(recalls.nanmean()),
        nll=float(cross_entropy(logits, labels)),
        calibration_error=float(calibration_error),
        confusion=confusion,
        activations=sums.cpu() / confusion.sum(1, keepdim=True),
    )


def accuracy(predicted: Tensor, labels: Tensor) -> float:
    return int((predicted.cpu() == labels.cpu()).sum()) / len(labels)
