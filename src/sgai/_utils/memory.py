"""Checks the free memory, so that work that cannot fit gets an error and is not killed."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from sgai._utils.errors import InputError


def available_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    in_use = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - in_use for limit in cgroup_limits())])


def cgroup_limits() -> list[int]:
    """Containers and SLURM jobs get less than the machine has, which psutil does not see."""
    limits = []
    with suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                limits.append(int(Path("/sys/fs/cgroup", folder, "memory.max").read_text()))
    return limits


def fits(n_bytes: int, device: torch.device) -> bool:
    """Whether to keep something that could also be streamed. Half is left for the work itself."""
    return n_bytes <= available_bytes(device) / 2


def require(n_bytes: int, device: torch.device, work: str, advice: str) -> None:
    available = available_bytes(device)
    if n_bytes > available:
        raise InputError(
            f"{work} needs about {n_bytes / 1e9:,.1f} GB of {device.type} memory, and "
            f"{available / 1e9:,.1f} GB is free: {advice}"
        )
