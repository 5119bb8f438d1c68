"""Plans a sweep before its first job starts: checks every job, and leaves out duplicate ones."""

import functools
import itertools
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobStatus
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from sgai._utils.checks import POSITIVE_COUNT, checked, or_null
from sgai._utils.errors import InputError
from sgai.cli.hydra_errors import exit_on_config_error
from sgai.cli.sweep_loader import SweepLoader
from sgai.experiments import status
from sgai.experiments.config import Config, check_import_paths, checked_config
from sgai.experiments.job_name import (
    RUN_LABEL,
    data_label,
    job_name,
    keys_without_effect,
    parametrization_of,
    work_of,
)
from sgai.experiments.launched import check_ranks, first_decides, is_follower, is_launched
from sgai.experiments.launchers.slurm import check_slurm_job, check_slurm_settings

JobsByWork = dict[str, list[status.Status]]  # by `work_of` their configs

UNSCALED_NOTE = (
    "Jobs that an earlier release began here stay under parametrization=plain. To compare new "
    "jobs with them, add parametrization=plain. To run them anew, add parametrization=scaled"
)
IN_FOLDER_NAME = {"data", "backbone", "model", "init", "readout", "protocol", "seed"}


class PlannedJob(NamedTuple):
    overrides: list[str]
    swept: dict[str, str]  # the values among them that vary
    config: dict[str, Any]
    sweep_dir: str

    @property
    def folder(self) -> Path:
        return Path(self.sweep_dir, job_name(self.config))

    @property
    def launch(self) -> list[str]:
        """The overrides, with a label for TensorBoard if the folder's name hides a swept key."""
        size = next(key for key in ("width", "rank", "tau") if self.config[key] is not None)
        hidden = {
            k: v for k, v in self.swept.items() if k not in {*IN_FOLDER_NAME, size} and v != "-"
        }
        label = ",".join(f"{key}={Path(value).name[-30:]}" for key, value in hidden.items())
        label = re.sub(r"[^\w.,=+-]+", "_", label, flags=re.ASCII)[:150]
        return [*self.overrides, *([f"+hydra.job.env_set.{RUN_LABEL}='{label}'"] if label else [])]


def distinct_jobs(jobs: Iterable[PlannedJob]) -> list[PlannedJob]:
    """One of each set of equivalent jobs: the furthest advanced on disk, or else the first."""
    jobs = list(jobs)
    existing = {folder: existing_jobs(folder) for folder in {job.sweep_dir for job in jobs}}
    distinct = {}
    for job in as_they_began(jobs, existing):
        if (key := (job.sweep_dir, work := work_of(job.config))) not in distinct:
            unused_keys = keys_without_effect(job.config)
            swept = {k: "-" if is_unused(k, job.config) else v for k, v in job.swept.items()}
            job = job._replace(swept=swept)
            folders = existing[job.sweep_dir].get(work, [])
            if folders:
                best = max(folders, key=lambda found: (progress(found), found.folder == job.folder))
                job = with_values_of(job, best, unused_keys)
            distinct[key] = job
    return list(distinct.values())


def was_begun_unscaled(job: Config, overrides: Iterable[str], found: JobsByWork) -> bool:
    """Whether to go on with a job in `found` that was stored before `parametrization` existed.

    The same command must still find it, unless the command now gives that key.
    """
    is_given = any(text.lstrip("+").startswith("parametrization=") for text in overrides)
    if is_given or work_of(job) in found:
        return False
    begun = found.get(work_of(job | {"parametrization": None}), [])
    return any(other.config and other.config["parametrization"] is None for other in begun[-1:])


def as_they_began(jobs: list[PlannedJob], existing: Mapping[str, JobsByWork]) -> list[PlannedJob]:
    """If some go on unscaled, the table gets a column for that, and no mean over both kinds."""
    flags = [was_begun_unscaled(job.config, job.overrides, existing[job.sweep_dir]) for job in jobs]
    if not any(flags):
        return jobs
    print(UNSCALED_NOTE)
    planned = []
    for job, is_older in zip(jobs, flags, strict=True):
        if is_older:
            overrides = [*job.overrides, "parametrization=null"]
            job = job._replace(overrides=overrides, config=job.config | {"parametrization": None})
        swept = job.swept | {"parametrization": parametrization_of(job.config) or "-"}
        planned.append(job._replace(swept=swept))
    return planned


def require_taken(overrides: Iterable[str], configs: list[Config]) -> None:
    """Refuses an argument of an initialiser or a readout that no job's part takes."""
    for text in overrides:
        if found := re.match(r"\+*((init|readout)_args)\.([^.=]+)", text):
            group, part, name = found.groups()
            if not any(name in (config[group] or ()) for config in configs):
                raise InputError(f"{group}.{name} has no effect on {part}={configs[0][part]}")


def is_unused(key: str, config: Config) -> bool:
    group, _, name = key.partition(".")
    is_dropped = group.endswith("_args") and name.partition(".")[0] not in (config[group] or ())
    return (is_dropped and bool(name)) or group in keys_without_effect(config)


def existing_jobs(sweep_dir: str) -> JobsByWork:
    found = map(status.read_status, sorted(Path(sweep_dir).glob("*/")))
    return by_work(job for job in found if job.config and job.folder.name == job_name(job.config))


def by_work(jobs: Iterable[status.Status]) -> JobsByWork:
    found: JobsByWork = {}
    for job in jobs:
        if job.config:
            found.setdefault(work_of(job.config), []).append(job)
    return found


def progress(job: status.Status) -> tuple[bool, bool]:
    return job.result is not None, (job.folder / status.CHECKPOINT).exists()


def with_values_of(job: PlannedJob, earlier: status.Status, names: set[str]) -> PlannedJob:
    """Copies the values of the unused keys `names` from `earlier`, to reuse its folder."""
    assert earlier.config is not None
    theirs: Mapping[str, Any] = {name: earlier.config[name] for name in names}
    changed = {name: value for name, value in theirs.items() if value != job.config[name]}
    overrides = [
        text for text in job.overrides if re.split("[.=]", text.lstrip("+"))[0] not in changed
    ]
    for name, value in changed.items():
        parts = dict(value) if isinstance(value, dict) else {}
        overrides.append(f"{name}={parts.pop('name') if parts else json.dumps(value)}")
        overrides += [f"{name}.{part}={json.dumps(inner)}" for part, inner in parts.items()]
    return job._replace(overrides=overrides, config=job.config | changed)


class Plan(Callback):
    """Hydra turns a callback's exception into a warning, so these hooks exit on an error."""

    def __init__(self) -> None:
        self.sweep: dict[Path, dict[str, str]] = {}  # each job's folder and swept values
        self.sweep_dir = Path()
        self.launches: list[list[str]] = []  # each job's overrides, for the sweeper

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        with exit_on_config_error():
            job = checked_config(config)  # first, as the folder's name is made from it
            if (launcher := config.hydra.runtime.choices["hydra/launcher"]) != "basic":
                raise InputError(f"hydra/launcher={launcher} needs -m, even for one job")
            check_import_paths(job)
            check_ranks(job["trainer"])
            require_taken(config.hydra.overrides.task, [job])
            share_time_of_day(config)
            job = one_as_it_began(config, job)
            self.sweep_dir = Path(config.hydra.run.dir)
            status.require_own_folder(self.sweep_dir, job)  # before Hydra writes its files there

    def on_run_end(self, config: DictConfig, **kwargs: Any) -> None:
        # The job has reported its own error, and Hydra's line after it would add nothing.
        if kwargs["job_return"].status is JobStatus.FAILED:
            sys.exit(1)

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        with exit_on_config_error():
            check_launch(config.hydra)
            if not is_planned(config.hydra):
                return
            share_time_of_day(config)
            jobs, loader = [], SweepLoader(GlobalHydra.instance().config_loader().get_search_path())
            for overrides, swept in combinations(config):
                keys = loader.load_sweep_config(config, overrides)
                job = checked_config(keys)
                check_import_paths(job)
                if config.hydra.runtime.choices["hydra/launcher"] == "slurm":
                    check_slurm_job(config.hydra.launcher, job["trainer"])
                else:
                    check_ranks(job["trainer"])
                if "data" in swept and "data.path" not in swept:  # cifar10_folder may rename it
                    swept["data"] = data_label(job)
                jobs.append(PlannedJob(overrides, swept, job, str(Path(keys.hydra.sweep.dir))))
            require_taken(config.hydra.overrides.task, [planned.config for planned in jobs])
            if config.hydra.runtime.choices["hydra/sweeper"] == "distinct":
                n_combinations = len(jobs)
                jobs = [PlannedJob(*job) for job in first_decides(lambda: distinct_jobs(jobs))]
                self.launches = [planned.launch for planned in jobs]
                if len(jobs) < n_combinations and not is_follower():
                    print(
                        f"{n_combinations - len(jobs)} of {n_combinations} jobs are left out, as "
                        "they differ from another only in keys that have no effect on them"
                    )
            if is_follower():
                return
            # So that a report can list the jobs that never start. It also clears old errors.
            for planned in jobs:
                if not status.checked_status(planned.folder).result:
                    status.mark_unfinished(planned.folder, planned.config)
        self.sweep = {planned.folder: planned.swept for planned in jobs}
        self.sweep_dir = Path(os.path.commonpath([planned.sweep_dir for planned in jobs]))


def one_as_it_began(config: DictConfig, job: Config) -> Config:
    """Like `as_they_began`, for a single job. It changes `config`, which Hydra then runs."""
    if parametrization_of(job) is None:
        return job
    folders = [Path(config.hydra.run.dir)]
    config.parametrization = None
    folders.append(Path(config.hydra.run.dir))  # its name may follow from the keys
    overrides, found = config.hydra.overrides.task, by_work(map(status.read_status, folders))
    if not first_decides(lambda: was_begun_unscaled(job, overrides, found)):
        config.parametrization = job["parametrization"]
        return job
    print(UNSCALED_NOTE)
    return job | {"parametrization": None}


def share_time_of_day(config: DictConfig) -> None:
    """Resolves ${now} once, so that all jobs and ranks get the same output folder."""
    str(config.hydra.run.dir if config.hydra.mode is RunMode.RUN else config.hydra.sweep.dir)
    times = OmegaConf.get_cache(config)["now"]  # by the resolver's arguments
    times.update({tuple(k): v for k, v in first_decides(lambda: list(times.items()))})


def is_planned(hydra: Any) -> bool:
    """Whether this is a sweep whose jobs are known at its start, unlike an optimiser's."""
    is_grid = hydra.runtime.choices["hydra/sweeper"] in ("distinct", "basic")
    return hydra.mode is RunMode.MULTIRUN and is_grid


def check_launch(hydra: DictConfig) -> None:
    if any("hydra.sweep.subdir" in text for text in hydra.overrides.hydra):
        raise InputError("hydra.sweep.subdir cannot be set: a job's config names its folder")
    launcher = hydra.runtime.choices["hydra/launcher"]
    if is_launched() and (launcher != "basic" or not is_planned(hydra)):
        raise InputError("under torchrun, a sweep takes Hydra's own launcher and sweeper")
    if launcher == "parallel":
        checked("hydra.launcher.n_jobs", hydra.launcher.n_jobs, or_null(POSITIVE_COUNT))
    elif launcher == "slurm":
        check_slurm_settings(hydra)


@functools.cache
def current_plan() -> Plan:
    """Hydra and `main` share one plan: Hydra skips its own closing hook when a job has failed."""
    return Plan()


def combinations(config: DictConfig) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Each job's overrides, and the values among them that vary, in Hydra's own order."""
    preset = config.hydra.sweeper.get("params") or {}
    texts = [f"{key}={values}" for key, values in preset.items()] + list(
        config.hydra.overrides.task
    )
    choices: dict[str, list[str]] = {}
    for override in OverridesParser.create().parse_overrides(texts):
        if override.is_discrete_sweep():
            choices[override.get_key_element()] = list(override.sweep_string_iterator())
        elif not override.is_sweep_override():
            choices[override.get_key_element()] = [override.get_value_element_as_str()]
    for values in itertools.product(*choices.values()):
        chosen = dict(zip(choices, values, strict=True))
        swept = {key.lstrip("+"): v for key, v in chosen.items() if len(choices[key]) > 1}
        yield [f"{key}={value}" for key, value in chosen.items()], swept
