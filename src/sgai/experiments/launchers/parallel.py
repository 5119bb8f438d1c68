"""hydra/launcher=parallel: a sweep's jobs side by side on one machine."""

import logging
import os
from collections.abc import Sequence
from concurrent.futures import Future, as_completed

import cloudpickle
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from sgai.experiments.launchers.sweep_job import SweepJob, sweep_jobs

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
        # Imported here, as every command loads this file.
        from sgai._utils.workers import WORKER_DEATHS, describe_exit, worker_pool

        jobs = sweep_jobs(self, job_overrides, initial_job_idx)
        cores = usable_cores()
        # Finished jobs count too, so the same command keeps its thread count, and its rounding.
        n_jobs = min(self.n_jobs or cores, len(jobs))
        threads = os.environ.get("OMP_NUM_THREADS") or str(max(cores // n_jobs, 1))
        log.info("Launching %d jobs, %d at a time; threads each: %s", len(jobs), n_jobs, threads)

        returns = {}
        # A worker runs many jobs, and keeps the data that it has read.
        with worker_pool(n_jobs, {"OMP_NUM_THREADS": threads, "TQDM_DISABLE": "1"}) as pool:
            job_of: dict[Future[bytes], SweepJob] = {
                pool.schedule(run_pickled, [cloudpickle.dumps(job)]): job for job in jobs
            }
            for future in as_completed(job_of):
                job = job_of[future]
                if isinstance(error := future.exception(), WORKER_DEATHS):
                    returns[job.number] = job.report_failure(describe_exit(error))
                else:
                    returns[job.number] = cloudpickle.loads(future.result())
        return [returns[job.number] for job in jobs]


def run_pickled(job: bytes) -> bytes:
    """The pool's own pickler refuses Hydra's lambdas and config classes."""
    return cloudpickle.dumps(cloudpickle.loads(job).run_in_new_process())


def usable_cores() -> int:
    from joblib import cpu_count  # it loads NumPy, which is slow

    return cpu_count(only_physical_cores=True)
