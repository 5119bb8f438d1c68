"""What a sweep asks of SLURM: nodes, tasks, GPUs, cores and memory."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from sgai._utils.checks import POSITIVE_COUNT, checked, or_null
from sgai._utils.errors import InputError
from sgai.experiments.config import Config, device_count, node_count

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
