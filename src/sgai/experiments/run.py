"""Runs a job unless it is finished, and records in its folder how it ended."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sgai._utils.errors import InputError, first_line, naming_path
from sgai._utils.files import locked, remove_partial_files
from sgai._utils.memo import Memo
from sgai.data.backbones.backbone import require_same
from sgai.experiments import results, status
from sgai.experiments.config import rank_count
from sgai.experiments.data_keys import may_be_old
from sgai.experiments.job_data import remembered_dataset
from sgai.experiments.job_kinds import make_job
from sgai.experiments.launched import check_ranks, decision_of_first, first_decides, is_launched
from sgai.experiments.old_reading import (
    checkpoint_fingerprint,
    config_that_gives,
    is_data_of,
    with_reading,
)
from sgai.experiments.ranks import run_on_ranks, run_rank
from sgai.experiments.results import Result, read_result, write_result
from sgai.models.integrity import FILE_NAME, has_whole_model, stored_preprocessing
from sgai.training.checkpoints import set_aside

log = logging.getLogger(__name__)


def run_job(config: Mapping[str, Any], folder: Path, memo: Memo | None = None) -> Result:
    """The result in `folder`. If there is none, the job runs, from its checkpoint if it has one."""
    memo = memo or Memo()
    with naming_path(folder), locked(folder / ".lock", f"another process that runs {folder.name}"):
        first_decides(lambda: status.require_own_folder(folder, config))
        try:
            if to_run := first_decides(lambda: prepare_unless_finished(config, folder, memo)):
                keep_result(folder, new_result(to_run, folder, memo) | {"config": dict(config)})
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
    if to_run := decision_of_first():
        run_rank(with_reading(config, to_run["data"].get("reading")), folder, memo)


def prepare_unless_finished(
    config: Mapping[str, Any], folder: Path, memo: Memo
) -> Mapping[str, Any] | None:
    """The config to run, with the reading that the job began with. None if it is finished."""
    if result := read_result(folder):
        config = config_of_result(result, config, folder, memo)
        if has_whole_model(folder):
            require_same_backbone(config, folder, memo)
            log.warning("%s is already finished; this is its result", folder.name)
            return None
        log.warning("%s is missing or damaged, and is built again", folder / FILE_NAME)
    elif may_be_old(config["data"]) and (
        begun := checkpoint_fingerprint(folder / status.CHECKPOINT)
    ):
        config = config_that_gives(begun, config, memo) or config
    check_ranks(config["trainer"])
    for place in (folder, folder / status.CHECKPOINT.parent):
        remove_partial_files(place)
    status.mark_unfinished(folder, config)
    return config


def config_of_result(
    result: Result, config: Mapping[str, Any], folder: Path, memo: Memo
) -> Mapping[str, Any]:
    """`config`, with the reading that gave this result. Refuses data that has changed since."""
    fingerprint = result["data_fingerprint"]
    if as_begun := config_that_gives(fingerprint, config, memo):
        return as_begun
    is_read_alike = result["config"]["data"].get("reading") == config["data"].get("reading")
    if is_read_alike and is_data_of(fingerprint, config, folder, memo):
        return config
    other = " or data.reading" if "reading" in config["data"] else ""
    other += " or another state of its backbone" if config["backbone"] else ""
    raise InputError(f"{folder} holds a result for other data{other}: choose another output folder")


def require_same_backbone(config: Mapping[str, Any], folder: Path, memo: Memo) -> None:
    """Its probe shows changes that no fingerprint can hold, as devices differ in their rounding."""
    if config["backbone"]:
        stored = stored_preprocessing(folder)["backbone"]
        require_same(remembered_dataset(config, memo).preprocessing["backbone"], stored)


def keep_result(folder: Path, result: Result) -> None:
    """A lost model that is built again, as by another release, may not score as it did."""
    earlier = read_result(folder)
    if earlier and any(earlier.get(name) != result[name] for name in ("test_accuracy", "test_nll")):
        kept = set_aside(folder / results.FILE_NAME)
        log.warning("warning: the new model scores differently. The earlier result is now %s", kept)
    write_result(folder, result)


def new_result(config: Mapping[str, Any], folder: Path, memo: Memo) -> Result:
    if is_launched():
        result = run_rank(config, folder, memo)
    elif rank_count(config["trainer"]) > 1:
        result = run_on_ranks(config, folder)
    else:
        result = make_job(config, folder, memo).run()
    assert result is not None
    return result
