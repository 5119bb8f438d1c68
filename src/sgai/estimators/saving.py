"""A fitted estimator as a model file."""

import os
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

from sgai._utils.errors import InputError
from sgai.data.files.tables.block import number_text
from sgai.data.files.tables.columns import feature_names
from sgai.estimators.network import NetworkClassifier
from sgai.models import storage
from sgai.models.integrity import FILE_NAME


def save(estimator: Any, path: str | os.PathLike[str]) -> Path:
    """Writes a model file for `sgai.predict`, `sgai.export` and `sgai.load`. It holds no pickle.

    Parameters
    ----------
    estimator : AutoClassifier or SlabClassifier
        A fitted one. If it was fitted on a frame, the file says how to read each column.
    path : str or path
        The file, such as "churn.safetensors". A folder, or a name with no suffix, gets a
        model.safetensors inside it. An existing model file is replaced, unless it is a job's.

    Returns
    -------
    pathlib.Path
        The file that was written.
    """
    if not isinstance(estimator, NetworkClassifier):
        is_search = hasattr(estimator, "best_estimator_")
        raise InputError(
            f"sgai.save takes a fitted AutoClassifier or SlabClassifier; got "
            f"{type(estimator).__name__}{': give its best_estimator_' if is_search else ''}"
        )
    check_is_fitted(estimator)
    file = Path(path).expanduser()
    if file.is_dir() or not file.suffix:
        file /= FILE_NAME
    if file.name == FILE_NAME and file.with_name("result.json").exists():
        raise InputError(f"{file.parent} is the folder of a finished job: give another path")
    if file.exists() and file.suffix != ".safetensors":
        raise InputError(f"{file} exists: give a new name, or one that ends in .safetensors")
    classes = estimator.classes_.tolist()
    names = [number_text(name) if isinstance(name, float) else str(name) for name in classes]
    preprocessing = preprocessing_of(estimator)
    features = feature_names(preprocessing["columns"]) if "columns" in preprocessing else None
    shape = estimator.network_.state_dict()["0.weight"].shape[1:]
    file.parent.mkdir(parents=True, exist_ok=True)
    storage.save(estimator.network_, file, names, shape, preprocessing, features)
    return file


def preprocessing_of(estimator: NetworkClassifier) -> dict[str, Any]:
    plan = getattr(estimator, "_plan", None)
    if plan is None and hasattr(estimator, "feature_names_in_"):  # a frame of numbers with no gaps
        names = estimator.feature_names_in_.tolist()
        columns = [{"name": name, "fill": None} for name in names]
        plan = {"kind": "table", "file_columns": names, "columns": columns}
    if plan is None:
        return {"kind": "numbers"}
    label = getattr(estimator, "_label_name", None)  # with it, sgai.predict can give the accuracy
    is_usable = isinstance(label, str) and label not in plan["file_columns"]
    return plan | {"label": label if is_usable else ""}
