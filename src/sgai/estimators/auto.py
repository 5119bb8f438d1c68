"""The estimators for tables, with no settings to choose."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy.sparse import issparse
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    validate_data,
)
from torch import Tensor

from sgai._utils.checks import FRACTION, checked
from sgai._utils.devices import CPU
from sgai._utils.errors import InputError
from sgai._utils.global_state import standard_settings
from sgai._utils.matrices import finite_array
from sgai.core.networks import is_sigmoid_network
from sgai.core.options import documented
from sgai.core.quantity import QuantityHead, quantity_head
from sgai.core.scaling import medians, sampled_rows
from sgai.core.source import as_source
from sgai.core.vector_targets import Quantities
from sgai.data.labels import require_classes
from sgai.data.limits import LARGEST_VALUE, TOO_LARGE, require_within_limit
from sgai.data.tables.frames import encode_frame, is_frame, plan_frame
from sgai.estimators.base import (
    FLOATS,
    NetworkClassifier,
    NetworkEstimator,
    class_name,
    counted_rows,
    label_counts,
)
from sgai.methods.options import NETWORK_OPTIONS
from sgai.methods.tabular import Tabular
from sgai.methods.tabular.network import Layers, steady_scores
from sgai.storage.model_file import stored_tensors


class TableEstimator(NetworkEstimator):
    """Reads X as a table."""

    device = "cpu"

    def __getstate__(self) -> dict[str, Any]:
        """The network goes as the tensors of its model file."""
        state = super().__getstate__()
        if "network_" in state and not is_sigmoid_network(self.network_):
            state["_tensors"] = stored_tensors(state.pop("network_"), {})
        return state

    @standard_settings()
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if tensors := self.__dict__.pop("_tensors", None):
            # Copies, as those unpickled under inference mode could not become parameters.
            self.network_ = Layers.stored_in({k: v.clone() for k, v in tensors.items()}).network()

    def _scorer(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        if is_sigmoid_network(self.network_):  # from an earlier release's pickle
            return super()._scorer(device)
        return partial(steady_scores, self.network_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _checked(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        """X, y, and a mask of the rows whose weight is not 0."""
        self._label_name = getattr(y, "name", None)
        # scikit-learn would turn pandas' nullable integers and booleans into floats.
        y = validate_data(self, y=y.to_numpy() if hasattr(y, "to_numpy") else y)
        if is_frame(X):
            validate_data(self, X, skip_check_array=True)
        else:
            X = self._numbers(X, reset=True)
        check_consistent_length(range(X.shape[0]), y)
        return X, y, counted_rows(sample_weight, len(y))

    def _fit_encoding(self, X: Any, labels: list[str] | np.ndarray, is_counted: np.ndarray) -> Any:
        """The features of the rows that count. `labels` are theirs, as `plan_frame` takes them."""
        if is_frame(X):
            name = str(self._label_name or "")
            self._plan: dict[str, Any] | None = plan_frame(
                X, labels, name, is_counted, marks_gaps=True
            )
            return encode_frame(X, self._plan, is_counted)
        X, self._plan = X if is_counted.all() else X[is_counted], None
        self._medians = None if issparse(X) else medians(X[sampled_rows(*X.shape)]).astype(X.dtype)
        return self._fit_offsets(self._without_gaps(X))

    def encode(self, X: Any) -> Any:
        """The (n_rows, n_features) inputs of `network_`: categories as 0/1 columns, and no gaps."""
        check_is_fitted(self, "network_")
        if self._plan is None:
            return self._without_offsets(self._without_gaps(self._numbers(X, reset=False)))
        return encode_frame(X if is_frame(X) else self._as_frame(X), self._plan)

    def _numbers(self, X: Any, *, reset: bool) -> Any:
        finite = True if issparse(X) else "allow-nan"
        dtype = np.float32 if getattr(X, "dtype", None) == np.dtype(np.float16) else FLOATS
        X = validate_data(
            self, X, dtype=dtype, accept_sparse="csr", ensure_all_finite=finite, reset=reset
        )
        values = X.data if issparse(X) else X
        if (
            np.fmax.reduce(values, None, initial=0) > LARGEST_VALUE
            or np.fmin.reduce(values, None, initial=0) < -LARGEST_VALUE
        ):
            raise InputError(f"X holds a value that is {TOO_LARGE}")
        return X

    def _without_gaps(self, X: Any) -> Any:
        if issparse(X) or not np.isnan(X.min()):
            return X
        return np.where(np.isnan(X), 0 if self._medians is None else self._medians, X)

    def _as_frame(self, X: Any) -> pa.Table:
        """An array's columns are taken to be those of the training frame, in their order."""
        assert self._plan is not None
        X, names = check_array(X, dtype=None, ensure_all_finite=False), self._plan["file_columns"]
        if X.shape[1] != len(names):
            raise InputError(
                f"X has {X.shape[1]} columns, but the frame in fit had {len(names)}: give a frame"
            )
        return pa.table([pa.array(column, from_pandas=True) for column in X.T], names)


@documented(NETWORK_OPTIONS)
@dataclass(kw_only=True, eq=False, repr=False)
class AutoClassifier(TableEstimator, NetworkClassifier):
    """A sigmoid network for a table, with calibrated probabilities.

    It grows several kinds of gates, and blends their readouts on rows that they never saw. X may be
    an array, a sparse matrix, or a pandas or Polars frame with categories, text, dates and gaps.

    Parameters
    ----------
    {options}
    random_state : int, RandomState or None; default=0
        Sets the folds, and the rows at which gates are placed.

    Attributes
    ----------
    network_ : torch.nn.Sequential
        In float32, from unstandardised (n_rows, n_features) to (n_rows, n_classes) logits. The
        features are those that `encode` gives.
    classes_ : ndarray of shape (n_classes,)
        The distinct labels, sorted.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> AutoClassifier().fit(X, y).predict(X[[0, 50, 100]]).tolist()
    [0, 1, 2]
    """

    class_weight: Any = None
    random_state: Any = 0

    @standard_settings()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "AutoClassifier":
        """Builds the network from X (n_rows, n_columns) and the labels y (n_rows,).

        `sample_weight` (n_rows,) weights each row's loss. A row of weight 0 has no effect.
        """
        method = self._begin_fit(Tabular)
        X, y, is_counted = self._checked(X, y, sample_weight)
        if not is_counted.all():
            if lost := np.setdiff1d(y, y[is_counted]).tolist():
                raise InputError(f"class {lost[0]!r} needs a training row with a weight above zero")
            y, sample_weight = y[is_counted], np.asarray(sample_weight)[is_counted]
        counts = label_counts(y)
        if y.dtype.kind in "iuf":
            require_classes(counts, "y", "Use AutoRegressor, or give the values as strings")
        else:
            require_within_limit("classes", len(counts), "y")

        features = self._fit_encoding(X, [*map(class_name, y.tolist())], is_counted)
        self._fit(method, *self._labelled_rows(features, y), sample_weight)
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class AutoRegressor(RegressorMixin, TableEstimator):
    """A sigmoid network that predicts a number from a table, with intervals.

    It runs the search of `AutoClassifier`, and takes the same X. The target may have any units, and
    may be skewed, heavy-tailed or mostly 0.

    Parameters
    ----------
    random_state : int, RandomState or None; default=0
        Sets the folds, and the rows at which gates are placed.

    Attributes
    ----------
    network_ : torch.nn.Sequential
        From float32 (n_rows, n_features) to float64 (n_rows, 1) predictions. The features are those
        that `encode` gives.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = AutoRegressor().fit(X[:350], y[:350])
    >>> model.score(X[350:], y[350:]) > 0.5, model.predict_interval(X[350:]).shape
    (True, (92, 2))
    """

    random_state: Any = 0

    @standard_settings()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "AutoRegressor":
        """Builds the network from X (n_rows, n_columns) and the numbers y (n_rows,).

        `sample_weight` (n_rows,) weights each row's squared error. A row of weight 0 has no effect.
        """
        method = self._begin_fit(Tabular)
        X, y, is_counted = self._checked(X, y, sample_weight)
        if y.dtype.kind in "mM":
            raise InputError(f"y holds {y.dtype}: convert it to a number, such as of days")
        y = finite_array("y", y)[is_counted]
        if np.abs(y).max() > LARGEST_VALUE:
            raise InputError(f"y holds a value that is {TOO_LARGE}")
        if not is_counted.all():
            sample_weight = np.asarray(sample_weight)[is_counted]
        source = as_source(self._fit_encoding(X, y, is_counted), CPU)
        self._fit(method, source, Quantities.single(torch.from_numpy(y)), sample_weight)
        return self

    def _n_scores(self) -> int:
        return 3  # see QuantityHead

    def _head(self) -> QuantityHead:
        check_is_fitted(self)
        head = quantity_head(self.network_)
        assert head is not None
        return head

    @standard_settings()
    def predict(self, X: Any) -> np.ndarray:
        """The (n_rows,) expected values for X of shape (n_rows, n_columns)."""
        return self._head()(self._all_scores(X))[:, 0].numpy()

    @standard_settings()
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """The (n_rows, 2) lower and upper ends of intervals that hold this share of true values.

        That holds on average over rows like the training rows. An interval is wider where the
        model errs more, and need not be centred on the prediction.
        """
        coverage = checked("coverage", coverage, FRACTION)
        return self._head().interval(self._all_scores(X), coverage).numpy()
