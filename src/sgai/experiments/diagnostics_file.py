"""diagnostics.json: what one job's report shows, so that the report needs no data.

It is apart from result.json, which every report and every resumed sweep reads for all jobs.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic_core import CoreSchema, SchemaValidator, ValidationError
from pydantic_core import core_schema as schema

from sgai._utils.errors import InputError
from sgai._utils.files import write_atomically
from sgai.storage.migrations import migrate_thumbnail

FORMAT_VERSION = 1
FILE_NAME = "diagnostics.json"

Diagnostics = dict[str, Any]  # the package's docstring lists the fields


def record(**fields: CoreSchema) -> CoreSchema:
    return schema.typed_dict_schema({k: schema.typed_dict_field(v) for k, v in fields.items()})


def optional(field: CoreSchema) -> CoreSchema:
    return schema.with_default_schema(field, default=None)


COUNT, NAME = schema.int_schema(ge=0), schema.is_instance_schema(str)
NUMBER = schema.float_schema(allow_inf_nan=False)
REPEATED = schema.list_schema(NUMBER, min_length=2)
CELL = schema.tuple_schema([COUNT, COUNT, schema.int_schema(ge=1)])


def importance(*fields: str) -> CoreSchema:
    columns = schema.list_schema(record(name=NAME, **dict.fromkeys(fields, REPEATED)), min_length=1)
    return schema.nullable_schema(record(rows=COUNT, n_columns=COUNT, columns=columns))


BIN = record(rows=schema.int_schema(ge=1), events=COUNT, probability=NUMBER)
SAMPLE = record(
    place=NAME,
    text=optional(NAME),
    thumbnail=optional(schema.str_schema(pattern="^[A-Za-z0-9+/=]+$")),
    label=COUNT,
    predicted=COUNT,
    label_probability=NUMBER,
    predicted_probability=NUMBER,
)
DECISIONS = record(
    positive=schema.int_schema(ge=0, le=1),
    curve=schema.list_schema(schema.tuple_schema([COUNT, COUNT]), min_length=1),
    thresholds=schema.list_schema(schema.tuple_schema([NUMBER, COUNT, COUNT])),
)
CONTENT = SchemaValidator(
    record(
        decisions=optional(schema.nullable_schema(DECISIONS)),
        class_names=schema.list_schema(NAME, min_length=1),
        confusion=schema.list_schema(CELL, min_length=1),
        reliability=schema.list_schema(BIN, min_length=1),
        importance=importance("loss_rises", "accuracy_falls"),
        why_no_importance=schema.nullable_schema(NAME),
        confident_mistakes=optional(schema.list_schema(SAMPLE)),
        suspect_labels=optional(schema.list_schema(SAMPLE)),
    )
)
VALUES = schema.list_schema(NUMBER, min_length=1)
REGRESSION_CONTENT = SchemaValidator(
    record(
        rows=COUNT,
        sample=record(true=VALUES, predicted=VALUES, lower=VALUES, upper=VALUES),
        importance=importance("rmse_rises", "mae_rises"),
        why_no_importance=schema.nullable_schema(NAME),
    )
)


def write_diagnostics(folder: Path, diagnostics: Mapping[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **diagnostics}, allow_nan=False)
    write_atomically(folder / FILE_NAME, f"{text}\n".encode())


def read_diagnostics(folder: Path) -> Diagnostics:
    """Raises an InputError that says why there are none."""
    try:
        content = json.loads((folder / FILE_NAME).read_bytes())
        is_newer = content["format_version"] > FORMAT_VERSION
        diagnostics = {} if is_newer else checked(content)
    except FileNotFoundError as error:
        raise InputError(
            f"the job has no {FILE_NAME}, which earlier releases did not write. "
            "Run it again in a new folder"
        ) from error
    except (OSError, ValidationError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"the job's {FILE_NAME} is not readable. Run it again in a new folder"
        ) from error
    if is_newer:
        raise InputError(f"the job's {FILE_NAME} has a newer format. Upgrade sgai to read it")
    return diagnostics


def checked(content: Any) -> Diagnostics:
    if "sample" in content:
        found = REGRESSION_CONTENT.validate_python(content)
        if len({len(values) for values in found["sample"].values()}) > 1:
            raise ValueError("its sample has columns of several lengths")
        return found
    found = CONTENT.validate_python(content)
    samples = (found["confident_mistakes"] or []) + (found["suspect_labels"] or [])
    for sample in samples:
        sample["thumbnail"] = sample["thumbnail"] and migrate_thumbnail(sample["thumbnail"])
    pairs = [*found["confusion"], *((sample["label"], sample["predicted"]) for sample in samples)]
    if max(max(pair[:2]) for pair in pairs) >= len(found["class_names"]):
        raise ValueError("a class has no name")
    if any(part["events"] > part["rows"] for part in found["reliability"]):
        raise ValueError("a bin has more events than rows")
    return found


def confusion_of(diagnostics: Diagnostics) -> dict[tuple[int, int], int]:
    return {(true, predicted): count for true, predicted, count in diagnostics["confusion"]}
