"""One job on several devices of this machine, with a process for each.

Lightning would start them by running the command line again, and so replay a whole sweep.
"""

import logging
import logging.config
import os
import sys
from collections.abc import Mapping
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from lightning.pytorch.plugins.environments import LightningEnvironment
from omegaconf import OmegaConf

from sgai._utils.errors import InputError, log_warnings
from sgai._utils.memo import Memo
from sgai._utils.user_code import Sources, current_sources, kept
from sgai._utils.workers import WORKER_DEATHS, describe_exit, worker_pool
from sgai.experiments.config import device_count
from sgai.experiments.job import job_result
from sgai.experiments.launched import is_launched
from sgai.experiments.results import Result

# When one rank fails, the others lose their connection, and may report that first.
SECONDS_TO_WAIT_FOR_THE_CAUSE = 2


def run_on_ranks(config: Mapping[str, Any], folder: Path) -> Result | None:
    count = device_count(config["trainer"])
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(LightningEnvironment().main_port),
        "NODE_RANK": "0",
        "OMP_NUM_THREADS": str(max(torch.get_num_threads() // count, 1)),
    }
    if sys.platform == "linux":
        shared["GLOO_SOCKET_IFNAME"] = "lo"  # all ranks are on this machine
    job_logging = HydraConfig.initialized() and HydraConfig.get().job_logging
    logging_config = OmegaConf.to_container(job_logging, resolve=True) if job_logging else None
    arguments = [config, folder, logging_config, current_sources()]
    with ExitStack() as stack:
        ranks = []
        for rank in range(count):
            # LOCAL_RANK tells Lightning that the processes are already there.
            pool = stack.enter_context(worker_pool(1, shared | {"LOCAL_RANK": str(rank)}))
            ranks.append(pool.schedule(run_spawned_rank, arguments))
        wait(ranks, return_when=FIRST_EXCEPTION)
        ended, _ = wait(ranks, SECONDS_TO_WAIT_FOR_THE_CAUSE)
        if errors := [error for rank in ended if (error := rank.exception())]:
            cause = max(errors, key=lambda error: isinstance(error, (InputError, *WORKER_DEATHS)))
            raise OSError(describe_exit(cause)) if isinstance(cause, WORKER_DEATHS) else cause
        return ranks[0].result()


def run_spawned_rank(
    config: Mapping[str, Any], folder: Path, logging_config: Any, sources: Sources
) -> Result | None:
    if logging_config:
        logging.config.dictConfig(logging_config)  # all ranks append to the job's log
    log_warnings()
    with kept(sources):
        return run_rank(config, folder, Memo())


def run_rank(config: Mapping[str, Any], folder: Path, memo: Memo) -> Result | None:
    if os.environ.get("RANK" if is_launched() else "LOCAL_RANK") != "0":
        logging.getLogger("sgai.data").setLevel(logging.ERROR)  # the first rank says the same
    return job_result(config, folder, memo)
