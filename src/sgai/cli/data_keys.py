"""The keys under `data`, for each kind of data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.utils import to_absolute_path

from sgai.errors import InputError
from sgai.options import COUNT, POSITIVE_COUNT, Rule, checked, number, one_of

# Hydra reads a folder named 2024 as a number.
PATH = Rule(
    "a path",
    lambda value: type(value) in (str, int) and value != "",
    lambda value: str(Path(to_absolute_path(str(Path(str(value)).expanduser()))).resolve()),
)
NAME = Rule("a name, or a number from 1", PATH.accepts, lambda value: value)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


NAMES = Rule(
    "a column or a list such as [id,date]", lambda v: all(map(NAME.accepts, listed(v))), listed
)
ARRAY = Rule(
    "an array's name or an npy file",
    PATH.accepts,
    lambda value: PATH.plain(value) if str(value).lower().endswith(".npy") else str(value),
)
SIZE = Rule(
    "a side in pixels, or [height,width]",
    lambda value: len(listed(value)) in (1, 2) and all(map(POSITIVE_COUNT.accepts, listed(value))),
    lambda value: [listed(value)[0], listed(value)[-1]],
)
TABLE_LAYOUT = {
    "header": Rule(
        "the header's row number, or 0 for none",
        lambda value: isinstance(value, bool) or COUNT.accepts(value),
        int,
    ),
    "decimal": one_of("point", "comma"),
    "sheet": NAME,
}
FILES = {
    "path": PATH,
    "test_path": PATH,
    "test_fraction": number("between 0 and 1, both excluded", lambda value: 0 < value < 1),
}
DATA_KEYS: dict[str, dict[str, Rule]] = {
    **{name: {} for name in ("digits", "mnist", "fashion_mnist", "cifar10")},
    "folder": FILES | {"size": SIZE},
    "table": FILES | {"label": NAME, "ignore": NAMES, "categorical": NAMES} | TABLE_LAYOUT,
    "arrays": FILES | {"label": ARRAY},
}
WHAT_PATH_NAMES = {
    "folder": "a folder that holds CLASS/*, or train/CLASS/* and test/CLASS/*",
    "table": "a CSV, TSV, Parquet or xlsx file",
    "arrays": "an npz or npy file, or a folder of npy files",
}


def checked_data(data: Any, cifar10_folder: Any) -> dict[str, Any]:
    """Without the keys that are null, so that a new one never changes a job's hash."""
    given = dict(data) if isinstance(data, Mapping) else {"name": data}
    if given.get("name") == "cifar10" and cifar10_folder is not None:
        given |= {"name": "folder", "path": checked("cifar10_folder", cifar10_folder, PATH)}
    name = checked("data", given.pop("name", None), one_of(*DATA_KEYS))
    rules = DATA_KEYS[name]
    if unknown := given.keys() - rules.keys():
        raise InputError(f"data.{min(unknown)} is not a key of data={name}")
    values = {k: checked(f"data.{k}", v, rules[k]) for k, v in given.items() if v is not None}
    if rules and "path" not in values:
        raise InputError(f"data.path must name {WHAT_PATH_NAMES[name]}")
    if {"test_path", "test_fraction"} <= values.keys():
        raise InputError("data.test_fraction has no effect beside data.test_path: give only one")
    return {"name": name, **values}
