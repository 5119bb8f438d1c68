"""Turns the arrays that users pass into checked tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from torch import Tensor

from sgai._utils.errors import InputError, first_line
from sgai.geometry.source import RowSource, group_by_class
from sgai.geometry.sparse_source import SparseSource


def as_features(X: Any) -> Tensor:
    """(n, d) finite floats. All types but float64 become float32, and images are flattened."""
    if not isinstance(X, Tensor):
        try:
            array = np.asarray(X)
            dtype = array.dtype if array.dtype.kind in "biufc" else np.dtype(np.float64)
            # torch cannot share read-only memory, negative strides or a foreign byte order.
            X = torch.from_numpy(np.require(array, dtype.newbyteorder("="), ["C", "W"]))
        except (TypeError, ValueError) as error:
            raise InputError(f"the features must be numbers: {first_line(error)}") from error
    if X.is_complex():
        raise InputError("the features must be real numbers; got complex ones")
    if X.ndim < 2 or X.numel() == 0:
        raise InputError(f"the features must have shape (rows, features); got {tuple(X.shape)}")
    features = X.detach().flatten(1)
    if features.dtype != torch.float64:
        features = features.float()
    # NaN can crash LAPACK. The minimum and maximum show it without a mask as large as the data.
    if not torch.stack(features.aminmax()).isfinite().all():
        row, column = (~features.isfinite()).nonzero()[0].tolist()
        raise InputError(f"the features hold NaN or infinity, first in row {row}, column {column}")
    return features


def as_source(X: Any, device: torch.device) -> RowSource:
    """From an array or a tensor, or from a sparse matrix of finite floats."""
    return SparseSource.of(X, device) if issparse(X) else RowSource(as_features(X), device)


def encode_labels(y: Any, n_rows: int) -> tuple[list[Any], Tensor]:
    """The distinct labels in sorted order, and each row's index among them."""
    labels = y.cpu().numpy() if isinstance(y, Tensor) else np.asarray(y)
    if labels.shape != (n_rows,):
        raise InputError(f"expected one label for each of {n_rows} rows; got shape {labels.shape}")
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise InputError("the labels must name classes; got NaN or continuous values")
    try:
        classes, indices = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise InputError("the labels mix types, or some are missing") from error
    return classes.tolist(), torch.from_numpy(indices)


def require_spread(source: RowSource, labels: Tensor, classes: Sequence[Any]) -> None:
    """Refuses a class that is a single point, for which equations 6 to 8 have no value."""
    for name, rows in zip(classes, group_by_class(labels, len(classes)), strict=True):
        if len(rows) < 2:
            raise InputError(f"class {name!r} needs 2 or more training rows; it has {len(rows)}")
        if are_identical(source, rows):
            raise InputError(f"class {name!r} has no directions: all its rows are identical")


def are_identical(source: RowSource, members: Tensor) -> bool:
    first = source.take(members[:1])
    parts = members[1:2], members[2:]  # nearly always, the second row settles it
    return all((chunk == first).all() for part in parts for chunk in source.chunks(part))
