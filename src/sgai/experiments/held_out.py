"""A job's scores that need no test set: on the folds of its training rows, and on unseen keys."""

import logging
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from sgai._utils.errors import InputError
from sgai.core.networks import fixed_form
from sgai.core.quantity import quantity_head
from sgai.data.dataset import Dataset
from sgai.experiments.job_data import training_set
from sgai.methods.base import HeldOut, Method, TrainingSet
from sgai.training.regression_scores import Errors, measures
from sgai.training.scores import Scores, scores_of

log = logging.getLogger(__name__)


def cross_validated(method: Method, data: TrainingSet) -> HeldOut:
    """For a classifier that has no folds of its own. A fold that lacks a class is left out."""
    splitter, parts = data.target.splitter(), []
    for fitted, held in splitter.cross_validation(splitter.shuffled(method.seed)):
        if len(splitter.strata[fitted].unique()) == data.target.n_outputs:
            own = replace(data, rows=data.rows.subset(fitted), target=data.target[fitted])
            network = fixed_form(method.fit(own).network.export())
            logits = torch.cat([network(rows).cpu() for rows in data.rows.chunks(held)])
            parts.append((logits, data.target.values[held]))
    if not parts:
        raise InputError("no training row can be held out to score the model: give a test set")
    logits, labels = map(torch.cat, zip(*parts, strict=True))
    return HeldOut(logits, labels)


def held_out_scores(network: nn.Sequential, held_out: HeldOut) -> Scores | Errors:
    head = quantity_head(network)
    scores, labels, _ = held_out
    return Errors.of_scores(head, scores, labels) if head else scores_of(scores, labels)


def main_scores(scores: Scores | Errors) -> dict[str, Any]:
    if isinstance(scores, Scores):
        return {"accuracy": scores.accuracy, "nll": scores.nll}
    return {k: v for k, v in measures(scores.true, scores.predicted).items() if k != "mae"}


def on_unseen_keys(method: Method, dataset: Dataset, like: TrainingSet) -> dict[str, Any] | None:
    """The folds' scores in a second fit, whose folds keep each value of `dataset.key` together."""
    if dataset.key is None:
        return None
    name, groups = dataset.key
    rows = replace(dataset.train, grouping=replace(dataset.train.grouping, groups=groups))
    source = rows.source(like.rows.device, ranks=like.rows.ranks)
    splitter = (data := training_set(dataset, rows, source)).target.splitter()
    if not splitter.cross_validation(splitter.shuffled(0)):  # as if each key is a class
        return None
    fitted = method.fit(data)
    assert fitted.held_out is not None
    scores = main_scores(held_out_scores(fitted.network.export(), fitted.held_out))
    text = (
        f"{scores['accuracy']:.1%}" if "accuracy" in scores else f"an RMSE of {scores['rmse']:.5g}"
    )
    if source.ranks.rank == 0:
        log.warning(
            "warning: rows share the values of column %r, and on unseen values the model gets %s. "
            "If new rows will have new values there, set data.group to that column",
            *(name, text),
        )
    return {"column": name, **scores}
