"""Ranks that torchrun or SLURM has started, where every process runs the same command.

The first rank holds the job's folder. Until Lightning has joined the ranks, it speaks to the others
through torch.distributed's store.
"""

import atexit
import functools
import itertools
import json
import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, TypeVar

from sgai._utils.errors import InputError, first_line
from sgai.experiments.config import device_count, node_count, rank_count

T = TypeVar("T")

LONGEST_WAIT = timedelta(days=7)  # the first rank may be waiting for another process's lock
MESSAGE_NUMBERS = itertools.count()


def is_launched() -> bool:
    return "LOCAL_WORLD_SIZE" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def is_follower() -> bool:
    return is_launched() and os.environ["RANK"] != "0"


def check_ranks(trainer: Mapping[str, Any]) -> None:
    """Refuses a job that would wait for ranks that never come."""
    if is_launched():
        n_ranks, n_local = int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
        if (rank_count(trainer), device_count(trainer)) != (n_ranks, n_local):
            raise InputError(
                f"{n_ranks} ranks were started, {n_local} on each machine: set "
                f"trainer.num_nodes={n_ranks // n_local} trainer.devices={n_local}"
            )
    elif (count := node_count(trainer)) > 1:
        raise InputError(
            f"trainer.num_nodes={count} needs -m with hydra/launcher=slurm, or torchrun "
            f"--nnodes={count} on each machine"
        )


def first_decides(decide: Callable[[], T]) -> T:
    """What `decide` returns on the first rank, as JSON can hold it. If it fails, all ranks do."""
    if not is_launched():
        return decide()
    if is_follower():
        return decision_of_first()
    store, key = joined_store(), str(next(MESSAGE_NUMBERS))
    message: dict[str, Any] = {"error": "it was interrupted"}
    try:
        message = {"value": decide()}
        return message["value"]
    except Exception as error:
        message = {"error": first_line(error)}
        raise
    finally:
        store.set(key, json.dumps(message))
        # The store may end with this process.
        store.wait([f"{key} read by {rank}" for rank in range(1, int(os.environ["WORLD_SIZE"]))])


def decision_of_first() -> Any:
    store, key = joined_store(), str(next(MESSAGE_NUMBERS))
    store.wait([key], LONGEST_WAIT)
    message = json.loads(store.get(key))
    store.set(f"{key} read by {os.environ['RANK']}", "")
    if "error" in message:
        raise InputError(f"the first rank failed: {message['error']}")
    return message["value"]


@functools.cache
def joined_store() -> Any:
    from torch import distributed  # slow to import, for `--help`

    try:
        store, _, _ = next(distributed.rendezvous("env://"))
    except (ValueError, RuntimeError) as error:
        raise InputError(f"the ranks cannot reach each other: {first_line(error)}") from error

    @atexit.register
    def leave_group() -> None:
        if distributed.is_initialized():
            distributed.destroy_process_group()

    # torchrun keeps its store when it restarts the ranks.
    return distributed.PrefixStore(f"sgai {os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
