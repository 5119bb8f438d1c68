"""One job on several devices, with a process for each.

Lightning would start them by running the command line again, and so replay a whole sweep.
"""

import logging
import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from sgai.cache import digest
from sgai.errors import InputError, log_warnings
from sgai.memo import Memo
from sgai.options import device_count
from sgai.results import Result
from sgai.training.job import Job
from sgai.workers import Worker, WorkerDiedError, next_finished

log = logging.getLogger(__name__)

# When one rank fails, the others lose their connection, and may be quicker to say so.
SECONDS_TO_HEAR_THE_CAUSE = 2


def run_on_ranks(config: Mapping[str, Any], folder: Path) -> Result | None:
    count = device_count(config["trainer"])
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(find_free_network_port()),
        "NODE_RANK": "0",
        "OMP_NUM_THREADS": str(max(torch.get_num_threads() // count, 1)),
    }
    if sys.platform == "linux":
        shared["GLOO_SOCKET_IFNAME"] = "lo"  # all ranks are on this machine
    with ExitStack() as stack:
        # LOCAL_RANK tells Lightning that the processes are already there.
        ranks = [
            stack.enter_context(closing(Worker(shared | {"LOCAL_RANK": str(rank)})))
            for rank in range(count)
        ]
        for worker in ranks:
            worker.start(partial(run_rank, config, folder))
        running, timeout = set(ranks), None
        while finished := next_finished(running, timeout):
            running.remove(finished)
            if finished.error:
                timeout = SECONDS_TO_HEAR_THE_CAUSE
        if errors := [worker.error for worker in ranks if worker.error]:
            raise max(errors, key=lambda error: isinstance(error, InputError | WorkerDiedError))
        return ranks[0].result()


def run_rank(config: Mapping[str, Any], folder: Path) -> Result | None:
    log_warnings()
    job = Job(config, folder, Memo())
    result = job.run()
    weights = digest(*job.model.export().state_dict().values())
    log.info("rank %d ends with the weights %s", job.trainer.global_rank, weights[:16])
    return result
