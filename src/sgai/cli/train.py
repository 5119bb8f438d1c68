"""sgai train: one job, or a sweep with -m. `--help` lists the keys."""

import os
import signal
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from sgai._utils.errors import log_warnings, naming_path
from sgai._utils.memo import Memo
from sgai._utils.user_code import Sources, kept
from sgai.cli.arguments import (
    JobFailedError,
    escape_unprintable,
    help_text,
    logged_failure,
    wants_help,
)
from sgai.cli.hydra_errors import exit_on_config_error
from sgai.cli.plan import current_plan, is_planned
from sgai.experiments.config import checked_config
from sgai.experiments.data_keys import DATA_KEYS
from sgai.experiments.job_name import job_name
from sgai.experiments.keys import SECTIONS
from sgai.experiments.launched import is_follower, is_launched
from sgai.experiments.launchers import register_launchers
from sgai.experiments.status import checked_status
from sgai.methods.table import MODEL_KEYS
from sgai.reporting.console import job_line, job_summary, sweep_summary

OPENING = """\
Builds a network from the geometry of each class (S-GAI), trains it and scores it.

  sgai train data=mnist protocol=frozen      one job
  sgai train experiment=no_gradient          an accurate network with no training
  sgai train data=mnist model=convnet        a deep network, set layer by layer
  sgai train -m tau=0.8,0.9,0.95             a sweep over every combination
  sgai train experiment=paper                the paper's comparison, as a sweep"""
CLOSING = """\
Lightning and Hydra
  +trainer.KEY=VALUE           Another option of Lightning's Trainer
  hydra.sweep.dir=             Gets one folder for each job, with its result.json, model,
                               checkpoint and TensorBoard events. By default outputs/DATE_TIME.
                               Give an earlier one to resume its jobs
  hydra/launcher=parallel      With -m: jobs side by side, hydra.launcher.n_jobs at a time
  hydra/launcher=slurm         With -m: a job array, with hydra.launcher.partition,
                               .gpus_per_node, .cpus_per_task, .mem_gb and .timeout_min

Then sgai predict applies a model, and sgai report sums up a sweep.
--cfg job shows the config without running it, and --hydra-help shows Hydra's own flags."""

SWEEP_MEMO = Memo()

OmegaConf.register_new_resolver(
    "sgai_job_name", lambda *, _root_: job_name(checked_config(_root_)), replace=True
)


def train_help() -> str:
    sections = SECTIONS | {
        f"With {group}={name}": {f"{group}.{key}": option for key, option in keys.items()}
        for group, kinds in (("data", DATA_KEYS), ("model", MODEL_KEYS))
        for name, keys in kinds.items()
        if keys
    }
    body = [f"{title}\n{help_text(keys)}" for title, keys in sections.items()]
    return "\n\n".join([OPENING, *body, CLOSING])


def run_task(composed: DictConfig) -> float | None:
    """Runs one job. Returns the validation accuracy or R², for Hydra's optimising sweepers."""
    config = checked_config(composed)
    from sgai.cli.fast_imports import import_job  # Lightning takes seconds to import

    import_job(bool(config.get("code") or config["callbacks"] or config["logger"]))
    from sgai.experiments.run import follow_job, run_job

    log_warnings()  # after the import, as Lightning sets a format of its own
    escape_unprintable()  # under a launcher, this is a new process
    settings = HydraConfig.get()
    job = config, Path(settings.runtime.output_dir), SWEEP_MEMO
    try:
        with logged_failure():
            if is_follower():
                follow_job(*job)
                return None
            result = run_job(*job)
    except JobFailedError:
        if settings.mode is RunMode.MULTIRUN and not is_follower():
            print(job_line(None, job[1]), flush=True)
        if is_launched():
            sys.exit(1)  # the other ranks may still be in this job, and would wait for ever
        if is_planned(settings):
            return None  # raising would cancel later jobs. The closing table names the error
        raise
    summarize = job_line if settings.mode is RunMode.MULTIRUN else job_summary
    print(summarize(result, job[1]), flush=True)
    return result.get("val_r2", result["val_accuracy"])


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
