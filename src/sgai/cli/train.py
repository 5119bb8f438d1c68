"""python -m sgai.train: one job, or a sweep with -m. `--help` lists the keys."""

import os
import signal
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from sgai._utils.errors import log_warnings, naming_path
from sgai._utils.memo import Memo
from sgai._utils.sources import Sources, kept
from sgai.cli.arguments import wants_help
from sgai.cli.hydra_errors import exit_on_config_error
from sgai.cli.plan import current_plan, is_planned
from sgai.cli.train_help import train_help
from sgai.cli.usage_errors import JobFailedError, escape_unprintable, logged_failure
from sgai.experiments.config import checked_config
from sgai.experiments.job_name import job_name
from sgai.experiments.launched import is_follower, is_launched
from sgai.experiments.launchers import register_launchers
from sgai.experiments.status import checked_status
from sgai.reporting.console import job_summary, sweep_summary

SWEEP_MEMO = Memo()

OmegaConf.register_new_resolver(
    "sgai_job_name", lambda *, _root_: job_name(checked_config(_root_)), replace=True
)


def run_task(composed: DictConfig) -> float | None:
    """Runs one job. Returns the validation accuracy, which Hydra's optimising sweepers use."""
    from sgai.experiments.run import follow_job, run_job  # Lightning takes seconds to import

    log_warnings()  # after the import, as Lightning sets a format of its own
    settings = HydraConfig.get()
    job = checked_config(composed), Path(settings.runtime.output_dir), SWEEP_MEMO
    try:
        with logged_failure():
            if is_follower():
                follow_job(*job)
                return None
            result = run_job(*job)
    except JobFailedError:
        if is_launched():
            sys.exit(1)  # the other ranks may still be in this job, and would wait for ever
        if is_planned(settings):
            return None  # raising would cancel later jobs. The closing table names the error
        raise
    escape_unprintable()  # under a launcher, this is a new process
    print(job_summary(result, job[1]), flush=True)
    return result["val_accuracy"]


def main() -> None:
    escape_unprintable()
    if wants_help():
        print(train_help())
        return
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra would print errors itself, and exit
    register_launchers()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # after the table
    plan = current_plan()
    with exit_on_config_error(), kept(Sources()):
        try:
            hydra.main("pkg://sgai.conf", "train", version_base="1.3")(run_task)()
        except OSError:
            with naming_path(plan.sweep_dir):  # from one of Hydra's own files
                raise
        finally:
            jobs = [(checked_status(folder), swept) for folder, swept in plan.sweep.items()]
            if jobs:
                print(sweep_summary(jobs, plan.sweep_dir))
    if any(status.state != "finished" for status, _ in jobs):
        sys.exit(1)
