"""Reduces a sweep to its distinct jobs, and finds those that earlier sweeps have begun."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from sgai.experiments import status
from sgai.experiments.equivalence import keys_without_effect, work_of
from sgai.experiments.job_name import RUN_LABEL, job_name
from sgai.experiments.keys import KEYS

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
    """The first job of each kind, or else the one whose folder has got furthest with that work."""
    begun, distinct = cache(begun_work), {}
    for job in jobs:
        if (key := (job.sweep_dir, work := work_of(job.config))) not in distinct:
            idle = keys_without_effect(job.config)
            swept = {k: "-" if k.partition(".")[0] in idle else v for k, v in job.swept.items()}
            job = job._replace(swept=swept)
            folders = begun(job.sweep_dir).get(work, [])
            if folders:
                best = max(folders, key=lambda found: (progress(found), found.folder == job.folder))
                job = with_values_of(job, best, idle)
            distinct[key] = job
    return list(distinct.values())


def begun_work(sweep_dir: str) -> dict[str, list[status.Status]]:
    found: dict[str, list[status.Status]] = {}
    for folder in sorted(Path(sweep_dir).glob("*/")):
        if (job := status.read_status(folder)).config and folder.name == job_name(job.config):
            found.setdefault(work_of(job.config), []).append(job)
    return found


def progress(job: status.Status) -> tuple[bool, bool]:
    return job.result is not None, (job.folder / status.CHECKPOINT).exists()


def with_values_of(job: PlannedJob, earlier: status.Status, names: set[str]) -> PlannedJob:
    """The same work, under the name of that folder."""
    assert earlier.config is not None
    theirs: Mapping[str, Any] = {
        name: earlier.config.get(name, KEYS[name].default) for name in names
    }
    changed = {name: value for name, value in theirs.items() if value != job.config[name]}
    overrides = [
        text for text in job.overrides if re.split("[.=]", text.lstrip("+"))[0] not in changed
    ]
    for name, value in changed.items():
        parts = dict(value) if isinstance(value, dict) else {}
        overrides.append(f"{name}={parts.pop('name') if parts else json.dumps(value)}")
        overrides += [f"{name}.{part}={json.dumps(inner)}" for part, inner in parts.items()]
    return job._replace(overrides=overrides, config=job.config | changed)
