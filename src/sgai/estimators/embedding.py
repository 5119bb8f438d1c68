"""The estimator for embeddings, which takes new rows and classes at any time."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from sgai._utils.checks import checked
from sgai._utils.devices import CPU
from sgai._utils.errors import InputError, warn
from sgai._utils.global_state import standard_settings
from sgai.core.options import CLASS_WEIGHT, documented
from sgai.core.source import as_source
from sgai.core.target import class_factors
from sgai.data.embedder import Embedder
from sgai.data.images import levels_of
from sgai.data.labels import doubts_about, positive_class
from sgai.data.tables.table import clean_name
from sgai.estimators.base import FLOATS, Contents, ScoringClassifier, label_counts, seed_of
from sgai.inference.predictor import scorer
from sgai.inference.rows import RowReader, as_samples, holds_paths, image_paths
from sgai.methods.embedding.fit import HeadState
from sgai.methods.embedding.layers import Prepare, apply_head, restore_head
from sgai.methods.options import NETWORK_OPTIONS
from sgai.storage.model_file import stored_tensors, weights_and_extras


@documented(NETWORK_OPTIONS)
@dataclass(kw_only=True, eq=False, repr=False)
class EmbeddingClassifier(ScoringClassifier):
    """Class subspaces for a pretrained network's embeddings, with calibrated probabilities.

    Each row is scaled to unit length, so only its direction counts. The shrinkage and the ranks are
    chosen on held-out rows. A pickle, a deep copy or a model file holds none of the rows, but the
    mean of a class of one row is that row.

    Parameters
    ----------
    backbone : str; default=None
        With it, X is a list of texts or of the paths of images. It is a sentence-transformers or a
        timm model, by its name on the hub or its folder. Without it, X holds the embeddings.
    {options}
    random_state : int, RandomState or None; default=0
        Sets the rows that are held out.

    Attributes
    ----------
    network_ : torch.nn.Sequential
        In float32, from (n_rows, n_features) embeddings to the logits of the classes with rows.
    shrinkage_ : float
        Of the pooled covariance towards its mean eigenvalue, in 0..1.
    ranks_ : ndarray of shape (n_classes,)
        The number of directions that each class keeps: none, if it has under five rows.
    classes_ : ndarray of shape (n_classes,)
        The distinct labels so far, sorted.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> model = EmbeddingClassifier().fit(X[y < 9], y[y < 9])
    >>> model.partial_fit(X[y == 9], y[y == 9]).predict(X[7:10]).tolist()
    [7, 8, 9]
    """

    backbone: Any = None
    class_weight: Any = None
    random_state: Any = 0
    device = "cpu"
    if TYPE_CHECKING:  # not a field of the dataclass
        _state: HeadState = field(init=False)
        _plan: dict[str, Any] = field(init=False)  # with a backbone

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def __getstate__(self) -> dict[str, Any]:
        """The head goes as the tensors of its model file."""
        state = super().__getstate__()
        state.pop("_reader", None)
        if state.pop("_state", None):
            state["_tensors"] = stored_tensors(*self._contents()[:2])
        return state

    @standard_settings()
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if tensors := self.__dict__.pop("_tensors", None):
            # Copies, as those unpickled under inference mode could not become parameters.
            weights, extras = weights_and_extras({k: v.clone() for k, v in tensors.items()})
            network = restore_head(weights, self.n_features_in_)
            loaded = HeadState.from_extras(network, extras)
            self._state = loaded.with_head(loaded.head._replace(network=network))

    def _contents(self) -> Contents:
        state, architecture = self._state.without_rows(), {"name": "embedding"}
        classes, width = self._seen.tolist(), self.n_features_in_
        return Contents(state.head.network, state.extras(), architecture, classes, width)

    def _positive_class(self) -> int:
        return positive_class(self._state.statistics.counts.tolist())

    @cached_property
    def _reader(self) -> RowReader:
        return RowReader(self._plan, [self._plan["backbone"]["length"]])

    def _start_embedding(self, X: Any) -> None:
        """The first samples tell which kind of backbone it is."""
        samples, names = as_samples(X), getattr(X, "columns", [getattr(X, "name", None)])
        if holds_paths(samples):
            plan: dict[str, Any] = {"kind": "folder"}
        elif any(isinstance(sample, str) for sample in samples):
            name = clean_name(names[0]) if isinstance(names[0], str) else "text"
            plan = {"kind": "table", "label": "", "file_columns": [name], "columns": []}
            plan |= {"text": name, "decimal": "point"}
        else:
            raise InputError("with a backbone, X must hold texts or the paths of images")
        embedder = Embedder.named(plan["kind"], self.backbone)
        if plan["kind"] == "folder":
            embedder.backbone.levels = levels_of(image_paths(samples))
        self._plan = plan | {"backbone": embedder.backbone.record}
        self._reader.embedder = embedder

    def _embedded(self, X: Any) -> Any:
        return self._reader.features(X) if hasattr(self, "_plan") else X

    def _features(self, X: Any) -> Any:
        return super()._features(self._embedded(X))

    def fit(self, X: Any, y: Any) -> "EmbeddingClassifier":
        """Starts anew from X, as embeddings or for the backbone, and the labels y (n_rows,)."""
        self.__dict__.pop("_state", None)
        self.partial_fit(X, y)
        if len(self.classes_) < 2:
            del self._state
            raise InputError(f"fit needs 2 or more classes; got one class, {self.classes_[0]}")
        if isinstance(self.class_weight, dict):
            class_factors(self.classes_.tolist(), self.class_weight)  # refuses a misspelt class
        for note in doubts_about(label_counts(y), "y"):
            warn(note)
        self._state = self._state.without_rows()
        return self

    @standard_settings()
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> "EmbeddingClassifier":
        """Adds rows of old or new classes. A call that fails changes nothing.

        `classes` is never needed. A class that only it names has a probability of 0.
        """
        is_first = not hasattr(self, "_state")
        class_weight = checked("class_weight", self.class_weight, CLASS_WEIGHT)
        name, y = getattr(y, "name", None), y.to_numpy() if hasattr(y, "to_numpy") else y
        if is_first:
            for attribute in ("_plan", "_reader"):
                self.__dict__.pop(attribute, None)
            if self.backbone:
                self._start_embedding(X)
        X = self._embedded(X)
        X, y = validate_data(self, X, y, dtype=FLOATS, accept_sparse="csr", reset=is_first)
        check_classification_targets(y)
        if is_first:
            prepare = Prepare(X.shape[1], torch.zeros(0), torch.zeros(0))
            state, old = HeadState.empty(prepare, seed_of(self.random_state)), []
            seen = named = np.unique(y)
        else:
            state, old = self._state, self._seen.tolist()
            seen, named = merged(self._seen, y), merged(self.classes_, y)
        named = named if classes is None else merged(named, np.asarray(classes))
        if isinstance(class_weight, dict):  # it may name classes that are still to come
            class_weight = {name: class_weight.get(name, 1.0) for name in seen.tolist()}
        state = state.for_classes(old, seen.tolist()).weighted(seen.tolist(), class_weight)
        state = state.with_rows(as_source(X, CPU), torch.from_numpy(np.searchsorted(seen, y)))
        self._state = state
        self._seen: np.ndarray = seen  # the classes that have rows
        self.classes_, self._label_name = named, name or getattr(self, "_label_name", None)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The (n_rows, n_classes) probabilities for X of shape (n_rows, n_features)."""
        return self._all_scores(X).softmax(1).numpy()

    @standard_settings()
    def score_samples(self, X: Any) -> np.ndarray:
        """(n_rows,) minus each row's distance from the nearest class: higher is more familiar."""
        source = as_source(self._features(X), CPU)
        score = partial(apply_head, deepcopy(self.network_).double(), familiarity=True)
        return torch.cat([score(source.take(rows)) for rows in source.own_chunks()]).numpy()

    @property
    def network_(self) -> nn.Sequential:
        check_is_fitted(self)
        return self._state.head.network

    @property
    def shrinkage_(self) -> float:
        check_is_fitted(self)
        return self._state.head.settings.shrinkage

    @property
    def ranks_(self) -> np.ndarray:
        check_is_fitted(self)
        ranks = np.zeros(len(self.classes_), int)
        ranks[self._columns()] = self._state.head.ranks().numpy()
        return ranks

    def _columns(self) -> np.ndarray:
        return np.searchsorted(self.classes_, self._seen)

    def _scorer(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        logits = scorer(self.network_)

        def score(rows: Tensor) -> Tensor:
            scores = rows.new_full((len(rows), len(self.classes_)), -torch.inf)
            scores[:, self._columns()] = logits(rows)
            return scores

        return score


def merged(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Unlike NumPy, scikit-learn refuses to mix numbers with text."""
    unique_labels(classes[:1], labels[:1])
    return np.union1d(classes, labels)
