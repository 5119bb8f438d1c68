"""hydra/launcher=slurm: a sweep as a job array, with the keys of hydra-submitit-launcher.

That launcher's own `launch` queues finished jobs again, gives up at the first job that SLURM
kills, and waits for ever for such a job where there is no accounting database.
"""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Any

from hydra.core.utils import JobReturn
from hydra_plugins.hydra_submitit_launcher import submitit_launcher
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

from sgai._utils.errors import InputError, first_line
from sgai.experiments.config import Config
from sgai.experiments.launchers.parallel import usable_cores
from sgai.experiments.launchers.slurm_queue import as_completed, failure_reason
from sgai.experiments.launchers.slurm_request import requests
from sgai.experiments.launchers.sweep_job import SweepJob, sweep_jobs
from sgai.experiments.status import checked_status

log = logging.getLogger(__name__)


class SlurmLauncher(submitit_launcher.SlurmLauncher):
    def __call__(self, job: SweepJob) -> JobReturn:
        """On the node. Near the time limit, the inherited `checkpoint` queues this call again."""
        n_tasks = int(os.environ.get("SLURM_NTASKS_PER_NODE", 1))
        cores = min(int(os.environ.get("SLURM_CPUS_ON_NODE", 1)), usable_cores())
        os.environ.setdefault("OMP_NUM_THREADS", str(max(cores // n_tasks, 1)))
        if int(os.environ["SLURM_JOB_NUM_NODES"]) > 1:  # each task is a rank, as under torchrun
            from submitit.helpers import TorchDistributedEnvironment

            TorchDistributedEnvironment().export(set_cuda_visible_devices=False, overwrite=True)
            os.environ["GROUP_RANK"] = os.environ["SLURM_NODEID"]
        return job.run_in_new_process()

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        jobs = {job.number: job for job in sweep_jobs(self, job_overrides, initial_job_idx)}
        returns, configs = {}, {}
        for number, job in jobs.items():
            folder, config = job.locate()
            job.announce()
            if checked_status(folder).result:
                returns[number] = job.run_here()  # which only checks the data
            else:
                configs[number] = config
        if configs:
            fetch_data(list(configs.values()))
            job_of: dict[Any, SweepJob] = {}
            for request, numbers in requests(self.params, configs):
                array = [jobs[number] for number in numbers]
                job_of |= dict(zip(self.submit(array, request), array, strict=True))
            for ended in as_completed(list(job_of)):
                job, cause = job_of[ended], failure_reason(ended)
                returns[job.number] = job.report_failure(cause) if cause else ended.result()
                log.info("Job #%d has ended (%d of %d)", job.number, len(returns), len(jobs))
        return [returns[number] for number in jobs]

    def submit(self, jobs: list[SweepJob], options: dict[str, Any]) -> list[Any]:
        """Gives the first task of each job, which holds its result."""
        import submitit

        executor = submitit.AutoExecutor(
            options.pop("submitit_folder"),
            "slurm",
            slurm_max_num_timeout=options.pop("max_num_timeout"),
        )
        general = {field.name for field in fields(BaseQueueConf)}
        executor.update_parameters(
            **{key if key in general else f"slurm_{key}": value for key, value in options.items()}
        )
        try:
            submitted = executor.map_array(self, jobs)
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"SLURM refused the jobs: {first_line(error)}") from error
        array = submitted[0].job_id.partition("_")[0]
        log.info(
            "Submitted %d jobs as SLURM job %s. They go on without this command: end them "
            "with `scancel %s` before you run it again",
            *(len(jobs), array, array),
        )
        return [job.task(0) for job in submitted]


def fetch_data(configs: list[Config]) -> None:
    """Before submitting, as compute nodes often have no network. If it fails, each job reports."""
    for config in {repr((c["data"], c["data_dir"], c["backbone"])): c for c in configs}.values():
        is_local = config["data"]["name"] == "digits" or "path" in config["data"]
        if config["backbone"] or not is_local:
            from sgai.experiments.job_data import download_data  # Lightning is slow to import

            with suppress(InputError, OSError):
                download_data(config)
