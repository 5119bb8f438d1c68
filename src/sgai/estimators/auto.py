"""The estimator for tables, with no settings to choose."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import issparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from sgai._utils.errors import InputError
from sgai.data.files.limits import LARGEST_VALUE, TOO_LARGE
from sgai.data.files.tables.frames import encode_frame, is_frame, plan_frame
from sgai.estimators.base import FLOATS
from sgai.estimators.network import NetworkClassifier
from sgai.geometry.preparation import usable_rows
from sgai.geometry.weights import row_weights
from sgai.models.embedding.unknown import table_detector
from sgai.options.docstrings import document_options
from sgai.options.parts import AUTO_INIT, AUTO_READOUT

MEDIAN_VALUES, MIN_MEDIAN_ROWS = 2**20, 100


@document_options
@dataclass(kw_only=True, eq=False, repr=False)
class AutoClassifier(NetworkClassifier):
    """A Linear, Sigmoid, Linear network for a table, with calibrated probabilities.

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
        In float32, from unstandardised (n_rows, n_features) to (n_rows, n_classes) logits. A
        frame's features are those that `encode` gives.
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
    device = "cpu"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "AutoClassifier":
        """Builds the network from X (n_rows, n_columns) and the labels y (n_rows,).

        `sample_weight` (n_rows,) weights each row's loss.
        """
        method = self._begin_fit(init=AUTO_INIT, readout=AUTO_READOUT)
        self._plan = plan_frame(X, marks_gaps=True) if is_frame(X) else None
        if self._plan is None:
            features = self._numbers(X, reset=True)
            self._medians = None if issparse(features) else column_medians(features)
            features = self._without_gaps(features)
        else:
            validate_data(self, X, skip_check_array=True)
            features = encode_frame(X, self._plan)
        # scikit-learn would turn pandas' nullable integers and booleans into floats.
        labels = y.to_numpy() if hasattr(y, "to_numpy") else y
        labels = check_X_y(features, labels, accept_sparse=True, estimator=self)[1]
        source, labels = self._labelled_rows(features, labels)
        self._build(source, labels, method, sample_weight)
        weights = row_weights(labels, self.classes_.tolist(), None, sample_weight)
        counted = usable_rows(source, labels, self.classes_.tolist(), weights, keeps_outliers=True)
        self._detector = table_detector(*counted, method.seed)  # for sgai.predict's `reject`
        self._label_name = getattr(y, "name", None)
        return self

    def encode(self, X: Any) -> Any:
        """The (n_rows, n_features) inputs of `network_`: categories as 0/1 columns, and no gaps."""
        check_is_fitted(self, "network_")
        if self._plan is None:
            return self._without_gaps(self._numbers(X, reset=False))
        return encode_frame(X if is_frame(X) else self._as_frame(X), self._plan)

    def _features(self, X: Any) -> Any:
        return self.encode(X)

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


def column_medians(X: np.ndarray) -> np.ndarray:
    """Of each column's known values in a sample of rows, or 0 if there are none."""
    rows = np.random.default_rng(0).permutation(len(X))[
        : max(MEDIAN_VALUES // X.shape[1], MIN_MEDIAN_ROWS)
    ]
    return np.ma.median(np.ma.masked_invalid(X[rows]), axis=0).filled(0).astype(X.dtype)
