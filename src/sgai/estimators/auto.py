"""The estimators for tables, with no settings to choose."""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from scipy.sparse import issparse
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    validate_data,
)
from torch import Tensor

from sgai._utils.devices import CPU
from sgai._utils.errors import InputError
from sgai._utils.global_state import standard_settings
from sgai._utils.matrices import finite_array
from sgai.core.networks import is_sigmoid_network
from sgai.core.options import documented
from sgai.core.scaling import medians, sampled_rows
from sgai.core.source import RowSource, as_source
from sgai.core.splitter import sample
from sgai.core.target import Target
from sgai.core.vector_targets import Quantities
from sgai.data.embedder import Embedder
from sgai.data.labels import require_classes
from sgai.data.limits import LARGEST_VALUE, TOO_LARGE, require_within_limit
from sgai.data.tables.columns import readings
from sgai.data.tables.frames import (
    Choices,
    array_as_frame,
    as_records,
    frame_grouping,
    is_frame,
    plan_frame,
)
from sgai.data.tables.matching import has_names
from sgai.estimators.base import (
    FLOATS,
    NetworkClassifier,
    NetworkEstimator,
    class_name,
    counted_rows,
    label_counts,
)
from sgai.inference.predictor import Predictor
from sgai.inference.rows import RowReader
from sgai.methods.base import Fitted, Method
from sgai.methods.options import NETWORK_OPTIONS
from sgai.methods.tabular import Tabular
from sgai.methods.tabular.network import Layers
from sgai.methods.tabular.stack import scored_features
from sgai.storage.model_file import stored_tensors

TABLE_PARAMETERS = """categorical, include, ignore : column or list of columns; default=None
        Those to read as categories, those to use although they look like ids, constants or the
        label, and those to leave out. A column is given by its name, or by its position from 0.
    text : column; default=None
        One to read as words whatever it looks like, and to embed if there is a backbone.
    backbone : str; default=None
        A sentence-transformers model, by its name on the hub or its folder."""
TABLE_ATTRIBUTES = """columns_ : dict
        What became of each column, in words, by its name or else its position.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's mean absolute contribution in `explain`, as a share of all columns'.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any."""
IMPORTANCE_CELLS, MAX_IMPORTANCE_ROWS = 8192, 256
T = TypeVar("T", bound=type)


def with_table_docs(cls: T) -> T:
    text = (cls.__doc__ or "").replace("{table parameters}", TABLE_PARAMETERS)
    cls.__doc__ = text.replace("{table attributes}", TABLE_ATTRIBUTES)
    return cls


@dataclass(kw_only=True, eq=False, repr=False)
class TableEstimator(NetworkEstimator):
    """Reads X as a table."""

    categorical: Any = None
    include: Any = None
    ignore: Any = None
    text: Any = None
    backbone: Any = None
    device = "cpu"

    def __getstate__(self) -> dict[str, Any]:
        """The network goes as the tensors of its model file."""
        if "_sample" in self.__dict__:
            _ = self.feature_importances_
        state = super().__getstate__()
        state.pop("_reader", None)
        if "network_" in state and not is_sigmoid_network(self.network_):
            state["_tensors"] = stored_tensors(state.pop("network_"), {})
        return state

    @standard_settings()
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if tensors := self.__dict__.pop("_tensors", None):
            # Copies, as those unpickled under inference mode could not become parameters.
            self.network_ = Layers.stored_in({k: v.clone() for k, v in tensors.items()}).network()
        if "network_" in state or tensors:
            self._reader: RowReader = self._new_reader()

    def _predictor(self) -> Predictor:
        check_is_fitted(self)
        return Predictor(self.network_, self._reader, (), self._extras)

    def _all_scores(self, X: Any) -> Tensor:
        return self._predictor().scores(self.encode(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @property
    def _choices(self) -> Choices:
        return Choices(self.categorical, self.include, self.ignore, self.text, self.backbone)

    def _new_reader(self) -> RowReader:
        """For a frame. An array of numbers is checked as scikit-learn does it."""
        return RowReader(self._plan or {"kind": "numbers"}, [self.n_features_in_])

    def explain(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The (n_rows,) base values, and the (n_rows, n_columns) contributions of X's columns.

        They add up to the prediction; or to the log-odds of `classes_[1]`; or with more classes to
        the predicted one's logit. They are Shapley values against eight made-up typical rows, whose
        mean score is the base. Those are exact for an additive model, and else estimates.
        """
        return self._predictor().explain(self.encode(X), *self._reader.places(X))

    @property
    def feature_importances_(self) -> np.ndarray:
        check_is_fitted(self)
        if (rows := self.__dict__.pop("_sample", None)) is not None:
            # Two walks for each row are enough for a mean.
            parts = [
                self._predictor().contributions(rows[k::4], slice(2 * k, 2 * k + 2))[1]
                for k in range(min(math.ceil(len(self._predictor().background()) / 2), len(rows)))
            ]
            sizes, names = np.zeros(self.n_features_in_), self._plan and self._plan["file_columns"]
            places = [*map(names.index, self._reader.encoder.spans)] if names else slice(None)
            sizes[places] = torch.cat(parts).abs().mean(0).numpy()
            self._importances = sizes / (sizes.sum() or 1)
        return self._importances

    def _fit(self, method: Method, source: RowSource, target: Target, weights: Any) -> Fitted:
        """It keeps a few rows until the importances are asked for, or until it is pickled."""
        fitted = super()._fit(method, source, target, weights)
        count = min(max(IMPORTANCE_CELLS // self.n_features_in_, 4), MAX_IMPORTANCE_ROWS)
        self._sample = source.take(sample(torch.arange(len(source)), count, seed=0))
        return fitted

    @property
    def columns_(self) -> dict[Any, str]:
        check_is_fitted(self)
        scored = scored_features(self.network_)
        if self._plan is None:
            keyed = (" and as categories" * (j in scored) for j in range(self.n_features_in_))
            return {j: f"numbers{also}" for j, also in enumerate(keyed)}
        found = readings(self._plan, scored)
        return found if has_names(list(found)) else dict(enumerate(found.values()))

    def _checked(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        """X, y, and a mask of the rows whose weight is not 0."""
        self._label_name = getattr(y, "name", None)
        # scikit-learn would turn pandas' nullable integers and booleans into floats.
        y = validate_data(self, y=y.to_numpy() if hasattr(y, "to_numpy") else y)
        if records := as_records(X):
            X, self.n_features_in_ = records, len(records.columns)
            self.feature_names_in_ = np.array(records.columns, object)
        elif not is_frame(X) and (holds_text(X) or any(own is not None for own in self._choices)):
            X = array_as_frame(X)
            validate_data(self, np.empty(X.shape, bool), skip_check_array=True)
        elif is_frame(X):
            validate_data(self, X, skip_check_array=True)
        else:
            X = self._numbers(X, reset=True)
        check_consistent_length(range(X.shape[0]), y)
        return X, y, counted_rows(sample_weight, len(y))

    def _fit_encoding(self, X: Any, labels: list[str] | np.ndarray, is_counted: np.ndarray) -> Any:
        """The features of the rows that count. `labels` are theirs, as `plan_frame` takes them."""
        if is_frame(X):
            plan = plan_frame(X, labels, str(self._label_name or ""), is_counted, self._choices)
            self._plan: dict[str, Any] | None = plan
            self._reader = self._new_reader()
            if self.backbone:
                self._reader.embedder = embedder = Embedder.named("table", self.backbone)
                plan["backbone"] = embedder.backbone.record
            return self._reader.encoder.encode(X, is_counted, self._reader.embedder)
        X, self._plan = X if is_counted.all() else X[is_counted], None
        self._reader = self._new_reader()
        self._medians = None if issparse(X) else medians(X[sampled_rows(*X.shape)]).astype(X.dtype)
        return self._fit_offsets(self._without_gaps(X))

    def encode(self, X: Any) -> Any:
        """The (n_rows, n_features) inputs of `network_`: categories as 0/1 columns, and no gaps."""
        check_is_fitted(self, "network_")
        if self._plan is None:
            return self._without_offsets(self._without_gaps(self._numbers(X, reset=False)))
        return self._reader.features(X)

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


def holds_text(X: Any) -> bool:
    """Whether an array or a list of rows has cells that are no numbers, and spell none."""
    if issparse(X) or (array := np.asarray(X)).dtype.kind not in "OUS":
        return False
    try:
        array.astype(np.float64)
    except (TypeError, ValueError):
        return True
    return False


@documented(NETWORK_OPTIONS)
@with_table_docs
@dataclass(kw_only=True, eq=False, repr=False)
class AutoClassifier(TableEstimator, NetworkClassifier):
    """A sigmoid network for a table, with calibrated probabilities.

    It grows several kinds of gates, and blends their readouts on rows that they never saw. X may be
    an array, a sparse matrix, or a pandas or Polars frame with categories, text, dates and gaps.

    Parameters
    ----------
    {table parameters}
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
    {table attributes}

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
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None
    ) -> "AutoClassifier":
        """Builds the network from X (n_rows, n_columns) and the labels y (n_rows,).

        `sample_weight` (n_rows,) weights each row's loss. A row of weight 0 has no effect.

        Give `groups` (n_rows,) if new rows will be of other groups, such as patients, and `time`
        (n_rows,), as numbers or dates, if they will come later. The folds then split the rows so.
        """
        method = self._begin_fit(Tabular)
        X, y, is_counted = self._checked(X, y, sample_weight)
        grouping = frame_grouping(groups, time, is_counted)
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
        source, target = self._labelled_rows(features, y)
        self._fit(method, source, replace(target, grouping=grouping), sample_weight)
        return self


@with_table_docs
@dataclass(kw_only=True, eq=False, repr=False)
class AutoRegressor(RegressorMixin, TableEstimator):
    """A sigmoid network that predicts a number from a table, with intervals.

    It runs the search of `AutoClassifier`, and takes the same X. The target may have any units, and
    may be skewed, heavy-tailed or mostly 0.

    Parameters
    ----------
    {table parameters}
    random_state : int, RandomState or None; default=0
        Sets the folds, and the rows at which gates are placed.

    Attributes
    ----------
    network_ : torch.nn.Sequential
        From float32 (n_rows, n_features) to float64 (n_rows, 1) predictions. The features are those
        that `encode` gives.
    {table attributes}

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
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None
    ) -> "AutoRegressor":
        """Builds the network from X (n_rows, n_columns) and the numbers y (n_rows,).

        `sample_weight` (n_rows,) weights each row's squared error. A row of weight 0 has no effect.

        `groups` and `time` are as for `AutoClassifier`, and also serve the intervals.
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
        target = Quantities.single(torch.from_numpy(y), frame_grouping(groups, time, is_counted))
        self._fit(
            method, as_source(self._fit_encoding(X, y, is_counted), CPU), target, sample_weight
        )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The (n_rows,) expected values for X of shape (n_rows, n_columns)."""
        return self._predictor().predict(self.encode(X))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """The (n_rows, 2) lower and upper ends of intervals that hold this share of true values.

        That holds on average over rows like the training rows. An interval is wider where the
        model errs more, and need not be centred on the prediction.
        """
        return self._predictor().predict_interval(self.encode(X), coverage)
