"""What a job watches while Lightning trains."""

import logging
import math
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from torch import arange, nn

from sgai.data.dataset import Rows
from sgai.errors import InputError
from sgai.geometry.source import sample
from sgai.progress import progress_bar
from sgai.training.dashboard import Dashboard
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
    its epoch, where a plain Callback would see the scores of the one before.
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

    def record_start(self, trainer: Trainer, network: nn.Sequential, train: Rows) -> None:
        """Epoch 0, once `trainer.validate` has scored the validation rows."""
        scores = evaluate(network, train.take(sample(arange(len(train)), EPOCH_ZERO_SAMPLE, 0)))
        self.record(trainer, 0.0, {"train/loss": scores.nll, "train/accuracy": scores.accuracy})

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.started = time.perf_counter() - self.epochs[-1]["seconds"]

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.callback_metrics.clear()  # an epoch with no validation must not show an old score

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.record(trainer, time.perf_counter() - self.started, {})
        self.save(trainer)

    def record(self, trainer: Trainer, seconds: float, scalars: dict[str, float]) -> None:
        scalars = scalars | {name: float(v) for name, v in trainer.callback_metrics.items()}
        scalars = {name: round(value, 7) for name, value in scalars.items()}  # they were float32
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


class TrainingBar(ProgressBar):
    """One bar for all epochs. Lightning's own reads the metrics at every step, which is slow."""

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
        self.bar.set_postfix({k: last[k] for k in ("train/loss", "val/accuracy") if k in last})

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()

    def on_exception(self, *args: Any, **kwargs: Any) -> None:
        self.bar.close()
