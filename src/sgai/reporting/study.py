"""Reads a folder of jobs, and groups those that differ only in their seed into settings."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from sgai._utils.errors import InputError
from sgai.experiments import results, status
from sgai.experiments.add_ons import ADD_ONS
from sgai.experiments.job_name import (
    data_label,
    keys_without_effect,
    parametrization_of,
    relevant_keys,
    texts_by_key,
    work_of,
)
from sgai.experiments.keys import KEYS
from sgai.experiments.results import SUBSPACE_FIELDS, Result, is_regression
from sgai.experiments.status import Status
from sgai.methods.base import is_own
from sgai.methods.options import SLAB_KEYS
from sgai.methods.table import method_type
from sgai.reporting.inference import Spread

T = TypeVar("T")
Keys = dict[str, Any]  # flat, as on the command line: {"data": "mnist", "optimizer.lr": 0.001}

# More rows or cleaner labels make another task: they are no setting to choose.
SCARCITY_KEYS = ("shots", "label_noise")
TASK_KEYS = ("data", "val_fraction", *SCARCITY_KEYS)
# The keys that the subspace classifier depends on; `data` includes all `data.*` keys.
SUBSPACE_KEYS = (*TASK_KEYS, "backbone", "standardize", "tau", "rank", "components", "lam")
# Under a fixed width, these also decide how many directions are left for the classes.
WIDTH_KEYS = ("width", "readout", "patches")
ARGUMENTS = ("init_args", "readout_args")
RATE = "optimizer.lr"
# A job's name omits these at their defaults, but a table should show them.
SHOWN_DEFAULTS = ("model", "task", *SCARCITY_KEYS, "scheduler", "augment", "diagnostics")

Versions = dict[str, list[str]]  # by import path, the one that finished last at the end
UNKNOWN = "unknown"  # for a job that has recorded no version


class AnyValue(Enum):
    """Stands for the value of a key that has no effect on a setting."""

    ANY = "–"


ANY = AnyValue.ANY


@dataclass(frozen=True, eq=False)
class Setting:
    """The finished jobs that differ only in their seed."""

    keys: Keys
    runs: dict[int, Result]  # by seed
    # For each key in which it was chosen from several: its own value, then all that were tried.
    tried: dict[str, tuple[Any, ...]] = field(default_factory=dict)

    def spread(self, field: str) -> Spread | None:
        return spread_of([run[field] for run in self.runs.values()])

    def mean(self, field: str) -> float:
        return statistics.fmean(run[field] for run in self.runs.values())

    @property
    def is_cut_by_tau(self) -> bool:
        """Whether τ sets the ranks, rather than a fixed `rank` or `width`."""
        return self.has_geometry and self.keys["rank"] is None and "width" not in self.keys

    @property
    def has_geometry(self) -> bool:
        """Whether the classes were decomposed, if only for a baseline's width."""
        return all(run["rho"] is not None for run in self.runs.values())

    def pick(self, names: Iterable[str]) -> tuple[Any, ...]:
        return tuple(self.keys.get(name) for name in names)


@dataclass(frozen=True)
class Study:
    folder: Path
    jobs: list[tuple[status.Status, Keys]]
    settings: list[Setting]
    subspace_settings: list[Setting]  # grouped only by the keys of the subspace classifier
    regressions: list[Setting]  # `settings` are those that predict classes

    @cached_property
    def tuned(self) -> list[Setting]:
        """The settings, with each method at only its own best learning rate and `init_args`."""
        tuned = [name for name in self.swept if is_tuned(name)]
        names = [name for name in self.swept if name not in tuned]
        rivals = grouped(self.settings, lambda setting: setting.pick(names)).values()
        return [setting for group in rivals for setting in best_of(group, tuned)]

    @cached_property
    def swept(self) -> list[str]:
        return varying([setting.keys for setting in self.settings])

    @property
    def n_repeats(self) -> int:
        """The number of results left out because they repeat another's config and data."""
        counted = sum(len(setting.runs) for setting in self.settings + self.regressions)
        return sum(job.result is not None for job, _ in self.jobs) - counted


def is_tuned(name: str) -> bool:
    """Whether a comparison takes each method at its own best value of this key."""
    return name == RATE or name.startswith("init_args.")


def best_of(rivals: list[Setting], names: Iterable[str]) -> list[Setting]:
    """By validation accuracy, among those with the most seeds. All, if none was validated."""
    if len(rivals) < 2 or not all(s.spread("val_accuracy") for s in rivals):
        return rivals
    best = max(rivals, key=lambda s: (len(s.runs), round(s.mean("val_accuracy"), 9)))
    compared = [best, *(s for s in rivals if len(s.runs) == len(best.runs))]
    names = [name for name in names if len({s.keys.get(name) for s in rivals}) > 1]
    tried = {name: tuple(s.keys.get(name) for s in compared) for name in names}
    return [Setting(best.keys | dict.fromkeys(names, ANY), best.runs, tried)]


def differences(first: Setting, second: Setting) -> set[str]:
    """The names of the keys in which two settings differ, and that have an effect on both."""
    names = {name for name, _ in first.keys.items() ^ second.keys.items()}
    return {name for name in names if ANY not in (first.keys.get(name), second.keys.get(name))}


def read_study(folder: Path) -> Study:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    markers = (results.FILE_NAME, status.FILE_NAME)
    folders = sorted({path.parent for name in markers for path in folder.rglob(name)})
    if not folders:
        raise InputError(f"{folder} holds no jobs: give the hydra.sweep.dir of a sweep")
    found = [status.read_status(path) for path in folders]
    # No sweep will run a job whose work another has done.
    done = {(work_of(job.result["config"]), job.folder.parent) for job in found if job.result}
    found = [
        job
        for job in found
        if job.state != "unfinished"
        or not job.config
        or (work_of(job.config), job.folder.parent) not in done
    ]
    jobs = list(zip(found, flat_keys(found), strict=True))
    settings, regressions = (
        group_runs(
            [
                (job, effective(job, keys))
                for job, keys in jobs
                if is_regression(job.result) is kind
            ],
            lambda key, _: key != "seed",
        )
        for kind in (False, True)
    )
    with_subspace = [job for job in jobs if has_subspace_scores(job[0].result)]
    return Study(folder, jobs, settings, group_runs(with_subspace, affects_subspace), regressions)


def effective(job: status.Status, keys: Keys) -> Keys:
    idle = keys_without_effect(job.config) if job.config else set()
    named = {name: ANY for name in keys if name.partition(".")[0] in idle}
    if job.config and not parametrization_of(job.config):
        named["parametrization"] = ANY
    # Under another optimiser, or at a key's default, a job has other names.
    return (
        keys
        | named
        | dict.fromkeys([*idle, *(["optimizer.momentum"] * ("optimizer" in idle))], ANY)
    )


def has_subspace_scores(result: Result | None) -> bool:
    return result is not None and own_score(result, "subspace_accuracy") is not None


def own_score(result: Result, field: str) -> Any:
    """An older result of a baseline has S-GAI's ranks and scores, which would pass for its own."""
    is_borrowed = field in ("ranks", *SUBSPACE_FIELDS) and result["config"]["init"] != "sgai"
    return None if is_borrowed else result.get(field)


def spread_of(values: Sequence[Any]) -> Spread | None:
    return None if None in values else Spread.of(values)


def shown_columns(columns: Mapping[str, str], runs: Iterable[Result]) -> dict[str, str]:
    """`columns` are by field. Those of the subspace classifier go if no run has its own."""
    has_subspace = any(own_score(run, "subspace_accuracy") is not None for run in runs)
    return {k: v for k, v in columns.items() if has_subspace or "subspace" not in k}


def affects_subspace(key: str, keys: Keys) -> bool:
    return key.partition(".")[0] in SUBSPACE_KEYS or ("width" in keys and key in WIDTH_KEYS)


def flat_keys(jobs: Sequence[status.Status]) -> list[Keys]:
    """Each job's flattened config, with `data` set to a name that is unique to its data set."""
    configs = [job.config for job in jobs if job.config]
    paths = {
        label: {c["data"].get("path") for c in group}
        for label, group in grouped(configs, data_label).items()
    }
    finished = [job.result for job in jobs if job.result]
    code = versions_of(jobs)
    versions = grouped(finished, lambda result: source_of(result["config"]))

    def data_name(job: status.Status, config: Mapping[str, Any]) -> str:
        name = data_label(config)
        if len(paths[name]) > 1:
            name = config["data"].get("path", name)
        if job.result and len({r["data_fingerprint"] for r in versions[source_of(config)]}) > 1:
            name += f" #{job.result['data_fingerprint'][:6]}"  # the files changed between jobs
        return name

    def keys_of(job: status.Status, config: Mapping[str, Any]) -> Keys:
        keys = flatten(config) | {"data": data_name(job, config)}
        for name, mark in version_marks(config, code).items():
            keys[name] += mark
        keys |= {name: KEYS[name].default for name in shown if name not in keys}
        keys |= {name: absent(name, config) for name in arguments if name not in keys}
        return {name: value for name, value in keys.items() if name not in unused}

    arguments = sorted({name for c in configs for name in flatten(c) if name.startswith(ARGUMENTS)})
    shown = [name for name in SHOWN_DEFAULTS if any(name in relevant_keys(c) for c in configs)]
    unused = {*SLAB_KEYS, "lam"}.intersection(*(method_type(c).unused_keys for c in configs))
    return [keys_of(job, job.config) if job.config else {} for job in jobs]


def absent(name: str, config: Mapping[str, Any]) -> Any:
    """What stands for an argument of `init` or `readout` that this job was not given."""
    if is_own(config[name.partition("_")[0]]):
        return None  # its function's default
    return 1.0 if name == "init_args.scale" else ANY


def source_of(config: Mapping[str, Any]) -> str:
    return repr((config["data"], config["backbone"]))


def flatten(config: Mapping[str, Any]) -> Keys:
    keys = {}
    relevant = relevant_keys(config)
    relevant.pop("code", None)  # `version_marks` shows it
    if parametrization := parametrization_of(config):
        relevant["parametrization"] = parametrization
    for key, value in relevant.items():
        for part, inner in value.items() if isinstance(value, dict) else [("name", value)]:
            keys[
                key if part == "name" and key not in (*ADD_ONS, *ARGUMENTS) else f"{key}.{part}"
            ] = inner
    for name in [name for name in keys if name.startswith(("callbacks.", "logger."))]:
        add_on = keys.pop(name)
        keys[name] = add_on["_target_"].rpartition(".")[2]
        keys |= {f"{name}.{argument}": value for argument, value in add_on["arguments"].items()}
    keys.pop("data.path", None)  # the data set's name stands for it
    for group in ("data", "model"):
        keys |= {f"{group}.{k}": value for k, value in keys.pop(f"{group}.arguments", {}).items()}
    return {name: str(v) if isinstance(v, list | dict) else v for name, v in keys.items()}


def group_runs(
    jobs: list[tuple[status.Status, Keys]], matters: Callable[[str, Keys], bool]
) -> list[Setting]:
    settings: dict[frozenset[Any], Setting] = {}
    for job, keys in jobs:
        if job.result:
            relevant = {key: value for key, value in keys.items() if matters(key, keys)}
            setting = settings.setdefault(frozenset(relevant.items()), Setting(relevant, {}))
            setting.runs.setdefault(keys["seed"], results.with_scores(job.result))
    names = varying([setting.keys for setting in settings.values()])
    return sorted(settings.values(), key=lambda setting: [sort_key(v) for v in setting.pick(names)])


def varying(all_keys: Sequence[Keys]) -> list[str]:
    """The keys that were swept."""
    names = dict.fromkeys(
        ["data", "model", "protocol", "init", *(name for k in all_keys for name in k)]
    )
    return [name for name in names if len({keys.get(name) for keys in all_keys} - {ANY}) > 1]


def sort_key(value: Any) -> tuple[bool, Any]:
    """A sort key: numbers, then sgai, zero_epoch and null, then other text alphabetically."""
    if isinstance(value, int | float):
        return False, value
    return True, "" if value in ("sgai", "zero_epoch", None, ANY) else str(value)


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def by_data(settings: Iterable[Setting]) -> dict[str, list[Setting]]:
    """Groups by data set and val_fraction: scores on other validation rows are not comparable."""
    groups = {}
    for data, group in grouped(settings, lambda setting: setting.keys["data"]).items():
        splits = grouped(group, lambda setting: setting.keys["val_fraction"])
        for fraction, members in splits.items():
            groups[f"{data}, val_fraction={spell(fraction)}" if len(splits) > 1 else data] = members
    return groups


def by_task(settings: Iterable[Setting]) -> list[tuple[str, list[str], list[Setting]]]:
    """The groups within which a setting may be chosen, with their data set and its swept keys."""
    return [
        (data, varying([setting.keys for setting in group]), task)
        for data, group in by_data(settings).items()
        for task in grouped(group, lambda setting: setting.pick(SCARCITY_KEYS)).values()
    ]


def spell(value: Any) -> str:
    """A value as it is typed on the command line."""
    if value is ANY:
        return ANY.value
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def describe(keys: Keys, names: Iterable[str]) -> str:
    """The named keys as command-line overrides."""
    return " ".join(
        f"{name}={spell(keys[name])}" for name in names if keys.get(name, ANY) is not ANY
    )


def versions_of(jobs: Iterable[Status]) -> Versions:
    finished = [
        (job.folder / results.FILE_NAME, job.result["config"]) for job in jobs if job.result
    ]
    versions: Versions = {}
    for _, config in sorted(finished, key=lambda job: job[0].stat().st_mtime_ns):
        for text in (text for texts in texts_by_key(config).values() for text in texts):
            own = version_in(config, text)
            versions[text] = [*(other for other in versions.get(text, []) if other != own), own]
    return versions


def version_in(config: Mapping[str, Any], text: str) -> str:
    return code[text][:6] if text in (code := config.get("code", {})) else UNKNOWN


def version_marks(config: Mapping[str, Any], versions: Versions) -> dict[str, str]:
    """For each key, a mark such as " #3f9c1a" if another version of its code has a result."""
    return {
        key: "".join(
            f" #{version_in(config, text)}"
            for text in texts
            if set(versions.get(text, [])) - {version_in(config, text)}
        )
        for key, texts in texts_by_key(config).items()
    }


def version_notes(jobs: Iterable[Status]) -> list[str]:
    return [
        f"{text} ran in {len(found)} versions, which are reported apart: "
        f"#{', #'.join(found)} (the latest)."
        for text, found in versions_of(jobs).items()
        if len(found) > 1
    ]


def stand_in_notes(found: Iterable[Result]) -> list[str]:
    others = sorted({*map(results.scored_rows, found)} - {"test rows"})
    note = "Under data.test_fraction=0 there is no test set, and the test scores are those of the"
    return [f"{note} {' or the '.join(others)}."] if others else []
