"""The processes that share one job's rows, and the collectives of torch.distributed that they use.

Every rank must make the same calls in the same order. With one rank, each call is the identity.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from sgai._utils.devices import CPU

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    device: torch.device = CPU  # NCCL takes only tensors on the rank's own GPU

    def share(self, indices: Tensor) -> Tensor:
        """This rank's part. It is contiguous, so that two ranks read different parts of a file."""
        return indices.tensor_split(self.size)[self.rank]

    def own_tasks(self, sizes: Sequence[int]) -> list[int]:
        """This rank's tasks, where the largest one left goes to the rank with the least work."""
        loads, own = [0] * self.size, []
        for task in sorted(range(len(sizes)), key=lambda task: -sizes[task]):
            rank = loads.index(min(loads))
            loads[rank] += sizes[task]
            if rank == self.rank:
                own.append(task)
        return sorted(own)

    def reduce(self, *tensors: Tensor, operation: str = "SUM") -> None:
        """Replaces each tensor, in place, by its SUM, MIN or MAX over the ranks."""
        for tensor in tensors if self.size > 1 else ():
            sent = tensor.to(self.device).contiguous()
            distributed.all_reduce(sent, getattr(distributed.ReduceOp, operation))
            tensor.copy_(sent)

    def gather(self, value: T) -> list[T]:
        """Each rank's value. Tensors in it must lie on the CPU."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def from_first(self, compute: Callable[[], T]) -> T:
        """Only the first rank computes, so that rounding cannot make the ranks disagree."""
        values: list[Any] = [compute() if self.rank == 0 else None]
        if self.size > 1:
            distributed.broadcast_object_list(values)
        return values[0]


ALONE = Ranks()
