"""Watches submitit's jobs through squeue. submitit itself needs sacct, which some clusters lack."""

import getpass
import os
import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from typing import Any

LONGEST_PAUSE = 30  # between calls of squeue, in seconds, to limit the controller's load
FILE_SYSTEM_LAG = 10  # seconds that a job's last file may take to show on this machine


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
