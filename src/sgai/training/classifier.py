"""What sgai's LightningModules share: the loss, and each epoch's scores."""

from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from sgai.data.batches import Batch
from sgai.geometry.weights import class_weights
from sgai.training.metrics import LossAndAccuracy

CHECKPOINT_FORMAT_VERSION = 1


class Classifier(LightningModule):
    _class_weights: Tensor | None = None  # (classes,) of mean 1 over the training rows
    _scheduler = "auto"  # only a job sets it

    def __init__(self) -> None:
        super().__init__()
        self._metrics = {split: LossAndAccuracy() for split in ("train", "val", "test")}
        self._metric_modules = nn.ModuleList(self._metrics.values())  # so they follow the device

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets plain attributes around every hook, and nn.Module's checks for parameters
        # and submodules would slow a small step.
        if (value is None or type(value) is str) and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def _weight_classes(self, labels: Tensor, class_weight: Any) -> None:
        """Sets the weights of the training loss, from the labels of all training rows."""
        self._class_weights = class_weights(labels, int(labels.max()) + 1, class_weight)

    def export(self) -> nn.Sequential:
        """A plain float32 copy on the CPU, from unstandardised features to logits."""
        raise NotImplementedError

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["sgai_format_version"] = CHECKPOINT_FORMAT_VERSION
        if self._class_weights is not None:
            checkpoint["sgai_class_weights"] = self._class_weights.cpu()

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._step(batch, "val")

    def on_train_epoch_end(self) -> None:
        self._log_epoch("train")

    def on_validation_epoch_end(self) -> None:
        self._log_epoch("val")

    def on_test_epoch_end(self) -> None:
        self._log_epoch("test")

    def _logits(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def _step(self, batch: Any, split: str) -> Tensor:
        logits, labels = self._logits(batch), batch[1].long()
        self._count(split, logits, labels)
        is_shared = isinstance(batch, Batch) and batch.source.n_ranks > 1
        if self._class_weights is None and not is_shared:
            return cross_entropy(logits, labels)
        losses = cross_entropy(logits, labels, reduction="none")
        if self._class_weights is not None:
            self._class_weights = self._class_weights.to(logits.device)
            losses = losses * self._class_weights[labels]
        # Divided by the batch's own weight, a batch with no rare row would count for too much.
        return losses.sum() / (batch.rows_per_rank if is_shared else len(labels))

    @torch.compiler.disable  # its list grows, and each new length would be compiled again
    def _count(self, split: str, logits: Tensor, labels: Tensor) -> None:
        self._metrics[split].add(logits, labels)

    def _log_epoch(self, split: str) -> None:
        scores = {f"{split}/{name}": value for name, value in self._metrics[split].finish().items()}
        self.log_dict(scores, sync_dist=True)
