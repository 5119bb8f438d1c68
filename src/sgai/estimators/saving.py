"""A fitted estimator as a model file."""

import os
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

from sgai._utils.defaults import standard_settings
from sgai._utils.errors import InputError
from sgai.data.files.tables.columns import feature_names, plain_columns
from sgai.estimators.base import class_name
from sgai.estimators.embedding import EmbeddingClassifier
from sgai.estimators.network import NetworkClassifier
from sgai.models import storage
from sgai.options.architectures import EMBEDDING, SLAB


@standard_settings()
def save(estimator: Any, path: str | os.PathLike[str]) -> Path:
    """Writes a model file for `sgai.predict`, `sgai.load` and the like. It holds no pickle.

    Parameters
    ----------
    estimator : AutoClassifier, EmbeddingClassifier or SlabClassifier
        A fitted one. If it was fitted on a frame, the file says how to read each column.
    path : str or path
        The file, such as "churn.safetensors". A folder, or a name with no suffix, gets a
        model.safetensors inside it. An existing model file is replaced, unless it is a job's.

    Returns
    -------
    pathlib.Path
        The file that was written.
    """
    if not isinstance(estimator, NetworkClassifier | EmbeddingClassifier):
        is_search = hasattr(estimator, "best_estimator_")
        raise InputError(
            f"sgai.save takes a fitted AutoClassifier, EmbeddingClassifier or SlabClassifier; "
            f"got {type(estimator).__name__}{': give its best_estimator_' if is_search else ''}"
        )
    check_is_fitted(estimator)
    file = storage.free_model_file(path)
    if isinstance(estimator, EmbeddingClassifier):
        classes, width = estimator._seen.tolist(), estimator.n_features_in_
        architecture, extras = EMBEDDING, estimator._learnt.extras()
    else:
        classes, width = estimator.classes_.tolist(), estimator.network_[0].in_features
        architecture, extras = SLAB, getattr(estimator, "_detector", {})
    names = list(map(class_name, classes))
    preprocessing = preprocessing_of(estimator)
    features = feature_names(preprocessing["columns"]) if "columns" in preprocessing else None
    file.parent.mkdir(parents=True, exist_ok=True)
    storage.save(
        estimator.network_, file, names, [width], preprocessing, features, architecture, extras
    )
    return file


def preprocessing_of(estimator: Any) -> dict[str, Any]:
    plan, offsets = getattr(estimator, "_plan", None), getattr(estimator, "_offsets", None)
    offsets = None if offsets is None else offsets.tolist()
    if plan is None and hasattr(estimator, "feature_names_in_"):  # a frame of numbers with no gaps
        names = estimator.feature_names_in_.tolist()
        plan = {"kind": "table", "file_columns": names, "columns": plain_columns(names, offsets)}
    if plan is None:
        return {"kind": "numbers"} | ({"offsets": offsets} if offsets else {})
    label = getattr(estimator, "_label_name", None)  # with it, sgai.predict can give the accuracy
    is_usable = isinstance(label, str) and label not in plan["file_columns"]
    return plan | {"label": label if is_usable else ""}
