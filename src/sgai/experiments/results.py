"""result.json: written last, so with a whole model beside it, it marks a job as finished."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sgai._utils.errors import InputError, first_line
from sgai._utils.files import write_atomically
from sgai.experiments.job_name import config_hash, data_label, texts_by_key
from sgai.methods.table import method_type
from sgai.storage.migrations import migrate_result

FORMAT_VERSION = 3
FILE_NAME = "result.json"

Result = dict[str, Any]  # the package's docstring lists the fields
# A baseline has only rho and beta of these, and other networks than the paper's have none.
SUBSPACE_FIELDS = ("subspace_accuracy", "subspace_accuracy_no_residual", "subspace_val_accuracy")
GEOMETRY_FIELDS = ("ranks", "rho", "beta", *SUBSPACE_FIELDS)
# The fields that tables and figures are made from.
FIELDS: dict[str, Any] = {
    "config": dict,
    "data_fingerprint": str,
    "history": list,
    "warnings": list,
    "seconds": dict,
    "width": int,
    **dict.fromkeys(("val_accuracy", *GEOMETRY_FIELDS[1:]), int | float | None),
}
ACCURACY_FIELDS = ("initial_test_accuracy", "test_accuracy", "test_balanced_accuracy")
TASK_FIELDS: dict[str, dict[str, Any]] = {
    "classification": dict.fromkeys(ACCURACY_FIELDS, int | float),
    "regression": {
        **dict.fromkeys(("initial_test_rmse", "test_rmse", "test_mae"), int | float),
        **dict.fromkeys(("baseline_rmse", "baseline_mae"), int | float),
        **dict.fromkeys(("test_coverage", "test_interval_width"), int | float),
        **dict.fromkeys(("test_r2", "baseline_r2", "val_rmse", "val_r2"), int | float | None),
    },
}


RANKING_FIELDS = ("test_roc_auc", "test_average_precision", "baseline_accuracy")
FOLD_FIELDS = ("cv_accuracy", "cv_nll", "cv_rmse", "cv_r2", "cv_copies")
TEST_PREFIXES = ("test_", "initial_test_", "baseline_", "subspace_accuracy")


def without_test_set(result: Result, rows: str) -> Result:
    """The test scores, which were taken on these other `rows`, move to a field of their own."""
    scores = {name: value for name, value in result.items() if name.startswith(TEST_PREFIXES)}
    return result | dict.fromkeys(scores) | {"in_place_of_test": {"rows": rows, "scores": scores}}


def with_scores(result: Result) -> Result:
    """Undoes `without_test_set`, for what shows scores. That must name their `scored_rows`."""
    return result | (result["in_place_of_test"] or {"scores": {}})["scores"]


def scored_rows(result: Result) -> str:
    return (result["in_place_of_test"] or {"rows": "test rows"})["rows"]


def is_regression(result: Result | None) -> bool:
    return result is not None and result["task"] == "regression"


def write_result(folder: Path, result: Result) -> None:
    text = json.dumps(result, indent=2, allow_nan=False)
    write_atomically(folder / FILE_NAME, f"{text}\n".encode())


def read_result(folder: Path) -> Result | None:
    """The job's result, or None if it has not finished."""
    path = folder / FILE_NAME
    if not path.exists():
        return None
    try:
        result = json.loads(path.read_bytes())
        is_newer = result["format_version"] > FORMAT_VERSION
        if not is_newer:
            check_fields(with_scores(result := migrate_result(result)))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not a readable result ({first_line(error)}): delete it to run the job again"
        ) from error
    if is_newer:
        raise InputError(f"{path} has format {result['format_version']}: upgrade sgai to read it")
    return result


def check_fields(result: Result) -> None:
    for field, kind in (FIELDS | TASK_FIELDS[result["task"]]).items():
        if not isinstance(result.get(field, ...), kind):
            raise ValueError(f"its field {field} is missing or of the wrong type")
    for fields in (("rho", "beta"), ("ranks", *SUBSPACE_FIELDS[:2])):
        if len({result[field] is None for field in fields}) > 1:
            raise ValueError(f"only some of its fields {', '.join(fields)} are null")
    check_config(result["config"])
    require_keys("seconds", result["seconds"], "geometry total")
    for epoch in result["history"] or [{}]:
        require_keys("history", epoch, "epoch seconds train_accuracy val_accuracy")


def check_config(config: Mapping[str, Any]) -> None:
    require_keys("config", config, "data init lam protocol rank readout seed tau val_fraction")
    config_hash(config)  # these raise if their keys are missing or malformed
    data_label(config)
    texts_by_key(config)
    method_type(config)
    if not all(isinstance(version, str) for version in config.get("code", {}).values()):
        raise ValueError("its field config has a malformed code")


def require_keys(field: str, content: Mapping[str, Any], keys: str) -> None:
    if missing := set(keys.split()) - content.keys():
        raise ValueError(f"its field {field} lacks {min(missing)}")
