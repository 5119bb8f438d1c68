"""What the estimators that end as a Linear, Sigmoid, Linear network share."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from sklearn.utils.validation import validate_data
from torch import Tensor, nn

from sgai._utils.errors import warn
from sgai._utils.layers import Layer
from sgai._utils.matrices import finite_array
from sgai.estimators.base import FLOATS, ScoringClassifier, seed_of
from sgai.geometry.aggregates import large_offsets, sampled_rows
from sgai.geometry.source import RowSource
from sgai.models.build import Built, build_network
from sgai.models.inference import FixedNetwork
from sgai.options.method import Method


def counted_rows(sample_weight: Any, n_rows: int) -> np.ndarray:
    """(n_rows,) false for a weight of 0. If all are 0, the fit itself says so."""
    if sample_weight is None:
        return np.ones(n_rows, bool)
    is_counted = finite_array("sample_weight", sample_weight, n_rows) != 0
    return is_counted | ~is_counted.any()


class NetworkClassifier(ScoringClassifier):
    random_state: Any
    network_: nn.Sequential
    _offsets: np.ndarray | None = None  # (n_features,) taken off X before `network_` sees it

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def _begin_fit(self, **keys: Any) -> Method:
        """If the fit then fails, no old network is left to predict the new classes."""
        for name in ("network_", "ranks_", "_offsets"):
            self.__dict__.pop(name, None)
        return Method.from_keys(self.get_params() | keys | {"seed": seed_of(self.random_state)})

    def _fit_offsets(self, X: Any, sample_weight: Any = None) -> Any:
        """X, where features far from 0 lose an offset that a float32 network could not cancel."""
        if not issparse(X):
            counted = np.flatnonzero(counted_rows(sample_weight, len(X)))
            self._offsets = large_offsets(X[counted[sampled_rows(len(counted), X.shape[1])]])
        if self._offsets is not None:
            warn("some features lie too far from 0 for float32, so network_ takes encode(X), not X")
        return self._without_offsets(X)

    def _training_rows(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[RowSource, Tensor]:
        X, y = validate_data(self, X, y, dtype=FLOATS, accept_sparse="csr")
        return self._labelled_rows(self._fit_offsets(X, sample_weight), y)

    def _build(self, source: RowSource, labels: Tensor, method: Method, weights: Any) -> Built:
        built = build_network(source, labels, self.classes_.tolist(), method, weights)
        self.network_ = built.network.export()
        return built

    def encode(self, X: Any) -> Any:
        """The (n_rows, n_features) inputs of `network_`: X, less any offsets."""
        return self._without_offsets(super()._features(X))

    def _features(self, X: Any) -> Any:
        return self.encode(X)

    def _without_offsets(self, X: Any) -> Any:
        if self._offsets is None:
            return X
        return (X.toarray() if issparse(X) else X) - self._offsets

    def predict_proba(self, X: Any) -> np.ndarray:
        """The (n_rows, n_classes) probabilities for X of shape (n_rows, n_features)."""
        return self._all_scores(X).softmax(1).numpy()

    def _scorer(self, device: torch.device) -> FixedNetwork:
        hidden, output = (Layer.of(self.network_[i]).double() for i in (0, 2))
        return FixedNetwork(hidden, output, device)
