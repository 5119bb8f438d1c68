"""The network with no training, as an estimator."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_random_state

from sgai._utils.layers import Layer
from sgai.estimators.base import ScoringClassifier
from sgai.models.build import build_network
from sgai.models.inference import FixedNetwork
from sgai.options.docstrings import document_options
from sgai.options.method import Method, NameOrFunction, NetworkOptions


@document_options
@dataclass(kw_only=True, eq=False, repr=False)
class SlabClassifier(ScoringClassifier, NetworkOptions):
    """A Linear, Sigmoid, Linear network, built from the geometry of each class.

    Parameters
    ----------
    {options}
    random_state : int, RandomState or None; default=0
        Sets the clusters, the patches, the ridge readout's folds and all random weights.
    device : str or torch.device; default="cpu"
        Where to fit and predict: "cpu", "cuda", "cuda:1", "mps", or "auto" for a GPU if one works.
        Under "mps" the CPU does the work, which needs float64.

    Attributes
    ----------
    network_ : torch.nn.Sequential
        In float32, from unstandardised (n_rows, n_features) to (n_rows, n_classes) logits.
    classes_ : ndarray of shape (n_classes,)
        The distinct labels, sorted.
    ranks_ : ndarray of shape (n_classes,)
        The number of directions of each class, summed over its components.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> SlabClassifier().fit(X, y).predict(X[[0, 50, 100]]).tolist()
    [0, 1, 2]
    """

    readout: NameOrFunction = "ridge"
    random_state: Any = Method.seed
    device: Any = "cpu"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "SlabClassifier":
        """Builds the network from X (n_rows, n_features) and the labels y (n_rows,).

        X may be sparse. `sample_weight` (n_rows,) weights each class's spectrum, and the readout.
        """
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        method = Method.from_keys(self.get_params() | {"seed": seed})
        method.warn_about_inaccurate_gates()
        source, labels = self._training_rows(X, y)
        classes = self.classes_.tolist()
        geometry, network = build_network(source, labels, classes, method, sample_weight)
        self.network_ = network.export()
        self.ranks_ = np.array(geometry.ranks)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The (n_rows, n_classes) probabilities for X of shape (n_rows, n_features)."""
        return self._all_scores(X).softmax(1).numpy()

    def _scorer(self, device: torch.device) -> FixedNetwork:
        hidden, output = (Layer.of(self.network_[i]).double() for i in (0, 2))
        return FixedNetwork(hidden, output, device)
