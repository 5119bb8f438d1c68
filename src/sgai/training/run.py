"""Runs a job unless it is finished, and leaves in its folder how it ended."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sgai import status
from sgai.data.modules import make_datamodule
from sgai.errors import InputError, first_line
from sgai.files import locked, remove_partial_files
from sgai.memo import Memo
from sgai.options import device_count
from sgai.results import Result, read_result, write_result
from sgai.training.job import Job
from sgai.training.ranks import run_on_ranks

log = logging.getLogger(__name__)


def run_job(config: Mapping[str, Any], folder: Path, memo: Memo | None = None) -> Result:
    """The result in `folder`, made from the last checkpoint there or from the start if need be."""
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
    data = make_datamodule(config, memo)
    data.setup()
    if result["data_fingerprint"] != data.fingerprint:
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
        result = Job(config, folder, memo).run()
    assert result is not None
    write_result(folder, result)
    return result
