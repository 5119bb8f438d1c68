"""The report's tables, as plain text that the page escapes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sgai.experiments.job_name import keys_without_effect
from sgai.experiments.results import TASK_FIELDS
from sgai.methods.table import method_type
from sgai.reporting import findings
from sgai.reporting.inference import Spread
from sgai.reporting.names import method_name
from sgai.reporting.study import (
    ANY,
    RATE,
    TASK_KEYS,
    Keys,
    Setting,
    Study,
    by_task,
    describe,
    grouped,
    is_tuned,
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

TARGET_KEYS = (*TASK_KEYS, "protocol")  # settings that agree in these share a default target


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
        tried = sorted({s.keys["tau"] for s in settings if s.is_cut_by_tau})
        if len(tried) > 1 and (chosen := findings.recommended_tau(settings)):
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
    return keys_without_effect(config) | set(method_type(config).unused_keys)


def csv_rows(study: Study) -> list[list[Any]]:
    """A header, and a row for each job, finished or not."""
    records = []
    for job, keys in study.jobs:
        record = {"folder": str(job.folder.relative_to(study.folder)), "state": job.state} | keys
        record = {name: None if value is ANY else value for name, value in record.items()}
        if result := job.result:
            record |= {key: result[key] for key in ("rho", "beta")}  # the values in effect
            record |= {field: own_score(result, field) for field in CSV_FIELDS}
            record |= {field: result[field] for field in TASK_FIELDS[result["task"]]}
            record |= {f"seconds.{part}": value for part, value in result["seconds"].items()}
        records.append(record | {"error": job.error})
    columns = [*dict.fromkeys(name for record in records for name in record if name != "error")]
    columns.append("error")
    return [columns, *([record.get(name) for name in columns] for record in records)]


def pair_table(study: Study, reference: str) -> Table:
    tested = findings.tested_pairs(study.tuned, reference)
    names = key_columns(pair.ours for pair, _ in tested)
    rows = [
        [
            *key_cells(pair.ours, names),
            method_name(pair.baseline.keys["init"]),
            *scores(pair.ours, "test_accuracy"),
            percent(pair.baseline.spread("test_accuracy")),
            pair.lead.text(form="+.2f"),
            p_text(adjusted),
        ]
        for pair, adjusted in tested
    ]
    ours = method_name(reference)
    numbers = ["seeds", "width", f"{ours} test %", "baseline test %", "lead, points", "p (Holm)"]
    return Table([*names, "baseline"], numbers, rows)


def unpaired_note(study: Study, reference: str) -> str:
    paired = [pair.baseline.keys for pair in findings.pairs(study.tuned, reference)]
    methods = grouped(study.tuned, lambda setting: setting.keys["init"])
    left = []
    for init in sorted(methods.keys() - {reference}):
        alone = [setting for setting in methods[init] if setting.keys not in paired]
        if len(alone) == len(methods[init]):
            left.append(method_name(init))
        else:
            names = swept(methods[init])
            left += [f"{method_name(init)} at {describe(setting.keys, names)}" for setting in alone]
    note = f"Not compared, as no job of {method_name(reference)} has the same keys and seed: "
    return note + "; ".join(left) if left else ""


def p_text(p: float | None) -> str:
    return "–" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def difference_rows(study: Study, reference: str) -> list[list[Any]]:
    """differences.csv: the paired differences in test accuracy, unrounded."""
    names = [name for name in study.swept if name != "init" and not is_tuned(name)]
    rows: list[list[Any]] = [
        [*names, "init", "baseline", "seeds", "difference", "low", "high", "p", "p_holm"]
    ]
    for pair, adjusted in findings.tested_pairs(study.tuned, reference):
        lead, keys = pair.lead, [None if v is ANY else v for v in pair.ours.pick([*names, "init"])]
        ends = [None if lead.margin is None else lead.mean + s * lead.margin for s in (-1, 1)]
        baseline = pair.baseline.keys["init"]
        rows.append([*keys, baseline, lead.n, lead.mean, *ends, lead.p_value, adjusted])
    return rows


def rate_table(study: Study) -> Table:
    settings = [setting for setting in study.tuned if setting.tried]
    tuned = [*dict.fromkeys(name for setting in settings for name in setting.tried)]
    names = [name for name in key_columns(settings) if name not in tuned] or ["init"]
    rows = [
        [
            *key_cells(s, names),
            *(best_text(*s.tried.get(name, [ANY])) for name in tuned),
            *scores(s, "val_accuracy", "test_accuracy"),
        ]
        for s in settings
    ]
    headers = [*names, *("best rate" if name == RATE else f"best {name}" for name in tuned)]
    return Table(headers, ["seeds", "width", "validation %", "test %"], rows)


def best_text(best: Any, *tried: Any) -> str:
    if len(set(tried)) < 2 or not all(type(value) in (int, float) for value in tried):
        return spell(best)
    edges = {min(tried): " (the lowest tried)", max(tried): " (the highest tried)"}
    return spell(best) + edges.get(best, "")


def warning_table(study: Study) -> Table:
    """Each warning once, with the jobs that gave it."""
    finished = [(job.result, keys) for job, keys in study.jobs if job.result]
    names = varying([keys for _, keys in finished])
    given = [(str(text), keys) for result, keys in finished for text in result["warnings"]]
    rows = []
    for text, group in grouped(given, lambda item: item[0]).items():
        all_keys = [keys for _, keys in group]
        shared = describe(all_keys[0], [n for n in names if n not in varying(all_keys)])
        rows.append([text, shared or "–", f"{len(group)} of {len(finished)}"])
    return Table(["warning", "keys"], ["jobs"], rows)


def target_table(study: Study, target: float | None) -> Table:
    trained = [s for s in study.tuned if all(findings.validations(r)[1:] for r in s.runs.values())]
    names, rows = key_columns(trained) or ["init"], []
    for group in grouped(trained, lambda setting: setting.pick(TARGET_KEYS)).values():
        goal = target or findings.default_target(group)
        for setting in group:
            firsts = {
                seed: findings.first_to_reach(run, goal) for seed, run in setting.runs.items()
            }
            reached = {seed: entry for seed, entry in firsts.items() if entry}
            cells = ["–"] * 3
            # A mean over only the seeds that got there would flatter the setting.
            if len(reached) == len(firsts):
                starts = [findings.seconds_to_start(setting, study, seed) for seed in reached]
                totals = [s + e["seconds"] for s, e in zip(starts, reached.values(), strict=True)]
                steps = [entry["step"] for entry in reached.values() if entry["step"] is not None]
                cells[0] = Spread.of(steps).text(1, ",.0f") if len(steps) == len(reached) else "–"
                cells[1:] = Spread.of(totals).text(1), f"{Spread.of(starts).mean:.2f}"
            count = f"{len(reached)} of {len(firsts)}"
            rows.append([*key_cells(setting, names), f"{100 * goal:.4g}", count, *cells])
    return Table(names, ["target %", "seeds there", "steps", "seconds", "of them to start"], rows)
