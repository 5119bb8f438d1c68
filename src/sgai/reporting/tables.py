"""The report's tables, as plain text that the page escapes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sgai.experiments.backbone_config import UNUSED_KEYS
from sgai.experiments.equivalence import keys_without_effect
from sgai.options.architectures import EMBEDDING
from sgai.reporting import findings
from sgai.reporting.inference import Spread
from sgai.reporting.names import method_name
from sgai.reporting.study import (
    Keys,
    Setting,
    Study,
    by_task,
    describe,
    own_score,
    shown_columns,
    spell,
    spread_of,
    varying,
)

CSV_FIELDS = (
    "width",
    "initial_test_accuracy",
    "val_accuracy",
    "test_accuracy",
    "test_balanced_accuracy",
    "test_nll",
    "test_calibration_error",
    "subspace_val_accuracy",
    "subspace_accuracy",
    "subspace_accuracy_no_residual",
    "data_fingerprint",
)


class Table(NamedTuple):
    text_columns: list[str]
    number_columns: list[str]
    rows: list[list[str]]


def percent(spread: Spread | None) -> str:
    return "–" if spread is None else spread.text()


def key_cells(setting: Setting, names: Iterable[str]) -> list[str]:
    keys = setting.keys
    return [method_name(keys[n]) if n == "init" else spell(keys.get(n)) for n in names]


def scores(setting: Setting, *fields: str) -> list[str]:
    cells = [str(len(setting.runs)), f"{setting.mean('width'):,.0f}"]
    return cells + [percent(setting.spread(field)) for field in fields]


def lacking_seeds(chosen: Setting, rivals: Iterable[Setting]) -> str:
    most = max(len(setting.runs) for setting in rivals)
    return f" (with only {len(chosen.runs)} of {most} seeds)" if len(chosen.runs) < most else ""


def swept(settings: Iterable[Setting]) -> list[str]:
    return varying([setting.keys for setting in settings])


def key_columns(settings: Iterable[Setting]) -> list[str]:
    """The width is among the scores of every table, so it needs no second column."""
    return [name for name in swept(settings) if name != "width"]


def tau_table(study: Study) -> Table:
    rows = []
    for data, names, settings in by_task(study.subspace_settings):
        if chosen := findings.recommended_tau(settings):
            tried = sorted({s.keys["tau"] for s in settings if s.is_cut_by_tau})
            keys = describe(chosen.keys, dict.fromkeys(["tau", *names]))
            keys += lacking_seeds(chosen, settings)
            cells = scores(chosen, "subspace_val_accuracy", "subspace_accuracy")
            rows.append([data, keys, ", ".join(map(spell, tried)), *cells])
    numbers = ["seeds", "width", "subspace validation %", "subspace test %"]
    return Table(["data", "recommended", "τ tried"], numbers, rows)


def best_table(study: Study) -> Table:
    rows = []
    for data, names, settings in by_task(study.settings):
        if best := findings.best_setting(settings):
            keys = describe(best.keys, [name for name in names if name != "lam"]) or "the only one"
            keys += lacking_seeds(best, settings)
            rows.append([data, keys, *scores(best, "val_accuracy", "test_accuracy")])
    return Table(["data", "best setting"], ["seeds", "width", "validation %", "test %"], rows)


def settings_table(study: Study) -> Table:
    names = key_columns(study.settings) or ["data"]
    fields = {
        "subspace_val_accuracy": "subspace validation %",
        "subspace_accuracy": "subspace test %",
        "initial_test_accuracy": "initial test %",
        "val_accuracy": "validation %",
        "test_accuracy": "test %",
    }
    fields = shown_columns(fields, (run for s in study.settings for run in s.runs.values()))
    rows = []
    for setting in study.settings:
        spreads = (spread_of([own_score(run, k) for run in setting.runs.values()]) for k in fields)
        rows.append([*key_cells(setting, names), *scores(setting), *map(percent, spreads)])
    return Table(names, ["seeds", "width", *fields.values()], rows)


def trouble_table(study: Study) -> Table:
    names = varying([keys for _, keys in study.jobs if keys])
    rows = [
        [
            job.state,
            describe(keys, names),
            (job.error or "") + (" (its earlier result still counts)" if job.result else ""),
            str(job.folder.relative_to(study.folder)),
        ]
        for job, keys in study.jobs
        if job.state != "finished"
    ]
    return Table(["state", "keys", "error", "folder"], [], rows)


def shared_keys(study: Study) -> str:
    all_keys: Sequence[Keys] = [keys for _, keys in study.jobs if keys] or [{}]
    names = varying(all_keys)
    unused = [unused_keys(job.config) for job, _ in study.jobs if job.config] or [set()]
    idle = set.intersection(*unused)
    shown = [key for key in all_keys[0] if key not in names and key.partition(".")[0] not in idle]
    return describe(all_keys[0], shown)


def unused_keys(config: Mapping[str, Any]) -> set[str]:
    is_head = config.get("model") == EMBEDDING
    return keys_without_effect(config) | set(UNUSED_KEYS if is_head else ())


def csv_rows(study: Study) -> list[list[Any]]:
    """A header, and a row for each job, finished or not."""
    records = []
    for job, keys in study.jobs:
        record = {"folder": str(job.folder.relative_to(study.folder)), "state": job.state} | keys
        if result := job.result:
            record |= {key: result[key] for key in ("rho", "beta")}  # the values in effect
            record |= {field: result.get(field) for field in CSV_FIELDS}
            record |= {f"seconds.{part}": value for part, value in result["seconds"].items()}
        records.append(record | {"error": job.error})
    columns = [*dict.fromkeys(name for record in records for name in record if name != "error")]
    columns.append("error")
    return [columns, *([record.get(name) for name in columns] for record in records)]
