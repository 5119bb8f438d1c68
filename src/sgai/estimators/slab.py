"""The network with no training, as an estimator."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sgai._utils.global_state import standard_settings
from sgai.core.options import documented
from sgai.estimators.base import NetworkClassifier
from sgai.methods.options import NETWORK_OPTIONS, SEED, NameOrFunction, NetworkOptions
from sgai.methods.slab import Slab


@documented(NETWORK_OPTIONS)
@dataclass(kw_only=True, eq=False, repr=False)
class SlabClassifier(NetworkClassifier, NetworkOptions):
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
    random_state: Any = SEED.default
    device: Any = "cpu"

    @standard_settings()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "SlabClassifier":
        """Builds the network from X (n_rows, n_features) and the labels y (n_rows,).

        X may be sparse. `sample_weight` (n_rows,) weights each class's spectrum, and the readout.
        """
        method = self._begin_fit(Slab)
        method.warn_about_options()
        fitted = self._fit(method, *self._training_rows(X, y, sample_weight), sample_weight)
        assert fitted.geometry is not None
        self.ranks_ = np.array(fitted.geometry.ranks)
        return self
