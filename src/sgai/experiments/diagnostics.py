"""Makes a job's diagnostics from its final network and its test rows."""

from typing import Any

from torch import nn

from sgai.data.dataset import Dataset, Rows
from sgai.data.files.tables.columns import feature_names
from sgai.experiments.diagnostics_file import Diagnostics
from sgai.training.importance import permutation_importance
from sgai.training.scores import Scores


def diagnose(
    network: nn.Sequential, dataset: Dataset, test: Rows, scores: Scores, seed: int
) -> Diagnostics:
    importance = column_importance(network, dataset, test, seed)
    is_measured = isinstance(importance, dict)
    return {
        "class_names": dataset.class_names,
        "confusion": sorted([*cell, count] for cell, count in scores.confusion.items()),
        "reliability": [
            {"rows": int(rows), "events": int(events), "probability": total / rows}
            for rows, events, total in scores.reliability.tolist()
            if rows
        ],
        "importance": importance if is_measured else None,
        "why_no_importance": None if is_measured else importance,
    }


def column_importance(
    network: nn.Sequential, dataset: Dataset, test: Rows, seed: int
) -> dict[str, Any] | str:
    """The columns, the most important first; or else the reason why there are none."""
    if dataset.preprocessing["kind"] in ("pixels", "folder"):
        return "the samples are images"
    if "text" in dataset.preprocessing and not dataset.preprocessing["columns"]:
        return "the text is the only column"
    if len(dataset.input_shape) > 1:
        return "a sample has several axes, and so no columns"
    if len(test) < 2:
        return "there is only one test row"
    names, widths = columns_of(dataset)
    if (found := permutation_importance(network, test, widths, seed)) is None:
        return "it would take too long for a network of this size"
    columns = [
        {
            "name": names[found.columns[i]],
            "loss_rises": found.loss_rises[i].tolist(),
            "accuracy_falls": found.accuracy_falls[i].tolist(),
        }
        for i in found.loss_rises.mean(1).argsort(descending=True, stable=True).tolist()
    ]
    return {"rows": found.n_rows, "n_columns": len(names), "columns": columns}


def columns_of(dataset: Dataset) -> tuple[list[str], list[int]]:
    """Each column's name, and the number of features that it became."""
    if dataset.preprocessing["kind"] == "table":
        columns = dataset.preprocessing["columns"]
        if text := dataset.preprocessing.get("text"):
            columns = [
                {"name": text, "length": dataset.preprocessing["backbone"]["length"]},
                *columns,
            ]
        return [c["name"] for c in columns], [len(feature_names([c])) for c in columns]
    count = dataset.test.own_source.n_features
    return [f"X[:, {j}]" for j in range(count)], [1] * count
