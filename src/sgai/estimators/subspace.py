"""The subspace classifier as an estimator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sgai._utils.global_state import standard_settings
from sgai.core.options import (
    LAM,
    SPECTRUM_OPTIONS,
    GeometryOptions,
    SpectrumOptions,
    checked_options,
    documented,
)
from sgai.core.outliers import usable_rows
from sgai.core.scaling import Standardizer, standardize
from sgai.core.target import log_factors
from sgai.estimators.base import ScoringClassifier
from sgai.geometry.fit import Geometry, decompose_classes
from sgai.geometry.spectrum import Spectrum
from sgai.geometry.subspace import subspace_distances


@documented(SPECTRUM_OPTIONS | {"lam": LAM})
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

    @standard_settings()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "SubspaceClassifier":
        """Decomposes each class of X (n_rows, n_features), given the labels y (n_rows,).

        X may be sparse. `sample_weight` (n_rows,) weights each class's mean and spectrum.
        """
        keys = checked_options(self.get_params(), SPECTRUM_OPTIONS | {"lam": LAM})
        source, target = self._training_rows(X, y)
        source, target = usable_rows(
            source, target, target.weights(keys["class_weight"], sample_weight)
        )
        standardizer, source = standardize(source, keys["standardize"], target.strata)
        options = GeometryOptions(keys["tau"], keys["rank"], keys["solver"])
        geometry = decompose_classes(source, target, options)
        if standardizer is not None:
            standardizer, geometry = recentred(standardizer, geometry)
        self._scaling = None if standardizer is None else (standardizer.shift, standardizer.scale)
        self._spectra = [vars(spectrum) for spectrum in geometry.subspaces or geometry.spectra]
        self._owners = geometry.owners
        self._offsets = 2 * log_factors(target.classes, keys["class_weight"])  # d is −2 × a logit
        self.ranks_ = np.array(geometry.ranks)
        return self

    def _scorer(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        spectra = [Spectrum(**fields) for fields in self._spectra]
        geometry = Geometry(self.classes_.tolist(), spectra, self._owners)
        standardizer = Standardizer(*self._scaling) if self._scaling else nn.Identity()

        def score(rows: Tensor) -> Tensor:
            return self._offsets - subspace_distances(geometry, standardizer(rows)).total(self.lam)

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
