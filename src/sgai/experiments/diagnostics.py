"""Makes a job's diagnostics from its final network and its test rows."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from sgai._utils.devices import CPU
from sgai.core.networks import fixed_form
from sgai.data.dataset import Dataset, Rows
from sgai.data.tables.columns import spans_of
from sgai.experiments.diagnostics_file import Diagnostics
from sgai.experiments.job_data import training_set
from sgai.methods.embedding.fit import Predictions, has_embeddings, out_of_fold_predictions
from sgai.training.importance import permutation_importance
from sgai.training.regression_scores import Errors
from sgai.training.scores import Scores

MAX_SHOWN = 20

Review = dict[str, list[dict[str, Any]]]  # the package's docstring lists the fields


def diagnose(
    network: nn.Sequential,
    extras: Mapping[str, Tensor],
    dataset: Dataset,
    test: Rows | None,
    scores: Scores | Errors,
    seed: int,
) -> Diagnostics:
    importance = column_importance(network, dataset, test, seed)
    is_measured = isinstance(importance, dict)
    columns = {
        "importance": importance if is_measured else None,
        "why_no_importance": None if is_measured else importance,
    }
    if isinstance(scores, Errors):
        return {"rows": len(scores.true), "sample": scores.sample(), **columns}
    return {
        "class_names": dataset.class_names,
        "confusion": sorted([*cell, count] for cell, count in scores.confusion.items()),
        "reliability": [
            {"rows": int(rows), "events": int(events), "probability": total / rows}
            for rows, events, total in scores.reliability.tolist()
            if rows
        ],
        **columns,
        **(
            review(network, extras, dataset, seed)
            if has_embeddings(network, dataset.preprocessing)
            else {}
        ),
    }


def column_importance(
    network: nn.Sequential, dataset: Dataset, test: Rows | None, seed: int
) -> dict[str, Any] | str:
    """The columns, the most important first; or else the reason why there are none."""
    if dataset.preprocessing["kind"] in ("pixels", "folder"):
        return "the samples are images"
    if "text" in dataset.preprocessing and not dataset.preprocessing["columns"]:
        return "the text is the only column"
    if len(dataset.input_shape) > 1:
        return "a sample has several axes, and so no columns"
    if test is None:
        return "there is no test set"
    if len(test) < 2:
        return "there is only one test row"
    names, widths = columns_of(dataset)
    if (found := permutation_importance(network, test, widths, seed)) is None:
        return "it would take too long for a network of this size"
    losses, errors = (
        ("rmse_rises", "mae_rises") if test.is_regression else ("loss_rises", "accuracy_falls")
    )
    columns = [
        {
            "name": names[found.columns[i]],
            losses: found.loss_rises[i].tolist(),
            errors: found.error_rises[i].tolist(),
        }
        for i in found.loss_rises.mean(1).argsort(descending=True, stable=True).tolist()
    ]
    return {"rows": found.n_rows, "n_columns": len(names), "columns": columns}


def columns_of(dataset: Dataset) -> tuple[list[str], list[int]]:
    """Each column's name, and the number of features that it became."""
    if dataset.preprocessing["kind"] == "table":
        spans = spans_of(dataset.preprocessing)
        return list(spans), [*map(len, spans.values())]
    count = dataset.test.own_source.n_features
    return [f"X[:, {j}]" for j in range(count)], [1] * count


def review(
    network: nn.Sequential, extras: Mapping[str, Tensor], dataset: Dataset, seed: int
) -> Review:
    """Confident mistakes, and training labels that the head for embeddings doubts."""
    train = training_set(dataset, dataset.train, dataset.train.source(CPU))
    rows, predictions = out_of_fold_predictions(train, network, extras, seed)
    suspects = shown(dataset, "train", rows, predictions, predictions.label_log_prob)
    if not dataset.test:
        return {"suspect_labels": suspects}
    test, fixed = dataset.test.source(CPU), fixed_form(network)
    parts = [Predictions.of(fixed(test.take(i)), dataset.test.labels[i]) for i in test.own_chunks()]
    predictions = Predictions(*map(torch.cat, zip(*parts, strict=True)))
    rows = torch.arange(len(test))
    mistakes = shown(dataset, "test", rows, predictions, -predictions.predicted_log_prob)
    return {"confident_mistakes": mistakes, "suspect_labels": suspects}


def shown(
    dataset: Dataset, split: str, rows: Tensor, predictions: Predictions, order: Tensor
) -> list[dict[str, Any]]:
    """Of the rows whose prediction is not their label, those that are least in `order`."""
    labels = getattr(dataset, split).labels[rows]
    wrong = (predictions.predicted != labels).nonzero()[:, 0]
    chosen = wrong[order[wrong].argsort(stable=True)[:MAX_SHOWN]]
    numbers = rows[chosen].tolist()
    examples = [{"place": f"sample {number + 1} of the {split} set"} for number in numbers]
    if numbers and dataset.embedded:
        examples = dataset.embedded.examples[split](numbers)
    return [
        example
        | {
            "label": int(labels[i]),
            "predicted": int(predictions.predicted[i]),
            "label_probability": float(predictions.label_log_prob[i].exp()),
            "predicted_probability": float(predictions.predicted_log_prob[i].exp()),
        }
        for example, i in zip(examples, chosen, strict=True)
    ]
