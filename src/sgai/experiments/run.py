"""Runs a job unless it is finished, and records in its folder how it ended."""

import itertools
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sgai._utils.errors import InputError, first_line, naming_path
from sgai._utils.files import locked, remove_partial_files
from sgai._utils.memo import Memo
from sgai.data.backbones import require_same
from sgai.experiments import results, status
from sgai.experiments.config import rank_count
from sgai.experiments.job import job_result
from sgai.experiments.job_data import remembered_dataset
from sgai.experiments.job_name import data_label
from sgai.experiments.launched import check_ranks, decision_of_first, first_decides, is_launched
from sgai.experiments.ranks import run_on_ranks, run_rank
from sgai.experiments.results import Result, read_result, write_result
from sgai.storage.header import FILE_NAME, has_whole_model, read_description
from sgai.storage.migrations import may_read_differently
from sgai.storage.migrations.tensors import earlier_fingerprint

log = logging.getLogger(__name__)

RESULT = results.FILE_NAME
KEPT = (
    "warning: %s is now %s. This job of an earlier release keeps its result and its model; another "
    "output folder runs it anew"
)


def run_job(config: Mapping[str, Any], folder: Path, memo: Memo | None = None) -> Result:
    """The result in `folder`. If there is none, the job runs, from its checkpoint if it has one."""
    memo = memo or Memo()
    with naming_path(folder), locked(folder / ".lock", f"another process that runs {folder.name}"):
        first_decides(lambda: status.require_own_folder(folder, config))
        try:
            if first_decides(lambda: prepare_unless_finished(config, folder, memo)):
                keep_result(folder, new_result(config, folder, memo))
        except Exception as error:
            with suppress(OSError):  # a full disk must not hide the first error
                status.mark_unfinished(folder, config, first_line(error))
            raise
        status.mark_finished(folder)
        result = read_result(folder)
        assert result is not None
        return result


def follow_job(config: Mapping[str, Any], folder: Path, memo: Memo) -> None:
    """The part of a launched rank other than the first, which is in `run_job`."""
    decision_of_first()  # that the folder is this job's
    if decision_of_first():
        run_rank(config, folder, memo)


def prepare_unless_finished(config: Mapping[str, Any], folder: Path, memo: Memo) -> bool:
    """Whether the job has to run."""
    if result := read_result(folder):
        require_same_data(result, config, folder, memo)
        if has_whole_model(folder):
            log.warning("%s is already finished; this is its result", folder.name)
            return False
        log.warning("%s is missing or damaged, and is built again", folder / FILE_NAME)
    check_ranks(config["trainer"])
    for place in (folder, *folder.glob(f"{status.CHECKPOINT.parent}*/")):
        remove_partial_files(place)
    status.mark_unfinished(folder, config)
    return True


def require_same_data(result: Result, config: Mapping[str, Any], folder: Path, memo: Memo) -> None:
    """Refuses data that has changed. A job whose data is only read differently keeps its result."""
    try:
        dataset = remembered_dataset(config, memo)
    except InputError as error:
        if not (has_whole_model(folder) and may_read_differently(result, folder / RESULT)):
            raise
        log.warning(KEPT, data_label(config), f"refused ({error})")
        return
    if result["data_fingerprint"] not in (dataset.fingerprint, earlier_fingerprint(dataset)):
        if not may_read_differently(result, folder / RESULT):
            other = " or another state of its backbone" if config["backbone"] else ""
            raise InputError(
                f"{folder} holds a result for other data{other}: choose another output folder"
            )
        if has_whole_model(folder):
            log.warning(KEPT, data_label(config), "read differently, or has changed")
    if config["backbone"] and has_whole_model(folder):
        # Its probe shows changes that no fingerprint can hold, as devices round differently.
        stored = read_description(folder / FILE_NAME)["preprocessing"]["backbone"]
        require_same(dataset.preprocessing["backbone"], stored)


def keep_result(folder: Path, result: Result) -> None:
    """A lost model that is built again, as by another release, may not score as it did."""
    earlier = read_result(folder)
    scores = "test_accuracy", "test_nll", "test_rmse"
    if earlier and any(earlier.get(name) != result.get(name) for name in scores):
        names = (folder / f"result-{number}.json" for number in itertools.count(1))
        kept = (folder / RESULT).rename(next(n for n in names if not n.exists()))
        log.warning("warning: the new model scores differently. The earlier result is now %s", kept)
    write_result(folder, result)


def new_result(config: Mapping[str, Any], folder: Path, memo: Memo) -> Result:
    if is_launched():
        result = run_rank(config, folder, memo)
    elif rank_count(config["trainer"]) > 1:
        result = run_on_ranks(config, folder)
    else:
        result = job_result(config, folder, memo)
    assert result is not None
    return result
