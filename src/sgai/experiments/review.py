"""The samples that a user should look at: confident mistakes, and labels that may be wrong."""

from typing import Any

import torch
from torch import Tensor, nn

from sgai._utils.devices import CPU
from sgai.data.dataset import Dataset
from sgai.models.embedding.learnt import Learnt, learn
from sgai.models.embedding.scaling import fit_prepare
from sgai.models.embedding.suspects import Verdicts, unseen_verdicts
from sgai.models.inference import fixed_form

MAX_SHOWN = 20

Review = dict[str, list[dict[str, Any]]]  # docs/report.md lists the fields


def review(network: nn.Sequential, dataset: Dataset, seed: int, learnt: Learnt | None) -> Review:
    """The labels are always judged by the head for embeddings, which `learnt` may hold already."""
    test, fixed = dataset.test.source(CPU), fixed_form(network)
    parts = [Verdicts.of(fixed(test.take(i)), dataset.test.labels[i]) for i in test.own_chunks()]
    verdicts = Verdicts(*map(torch.cat, zip(*parts, strict=True)))
    rows = torch.arange(len(test))
    mistakes = shown(dataset, "test", rows, verdicts, -verdicts.predicted_log_chance)

    source, labels = dataset.train.source(CPU), dataset.train.labels
    if learnt is None:
        prepare = fit_prepare(source, dataset.preprocessing["backbone"]["length"])
        learnt = learn(prepare, source, labels, seed)
    rows, verdicts = unseen_verdicts(learnt.head, learnt.totals, source, labels, seed)
    suspects = shown(dataset, "train", rows, verdicts, verdicts.label_log_chance)
    return {"confident_mistakes": mistakes, "suspect_labels": suspects}


def shown(
    dataset: Dataset, split: str, rows: Tensor, verdicts: Verdicts, order: Tensor
) -> list[dict[str, Any]]:
    """Of the rows whose prediction is not their label, those that are least in `order`."""
    labels = getattr(dataset, split).labels[rows]
    wrong = (verdicts.predicted != labels).nonzero()[:, 0]
    chosen = wrong[order[wrong].argsort(stable=True)[:MAX_SHOWN]]
    numbers = rows[chosen].tolist()
    examples = [{"place": f"sample {number + 1} of the {split} set"} for number in numbers]
    if numbers and dataset.embedded:
        examples = dataset.embedded.examples[split](numbers)
    return [
        example
        | {
            "label": int(labels[i]),
            "predicted": int(verdicts.predicted[i]),
            "label_probability": float(verdicts.label_log_chance[i].exp()),
            "predicted_probability": float(verdicts.predicted_log_chance[i].exp()),
        }
        for example, i in zip(examples, chosen, strict=True)
    ]
