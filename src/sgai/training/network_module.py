"""The LightningModule that trains any `model` but the paper's."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sgai._utils.errors import InputError
from sgai._utils.seeding import seeded
from sgai.data.batches import Batch
from sgai.models.architectures.network import with_standardizer_folded
from sgai.models.inference import as_logits
from sgai.training.classifier import Classifier
from sgai.training.optimizers import make_optimizer, with_schedule


class NetworkModule(Classifier):
    def __init__(self, make: Callable[[], nn.Sequential], config: Mapping[str, Any]) -> None:
        """`make` gives the architecture with PyTorch's own start."""
        super().__init__()
        self.make, self.config = make, config
        self.network = self.fresh_network()

    def fresh_network(self) -> nn.Sequential:
        with seeded(self.config["seed"]):
            return self.make()

    def freeze_all_but(self, head: str | None) -> None:
        if head is None:
            raise InputError("protocol=frozen needs a Linear layer that gives the logits")
        self.network.requires_grad_(False).get_submodule(head).requires_grad_()

    def forward(self, features: Tensor) -> Tensor:
        return self.network(features)

    def export(self) -> nn.Sequential:
        network = self.fresh_network()  # not every module survives a deepcopy
        network.load_state_dict(self.network.state_dict())
        is_mlp = self.config["model"]["name"] == "mlp"
        return (with_standardizer_folded(network) if is_mlp else network).eval()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["sgai_model"] = self.config["model"]["name"]

    def configure_optimizers(self) -> Any:
        return with_schedule(self, make_optimizer(self, self.config["optimizer"]), self._scheduler)

    def on_train_epoch_start(self) -> None:
        # So that dropout draws the same numbers in a resumed run as in an unbroken one.
        entropy = self.config["seed"], self.current_epoch, self.global_rank
        torch.manual_seed(np.random.SeedSequence(entropy).generate_state(1)[0])

    def training_step(self, batch: Batch) -> Tensor:
        # A BatchNorm has no statistics for one row, and a frozen network must keep its own.
        self.network.train(len(batch.labels) > 1 and self.config["protocol"] != "frozen")
        return self._step(batch, "train")

    def _logits(self, batch: Batch) -> Tensor:
        return as_logits(self(batch.features.to(self.dtype)))
