"""The LightningModule that trains a fitted network: its loss, and each epoch's scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.optim import SGD
from torchmetrics import Metric

from sgai._utils.errors import InputError
from sgai.core.quantity import quantity_head
from sgai.core.target import Target
from sgai.data.batches import Batch
from sgai.data.dataset import Rows
from sgai.methods.base import Method
from sgai.methods.table import MODEL
from sgai.methods.trainable import Trainable
from sgai.storage.migrations import migrate_checkpoint
from sgai.training.optimizers import make_optimizer, with_schedule
from sgai.training.options import checked_training

# An update takes a tenth of a small step's time, so this many batches share one.
BATCHES_PER_UPDATE = 32

CHECKPOINT_FORMAT_VERSION = 1


def row_losses(logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
    if labels.is_floating_point():
        return mse_loss(logits[:, 0], labels.to(logits), reduction=reduction)
    return cross_entropy(logits, labels, reduction=reduction)


class LossAndAccuracy(Metric):
    """Both in one update that stays on the device. `add` each batch, and `finish` each epoch."""

    full_state_update = False
    loss_sum: Tensor
    n_correct: Tensor
    n_rows: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("loss_sum", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("n_correct", torch.tensor(0), dist_reduce_fx="sum")
        self.add_state("n_rows", torch.tensor(0), dist_reduce_fx="sum")
        self.pending: list[tuple[Tensor, Tensor]] = []

    def add(self, logits: Tensor, labels: Tensor) -> None:
        self.pending.append((logits.detach(), labels))
        if len(self.pending) == BATCHES_PER_UPDATE:
            self.flush()

    def finish(self) -> dict[str, Tensor]:
        self.flush()
        scores = self.compute()
        self.reset()
        return scores

    def flush(self) -> None:
        if self.pending:
            self.update(*map(torch.cat, zip(*self.pending, strict=True)))
            self.pending.clear()

    def update(self, logits: Tensor, labels: Tensor) -> None:
        # Not in place: a state reset under `validate`'s inference mode is read-only in `fit`.
        self.loss_sum = self.loss_sum + row_losses(logits.float(), labels, "sum")
        self.n_correct = self.n_correct + (logits.argmax(1) == labels).sum()
        self.n_rows = self.n_rows + len(labels)

    def compute(self) -> dict[str, Tensor]:
        return {"loss": self.loss_sum / self.n_rows, "accuracy": self.n_correct / self.n_rows}


class NetworkModule(LightningModule):
    """Trains the network that any method has fitted. A job uses it as it is."""

    network: Trainable
    _class_weights: Tensor | None = None  # (classes,) of mean 1 over the training rows
    # Only a job sets these.
    _scheduler, _model_name = "auto", MODEL.default
    _seeds_epochs = False
    _total_steps: int | None = None  # if the Trainer cannot know them, as it counts blocks

    def __init__(self, method: Method, keys: Mapping[str, Any]) -> None:
        """`keys` has the options of training."""
        super().__init__()
        method.warn_about_options()
        self._method = method
        # The checked values are plain ones, so that checkpoints load with weights_only=True.
        self.save_hyperparameters(method.hyperparameters() | checked_training(keys))
        self._metrics = {split: LossAndAccuracy() for split in ("train", "val", "test")}
        self._metric_modules = nn.ModuleList(self._metrics.values())  # so they follow the device
        self._frozen_activations: dict[Rows, Tensor | None] = {}

    @classmethod
    def for_job(cls, config: Mapping[str, Any], method: Method) -> "NetworkModule":
        module = cls(method, config)
        module._scheduler, module._model_name = config["scheduler"], config["model"]["name"]
        module._seeds_epochs = True
        return module

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets plain attributes around every hook, and nn.Module's checks for parameters
        # and submodules would slow a small step.
        if (value is None or type(value) is str) and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def _start_from(self, network: Trainable, target: Target) -> None:
        """`target` is that of all training rows."""
        self._class_weights = target.class_weights(self._method.class_weight)
        self._set_network(network)

    def _set_network(self, network: Trainable) -> None:
        if self.hparams["protocol"] == "frozen":
            network.freeze()
        self.network = network

    def forward(self, features: Tensor) -> Tensor:
        return self.network(features)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint |= {
            "sgai_format_version": CHECKPOINT_FORMAT_VERSION,
            "sgai_model": self._model_name,
        }
        if self._class_weights is not None:
            checkpoint["sgai_class_weights"] = self._class_weights.cpu()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if (version := checkpoint["sgai_format_version"]) > CHECKPOINT_FORMAT_VERSION:
            raise InputError(f"the checkpoint has format {version}: upgrade sgai to read it")
        if (name := migrate_checkpoint(checkpoint)["sgai_model"]) != self._model_name:
            raise InputError(f"the checkpoint is of model={name}: open its job with sgai.load")
        if self._method.class_weight is not None and self._class_weights is None:
            self._class_weights = checkpoint.get("sgai_class_weights")
        state = {k.removeprefix("network."): v for k, v in checkpoint["state_dict"].items()}
        if (network := self._network_for(state)) is not getattr(self, "network", None):
            self._set_network(network)

    def _network_for(self, state: Mapping[str, Tensor]) -> Trainable:
        return self.network.for_state(state)

    def configure_optimizers(self) -> Any:
        optimizer, network = make_optimizer(self, self.hparams["optimizer"]), self.network
        name = self._scheduler if network.warm_up_share else self._scheduler.replace("auto", "none")
        peak = network.sgd_peak if isinstance(optimizer, SGD) else 1
        if name == "none" and peak == 1:
            return optimizer
        total_steps = self._total_steps or self.trainer.estimated_stepping_batches
        return with_schedule(optimizer, name, total_steps, peak, network.warm_up_share)

    def on_train_epoch_start(self) -> None:
        if self._seeds_epochs:  # so that dropout draws in a resumed run as in an unbroken one
            entropy = self._method.seed, self.current_epoch, self.global_rank
            torch.manual_seed(np.random.SeedSequence(entropy).generate_state(1)[0])

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        optimizer = self.trainer.optimizers[0]
        for leading in batch.leading if isinstance(batch, Batch) else ():
            optimizer.zero_grad()
            self._step(leading, "train").backward()
            optimizer.step()
            for schedule in self.trainer.lr_scheduler_configs:
                schedule.scheduler.step()  # type: ignore[call-arg]

    def training_step(self, batch: Any) -> Tensor | None:
        self.network.before_step(len(batch[1]))
        loss = self._step(batch, "train")
        # A Trainer's min_epochs overrules should_stop.
        return None if self.hparams["protocol"] == "zero_epoch" else loss

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._step(batch, "val")

    def on_train_epoch_end(self) -> None:
        self._log_epoch("train")

    def on_validation_epoch_end(self) -> None:
        self._log_epoch("val")

    def on_test_epoch_end(self) -> None:
        self._log_epoch("test")

    def teardown(self, stage: str) -> None:
        self._frozen_activations.clear()

    def _logits(self, batch: Any) -> Tensor:
        # A user's loader may augment its rows, so its activations cannot be kept.
        is_fixed = isinstance(batch, Batch) and batch.source.has_fixed_rows
        if is_fixed and self.hparams["protocol"] == "frozen":
            if (rows := batch.source.rows) not in self._frozen_activations:
                self._frozen_activations[rows] = self.network.frozen_activations(rows.own_source)
            if (activations := self._frozen_activations[rows]) is not None:
                return self.network.logits(activations.index_select(0, batch.indices))
        return self.forward(batch[0])

    def _step(self, batch: Any, split: str) -> Tensor:
        head, logits = quantity_head(self.network), self._logits(batch)
        labels = head.to_standard(batch[1]) if head else batch[1].long()
        self._count(split, logits, labels)
        is_shared = isinstance(batch, Batch) and batch.source.n_ranks > 1
        if self._class_weights is None and not is_shared:
            return row_losses(logits, labels)
        losses = row_losses(logits, labels, "none")
        if self._class_weights is not None:
            self._class_weights = self._class_weights.to(logits.device)
            losses = losses * self._class_weights[labels]
        # Divided by the batch's own weight, a batch with no rare row would count for too much.
        return losses.sum() / (batch.rows_per_rank if is_shared else len(labels))

    @torch.compiler.disable  # its list grows, and each new length would be compiled again
    def _count(self, split: str, logits: Tensor, labels: Tensor) -> None:
        self._metrics[split].add(logits, labels)

    def _log_epoch(self, split: str) -> None:
        scores = self._metrics[split].finish()
        if head := quantity_head(self.network):
            scores = {"loss": scores["loss"], "rmse": scores["loss"].sqrt() * head.scale}
        self.log_dict({f"{split}/{name}": value for name, value in scores.items()}, sync_dist=True)
