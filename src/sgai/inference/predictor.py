"""The one way from rows to predictions: for an estimator, a loaded model and `sgai predict`."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sgai._utils.checks import FRACTION, checked
from sgai._utils.devices import CPU
from sgai._utils.errors import InputError
from sgai._utils.global_state import standard_settings
from sgai.core.networks import fixed_form
from sgai.core.quantity import quantity_head
from sgai.core.source import as_source
from sgai.data.labels import typed_classes
from sgai.inference.rows import RowReader
from sgai.inference.shapley import shapley_values
from sgai.methods.embedding.layers import apply_head, is_head
from sgai.methods.tabular.background import BACKGROUND
from sgai.methods.tabular.network import is_polytope_network, steady_scores


def scorer(network: nn.Sequential) -> Callable[[Tensor], Tensor]:
    """From (n, d) features to what the output layer gives: logits, or a quantity's three scores.

    For a table's model or a head, a row's last digits do not depend on the rows beside it.
    """
    if is_polytope_network(network):
        return partial(steady_scores, network)
    if is_head(network):
        return partial(apply_head, deepcopy(network).to(CPU, torch.float64))
    fixed = fixed_form(network)
    return lambda rows: fixed(rows.float())


def explaining_extras(extras: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in extras.items() if name == BACKGROUND}


class Predictor:
    def __init__(
        self,
        network: nn.Sequential,
        reader: RowReader,
        class_names: Sequence[str],
        extras: Mapping[str, Tensor],
    ) -> None:
        self.network, self.reader, self.class_names = network, reader, class_names
        self.extras, self.head = extras, quantity_head(network)

    @standard_settings()
    def scores(self, features: Any) -> Tensor:
        """(n, outputs) in float64 on the CPU, from an array, a tensor or a sparse matrix."""
        score, source = scorer(self.network), as_source(features, CPU)
        return torch.cat([score(source.take(rows)).cpu().double() for rows in source.own_chunks()])

    def predict(self, features: Any) -> np.ndarray:
        if self.head:
            return self.head(self.scores(features))[:, 0].numpy()
        classes = typed_classes(self.class_names, self.reader.preprocessing)
        return classes[self.scores(features).argmax(1).numpy()]

    def predict_proba(self, features: Any) -> np.ndarray:
        if self.head:
            raise InputError("this model predicts a number: call predict or predict_interval")
        return self.scores(features).softmax(1).numpy()

    def predict_interval(self, features: Any, coverage: float) -> np.ndarray:
        if not self.head:
            raise InputError("this model predicts classes: call predict or predict_proba")
        coverage = checked("coverage", coverage, FRACTION)
        return self.head.interval(self.scores(features), coverage).numpy()

    def explained(self, scores: Tensor) -> Tensor:
        """(n, outputs) what `contributions` add up to: a quantity, the log-odds, or the logits."""
        if self.head:
            return self.head(scores)
        return scores.diff() if scores.shape[1] == 2 else scores

    def background(self) -> Tensor:
        if BACKGROUND not in self.extras:
            raise InputError(
                "explain needs a table's model from AutoClassifier, AutoRegressor or "
                "experiment=auto. Fit one of an earlier release again"
            )
        return self.extras[BACKGROUND]

    @standard_settings()
    def contributions(self, features: Any, walks: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """The (n,) base values, and the (n, columns in use) contributions."""
        starts, source, spans = (
            self.background()[walks],
            as_source(features, CPU),
            self.reader.spans(),
        )
        at_starts, bases, parts = self.explained(self.scores(starts)).mean(0), [], []

        def score(rows: Tensor) -> Tensor:
            return self.explained(steady_scores(self.network, rows, torch.float32).cpu().double())

        for rows in source.chunks(torch.arange(len(source))):
            values, outputs = self.explained(self.scores(rows)).max(1)
            own = shapley_values(score, rows.float(), starts, spans, outputs)
            # The walks are in float32. What they lose by rounding goes to the greatest value.
            lost = values - at_starts[outputs] - own.sum(1)
            parts.append(own.scatter_add_(1, own.abs().argmax(1, keepdim=True), lost[:, None]))
            bases.append(at_starts[outputs])
        return torch.cat(bases), torch.cat(parts)

    def explain(
        self, features: Any, places: Sequence[int], n_columns: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """`contributions`, at their `places` among the caller's columns. Any other gets 0."""
        base, own = self.contributions(features)
        contributions = np.zeros((len(base), n_columns))
        contributions[:, places] = own.numpy()
        return base.numpy(), contributions
