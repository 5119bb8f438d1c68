"""The callback that looks at the network between steps: validation, and the layers' diagnostics."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import nn

from sgai._utils.ranks import Ranks
from sgai.data.datamodule import TensorDataModule
from sgai.experiments.dashboard import render
from sgai.experiments.history import History
from sgai.geometry.source import stratified_sample
from sgai.training.layer_statistics import layer_statistics
from sgai.training.scores import evaluate

SAMPLED_ROWS = 256


class Checks(Callback):
    """A job has it only under `val_every` or `diagnostics`. Its time does not count as training."""

    def __init__(self, config: Mapping[str, Any], history: History) -> None:
        self.every, self.has_diagnostics = config["val_every"], config["diagnostics"]
        self.history, self.last_step = history, 0

    def start(
        self, network: Callable[[], nn.Sequential], data: TensorDataModule, ranks: Ranks
    ) -> None:
        """`network` gives a copy of the network as it stands. All ranks must call it."""
        self.network, self.data, self.ranks = network, data, ranks
        if self.has_diagnostics:
            from sgai.experiments.regions import Plane  # sgai.tropical is slow to import

            train = data.splits["train"]
            some = train.take(stratified_sample(train.labels.cpu(), SAMPLED_ROWS, 0))
            self.rows, self.labels = some.features.to(ranks.device), some.labels.to(ranks.device)
            self.plane = Plane(self.rows, self.labels, data.dataset.class_names)
            self.first_weights = network().state_dict()
            self.diagnose(0, draws=True)

    def on_train_batch_start(self, trainer: Trainer, *args: Any) -> None:
        self.last_step = trainer.global_step  # it stands still while gradients accumulate

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        step = trainer.global_step
        if (
            self.every
            and step > self.last_step
            and step % self.every == 0
            and not trainer.is_last_batch
        ):
            self.look(step, validates=True)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.look(trainer.global_step, validates=False)  # Lightning has just done so

    def look(self, step: int, validates: bool) -> None:
        started, seconds = time.perf_counter(), self.history.seconds
        with torch.random.fork_rng(devices=[]):
            if validates:
                scores = evaluate(self.network(), self.data.splits["val"], self.ranks)
                self.history.add_check(step, seconds, scores.nll, scores.accuracy)
            if self.has_diagnostics:
                self.diagnose(step)
        self.history.started += time.perf_counter() - started

    def diagnose(self, step: int, draws: bool = False) -> None:
        network = self.network()
        if self.ranks.rank == 0:
            found = layer_statistics(network, self.first_weights, self.rows, self.labels)
            if regions := self.plane.regions(network):
                found["linear_regions/count"] = len(regions.linear_regions())
            self.history.add_diagnostics(step, found)
            if draws:
                self.draw_regions(network, 0)

    def draw_regions(self, network: nn.Sequential, epoch: int) -> None:
        if self.has_diagnostics and (regions := self.plane.regions(network)):
            picture = render(self.plane.figure(regions))
            self.history.dashboard.add_picture("linear_regions/plane", picture, epoch)
