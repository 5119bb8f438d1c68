"""The keys under `data`, for each kind of data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.utils import to_absolute_path

from sgai._utils import checks
from sgai._utils.checks import POSITIVE_COUNT, Option, any_of, checked, one_of, one_or_more
from sgai._utils.errors import InputError


def absolute(path: str | int) -> str:
    return str(Path(to_absolute_path(str(Path(str(path)).expanduser()))).resolve())


def backbone_name(name: str) -> str:
    """A local folder's absolute path. Any other name is a hub's."""
    is_local = (
        name.startswith((".", "~")) or Path(name).is_absolute() or Path(absolute(name)).is_dir()
    )
    return absolute(name) if is_local else name


# Hydra reads a name such as 2024 as a number.
NAME = any_of("a name, or a number from 1", checks.text(""), checks.integer())
PATH = any_of("a path", NAME).then(absolute)
NAMES = one_or_more("a column or a list such as [id,date]", NAME)
ARRAY = any_of("an array's name or an npy file", NAME).then(
    lambda name: absolute(name) if str(name).lower().endswith(".npy") else str(name)
)
SIZE = one_or_more(
    "a side in pixels, or [height,width]", POSITIVE_COUNT, min_length=1, max_length=2
).then(lambda sides: [sides[0], sides[-1]])
ROW = any_of("the header's row number, or 0 for none", checks.COUNT, checks.BOOLEAN).then(int)

# Every default is null, which leaves the choice to the reader.
TEST_SET = {
    "test_path": Option(None, PATH, "Your test set"),
    "test_fraction": Option(
        None,
        checks.BELOW_ONE,
        "Without a test set, the share that is held out: 0.2 by default. 0 fits all rows",
    ),
}
SKIPPING = {
    "skip_unreadable": Option(
        None,
        checks.BOOLEAN.then(lambda is_set: is_set or None),
        "Whether to leave out and count rows or images that cannot be read. By default they stop "
        "the command",
    )
}
TABLE_LAYOUT = {
    "header": Option(None, ROW, "A table's header row. By default it is detected"),
    "decimal": Option(None, one_of("point", "comma"), "The decimal mark. By default detected"),
    "date_order": Option(
        None,
        one_of("dmy", "mdy", "ymd"),
        "The order in dates such as 01/02/24. By default detected",
    ),
    "sheet": Option(None, NAME, "A workbook's sheet. By default the one that holds a table"),
    "sep": Option(
        None,
        checks.matching(
            "one character, or tab, comma, semicolon, space or bar",
            r'^([^"\r\n]|\\t|tab|comma|semicolon|space|bar|pipe)$',
        ),
        "A text table's separator. By default it is detected",
    ),
    "encoding": Option(
        None,
        any_of("a codec's name, such as cp1250", NAME).then(str),
        "A text table's encoding. By default UTF-8, UTF-16, UTF-32 or Windows-1252 is detected",
    ),
}
DATA_KEYS: dict[str, dict[str, Option]] = {
    **{name: {} for name in ("digits", "mnist", "fashion_mnist", "cifar10")},
    "table": {
        "path": Option(None, PATH, "A CSV, TSV, ARFF, Parquet or xlsx file, which may be packed"),
        **TEST_SET,
        "label": Option(
            None,
            NAME,
            "The column of labels. By default label, labels, class or target, else the last column",
        ),
        "text": Option(None, NAME, "A column to read as words, and for the backbone to embed"),
        "group": Option(
            None,
            NAME,
            "A column, such as the patient, whose rows no split may part. It is no feature",
        ),
        "time": Option(
            None,
            NAME,
            "A column of dates or numbers. Held-out rows then come after the fitted ones",
        ),
        "ignore": Option(None, NAMES, "Columns to leave out"),
        "include": Option(
            None, NAMES, "Columns to use although they look like ids, constants or the label"
        ),
        "categorical": Option(
            None, NAMES, "Columns to read as categories although they hold numbers, or many texts"
        ),
        "mark_gaps": Option(
            None,
            checks.BOOLEAN,
            "Whether a column of numbers with gaps gets a 0/1 feature for them. By default only "
            "under experiment=auto",
        ),
        **TABLE_LAYOUT,
        **SKIPPING,
    },
    "arrays": {
        "path": Option(None, PATH, "An npz or npy file, or a folder of npy files"),
        **TEST_SET,
        "label": Option(None, ARRAY, "The labels, if they have none of the usual names"),
    },
    "folder": {
        "path": Option(
            None, PATH, "A folder or archive of CLASS/*, or train/CLASS/* and test/CLASS/*"
        ),
        **TEST_SET,
        "size": Option(None, SIZE, "The size to which all images are resized"),
        **SKIPPING,
    },
    "custom": {
        "_target_": Option(
            None, checks.IMPORT_PATH, "Your LightningDataModule. Add its arguments as +data.KEY="
        )
    },
}
DATA = Option("digits", one_of(*DATA_KEYS), "The data set. digits needs no download")


def checked_data(data: Any, cifar10_folder: str | None) -> dict[str, Any]:
    """Without the keys that are null, so that a new one never changes a job's name."""
    given = dict(data) if isinstance(data, Mapping) else {"name": data}
    if "_target_" in given:  # any other key is an argument, even `name` or `path`
        target = checked("data._target_", given.pop("_target_"), checks.IMPORT_PATH)
        return {"name": "custom", "_target_": target, "arguments": given}
    if given.get("name") == "cifar10" and cifar10_folder is not None:
        given |= {"name": "folder", "path": cifar10_folder}
    name = checked("data", given.pop("name", None), DATA.rule)
    keys = DATA_KEYS[name]
    if unknown := given.keys() - keys.keys():
        raise InputError(f"data.{min(unknown)} is not a key of data={name}")
    values = {k: checked(f"data.{k}", v, keys[k].rule) for k, v in given.items() if v is not None}
    values = {key: value for key, value in values.items() if value is not None}
    if "path" in keys and "path" not in values:
        what = keys["path"].help
        raise InputError(f"data.path must name {what[0].lower()}{what[1:]}")
    if name == "custom":
        raise InputError("data=custom needs data._target_")
    if {"test_path", "test_fraction"} <= values.keys():
        raise InputError("data.test_fraction has no effect beside data.test_path: give only one")
    return {"name": name, **values}
