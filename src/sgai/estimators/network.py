"""What the estimators that end as a Linear, Sigmoid, Linear network share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sgai._utils.layers import Layer
from sgai.estimators.base import ScoringClassifier, seed_of
from sgai.geometry.source import RowSource
from sgai.models.build import Built, build_network
from sgai.models.inference import FixedNetwork
from sgai.options.method import Method


class NetworkClassifier(ScoringClassifier):
    random_state: Any
    network_: nn.Sequential

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def _begin_fit(self, **keys: Any) -> Method:
        """If the fit then fails, no old network is left to predict the new classes."""
        for name in ("network_", "ranks_"):
            self.__dict__.pop(name, None)
        return Method.from_keys(self.get_params() | keys | {"seed": seed_of(self.random_state)})

    def _build(self, source: RowSource, labels: Tensor, method: Method, weights: Any) -> Built:
        built = build_network(source, labels, self.classes_.tolist(), method, weights)
        self.network_ = built.network.export()
        return built

    def predict_proba(self, X: Any) -> np.ndarray:
        """The (n_rows, n_classes) probabilities for X of shape (n_rows, n_features)."""
        return self._all_scores(X).softmax(1).numpy()

    def _scorer(self, device: torch.device) -> FixedNetwork:
        hidden, output = (Layer.of(self.network_[i]).double() for i in (0, 2))
        return FixedNetwork(hidden, output, device)
