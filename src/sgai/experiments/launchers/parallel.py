"""hydra/launcher=parallel: a sweep's jobs side by side on one machine, each in a process."""

import logging
import os
from collections.abc import Sequence
from concurrent.futures import Future, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle
from hydra.core.singleton import Singleton
from hydra.core.utils import (
    JobReturn,
    JobStatus,
    configure_log,
    run_job,
    setup_globals,
)
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, open_dict

from sgai._utils.user_code import Sources, current_sources, kept
from sgai.experiments.config import Config, checked_config
from sgai.experiments.status import checked_status, mark_unfinished

log = logging.getLogger(__name__)


@dataclass
class SweepJob:
    launcher: Any  # with what Hydra gave its `setup`
    overrides: Sequence[str]
    number: int
    hydra_state: Any = field(default_factory=Singleton.get_state)
    sources: Sources = field(default_factory=current_sources)  # as when the command began

    def compose(self) -> DictConfig:
        loader = self.launcher.hydra_context.config_loader
        return loader.load_sweep_config(self.launcher.config, list(self.overrides))

    def locate(self) -> tuple[Path, Config]:
        composed = self.compose()
        return Path(composed.hydra.sweep.dir, composed.hydra.sweep.subdir), checked_config(composed)

    def run_here(self) -> JobReturn:
        composed = self.compose()
        with open_dict(composed):
            composed.hydra.job.id = composed.hydra.job.num = self.number
        try:
            return run_job(
                self.launcher.task_function,
                composed,
                "hydra.sweep.dir",
                "hydra.sweep.subdir",
                self.launcher.hydra_context,
            )
        finally:
            configure_log(composed.hydra.hydra_logging, composed.hydra.verbose)

    def run_in_new_process(self) -> JobReturn:
        Singleton.set_state(self.hydra_state)
        setup_globals()
        configure_log(self.launcher.config.hydra.hydra_logging, self.launcher.config.hydra.verbose)
        with kept(self.sources):
            return self.run_here()

    def report_failure(self, cause: str) -> JobReturn:
        """Records the failure of a job that was killed, for the closing table."""
        folder, config = self.locate()
        status = checked_status(folder)
        if not status.result:  # it may have finished before it was killed
            cause = status.error or cause  # or have recorded a better reason
            with suppress(OSError):  # a full disk
                mark_unfinished(folder, config, cause)
                with (folder / f"{self.launcher.config.hydra.job.name}.log").open(
                    "a", encoding="utf-8", errors="backslashreplace"
                ) as file:
                    file.write(f"error: {cause}\n")
            log.error("error in job #%d: %s", self.number, cause)
        return JobReturn(overrides=self.overrides, status=JobStatus.COMPLETED)


def sweep_jobs(launcher: Any, job_overrides: Sequence[Sequence[str]], first: int) -> list[SweepJob]:
    setup_globals()
    configure_log(launcher.config.hydra.hydra_logging, launcher.config.hydra.verbose)
    return [SweepJob(launcher, job, number) for number, job in enumerate(job_overrides, first)]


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
