"""What the estimators share: checked inputs, and predictions from class scores."""

from collections import Counter
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from sgai._utils.checks import SEED, checked
from sgai._utils.defaults import standard_settings
from sgai._utils.devices import chosen_device, geometry_device, parsed_device, working_or_cpu
from sgai._utils.errors import InputError, warn
from sgai.data.files.labels import doubts_about
from sgai.geometry.rows import as_source
from sgai.geometry.source import RowSource

FLOATS = [np.float64, np.float32]


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return checked("seed", random_state, SEED)
    return check_random_state(random_state).randint(2**31 - 1)


def label_counts(y: Any) -> Counter[str]:
    """By each label's name in a model file."""
    counts = Counter(np.asarray(y).ravel().tolist())
    return Counter({class_name(label): count for label, count in counts.items()})


def class_name(label: Any) -> str:
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label)


class ScoringClassifier(ClassifierMixin, BaseEstimator):
    """Predicts the class with the highest score. What `fit` keeps lies on the CPU."""

    device: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _scorer(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        raise NotImplementedError

    def _training_rows(self, X: Any, y: Any) -> tuple[RowSource, Tensor]:
        return self._labelled_rows(*validate_data(self, X, y, dtype=FLOATS, accept_sparse="csr"))

    def _labelled_rows(self, X: Any, y: Any) -> tuple[RowSource, Tensor]:
        """X is a checked array or sparse matrix."""
        device = geometry_device(chosen_device(self.device))
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"a classifier needs 2 or more classes; got one class, {classes[0]}")
        self.classes_ = classes
        for note in doubts_about(label_counts(y), "y"):
            warn(note)
        return as_source(X, device), torch.from_numpy(labels)

    def _features(self, X: Any) -> Any:
        check_is_fitted(self, "ranks_")
        return validate_data(self, X, dtype=FLOATS, accept_sparse="csr", reset=False)

    @standard_settings()
    def _all_scores(self, X: Any) -> Tensor:
        X = self._features(X)
        # A model that was fitted on a GPU also predicts on a machine without one.
        device = geometry_device(working_or_cpu(parsed_device(self.device)))
        score, source = self._scorer(device), as_source(X, device)
        # In float64, so that a row's scores do not depend on the rows beside it.
        scores = torch.empty(len(source), len(self.classes_), dtype=torch.float64)
        for rows in source.own_chunks():
            scores[rows] = score(source.take(rows).double()).cpu()
        return scores

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores for X of shape (n_rows, n_features): higher means more likely.

        Their shape is (n_rows, n_classes). For two classes it is (n_rows,), and a positive score
        stands for the second class.
        """
        scores = self._all_scores(X).numpy()
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The (n_rows,) predicted labels for X of shape (n_rows, n_features)."""
        best = self._all_scores(X).argmax(1).numpy()
        return self.classes_[best]
