"""Runs a job unless it is finished, and records in its folder how it ended."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sgai._utils.errors import InputError, first_line
from sgai._utils.files import locked, remove_partial_files
from sgai._utils.memo import Memo
from sgai.experiments import status
from sgai.experiments.config import device_count
from sgai.experiments.job_data import load_data
from sgai.experiments.job_kinds import make_job
from sgai.experiments.ranks import run_on_ranks
from sgai.experiments.results import Result, read_result, write_result

log = logging.getLogger(__name__)


def run_job(config: Mapping[str, Any], folder: Path, memo: Memo | None = None) -> Result:
    """The result in `folder`. If there is none, the job runs, from its checkpoint if it has one."""
    memo = memo or Memo()
    with locked(folder / ".lock", f"another process that runs {folder.name}"):
        status.require_own_folder(folder, config)
        try:
            result = finished_result(config, folder, memo) or new_result(config, folder, memo)
        except Exception as error:
            status.mark_unfinished(folder, config, first_line(error))
            raise
        status.mark_finished(folder)
        return result


def finished_result(config: Mapping[str, Any], folder: Path, memo: Memo) -> Result | None:
    if (result := read_result(folder)) is None:
        return None
    if result["data_fingerprint"] != load_data(config, memo).dataset.fingerprint:
        raise InputError(f"{folder} holds a result for other data: choose another output folder")
    log.warning("%s is already finished; this is its result", folder.name)
    return result


def new_result(config: Mapping[str, Any], folder: Path, memo: Memo) -> Result:
    for place in (folder, folder / status.CHECKPOINT.parent):
        remove_partial_files(place)
    status.mark_unfinished(folder, config)
    if device_count(config["trainer"]) > 1:
        result = run_on_ranks(config, folder)
    else:
        result = make_job(config, folder, memo).run()
    assert result is not None
    write_result(folder, result)
    return result
