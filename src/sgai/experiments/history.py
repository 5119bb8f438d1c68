"""The callback that records a job's epochs and saves its checkpoints."""

import logging
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import arange, nn

from sgai._utils.errors import InputError
from sgai._utils.ranks import Ranks
from sgai.data.dataset import Rows
from sgai.experiments.dashboard import Dashboard
from sgai.geometry.source import sample
from sgai.training.scores import evaluate

log = logging.getLogger(__name__)

# A pass over all training rows would cost more than the rest of a zero-epoch job's scoring.
EPOCH_ZERO_SAMPLE = 2000
TAGS = {
    "loss": "train/loss",
    "train_accuracy": "train/accuracy",
    "val_loss": "val/loss",
    "val_accuracy": "val/accuracy",
}


class History(Checkpoint):
    """Records each epoch, for result.json and TensorBoard, and saves the state after it.

    Epoch 0 is the untrained network. Lightning calls a Checkpoint after the module has logged
    its epoch, whereas a plain Callback would see the previous epoch's scores.
    """

    def __init__(self, dashboard: Dashboard, checkpoint: Path) -> None:
        self.checkpoint = checkpoint
        self.dashboard = dashboard
        self.owner = ""  # the config and the data that the checkpoints belong to
        self.epochs: list[dict[str, Any]] = []
        self.started = 0.0

    def state_dict(self) -> dict[str, Any]:
        return {"owner": self.owner, "epochs": self.epochs}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for epoch in state_dict["epochs"][len(self.epochs) :]:
            self.append(epoch)

    def record_start(
        self, trainer: Trainer, network: nn.Sequential, splits: Mapping[str, Rows], ranks: Ranks
    ) -> None:
        """Scores the untrained network, as epoch 0."""
        train = splits["train"]
        scored = {"train": train.take(sample(arange(len(train)), EPOCH_ZERO_SAMPLE, 0))}
        if "val" in splits:
            scored["val"] = splits["val"]
        scalars: dict[str, float] = {}
        for split, rows in scored.items():
            scores = evaluate(network, rows, ranks)
            scalars |= {f"{split}/loss": scores.nll, f"{split}/accuracy": scores.accuracy}
        self.record(trainer, 0.0, scalars)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.started = time.perf_counter() - self.epochs[-1]["seconds"]

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.callback_metrics.clear()  # an epoch with no validation must not show an old score

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scalars = {name: float(value) for name, value in trainer.callback_metrics.items()}
        self.record(trainer, time.perf_counter() - self.started, scalars)
        self.save(trainer)

    def record(self, trainer: Trainer, seconds: float, scalars: dict[str, float]) -> None:
        scalars = {name: round(value, 7) for name, value in scalars.items()}  # float32's digits
        epoch = len(self.epochs)
        if not all(math.isfinite(value) for value in scalars.values()):
            raise InputError(f"the loss is not finite in epoch {epoch}: lower optimizer.lr")
        if trainer.is_global_zero:
            log.info("epoch %d: %s", epoch, ", ".join(f"{k} {v:.4f}" for k, v in scalars.items()))
        scores = {field: scalars.get(tag) for field, tag in TAGS.items()}
        self.append({"epoch": epoch, **scores, "seconds": seconds})

    def append(self, epoch: dict[str, Any]) -> None:
        self.epochs.append(epoch)
        scalars = {tag: epoch[field] for field, tag in TAGS.items() if epoch[field] is not None}
        self.dashboard.add_scalars(scalars, epoch["epoch"])

    def save(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.checkpoint, weights_only=False)
