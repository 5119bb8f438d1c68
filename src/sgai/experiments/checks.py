"""The callback that looks at the network between steps: validation, and the layers' diagnostics."""

import logging
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from matplotlib.figure import Figure
from torch import Tensor, nn

from sgai._utils.drawing import legible
from sgai._utils.errors import InputError
from sgai.core.ranks import Ranks
from sgai.core.splitter import stratified_sample
from sgai.data.datamodule import TensorDataModule
from sgai.experiments.history import History
from sgai.methods.base import Figures
from sgai.training.layer_statistics import layer_statistics
from sgai.training.scores import evaluate

if TYPE_CHECKING:
    from sgai.tropical.plane_regions import ActivationRegions

SAMPLED_ROWS = 256

log = logging.getLogger(__name__)

MAX_REGIONS = 200_000  # a few seconds' work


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
            train = data.splits["train"]
            some = train.take(stratified_sample(train.strata, SAMPLED_ROWS, 0))
            self.rows, self.labels = some.features.to(ranks.device), some.labels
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
                self.history.add_check(step, seconds, scores.curves())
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
            figures: Figures = {"linear_regions/plane": partial(self.plane.figure, regions)}
            self.history.dashboard.add_figures(figures, epoch)


class Plane:
    """The linear regions of a ReLU network, on a plane through three of its training rows."""

    def __init__(self, rows: Tensor, labels: Tensor, class_names: list[str]) -> None:
        self.rows, self.labels, self.class_names = rows.cpu(), labels.cpu(), class_names
        self.is_given_up = False

    def regions(self, network: nn.Sequential) -> "ActivationRegions | None":
        """None, with one note, for a network that `sgai.tropical` cannot take."""
        from sgai.tropical.plane_regions import activation_regions  # slow to import
        from sgai.tropical.windows import spanning_rows

        if self.is_given_up or not any(
            isinstance(m, nn.ReLU | nn.LeakyReLU) for m in network.modules()
        ):
            return None
        try:
            self.chosen = spanning_rows(self.rows, self.labels)
            return activation_regions(
                network, through=self.rows[self.chosen], max_regions=MAX_REGIONS
            )
        except InputError as error:
            log.warning("the diagnostics leave out the linear regions: %s", error)
            self.is_given_up = True
            return None

    def figure(self, regions: "ActivationRegions") -> Figure:
        from sgai.tropical.figures import draw_regions

        figure = Figure((6, 6), layout="constrained")
        axes = figure.subplots()
        draw_regions(axes, regions, regions.linear_regions())
        assert regions.samples is not None
        axes.scatter(regions.samples[:, 0], regions.samples[:, 1], c="black", s=25, zorder=3)
        for label, point in zip(self.labels[self.chosen].tolist(), regions.samples, strict=True):
            box = {"facecolor": "white", "edgecolor": "none", "pad": 2}
            name = legible(self.class_names[label])
            axes.annotate(name, point, (0, 8), textcoords="offset points", ha="center", bbox=box)
        axes.set(xlim=regions.bounds[0], ylim=regions.bounds[1])
        return figure
