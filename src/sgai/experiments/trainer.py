"""The Lightning Trainer for one job."""

import inspect
import logging
import os
import warnings
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from sgai._utils.devices import chosen_device, parsed_device
from sgai._utils.errors import InputError, first_line
from sgai._utils.files import open_atomically
from sgai._utils.progress import progress_bar
from sgai._utils.user_code import import_callable
from sgai.core.ranks import Ranks
from sgai.experiments.add_ons import ADD_ONS, instantiate_target
from sgai.experiments.config import device_count, own_device_index, rank_count
from sgai.experiments.launched import is_launched
from sgai.training.private_api import leave_signals_alone

LONGEST_WAIT = timedelta(hours=6)  # for the first rank, which may be reading terabytes
# Lightning's warnings that do not apply here, or that the user cannot act on.
IGNORED_WARNINGS = (
    r".*isinstance\(treespec, LeafSpec\)",
    "Using .DistributedSampler. with the dataloaders",  # Batches repeat no rows
    "GPU available but not used",
    "Total length of `list` across ranks is zero",  # val_fraction=0
    "The number of training batches .* is smaller than the logging interval",
    "The `srun` command is available",
)


def quiet_lightning() -> None:
    for name in ("lightning.pytorch", "lightning.fabric", "pytorch_lightning"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in IGNORED_WARNINGS:
        warnings.filterwarnings("ignore", message)


def make_trainer(config: Mapping[str, Any], folder: Path, callbacks: list[Callback]) -> Trainer:
    """`callbacks` come after the user's, so that a checkpoint holds their latest state."""
    quiet_lightning()
    # Lightning sets this for forked processes, and a job does not fork. On a machine
    # without a GPU it makes every optimiser step search for NVIDIA's library, for 0.4 ms.
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)

    options = {"num_sanity_val_steps": 0, "enable_model_summary": False} | config["trainer"]
    options |= working_accelerator(options)
    theirs, loggers = (instantiate_add_ons(config, group, folder) for group in ADD_ONS)
    if loggers:
        # The Dashboard logs the job's keys, and MLflow refuses a second value for a name.
        options = {"log_every_n_steps": 10, "enable_autolog_hparams": False} | options
    has_bar = any(isinstance(callback, ProgressBar) for callback in theirs)
    bar = [TrainingBar()] if options["enable_progress_bar"] and not has_bar else []
    # Never SLURM's environment: submitit requeues a job, and gives its ranks torchrun's variables.
    environment = TorchElasticEnvironment() if is_launched() else LightningEnvironment()
    try:
        trainer = Trainer(
            default_root_dir=folder,
            max_epochs=config["epochs"],
            callbacks=[*theirs, *callbacks, *bar],
            logger=loggers or False,  # the Dashboard counts in epochs from 0, which a logger cannot
            strategy=DDPStrategy(timeout=LONGEST_WAIT) if rank_count(options) > 1 else "auto",
            plugins=[environment, AtomicCheckpointIO()],
            **options,
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"trainer: {first_line(error)}") from error
    # On SIGTERM, Lightning would end the job with status 0, and before submitit can requeue it.
    leave_signals_alone(trainer)
    return trainer


def instantiate_add_ons(config: Mapping[str, Any], group: str, folder: Path) -> list[Any]:
    made, kind = [], Logger if group == "logger" else Callback
    for name, keys in config[group].items():
        target = import_callable(f"{group}.{name}._target_", keys["_target_"])
        if kind is Logger:
            keys = keys | {"arguments": places(target, folder) | keys["arguments"]}
        made.append(instantiate_target(f"{group}.{name}", keys))
        if not isinstance(made[-1], kind):
            raise InputError(f"{group}.{name}._target_ must make a Lightning {kind.__name__}")
    return made


def places(logger: Callable[..., Any], folder: Path) -> dict[str, str]:
    """Where a logger writes, unless it is given another place."""
    parameters = inspect.signature(logger).parameters
    if "tracking_uri" in parameters:  # MLflow refuses a folder, which is Lightning's default
        return {"tracking_uri": os.environ.get("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")}
    return {"save_dir": str(folder)} if "save_dir" in parameters else {}


def working_accelerator(options: Mapping[str, Any]) -> dict[str, Any]:
    """Lightning's own `auto` takes any GPU that is listed, even one that torch cannot use."""
    name, devices = options["accelerator"], options["devices"]
    # The last GPU stands for those that are missing, which Lightning then reports.
    index = min(own_device_index(options), max(torch.cuda.device_count() - 1, 0))
    # One rank must not fall back to the CPU while the others wait for it on their GPUs.
    needs_gpu = rank_count(options) > 1 and parsed_device(name).type == "cuda"
    kind = chosen_device("cuda" if needs_gpu else name, index).type
    if kind == "mps" and ("64" in str(options["precision"]) or rank_count(options) > 1):
        if name != "auto":
            raise InputError("MPS has neither float64 nor DDP: set trainer.accelerator=cpu")
        kind = "cpu"
    return {"accelerator": kind, "devices": device_count(options) if kind == "cpu" else devices}


def join_ranks(trainer: Trainer) -> Ranks:
    """Selects the device, and waits for the other ranks."""
    trainer.strategy.setup_environment()
    return Ranks(trainer.global_rank, trainer.world_size, trainer.strategy.root_device)


class TrainingBar(ProgressBar):
    """Lightning's own bar reads the metrics at every step, which is slow."""

    def __init__(self) -> None:
        super().__init__()
        self.bar = progress_bar("", 0, "", show=False)

    def disable(self) -> None:
        self.bar.close()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        total = int(self.total_train_batches) * (trainer.max_epochs or 0)
        self.bar = progress_bar("Training", total, "step", show=trainer.is_global_zero)
        self.bar.update(int(self.total_train_batches) * trainer.current_epoch)  # when resumed

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self.bar.update()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        last = {name: f"{value:.3f}" for name, value in trainer.callback_metrics.items()}
        self.bar.set_description(f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}")
        self.bar.set_postfix(
            {k: last[k] for k in ("train/loss", "val/accuracy", "val/rmse") if k in last}
        )

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()

    def on_exception(self, *args: Any, **kwargs: Any) -> None:
        self.bar.close()


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's default writes to the temporary folder, and a move across disks is not atomic."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open_atomically(Path(path)) as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch's own, on closing an archive after a failed write
                raise error.__context__ or error from None
