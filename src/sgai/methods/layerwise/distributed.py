"""Gives the ranks of a user's script the same start. One rank computes it, and the others copy it.

A model inside DistributedDataParallel is on all ranks of its group, so they use a collective. Of a
bare model it is unknown which ranks will call, and a collective could wait for ever. Those ranks
meet in the process group's key-value store, where none waits for a rank that has not called.
"""

import pickle
import time
import zlib
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from sgai._utils.errors import InputError, first_line
from sgai.methods.layerwise.selection import Summary
from sgai.methods.layerwise.trained import shows_training

# Rank 0 leads, so that runs repeat. If it has not called after this long, another rank does.
PATIENCE_SECONDS = 60.0
POLL_SECONDS = 0.02
MAX_WAIT = timedelta(hours=6)  # for the leader's result; the store's own limit can be minutes
CHUNK_BYTES = 2**22  # a TCPStore refuses values of over 8 MB

# The summary and the tensors, or the first line of the leader's error.
Result = tuple[Summary, dict[str, Tensor]] | str


def on_all_ranks(
    wrapped: nn.Module, model: nn.Module, lead: Callable[[], Summary], follow: Callable[[], None]
) -> Summary:
    """One rank calls `lead`, which sets `model`. Each other rank that gets here calls `follow`."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return lead()
    if distributed.get_world_size() == 1:
        return lead()
    wrappers = [m for m in wrapped.modules() if isinstance(m, DistributedDataParallel)]
    channel = Broadcast(wrappers[0].process_group) if wrappers else Mailbox(model)
    if channel.is_leader:
        result: Result = "it was interrupted"
        try:
            summary = lead()
            result = summary, state_to_share(model, summary)
        except Exception as error:
            result = first_line(error)
            raise
        finally:
            channel.send(result)
        return summary
    try:
        follow()
    finally:
        result = channel.receive()
    if isinstance(result, str):
        raise InputError(f"sgai.initialize failed on another rank: {result}")
    model.load_state_dict(result[1], strict=False)
    return result[0]


def state_to_share(model: nn.Module, summary: Summary) -> dict[str, Tensor]:
    """All of a fresh model. Of a pretrained one, which can be gigabytes, only what was set."""
    changed = {entry.name for entry in summary.layers if entry.changed}
    others = (module for name, module in model.named_modules() if name not in changed)
    is_fresh = bool(changed) and not any(map(shows_training, others))
    return {
        key: tensor.cpu()
        for key, tensor in model.state_dict().items()
        if isinstance(tensor, Tensor) and not nn.parameter.is_lazy(tensor)
        if is_fresh or key.rpartition(".")[0] in changed
    }


class Broadcast:
    def __init__(self, group: Any) -> None:
        self.group, self.is_leader = group, distributed.get_rank(group) == 0

    def send(self, result: Result) -> None:
        distributed.broadcast_object_list([result], group=self.group, group_src=0)

    def receive(self) -> Result:
        received: list[Any] = [None]
        distributed.broadcast_object_list(received, group=self.group, group_src=0)
        return received[0]


class Mailbox:
    """A rank's n-th call for a model of some shape meets the n-th calls of the others."""

    def __init__(self, model: nn.Module) -> None:
        world: Any = distributed.group.WORLD
        store, rank = world.get_group_store(), str(distributed.get_rank())
        shapes = [
            (name, None if nn.parameter.is_lazy(p) else p.shape)
            for name, p in model.named_parameters()
        ]
        kind = f"sgai/{zlib.crc32(repr(shapes).encode())}"
        self.store = distributed.PrefixStore(f"{kind}/{store.add(f'{kind}/rank{rank}', 1)}", store)
        self.store.add("arrived", 1)
        if rank != "0":
            wait_until(lambda: self.store.check(["leader"]))
        self.is_leader = self.store.compare_set("leader", "", rank) == rank.encode()

    def send(self, result: Result) -> None:
        message = pickle.dumps(result)
        starts = range(0, len(message), CHUNK_BYTES)
        for number, start in enumerate(starts):
            self.store.set(f"chunk{number}", message[start : start + CHUNK_BYTES])  # type: ignore[arg-type]
        self.store.set("n_chunks", str(len(starts)))
        # The store may live in this process, which could end before the others have read it.
        wait_until(lambda: self.store.add("served", 0) >= self.store.add("arrived", 0) - 1)
        if self.store.add("served", 0) == distributed.get_world_size() - 1:
            for number in range(len(starts)):
                self.store.delete_key(f"chunk{number}")

    def receive(self) -> Result:
        self.store.wait(["n_chunks"], MAX_WAIT)
        numbers = range(int(self.store.get("n_chunks")))
        message = b"".join(self.store.get(f"chunk{number}") for number in numbers)
        self.store.add("served", 1)
        return pickle.loads(message)


def wait_until(condition: Callable[[], bool]) -> None:
    """For at most PATIENCE_SECONDS."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
