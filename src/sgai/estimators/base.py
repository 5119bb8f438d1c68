"""What the estimators share: checked inputs, predictions from class scores, and saving."""

import os
from collections import Counter
from collections.abc import Callable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from sgai._utils.checks import SEED, checked
from sgai._utils.devices import chosen_device, geometry_device, parsed_device, working_or_cpu
from sgai._utils.errors import InputError, warn
from sgai._utils.global_state import standard_settings
from sgai._utils.matrices import finite_array
from sgai.core.networks import FixedNetwork, Layer
from sgai.core.scaling import large_offsets, sampled_rows
from sgai.core.source import RowSource, as_source
from sgai.core.target import Target
from sgai.data.labels import doubts_about, positive_class, typed_classes
from sgai.data.tables.columns import all_feature_names, bags_of, plain_columns, spans_of
from sgai.methods.base import Architecture, Fitted, Method, TrainingSet
from sgai.methods.table import DEFAULT_MODEL
from sgai.storage import model_file
from sgai.storage.header import FORMAT_VERSION
from sgai.storage.migrations.tensors import migrate_estimator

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


class Estimator(BaseEstimator):
    """Gives each row some scores. What `fit` keeps lies on the CPU."""

    device: Any

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, tensors and torch's own layers, so that it names no other class of ours."""
        return dict(super().__getstate__()) | {"_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrate_estimator(state)
        if (version := state.pop("_format_version", 1)) > FORMAT_VERSION:
            raise InputError(f"the pickled estimator has format {version}: upgrade sgai to read it")
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _scorer(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        raise NotImplementedError

    def _n_scores(self) -> int:
        raise NotImplementedError

    def _features(self, X: Any) -> Any:
        check_is_fitted(self, "ranks_")
        return validate_data(self, X, dtype=FLOATS, accept_sparse="csr", reset=False)

    @standard_settings()
    def _all_scores(self, X: Any) -> Tensor:
        X = self._features(X)
        # A model that was fitted on a GPU also predicts on a machine without one.
        device = geometry_device(working_or_cpu(parsed_device(self.device)))
        score, source = self._scorer(device), as_source(X, device)
        # A row's scores must not depend on the rows beside it, which float64 lets a scorer ensure.
        scores = torch.empty(len(source), self._n_scores(), dtype=torch.float64)
        for rows in source.own_chunks():
            scores[rows] = score(source.take(rows).double()).cpu()
        return scores


class ScoringClassifier(ClassifierMixin, Estimator):
    """Predicts the class with the highest score."""

    def _training_rows(self, X: Any, y: Any) -> tuple[RowSource, Target]:
        return self._labelled_rows(*validate_data(self, X, y, dtype=FLOATS, accept_sparse="csr"))

    def _labelled_rows(self, X: Any, y: Any) -> tuple[RowSource, Target]:
        """X is a checked array or sparse matrix."""
        device = geometry_device(chosen_device(self.device))
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"a classifier needs 2 or more classes; got one class, {classes[0]}")
        self.classes_ = classes
        for note in doubts_about(label_counts(y), "y"):
            warn(note)
        return as_source(X, device), Target(torch.from_numpy(labels), classes.tolist())

    def _n_scores(self) -> int:
        return len(self.classes_)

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


def counted_rows(sample_weight: Any, n_rows: int) -> np.ndarray:
    """(n_rows,) false for a weight of 0. If all are 0, the fit itself says so."""
    if sample_weight is None:
        return np.ones(n_rows, bool)
    is_counted = finite_array("sample_weight", sample_weight, n_rows) != 0
    return is_counted | ~is_counted.any()


class Contents(NamedTuple):
    """What an estimator puts into a model file, apart from how it reads its columns."""

    network: nn.Sequential
    extras: Mapping[str, Tensor]
    architecture: Architecture
    classes: list[Any]  # in the order of the logits
    n_features: int


class NetworkEstimator(Estimator):
    """One that ends as a sigmoid network."""

    random_state: Any
    network_: nn.Sequential
    _extras: Mapping[str, Tensor] = {}
    _offsets: np.ndarray | None = None  # (n_features,) taken off X before `network_` sees it

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def _begin_fit(self, method: type[Method]) -> Method:
        """If the fit then fails, no old network is left to predict the new classes."""
        for name in ("network_", "ranks_", "_offsets"):
            self.__dict__.pop(name, None)
        return method.from_keys(self.get_params() | {"seed": seed_of(self.random_state)})

    def _fit_offsets(self, X: Any, sample_weight: Any = None) -> Any:
        """X, where features far from 0 lose an offset that a float32 network could not cancel."""
        if not issparse(X):
            counted = np.flatnonzero(counted_rows(sample_weight, len(X)))
            self._offsets = large_offsets(X[counted[sampled_rows(len(counted), X.shape[1])]])
        if self._offsets is not None:
            warn("some features lie too far from 0 for float32, so network_ takes encode(X), not X")
        return self._without_offsets(X)

    def _fit(self, method: Method, source: RowSource, target: Target, weights: Any) -> Fitted:
        plan = getattr(self, "_plan", None) or {"kind": "numbers"}
        spans, bags = list(spans_of(plan).values()), bags_of(plan)
        fitted = method.fit(TrainingSet(source, target, weights, plan, spans=spans, bags=bags))
        if target.task == "classification":
            self._positive = positive_class(target.values.bincount().tolist())
        self.network_, self._extras = fitted.network.export(), fitted.extras
        return fitted

    def encode(self, X: Any) -> Any:
        """The (n_rows, n_features) inputs of `network_`: X, less any offsets."""
        return self._without_offsets(super()._features(X))

    def _features(self, X: Any) -> Any:
        return self.encode(X)

    def _without_offsets(self, X: Any) -> Any:
        if self._offsets is None:
            return X
        return (X.toarray() if issparse(X) else X) - self._offsets

    def _scorer(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        hidden, output = (Layer.of(self.network_[i]).double() for i in (0, 2))
        return FixedNetwork(hidden, output, device)

    def _positive_class(self) -> int:
        return getattr(self, "_positive", 1)

    def _contents(self) -> Contents:
        plan, classes = (
            getattr(self, "_plan", None),
            getattr(self, "classes_", np.empty(0)).tolist(),
        )
        width = len(all_feature_names(plan)) if plan else self.n_features_in_
        return Contents(self.network_, self._extras, DEFAULT_MODEL, classes, width)


class NetworkClassifier(ScoringClassifier, NetworkEstimator):
    def _training_rows(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[RowSource, Target]:
        X, y = validate_data(self, X, y, dtype=FLOATS, accept_sparse="csr")
        return self._labelled_rows(self._fit_offsets(X, sample_weight), y)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The (n_rows, n_classes) probabilities for X of shape (n_rows, n_features)."""
        return self._all_scores(X).softmax(1).numpy()


@standard_settings()
def save(estimator: Any, path: str | os.PathLike[str]) -> Path:
    """Writes a model file for `sgai.predict`, `sgai.load` and the like. It holds no pickle.

    Parameters
    ----------
    estimator : AutoClassifier, AutoRegressor, EmbeddingClassifier or SlabClassifier
        A fitted one. If it was fitted on a frame, the file says how to read each column.
    path : str or path
        The file, such as "churn.safetensors". A folder, or a name with no suffix, gets a
        model.safetensors inside it. An existing model file is replaced, unless it is a job's.

    Returns
    -------
    pathlib.Path
        The file that was written.
    """
    if not hasattr(estimator, "_contents"):
        advice = ": give its best_estimator_" * hasattr(estimator, "best_estimator_")
        raise InputError(
            "sgai.save takes a fitted AutoClassifier, AutoRegressor, EmbeddingClassifier or "
            f"SlabClassifier; got {type(estimator).__name__}{advice}"
        )
    check_is_fitted(estimator)
    file = model_file.free_model_file(path)
    network, extras, architecture, classes, width = estimator._contents()
    names = list(map(class_name, classes))
    preprocessing = preprocessing_of(estimator)
    if not classes and preprocessing["kind"] == "table":
        preprocessing["quantity"] = {"unit": None}
    if classes and isinstance(classes[0], str) and typed_classes(names, {}).dtype != object:
        preprocessing["text_labels"] = True
    if estimator._positive_class() == 0:
        preprocessing["positive"] = 0
    features = all_feature_names(preprocessing) if "columns" in preprocessing else None
    file.parent.mkdir(parents=True, exist_ok=True)
    model_file.save(network, file, names, [width], preprocessing, features, architecture, extras)
    return file


def preprocessing_of(estimator: Any) -> dict[str, Any]:
    plan = getattr(estimator, "_plan", None) or {"kind": "numbers"}
    if plan["kind"] == "numbers":
        offsets, fills = (getattr(estimator, name, None) for name in ("_offsets", "_medians"))
        if offsets is not None:
            plan["offsets"], fills = offsets.tolist(), None if fills is None else fills - offsets
        plan |= {} if fills is None else {"fills": fills.tolist()}
        if hasattr(estimator, "feature_names_in_"):  # a frame of numbers with no gaps
            names = estimator.feature_names_in_.tolist()
            plan = {"kind": "table", "file_columns": names, "columns": plain_columns(names, plan)}
    if plan["kind"] != "table":
        return dict(plan)
    label = getattr(estimator, "_label_name", None)  # with it, sgai.predict can give the scores
    is_usable = isinstance(label, str) and label not in plan["file_columns"]
    return plan | {"label": label if is_usable else ""}
