"""python -m sgai.train: one job, or a sweep with -m. `--help` lists the keys."""

import signal
import sys

import hydra
from omegaconf import OmegaConf

from sgai.cli.config import checked_config
from sgai.cli.job_name import job_name
from sgai.cli.mistakes import exit_on_mistake, let_hydra_raise
from sgai.cli.plan import current_plan
from sgai.cli.task import run_task
from sgai.launchers import register_launchers
from sgai.reporting.console import closing_words
from sgai.status import read_status

OmegaConf.register_new_resolver(
    "sgai_job_name", lambda *, _root_: job_name(checked_config(_root_)), replace=True
)

train = hydra.main(config_path="pkg://sgai.conf", config_name="train", version_base="1.3")(run_task)


def main() -> None:
    let_hydra_raise()
    register_launchers()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # with the table
    plan = current_plan()
    with exit_on_mistake():
        try:
            train()
        finally:
            jobs = [(read_status(folder), swept) for folder, swept in plan.sweep.items()]
            if jobs:
                print(closing_words(jobs, plan.sweep_dir))
    if any(status.state != "finished" for status, _ in jobs):
        sys.exit(1)


if __name__ == "__main__":
    main()
