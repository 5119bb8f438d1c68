"""hydra/launcher=parallel: a sweep's jobs side by side on one machine."""

import logging
import os
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, closing

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from sgai.launchers.sweep_job import SweepJob, sweep_jobs
from sgai.workers import Worker, WorkerDiedError, next_finished

log = logging.getLogger(__name__)


class ParallelLauncher(Launcher):
    def __init__(self, n_jobs: int | None) -> None:
        self.n_jobs = n_jobs

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.hydra_context, self.task_function, self.config = hydra_context, task_function, config

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        waiting = deque(sweep_jobs(self, job_overrides, initial_job_idx))
        cores = usable_cores()
        # Finished jobs count too, so the same command keeps its thread count, and its rounding.
        n_jobs = min(self.n_jobs or cores, len(waiting))
        threads = os.environ.get("OMP_NUM_THREADS") or str(max(cores // n_jobs, 1))
        log.info("Launching %d jobs, %d at a time; threads each: %s", len(waiting), n_jobs, threads)
        environment = {"OMP_NUM_THREADS": threads, "TQDM_DISABLE": "1"}

        running: dict[Worker, SweepJob] = {}
        idle: list[Worker] = []  # kept, with the data that they have read
        returns = {}
        with ExitStack() as stack:
            while waiting or running:
                while waiting and len(running) < n_jobs:
                    new = idle.pop() if idle else stack.enter_context(closing(Worker(environment)))
                    running[new] = job = waiting.popleft()
                    job.announce()
                    new.start(job.run_in_new_process)
                worker = next_finished(running)
                assert worker is not None
                job = running.pop(worker)
                try:
                    returns[job.number] = worker.result()
                    idle.append(worker)
                except WorkerDiedError as error:
                    returns[job.number] = job.report_death(str(error))
        return [returns[number] for number in sorted(returns)]


def usable_cores() -> int:
    from joblib import cpu_count  # it loads NumPy, which `--help` is spared

    return cpu_count(only_physical_cores=True)
