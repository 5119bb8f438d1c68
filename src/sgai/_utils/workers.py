"""A pool of child processes, in which one that is killed fails only its own call."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager

from pebble import ProcessExpired, ProcessPool
from tqdm import tqdm

# What a call gives when its process has ended, or has called `sys.exit`.
WORKER_DEATHS = (ProcessExpired, BrokenProcessPool, SystemExit)


@contextmanager
def worker_pool(size: int, environment: Mapping[str, str]) -> Iterator[ProcessPool]:
    """Leaving the block ends all workers, whether they are busy or not."""
    context = multiprocessing.get_context("spawn")  # a fork of torch's threads can hang
    pool = ProcessPool(size, initializer=start_worker, initargs=[environment], context=context)
    try:
        yield pool
    finally:
        pool.stop()
        pool.join()


def start_worker(environment: Mapping[str, str]) -> None:
    os.environ.update(environment)  # before any call is unpickled, and so before torch loads
    if "SUBMITIT_EXECUTOR" in os.environ:
        # SLURM signals every process of a job. submitit, in the parent, answers for them all.
        for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, signal.SIG_IGN)
    tqdm.set_lock(threading.RLock())  # its default lock is a semaphore, which a kill leaks
    threading.Thread(target=exit_with_parent, daemon=True).start()


def exit_with_parent() -> None:
    """Otherwise a busy worker would run on after a `kill -9` of its parent."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def describe_exit(error: BaseException) -> str:
    if not isinstance(error, ProcessExpired):
        return f"its process ended early: {error!r}"
    if error.exitcode >= 0:
        return f"its process exited with status {error.exitcode}"
    name = signal.Signals(-error.exitcode).name
    cause = ", as happens when memory runs out" if name == "SIGKILL" else ""
    return f"its process was killed by {name}{cause}"
