"""Keeps apart the jobs that ran different versions of a user's code."""

from collections.abc import Iterable, Mapping
from typing import Any

from sgai.experiments import results
from sgai.experiments.own_code import texts_by_key
from sgai.experiments.status import Status

Versions = dict[str, list[str]]  # by import path, the one that finished last at the end
UNKNOWN = "unknown"  # earlier releases recorded no version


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
