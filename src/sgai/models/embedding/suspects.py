"""Scores each training row by a head that has not seen it, to find those that are mislabelled."""

from typing import NamedTuple

import torch
from torch import Tensor

from sgai._utils.devices import CPU
from sgai._utils.progress import progress_bar
from sgai.geometry.products import full_precision
from sgai.geometry.source import RowSource
from sgai.models.embedding.head import Head, final_network, log_shares
from sgai.models.embedding.held_out import N_FOLDS
from sgai.models.embedding.layers import Prepare, apply_head
from sgai.models.embedding.learnt import learn
from sgai.models.embedding.statistics import places_in_class


class Verdicts(NamedTuple):
    """All are (n,)."""

    predicted: Tensor
    predicted_log_chance: Tensor
    label_log_chance: Tensor

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor) -> "Verdicts":
        log_chances = logits.cpu().double().log_softmax(1)
        best = log_chances.max(1)
        return cls(best.indices, best.values, log_chances.gather(1, labels[:, None])[:, 0])


def unseen_verdicts(
    head: Head, totals: Tensor, source: RowSource, labels: Tensor, seed: int
) -> tuple[Tensor, Verdicts]:
    """The rows of all classes with two or more, and what the other folds make of them."""
    tickets = torch.rand(len(labels), generator=torch.Generator().manual_seed(seed))
    folds = (places_in_class(labels, tickets) % N_FOLDS).where(labels.bincount()[labels] > 1, -1)
    prepare = head.network[0]
    assert isinstance(prepare, Prepare)
    rows, verdicts = [labels[:0]], [Verdicts.of(torch.zeros(0, 1), labels[:0])]
    with full_precision(CPU), progress_bar("Checking labels", N_FOLDS, "fold") as bar:
        for fold in folds[folds >= 0].unique():
            held, others = (folds == fold).nonzero()[:, 0], (folds != fold).nonzero()[:, 0]
            statistics = learn(prepare, source.subset(others), labels[others], seed).stored
            network = final_network(statistics, head.settings, head.gains, log_shares(totals))
            for chunk in held.split(source.chunk_rows):
                rows.append(chunk)
                verdicts.append(Verdicts.of(apply_head(network, source.take(chunk)), labels[chunk]))
            bar.update()
    return torch.cat(rows), Verdicts(*map(torch.cat, zip(*verdicts, strict=True)))
