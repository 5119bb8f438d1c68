"""Turns what an earlier release stored into today's form, as it is loaded.

Nothing outside this package knows an older format, and only today's is written. This file has the
migrations of plain values, and imports no torch. `tensors` has those of extras and of pickled
objects, and `old_modules` the names under which pickles look for classes.
"""

import base64
import io
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

COPY_SECONDS = 60  # files that were copied together get times about this close
PAPERS_MODEL = {"name": "slab"}
# The keys that a release lacked, each with the value that it behaved as.
ADDED_OPTIONS = dict.fromkeys(("width", "class_weight", "parametrization"))
ADDED_KEYS = ADDED_OPTIONS | {
    "model": PAPERS_MODEL,
    **dict.fromkeys(("backbone", "max_rows", "shots", "early_stopping", "val_every")),
    **dict.fromkeys(("init_args", "readout_args")),
    "label_noise": 0.0,
    "task": "auto",
    "scheduler": "auto",
    "augment": "none",
    "diagnostics": False,
    "callbacks": {},
    "logger": {},
}


def migrate_description(description: Mapping[str, Any]) -> dict[str, Any]:
    """Of a model file."""
    pixels = {"kind": "pixels", "white": 255}
    added = {"model": dict(PAPERS_MODEL), "feature_names": None, "preprocessing": pixels}
    migrated: dict[str, Any] = added | dict(description)
    if description["format_version"] < 4:
        migrated["preprocessing"] = migrate_plan(migrated["preprocessing"])
    return migrated


def migrate_plan(preprocessing: Mapping[str, Any]) -> dict[str, Any]:
    """A model's `preprocessing`, with a field "by_order" if its column names may be wrong.

    The field is a `Table.name_source` and a number of columns. Such a table is matched by the order
    of its columns if it lacks one of the model's names. The first release misread two headers:

    - It read ARFF as CSV, and could take a comment or a declaration for the header.
    - If a header was one name short and each line ended in a separator, it gave each name to the
      column on its left, and left the last column unnamed.
    """
    plan = dict(preprocessing)
    if not (names := plan.get("file_columns")):
        return plan
    numbered = [f"column {i + 1}" for i in range(len(names))]
    used = {plan["label"], *(column["name"] for column in plan["columns"])}
    if names != numbered and numbered[-1] in used:
        plan["by_order"] = ["short header", len(names) + 1]
    elif names[0].startswith(("@", "%")):
        plan["by_order"] = ["arff", len(names)]
    return plan


def checksum_order(names: Iterable[str], description: Mapping[str, Any]) -> list[str]:
    """The order in which a model file's checksum takes its tensors."""
    is_first = description["format_version"] == 1
    return ["0.weight", "0.bias", "2.weight", "2.bias"] if is_first else sorted(names)


def migrate_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Of a job. `data.reading=1` was never a part of a job's name, and `data.reading=2` was."""
    data = {key: value for key, value in config["data"].items() if (key, value) != ("reading", 1)}
    added = {key: deepcopy(value) for key, value in ADDED_KEYS.items() if key not in config}
    return {**config, **added, "data": data}


def migrate_result(result: Mapping[str, Any]) -> dict[str, Any]:
    """What a release did not record is null."""
    history = [{"step": None} | epoch for epoch in result["history"]]
    added: dict[str, Any] = {
        "task": "classification",
        "checks": [],
        "warnings": [],
        "kept_epoch": len(history) - 1,
        **dict.fromkeys(("parameters", "columns", "unseen_keys", "in_place_of_test", "rows")),
        **dict.fromkeys(("test_roc_auc", "test_average_precision", "baseline_accuracy")),
        **dict.fromkeys(("cv_accuracy", "cv_nll", "cv_rmse", "cv_r2", "cv_copies")),
        "checkpoint": "checkpoints/last.ckpt",
    }
    return {**added, **result, "config": migrate_config(result["config"]), "history": history}


def may_read_differently(result: Mapping[str, Any], file: Path) -> bool:
    """Whether a change in sgai's reading, and not in the data, may explain another fingerprint.

    The earlier readers are gone, so it goes by whether the data is newer than the result's `file`.
    """
    data = result["config"]["data"]
    paths = [Path(data[key]) for key in ("path", "test_path") if key in data]
    if result["format_version"] >= 3 or not paths:
        return False
    # A path may lead into an archive, which then stands for it.
    paths = [next((p for p in path.parents if p.is_file()), path) for path in paths]
    found = [p for path in paths for p in (path, *path.rglob("*")) if p.exists()]
    return (
        bool(found) and max(p.stat().st_mtime for p in found) < file.stat().st_mtime + COPY_SECONDS
    )


def migrate_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """In place, as Lightning goes on with the same dictionary."""
    checkpoint["hyper_parameters"] = ADDED_OPTIONS | dict(checkpoint.get("hyper_parameters", {}))
    is_head = "network.prepare.shift" in checkpoint["state_dict"]
    checkpoint.setdefault("sgai_model", "embedding" if is_head else PAPERS_MODEL["name"])
    if history := checkpoint.get("callbacks", {}).get("History"):
        epochs = [{"step": None} | epoch for epoch in history["epochs"]]
        added = {"checks": [], "diagnostics": [], "is_stopped": False}
        checkpoint["callbacks"]["History"] = added | history | {"epochs": epochs}
    return checkpoint


def migrate_thumbnail(thumbnail: str) -> str:
    """Without the photograph's comment, which afaca73 copied into diagnostics.json."""
    from PIL import Image

    with Image.open(io.BytesIO(base64.b64decode(thumbnail)), formats=["JPEG"]) as image:
        if "comment" not in image.info:
            return thumbnail
        image.save(content := io.BytesIO(), "JPEG", quality="keep", comment=b"")
    return base64.b64encode(content.getvalue()).decode()
