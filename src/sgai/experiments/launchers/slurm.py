"""hydra/launcher=slurm: a sweep as a job array, with the keys of hydra-submitit-launcher.

That launcher's own `launch` queues finished jobs again, gives up at the first job that SLURM
kills, and waits for ever for such a job where there is no accounting database.
"""

import getpass
import logging
import os
import re
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from itertools import chain
from typing import Any

from hydra.core.utils import JobReturn, filter_overrides
from hydra_plugins.hydra_submitit_launcher import submitit_launcher
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

from sgai._utils.checks import POSITIVE_COUNT, checked, or_null
from sgai._utils.errors import InputError, first_line
from sgai.experiments.config import Config, device_count, node_count
from sgai.experiments.launchers.parallel import SweepJob, sweep_jobs, usable_cores
from sgai.experiments.status import checked_status

log = logging.getLogger(__name__)

LONGEST_PAUSE = 30  # between calls of squeue, in seconds, to limit the controller's load
FILE_SYSTEM_LAG = 10  # seconds that a job's last file may take to show on this machine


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
            log.info("\t#%d : %s", job.number, " ".join(filter_overrides(job.overrides)))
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


def as_completed(jobs: Sequence[Any]) -> Iterator[Any]:
    """Yields each job once it has returned, or has left the queue without returning."""
    waiting, started = list(jobs), time.monotonic()
    gone_since: dict[Any, float] = {}
    next_poll = started
    while waiting:
        time.sleep(1)
        now = time.monotonic()
        if now >= next_poll and (queued := queued_jobs()) is not None:
            gone_since = {j: gone_since.get(j, now) for j in waiting if j.job_id not in queued}
            next_poll = now + min((now - started) / 4, LONGEST_PAUSE)
        for job in list(waiting):
            if job.paths.result_pickle.exists() or now - gone_since.get(job, now) > FILE_SYSTEM_LAG:
                waiting.remove(job)
                yield job


def queued_jobs() -> set[str] | None:
    """The ids of this user's jobs, or None if the controller does not answer."""
    command = ["squeue", "--noheader", "--all", "--array", "--format=%i", "-u", getpass.getuser()]
    # A user's SQUEUE_PARTITION or SQUEUE_STATES could hide a live job.
    variables = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
    answer = subprocess.run(command, capture_output=True, text=True, env=variables)
    return None if answer.returncode else set(answer.stdout.split())


def failure_reason(job: Any) -> str | None:
    """Why an ended job returned nothing, or None if it returned."""
    if job.paths.result_pickle.exists() and job.exception() is None:
        return None
    path = job.paths.stderr if job.paths.stderr.exists() else job.paths.stdout
    if not path.exists():
        return f"SLURM job {job.job_id} left the queue before it started"
    last_lines = re.findall(r".*\S", path.read_text(errors="replace"))[-20:]
    slurm_errors = [line for line in last_lines if re.match(r"(slurmstepd|srun)\S*: error", line)]
    cause = (slurm_errors[:1] or last_lines[-1:] or ["no message"])[0]
    return f"SLURM job {job.job_id} ended early ({cause}); see {path}"


GPU_KEYS = ("gpus_per_node", "gpus_per_task", "gpus", "gres")
# SLURM refuses each of our defaults beside any of these keys, so the default gives way.
RIVALS = {"mem_gb": ("mem", "mem_per_cpu", "mem_per_gpu"), "cpus_per_task": ("cpus_per_gpu",)}


def requests(
    options: Mapping[str, Any], configs: Mapping[int, Config]
) -> Iterator[tuple[dict[str, Any], list[int]]]:
    """The launcher's options for each job array, and its jobs' numbers."""
    arrays = defaultdict(list)
    for number, config in configs.items():
        arrays[nodes_and_tasks(config["trainer"])].append(number)
    given = keys_set(options)
    for (nodes, tasks), numbers in arrays.items():
        request = {k: v for k, v in options.items() if not given.intersection(RIVALS.get(k, ()))}
        request |= {"nodes": nodes, "tasks_per_node": tasks}
        trainers = [configs[number]["trainer"] for number in numbers]
        gpus = [device_count(t) for t in trainers if t["accelerator"] in ("gpu", "cuda")]
        if gpus and not given.intersection(GPU_KEYS):
            request["gpus_per_node"] = max(gpus)
        if nodes > 1:  # or the other ranks would wait for one that has failed
            request["srun_args"] = [*(request.get("srun_args") or ()), "--kill-on-bad-exit=1"]
        yield request, numbers


def nodes_and_tasks(trainer: Mapping[str, Any]) -> tuple[int, int]:
    """On one node a job is one task, which starts its own ranks. On several, each rank is one."""
    nodes = node_count(trainer)
    return nodes, device_count(trainer) if nodes > 1 else 1


def keys_set(options: Mapping[str, Any]) -> set[str]:
    """With those of `additional_parameters`, which may have sbatch's own spelling."""
    own = {key: options.get(key) for key in chain(GPU_KEYS, RIVALS, *RIVALS.values())}
    items = [*own.items(), *(options["additional_parameters"] or {}).items()]
    return {key.replace("-", "_") for key, value in items if value is not None}


def check_slurm_settings(hydra: Any) -> None:
    launcher = hydra.launcher
    for key in ("mem_gb", "timeout_min", "cpus_per_task"):
        checked(f"hydra.launcher.{key}", launcher[key], or_null(POSITIVE_COUNT))
    given, typed = keys_set(launcher), {text.partition("=")[0] for text in hydra.overrides.hydra}
    for key, rivals in RIVALS.items():
        if key in given and f"hydra.launcher.{key}" in typed and (both := given & set(rivals)):
            raise InputError(f"SLURM takes either {key} or {min(both)}: give only one")
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise InputError("sbatch or srun is missing: on one machine, use hydra/launcher=parallel")


def check_slurm_job(launcher: Any, trainer: Mapping[str, Any]) -> None:
    nodes, tasks = nodes_and_tasks(trainer)
    if launcher.nodes not in (1, nodes) or launcher.tasks_per_node not in (1, tasks):
        raise InputError("nodes and tasks follow from trainer.num_nodes and trainer.devices")
    if tasks > 1 and launcher.gpus_per_task:
        raise InputError("each rank must see all of its node's GPUs: set gpus_per_node instead")
