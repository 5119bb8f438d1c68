"""The Lightning Trainer for one job."""

import logging
import os
import signal
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from sgai._utils.errors import InputError, first_line
from sgai.experiments.config import device_count
from sgai.training.checkpoints import AtomicCheckpointIO
from sgai.training.progress_bar import TrainingBar

# Lightning's warnings that do not apply here, or that the user cannot act on.
IGNORED_WARNINGS = (
    r".*isinstance\(treespec, LeafSpec\)",
    "Using .DistributedSampler. with the dataloaders",  # Batches repeat no rows
    "GPU available but not used",
    "Total length of `list` across ranks is zero",  # val_fraction=0
    "The `srun` command is available",
)


def quiet_lightning() -> None:
    for name in ("lightning.pytorch", "lightning.fabric", "pytorch_lightning"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in IGNORED_WARNINGS:
        warnings.filterwarnings("ignore", message)


def make_trainer(config: Mapping[str, Any], folder: Path, callbacks: list[Callback]) -> Trainer:
    quiet_lightning()
    # Lightning sets this for forked processes, and a job does not fork. On a machine
    # without a GPU it makes every optimiser step search for NVIDIA's library, for 0.4 ms.
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)

    options = {"num_sanity_val_steps": 0, "enable_model_summary": False} | config["trainer"]
    bar = [TrainingBar()] if options["enable_progress_bar"] else []
    try:
        return Trainer(
            default_root_dir=folder,
            max_epochs=config["epochs"],
            callbacks=[*callbacks, *bar],
            logger=False,  # the Dashboard counts in epochs from 0, which a logger cannot
            strategy="ddp" if device_count(options) > 1 else "auto",
            # Not SLURM's environment: a job starts its own ranks, and submitit requeues it.
            plugins=[LightningEnvironment(), AtomicCheckpointIO()],
            **options,
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"trainer: {first_line(error)}") from error


@contextmanager
def sigterm_as_failure(trainer: Trainer) -> Iterator[None]:
    """On SIGTERM, Lightning's `fit` would exit with status 0."""
    try:
        yield
    finally:
        if trainer.received_sigterm:
            raise SystemExit(128 + signal.SIGTERM)
