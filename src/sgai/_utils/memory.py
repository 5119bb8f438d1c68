"""Checks the free memory, so that work that cannot fit gets an error and is not killed."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from sgai._utils.errors import InputError

# By the controllers in a line of /proc/self/cgroup: version 2 names none.
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def available_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    in_use = own_bytes(psutil.Process())
    return min([psutil.virtual_memory().available, *(limit - in_use for limit in cgroup_limits())])


def own_bytes(process: psutil.Process) -> int:
    """Without the pages of mapped files, which the system takes back when it needs them."""
    info = process.memory_info()
    return info.rss - getattr(info, "shared", 0)  # only Linux tells


def cgroup_limits(root: Path = Path("/")) -> list[int]:
    """Containers and SLURM jobs get less than the machine has, which psutil does not see."""
    limits = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents) if controller in LIMIT_FILES else ():
                file = root / "sys/fs/cgroup" / controller / folder / LIMIT_FILES[controller]
                with suppress(OSError, ValueError):  # no such file, or "max"
                    limits.append(int(file.read_text()))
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
