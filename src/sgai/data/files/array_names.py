"""Identifies the feature and label arrays by their names."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

from sgai._utils.errors import InputError
from sgai.data.files.stored_arrays import StoredArray, arrays_in

log = logging.getLogger(__name__)

ROLES = {
    "features": ("x", "features", "data", "images", "inputs"),
    "labels": ("y", "labels", "label", "target", "targets"),
}


class Pair(NamedTuple):
    features: StoredArray
    labels: StoredArray | None


def stem(name: str) -> str:
    return re.sub(r"train(ing)?|test(ing)?|[\W_]", "", name.lower())


def role_and_split(name: str, label: str | None = None) -> tuple[str | None, str]:
    """
    >>> role_and_split("X_train"), role_and_split("test_labels"), role_and_split("y")
    (('features', 'train'), ('labels', 'test'), ('labels', ''))
    """
    split = re.search("train|test", name.lower())
    roles = {"labels": (stem(label),), "features": ROLES["features"]} if label else ROLES
    role = next((role for role, names in roles.items() if stem(name) in names), None)
    return role, split[0] if split else ""


def find_pairs(path: Path, label: str | None = None) -> dict[str, Pair]:
    """The arrays of each split: "train", "test", or "" if the names do not say."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_file() and path.suffix.lower() == ".npy":
        is_file = label and label.lower().endswith(".npy")
        labels = StoredArray(Path(str(label))) if is_file else sibling_labels(path, label)
        return {"": Pair(StoredArray(path), labels)}
    arrays = arrays_in(path)
    listing = ", ".join(arrays) or "no arrays"
    found: dict[tuple[str | None, str], StoredArray] = {}
    for name, array in arrays.items():
        role, split = role_and_split(name, label)
        if role and found.setdefault((role, split), array) is not array:
            raise InputError(f"{found[role, split]} or {name} could hold the {role}: keep only one")
    splits = [split for role, split in found if role == "features"]
    pairs = {
        split: Pair(found["features", split], found.get(("labels", split))) for split in splits
    }
    if not pairs:  # such as np.savez(file, X, y), which names them arr_0 and arr_1
        matrices = [a for a in arrays.values() if len(a.shape) > 1 and a not in found.values()]
        vectors = [a for a in arrays.values() if len(a.shape) == 1]
        if len(matrices) != 1:
            raise InputError(
                f"{path} holds {listing}: name them X and y, or X_train, y_train, X_test and y_test"
            )
        only_vector = vectors[0] if len(vectors) == 1 and not label else None
        pairs = {"": Pair(matrices[0], found.get(("labels", ""), only_vector))}
    used = [array for pair in pairs.values() for array in pair]
    if unused := [name for name, array in arrays.items() if array not in used]:
        log.warning("%s: not using %s", path.name, ", ".join(unused))
    return pairs


def sibling_labels(path: Path, label: str | None) -> StoredArray | None:
    """y_train.npy for X_train.npy, and so on."""
    role, split = role_and_split(path.stem)
    beside = [
        p for p in path.parent.glob("*.npy") if role_and_split(p.stem, label) == ("labels", split)
    ]
    return StoredArray(beside[0]) if role == "features" and len(beside) == 1 else None
