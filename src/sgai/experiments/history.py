"""The callback that records a job's scores, saves its checkpoints, and stops it early."""

import itertools
import logging
import math
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import arange, nn

from sgai._utils.errors import InputError, first_line
from sgai.core.ranks import Ranks
from sgai.core.splitter import sample
from sgai.data.dataset import Rows
from sgai.experiments.dashboard import Dashboard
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
REGRESSION_TAGS = {"train_rmse": "train/rmse", "val_rmse": "val/rmse"}
ALL_TAGS = TAGS | REGRESSION_TAGS


class History(Checkpoint):
    """Records each epoch, for result.json and TensorBoard, and saves the state after it.

    Epoch 0 is the untrained network. Lightning calls a Checkpoint after the module has logged
    its epoch, whereas a plain Callback would see the previous epoch's scores.
    """

    def __init__(self, dashboard: Dashboard, checkpoint: Path, config: Mapping[str, Any]) -> None:
        self.checkpoint = checkpoint
        self.dashboard, self.patience = dashboard, config["early_stopping"]
        self.will_train = config["protocol"] != "zero_epoch" and config["epochs"] > 0
        self.lightning_checks = "val_check_interval" in config["trainer"]
        self.by_step = bool(config["val_every"]) or self.lightning_checks
        self.owners = [""]  # the config and the data of its checkpoints, in each known spelling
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

    @property
    def best_checkpoint(self) -> Path:
        return self.checkpoint.with_name("best.ckpt")

    def find_checkpoint(self) -> tuple[Path, int]:
        """The checkpoint to use, and the epochs that it has done. Those of other data stay."""
        path = first = self.checkpoint
        for number in itertools.count(1):
            if not (stored := stored_history(path)) or stored["owner"] in self.owners:
                break
            path = first.parent.with_name(f"{first.parent.name}-{number}") / first.name
        if path != first and not stored:
            log.warning(
                "starting again, as the data has changed or is now read differently. %s stays, and "
                "the new checkpoints go to %s",
                *(first, path.parent),
            )
        epochs = stored["epochs"] if stored else []
        if self.patience and epochs:  # under early stopping, a run needs its best epoch too
            best = stored_history(path.with_name(self.best_checkpoint.name))
            kept = len(best["epochs"]) - 1 if best and best["owner"] in self.owners else -1
            if kept not in (best_epoch(epochs), len(epochs)):  # it may be one epoch ahead
                log.warning("starting again, as %s lacks the best epoch", path.parent)
                return path, 0
        return path, max(len(epochs) - 1, 0)

    def state_dict(self) -> dict[str, Any]:
        names = "epochs", "checks", "diagnostics", "is_stopped"
        return {name: getattr(self, name) for name in names} | {"owner": self.owners[0]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """It also writes TensorBoard's events again. Step 0 has been recorded anew."""
        checks, epochs = state_dict["checks"], state_dict["epochs"][len(self.epochs) :]
        for entry in sorted(checks + epochs, key=lambda entry: entry["step"] or 0):
            self.append(entry)
        for step, found in state_dict["diagnostics"][1:]:
            self.add_diagnostics(step, found)
        self.is_stopped = state_dict["is_stopped"]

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
            scalars |= {
                f"{split}/{k}": v for k, v in evaluate(network, rows, ranks).curves().items()
            }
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
            logged = trainer.callback_metrics.items()
            scores = {
                tag[4:]: float(v)
                for tag, v in logged
                if tag[:4] == "val/" and tag in ALL_TAGS.values()
            }
            self.add_check(trainer.global_step, self.seconds, scores)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        logged = trainer.callback_metrics
        self.record(
            trainer, self.seconds, {k: float(logged[k]) for k in ALL_TAGS.values() if k in logged}
        )
        latest, best = self.epochs[-1], self.best_epoch
        if self.patience and latest["val_loss"] is not None and best is not None:
            trainer.should_stop |= latest["epoch"] - best >= self.patience
        self.is_stopped = trainer.should_stop
        self.save(trainer)

    def record(self, trainer: Trainer, seconds: float, scalars: dict[str, float]) -> None:
        scalars = {name: rounded(name, value) for name, value in scalars.items()}
        epoch = len(self.epochs)
        if not all(math.isfinite(value) for value in scalars.values()):
            raise InputError(f"the loss is not finite in epoch {epoch}: lower optimizer.lr")
        if trainer.is_global_zero:
            log.info("epoch %d: %s", epoch, ", ".join(f"{k} {v:.4f}" for k, v in scalars.items()))
        scores = {field: scalars.get(tag) for field, tag in TAGS.items()}
        scores |= {field: scalars[tag] for field, tag in REGRESSION_TAGS.items() if tag in scalars}
        step = epoch * self.steps_per_epoch or trainer.global_step
        self.append({"epoch": epoch, "step": step, **scores, "seconds": seconds})

    def add_check(self, step: int, seconds: float, curves: Mapping[str, float]) -> None:
        if not math.isfinite(curves["loss"]):
            raise InputError(f"the loss is not finite at step {step}: lower optimizer.lr")
        scores = {f"val_{name}": rounded(name, value) for name, value in curves.items()}
        self.append({"step": step, **scores, "seconds": seconds})
        if not self.lightning_checks:
            self.dashboard.tell_loggers({ALL_TAGS[k]: v for k, v in scores.items()}, step)

    def add_diagnostics(self, step: int, found: dict[str, float]) -> None:
        self.diagnostics.append((step, found))
        self.dashboard.add_scalars(found, step)
        self.dashboard.tell_loggers(found, step)

    def append(self, entry: dict[str, Any]) -> None:
        scalars = {
            tag: entry[field] for field, tag in ALL_TAGS.items() if entry.get(field) is not None
        }
        if "epoch" in entry:
            self.epochs.append(entry)
            self.dashboard.add_scalars(scalars, entry["epoch"])
        else:
            self.checks.append(entry)
        if self.by_step and entry["step"] is not None:
            by_step = {
                f"val_by_step/{k[4:]}": v for k, v in scalars.items() if k.startswith("val/")
            }
            self.dashboard.add_scalars(by_step, entry["step"])

    def save(self, trainer: Trainer) -> None:
        """The best first: a job that is killed between the two repeats this epoch."""
        if self.will_train and self.best_epoch == self.epochs[-1]["epoch"]:
            trainer.save_checkpoint(self.best_checkpoint, weights_only=False)
        trainer.save_checkpoint(self.checkpoint, weights_only=False)


def rounded(name: str, value: float) -> float:
    """To float32's digits. An RMSE has the target's units, which may be tiny."""
    return float(f"{value:.7g}") if name.endswith("rmse") else round(value, 7)


def best_epoch(epochs: list[dict[str, Any]]) -> int | None:
    """The first with the least validation loss."""
    scored = [epoch for epoch in epochs if epoch["val_loss"] is not None]
    return min(scored, key=lambda epoch: epoch["val_loss"])["epoch"] if scored else None


def stored_history(path: Path) -> dict[str, Any] | None:
    """A checkpoint's `History.state_dict()`. None if there is none, or if it is damaged."""
    if not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, but does not read them
            if part := archive.testzip():
                raise ValueError(f"its part {part} is damaged")
        return torch.load(path, "cpu", weights_only=True)["callbacks"]["History"]
    except Exception as error:  # a damaged archive or pickle fails in many ways
        log.warning("starting again, as %s cannot be used: %s", path, first_line(error))
        return None
