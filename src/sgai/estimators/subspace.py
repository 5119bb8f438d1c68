"""The subspace classifier as an estimator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sgai._utils.checks import checked
from sgai._utils.defaults import standard_settings
from sgai.estimators.base import ScoringClassifier
from sgai.geometry.fit import Geometry, decompose_classes
from sgai.geometry.preparation import usable_rows
from sgai.geometry.spectrum import Spectrum
from sgai.geometry.standardizer import Standardizer, standardize
from sgai.geometry.subspace import subspace_distances
from sgai.geometry.weights import log_factors, row_weights
from sgai.options.docstrings import document_options
from sgai.options.method import Method, SpectrumOptions
from sgai.options.training import LAM


@document_options
@dataclass(kw_only=True, eq=False, repr=False)
class SubspaceClassifier(ScoringClassifier, SpectrumOptions):
    """Predicts the class whose subspace is nearest (equations 9 and 10).

    Parameters
    ----------
    {options}
    device : str or torch.device; default="cpu"
        Where to fit and predict: "cpu", "cuda", "cuda:1", "mps", or "auto" for a GPU if one works.
        Under "mps" the CPU does the work, which needs float64.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The distinct labels, sorted.
    ranks_ : ndarray of shape (n_classes,)
        The number of directions that each class keeps.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.
    """

    lam: float = LAM.default
    device: Any = "cpu"
    _offsets = torch.zeros(())  # for pickles that are older than class_weight

    @standard_settings()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "SubspaceClassifier":
        """Decomposes each class of X (n_rows, n_features), given the labels y (n_rows,).

        X may be sparse. `sample_weight` (n_rows,) weights each class's mean and spectrum.
        """
        method = Method.from_keys(self.get_params())
        checked("lam", self.lam, LAM.rule)
        source, labels = self._training_rows(X, y)
        classes = self.classes_.tolist()
        weights = row_weights(labels, classes, method.class_weight, sample_weight)
        source, labels = usable_rows(source, labels, classes, weights)
        self._standardizer, source = standardize(source, method.standardize, labels)
        options = method.geometry_options(len(classes))
        self._geometry = decompose_classes(source, labels, classes, options)
        if self._standardizer is not None:
            self._standardizer, self._geometry = recentred(self._standardizer, self._geometry)
        self._offsets = 2 * log_factors(classes, method.class_weight)  # d is -2 times a logit
        self.ranks_ = np.array(self._geometry.ranks)
        return self

    def _scorer(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        def score(rows: Tensor) -> Tensor:
            rows = rows if self._standardizer is None else self._standardizer(rows)
            return self._offsets - subspace_distances(self._geometry, rows).total(self.lam)

        return score


def recentred(standardizer: Standardizer, geometry: Geometry) -> tuple[Standardizer, Geometry]:
    """The same distances, about the mean of the stored means.

    About the rows' own mean, the other classes' means would give that of a class of one row.
    """
    means = torch.stack([spectrum.mean for spectrum in geometry.spectra])
    sizes = torch.tensor([spectrum.n_rows for spectrum in geometry.spectra]).to(means)
    shift = standardizer.undo(sizes @ means / sizes.sum())
    step = standardizer(shift)

    def moved(spectra: list[Spectrum]) -> list[Spectrum]:
        return [replace(spectrum, mean=spectrum.mean - step) for spectrum in spectra]

    subspaces = geometry.subspaces and moved(geometry.subspaces)
    geometry = replace(geometry, spectra=moved(geometry.spectra), subspaces=subspaces)
    return Standardizer(shift, standardizer.scale), geometry
