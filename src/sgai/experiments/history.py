"""The callback that records a job's scores, saves its checkpoints, and stops it early."""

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
from sgai.training.checkpoints import stored_epochs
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

    def __init__(self, dashboard: Dashboard, checkpoint: Path, config: Mapping[str, Any]) -> None:
        self.checkpoint, self.best_checkpoint = checkpoint, checkpoint.with_name("best.ckpt")
        self.dashboard, self.patience = dashboard, config["early_stopping"]
        self.will_train = config["protocol"] != "zero_epoch" and config["epochs"] > 0
        self.lightning_checks = "val_check_interval" in config["trainer"]
        self.by_step = bool(config["val_every"]) or self.lightning_checks
        self.owner = ""  # the config and the data that the checkpoints belong to
        self.earlier_owner = ""  # the same, as an earlier release wrote it
        self.steps_per_epoch = 0  # set where Lightning's steps are blocks of batches
        self.epochs: list[dict[str, Any]] = []
        self.checks: list[dict[str, Any]] = []  # of validation rows, within epochs
        self.diagnostics: list[tuple[int, dict[str, float]]] = []
        self.is_stopped = False
        self.started = 0.0

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    @property
    def best_epoch(self) -> int | None:
        return best_epoch(self.epochs)

    def resumable_epochs(self) -> int:
        """Under early stopping, a run can go on only if it still has its best epoch."""
        owners = self.owner, self.earlier_owner
        epochs = stored_epochs(self.checkpoint, owners)
        if self.patience and epochs:
            kept = len(stored_epochs(self.best_checkpoint, owners)) - 1
            if kept not in (best_epoch(epochs), len(epochs)):  # it may be one epoch ahead
                log.warning("starting again, as %s lacks the best epoch", self.best_checkpoint)
                return 0
        return max(len(epochs) - 1, 0)

    def state_dict(self) -> dict[str, Any]:
        names = "owner", "epochs", "checks", "diagnostics", "is_stopped"
        return {name: getattr(self, name) for name in names}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """It also writes TensorBoard's events again. Step 0 has been recorded anew."""
        checks, epochs = state_dict.get("checks", []), state_dict["epochs"][len(self.epochs) :]
        for entry in sorted(checks + epochs, key=lambda entry: entry.get("step", 0)):
            self.append(entry)
        for step, found in state_dict.get("diagnostics", [])[1:]:
            self.add_diagnostics(step, found)
        self.is_stopped = state_dict.get("is_stopped", False)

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
        self.dashboard.tell_loggers(scalars, 0)  # the module itself tells them of later epochs

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= self.is_stopped  # it was killed after its last epoch

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.started = time.perf_counter() - self.epochs[-1]["seconds"]

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.callback_metrics.clear()  # an epoch with no validation must not show an old score

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.lightning_checks and not (trainer.sanity_checking or trainer.is_last_batch):
            scores = (
                float(trainer.callback_metrics[f"val/{name}"]) for name in ("loss", "accuracy")
            )
            self.add_check(trainer.global_step, self.seconds, *scores)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        logged = trainer.callback_metrics
        self.record(
            trainer, self.seconds, {k: float(logged[k]) for k in TAGS.values() if k in logged}
        )
        latest, best = self.epochs[-1], self.best_epoch
        if self.patience and latest["val_loss"] is not None and best is not None:
            trainer.should_stop |= latest["epoch"] - best >= self.patience
        self.is_stopped = trainer.should_stop
        self.save(trainer)

    def record(self, trainer: Trainer, seconds: float, scalars: dict[str, float]) -> None:
        scalars = {name: round(value, 7) for name, value in scalars.items()}  # float32's digits
        epoch = len(self.epochs)
        if not all(math.isfinite(value) for value in scalars.values()):
            raise InputError(f"the loss is not finite in epoch {epoch}: lower optimizer.lr")
        if trainer.is_global_zero:
            log.info("epoch %d: %s", epoch, ", ".join(f"{k} {v:.4f}" for k, v in scalars.items()))
        scores = {field: scalars.get(tag) for field, tag in TAGS.items()}
        step = epoch * self.steps_per_epoch or trainer.global_step
        self.append({"epoch": epoch, "step": step, **scores, "seconds": seconds})

    def add_check(self, step: int, seconds: float, loss: float, accuracy: float) -> None:
        if not math.isfinite(loss):
            raise InputError(f"the loss is not finite at step {step}: lower optimizer.lr")
        scores = {"val_loss": round(loss, 7), "val_accuracy": round(accuracy, 7)}
        self.append({"step": step, **scores, "seconds": seconds})
        if not self.lightning_checks:
            self.dashboard.tell_loggers({TAGS[k]: v for k, v in scores.items()}, step)

    def add_diagnostics(self, step: int, found: dict[str, float]) -> None:
        self.diagnostics.append((step, found))
        self.dashboard.add_scalars(found, step)
        self.dashboard.tell_loggers(found, step)

    def append(self, entry: dict[str, Any]) -> None:
        scalars = {tag: entry[field] for field, tag in TAGS.items() if entry.get(field) is not None}
        if "epoch" in entry:
            self.epochs.append(entry)
            self.dashboard.add_scalars(scalars, entry["epoch"])
        else:
            self.checks.append(entry)
        if self.by_step and "step" in entry:
            by_step = {
                f"val_by_step/{k[4:]}": v for k, v in scalars.items() if k.startswith("val/")
            }
            self.dashboard.add_scalars(by_step, entry["step"])

    def save(self, trainer: Trainer) -> None:
        """The best first: a job that is killed between the two repeats this epoch."""
        if self.will_train and self.best_epoch == self.epochs[-1]["epoch"]:
            trainer.save_checkpoint(self.best_checkpoint, weights_only=False)
        trainer.save_checkpoint(self.checkpoint, weights_only=False)


def best_epoch(epochs: list[dict[str, Any]]) -> int | None:
    """The first with the least validation loss."""
    scored = [epoch for epoch in epochs if epoch["val_loss"] is not None]
    return min(scored, key=lambda epoch: epoch["val_loss"])["epoch"] if scored else None
