"""One job, from a checked config to its result and its model file."""

import logging
import platform
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from torch import nn

from sgai._utils.errors import InputError
from sgai._utils.files import write_atomically
from sgai._utils.memo import Memo
from sgai._utils.spreadsheet import csv_bytes
from sgai.experiments import figures, results
from sgai.experiments.dashboard import Dashboard, render
from sgai.experiments.history import History
from sgai.experiments.job_data import load_data
from sgai.experiments.job_name import config_hash
from sgai.experiments.status import CHECKPOINT
from sgai.experiments.trainer import make_trainer, sigterm_as_failure
from sgai.models import storage
from sgai.training.checkpoints import resumable_epochs
from sgai.training.classifier import Classifier
from sgai.training.scores import Scores, evaluate

log = logging.getLogger(__name__)

REPORTED_PACKAGES = ("sgai", "torch", "lightning", "hydra-core", "numpy")
# What `standardize=auto` means where the kind of data is known.
STANDARDIZE: dict[str, bool | str] = {"table": True, "pixels": False, "numbers": "auto"}


class Job(ABC):
    """The steps that are the same for every `model`."""

    def __init__(self, config: Mapping[str, Any], folder: Path, memo: Memo) -> None:
        self.started = time.perf_counter()
        self.config, self.folder = config, folder
        self.dashboard = Dashboard(folder)
        self.history = History(self.dashboard, folder / CHECKPOINT)
        # The Trainer first, so that a mistake in its options shows before any data is read.
        self.trainer = make_trainer(config, folder, [self.history])
        self.device = self.trainer.strategy.root_device
        self.dashboard.is_silent = not self.trainer.is_global_zero
        reading_started = time.perf_counter()
        self.data = load_data(config, memo)
        self.dataset = self.data.dataset
        self.seconds = {"data": time.perf_counter() - reading_started}
        self.history.owner = f"{config_hash(config)} {self.dataset.fingerprint}"
        self.standardize = config["standardize"]
        if self.standardize == "auto":
            self.standardize = STANDARDIZE[self.dataset.preprocessing["kind"]]
        self.model = self.make_model()

    @abstractmethod
    def make_model(self) -> Classifier: ...

    @abstractmethod
    def build(self) -> Any:
        """The starting weights, in a form that can be sent to the other ranks."""

    @abstractmethod
    def start_from(self, built: Any) -> None: ...

    @abstractmethod
    def own_fields(self) -> dict[str, Any]:
        """The fields of the result that depend on the kind of model."""

    def show_start(self) -> None:
        """Draws what the start was built from, where there is a picture of that."""
        return

    def run(self) -> results.Result | None:
        """Returns the result on the first rank, which alone scores the test rows."""
        with closing(self.dashboard):
            done_epochs = resumable_epochs(self.history.checkpoint, self.history.owner)
            self.set_up()
            start = network = self.model.export().to(self.device)
            self.history.record_start(self.trainer, start, self.data.splits)
            if self.trainer.is_global_zero:
                self.show_start()
                initial = self.test(start)
            if not done_epochs:
                self.history.save(self.trainer)
            if self.config["protocol"] != "zero_epoch" and self.config["epochs"] > 0:
                network = self.train(done_epochs)
            if not self.trainer.is_global_zero:
                return None

            final, val_accuracy = initial, self.history.epochs[0]["val_accuracy"]
            if network is not start:
                final = self.test(network)
                if "val" in self.data.splits:  # the Trainer's options may skip the last check
                    val_accuracy = evaluate(network, self.data.splits["val"]).accuracy
            self.save(network)
            result = self.describe(initial, final, val_accuracy)
            self.dashboard.add_result(result)
            log.info("test NLL %.4f, calibration error %.4f", final.nll, final.calibration_error)
            return result

    def set_up(self) -> None:
        strategy = self.trainer.strategy
        strategy.connect(self.model)  # so that a checkpoint can be saved without training
        strategy.setup_environment()  # selects the device, and joins the other ranks
        self.data.move_to(self.device)
        started = time.perf_counter()
        # One rank builds for all, as rounding could otherwise give them different weights.
        self.start_from(strategy.broadcast(self.build() if self.trainer.is_global_zero else None))
        self.seconds["geometry"] = time.perf_counter() - started

    def train(self, done_epochs: int) -> nn.Sequential:
        checkpoint = self.history.checkpoint if done_epochs else None
        if checkpoint and self.trainer.is_global_zero:
            log.warning("%s goes on after epoch %d", self.folder.name, done_epochs)
        with sigterm_as_failure(self.trainer):
            self.trainer.fit(self.model, self.data, ckpt_path=checkpoint, weights_only=True)
        self.started -= self.history.epochs[done_epochs]["seconds"]  # earlier attempts' training
        network = self.model.export().to(self.device)
        # The loss is checked before each step, so the last step is still unchecked.
        if not all(weights.isfinite().all() for weights in network.parameters()):
            raise InputError("the weights are not finite after training: lower optimizer.lr")
        return network

    def save(self, network: nn.Sequential) -> None:
        dataset = self.dataset
        storage.save(
            network,
            self.folder,
            dataset.class_names,
            dataset.input_shape,
            dataset.preprocessing,
            dataset.feature_names,
            self.config["model"],
        )
        if dataset.held_out:
            rows = [list(dataset.held_out), *zip(*dataset.held_out.values(), strict=True)]
            write_atomically(self.folder / "test_rows.csv", csv_bytes(rows))

    def picture(self, figure: Figure) -> Any:
        return render(figure)

    def show(self, tag: str, figure: Figure) -> None:
        self.dashboard.add_picture(tag, self.picture(figure), self.history.epochs[-1]["epoch"])

    def test(self, network: nn.Sequential) -> Scores:
        """Scores the network as it would be saved, so that the model file gives the same."""
        scores = evaluate(network, self.data.splits["test"])
        confusion = figures.confusion_figure(self.dataset.class_names, scores.confusion)
        self.show("network/confusion_matrix", confusion)
        return scores

    def describe(
        self, initial: Scores, final: Scores, val_accuracy: float | None
    ) -> results.Result:
        versions = {name: version(name) for name in REPORTED_PACKAGES}
        return {
            **self.own_fields(),
            "versions": versions | {"python": platform.python_version()},
            "config": dict(self.config),
            "data_fingerprint": self.dataset.fingerprint,
            "initial_test_accuracy": initial.accuracy,
            "test_accuracy": final.accuracy,
            "val_accuracy": val_accuracy,
            "test_balanced_accuracy": final.balanced_accuracy,
            "test_nll": final.nll,
            "test_calibration_error": final.calibration_error,
            "history": self.history.epochs,
            "seconds": {
                **self.seconds,
                "train": self.history.epochs[-1]["seconds"],
                "total": time.perf_counter() - self.started,
            },
        }
