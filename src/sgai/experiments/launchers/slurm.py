"""hydra/launcher=slurm: a sweep as a job array, with the keys of hydra-submitit-launcher.

That launcher's own `launch` queues finished jobs again, gives up at the first job that SLURM
kills, and waits for ever for such a job where there is no accounting database.
"""

import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Any

from hydra.core.utils import JobReturn
from hydra_plugins.hydra_submitit_launcher import submitit_launcher
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

from sgai._utils.checks import POSITIVE_COUNT, checked, or_null
from sgai._utils.errors import InputError, first_line
from sgai.experiments.config import Config, device_count
from sgai.experiments.launchers.parallel import usable_cores
from sgai.experiments.launchers.slurm_queue import as_completed, failure_reason
from sgai.experiments.launchers.sweep_job import SweepJob, sweep_jobs
from sgai.experiments.status import read_status

log = logging.getLogger(__name__)

GPU_KEYS = ("gpus_per_node", "gpus_per_task", "gres")


class SlurmLauncher(submitit_launcher.SlurmLauncher):
    def __call__(self, job: SweepJob) -> JobReturn:
        """On the node. Near the time limit, the inherited `checkpoint` queues this call again."""
        cores = min(int(os.environ.get("SLURM_CPUS_ON_NODE", 1)), usable_cores())
        os.environ.setdefault("OMP_NUM_THREADS", str(cores))
        return job.run_in_new_process()

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        jobs = {job.number: job for job in sweep_jobs(self, job_overrides, initial_job_idx)}
        returns, configs = {}, {}
        for number, job in jobs.items():
            folder, config = job.locate()
            job.announce()
            if read_status(folder).result:
                returns[number] = job.run_here()  # which only checks the data
            else:
                configs[number] = config
        if configs:
            fetch_data(list(configs.values()))
            submitted = self.submit([jobs[number] for number in configs], list(configs.values()))
            job_of = dict(zip(submitted, (jobs[number] for number in configs), strict=True))
            for ended in as_completed(submitted):
                job, cause = job_of[ended], failure_reason(ended)
                returns[job.number] = job.report_failure(cause) if cause else ended.result()
                log.info("Job #%d has ended (%d of %d)", job.number, len(returns), len(jobs))
        return [returns[number] for number in jobs]

    def submit(self, jobs: list[SweepJob], configs: list[Config]) -> list[Any]:
        import submitit

        options = dict(self.params)
        on_gpus = [c["trainer"] for c in configs if c["trainer"]["accelerator"] in ("gpu", "cuda")]
        if on_gpus and not any(options[key] for key in GPU_KEYS):
            options["gpus_per_node"] = max(map(device_count, on_gpus))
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
        return submitted


def check_slurm_settings(launcher: Any) -> None:
    if launcher.nodes != 1 or launcher.tasks_per_node != 1:
        raise InputError(
            "a job is one SLURM task on one node: for several GPUs, set trainer.devices"
        )
    for key in ("mem_gb", "timeout_min", "cpus_per_task"):
        checked(f"hydra.launcher.{key}", launcher[key], or_null(POSITIVE_COUNT))
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise InputError("sbatch or srun is missing: on one machine, use hydra/launcher=parallel")


def fetch_data(configs: list[Config]) -> None:
    """Before submitting, as compute nodes often have no network. If it fails, each job reports."""
    for config in {repr((c["data"], c["data_dir"])): c for c in configs}.values():
        if config["data"]["name"] != "digits" and "path" not in config["data"]:
            from sgai.experiments.job_data import download_data  # Lightning is slow to import

            with suppress(InputError, OSError):
                download_data(config)
