"""One job, from a checked config to its result and its model file."""

import logging
import platform
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from sgai._utils.errors import InputError
from sgai._utils.files import write_atomically
from sgai._utils.memo import Memo
from sgai._utils.spreadsheet import csv_bytes
from sgai.experiments import results
from sgai.experiments.checks import Checks
from sgai.experiments.class_figures import confusion_figure
from sgai.experiments.dashboard import Dashboard, render
from sgai.experiments.diagnostics import diagnose
from sgai.experiments.diagnostics_file import write_diagnostics
from sgai.experiments.history import History
from sgai.experiments.job_data import earlier_fingerprint, load_data, remembered_dataset
from sgai.experiments.job_name import config_hash
from sgai.experiments.review import Review, review
from sgai.experiments.status import CHECKPOINT
from sgai.experiments.trainer import join_ranks, make_trainer
from sgai.models import storage
from sgai.options.parts import AUTO_INIT
from sgai.training.classifier import Classifier
from sgai.training.scores import Scores, evaluate

log = logging.getLogger(__name__)

REPORTED_PACKAGES = ("sgai", "torch", "lightning", "hydra-core", "numpy")
# What `standardize=auto` means where the kind of data is known.
STANDARDIZE: dict[str, bool | str] = {
    "table": True,
    "pixels": False,
    "numbers": "auto",
    "folder": "auto",
}


class Job(ABC):
    """The steps that are the same for every `model`."""

    def __init__(self, config: Mapping[str, Any], folder: Path, memo: Memo) -> None:
        self.started = time.perf_counter()
        self.config, self.folder = config, folder
        self.dashboard = Dashboard(folder)
        self.history = History(self.dashboard, folder / CHECKPOINT, config)
        self.checks = Checks(config, self.history)
        self.has_checks = bool(config["val_every"] or config["diagnostics"])
        # The Trainer first, so that a mistake in its options shows before any data is read.
        self.trainer = make_trainer(
            config, folder, [*[self.checks] * self.has_checks, self.history]
        )
        self.dashboard.loggers = self.trainer.loggers
        reading_started = time.perf_counter()
        # Before the ranks join, as a user's DataModule might then give each only a part.
        remembered_dataset(config, memo)
        self.ranks = join_ranks(self.trainer)
        self.device, self.is_first = self.ranks.device, self.ranks.rank == 0
        self.dashboard.is_silent = not self.is_first
        self.data = load_data(config, memo, self.ranks)
        self.dataset = self.data.dataset
        self.seconds = {"data": time.perf_counter() - reading_started}
        self.history.owner = f"{config_hash(config)} {self.data.fingerprint}"
        self.history.earlier_owner = f"{config_hash(config)} {earlier_fingerprint(self.dataset)}"
        self.standardize = config["standardize"]
        if self.standardize == "auto" and config["init"] != AUTO_INIT:
            self.standardize = STANDARDIZE[self.dataset.preprocessing["kind"]]
        for key in ("early_stopping", "val_every"):
            if config[key] and self.history.will_train and "val" not in self.data.splits:
                raise InputError(f"{key} needs validation rows, and this data set has none")
        self.model = self.make_model()
        self.model._scheduler = config["scheduler"]

    @abstractmethod
    def make_model(self) -> Classifier: ...

    @abstractmethod
    def build(self) -> None:
        """Gives the model its starting weights, the same on all ranks."""

    @abstractmethod
    def own_fields(self) -> dict[str, Any]:
        """The fields of the result that depend on the kind of model."""

    def show_start(self) -> None:
        """Draws what the start was built from, where there is a picture of that."""
        return

    def extras(self) -> dict[str, Tensor]:
        """What the model file holds besides the network."""
        return {}

    def review(self, network: nn.Sequential) -> Review | None:
        seed = self.config["seed"]
        return review(network, self.dataset, seed, None) if self.dataset.embedded else None

    def run(self) -> results.Result | None:
        """All ranks take part in each step. The first writes the files, and returns the result."""
        history = self.history
        done_epochs = self.ranks.from_first(history.resumable_epochs)
        self.set_up()
        network = self.exported()
        history.record_start(self.trainer, network, self.data.splits, self.ranks)
        self.checks.start(self.exported, self.data, self.ranks)
        if self.is_first:
            self.show_start()
        final = initial = self.test(network)
        val_accuracy = history.epochs[0]["val_accuracy"]
        if not done_epochs:
            history.save(self.trainer)
        if self.history.will_train:
            final = self.test(network := self.train(done_epochs))
            if "val" in self.data.splits:  # the Trainer's options may skip the last check
                val_accuracy = evaluate(network, self.data.splits["val"], self.ranks).accuracy
            if self.is_first:
                self.checks.draw_regions(network, self.kept_epoch)
        if self.is_first:
            test, seed = self.data.splits["test"], self.config["seed"]
            diagnostics = diagnose(network, self.dataset, test, final, seed)
            write_diagnostics(self.folder, diagnostics | (self.review(network) or {}))
        result = self.describe(initial, final, val_accuracy)
        if not self.is_first:
            return None
        self.save(network)
        self.dashboard.add_result(result)
        log.info("test NLL %.4f, calibration error %.4f", final.nll, final.calibration_error)
        return result

    @property
    def kept_epoch(self) -> int:
        """The epoch whose network is scored and saved."""
        best = self.history.best_epoch if self.config["early_stopping"] else None
        return len(self.history.epochs) - 1 if best is None else best

    def set_up(self) -> None:
        self.trainer.strategy.connect(self.model)  # so that a checkpoint can be saved untrained
        self.data.move_to(self.device)
        started = time.perf_counter()
        self.build()
        self.seconds["geometry"] = time.perf_counter() - started

    def exported(self) -> nn.Sequential:
        """The first rank's network: BatchNorm statistics differ after the last step."""
        network = self.model.export()
        if self.ranks.size > 1:
            network.load_state_dict(self.ranks.from_first(network.state_dict))
        return network.to(self.device)

    def train(self, done_epochs: int) -> nn.Sequential:
        checkpoint = self.history.checkpoint if done_epochs else None
        if checkpoint and self.is_first:
            log.warning("%s goes on after epoch %d", self.folder.name, done_epochs)
        self.trainer.fit(self.model, self.data, ckpt_path=checkpoint, weights_only=True)
        self.started -= self.history.epochs[done_epochs]["seconds"]  # earlier attempts' training
        if self.config["early_stopping"] and self.is_first:  # `exported` gives it to all ranks
            best = torch.load(self.history.best_checkpoint, "cpu", weights_only=True)
            self.model.load_state_dict(best["state_dict"])
        network = self.exported()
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
            self.extras(),
        )
        if dataset.held_out:
            rows = chain([list(dataset.held_out)], zip(*dataset.held_out.values(), strict=True))
            write_atomically(self.folder / "test_rows.csv", csv_bytes(rows))

    def picture(self, figure: Figure) -> Any:
        return render(figure)

    def show(self, tag: str, figure: Figure) -> None:
        self.dashboard.add_picture(tag, self.picture(figure), self.kept_epoch)

    def test(self, network: nn.Sequential) -> Scores:
        """Scores the network as it would be saved, so that the model file gives the same."""
        scores = evaluate(network, self.data.splits["test"], self.ranks)
        if self.is_first:
            self.show_scores(scores)
        return scores

    def show_scores(self, scores: Scores) -> None:
        confusion = confusion_figure(self.dataset.class_names, scores.confusion)
        self.show("network/confusion_matrix", confusion)

    def describe(
        self, initial: Scores, final: Scores, val_accuracy: float | None
    ) -> results.Result:
        versions = {name: version(name) for name in REPORTED_PACKAGES}
        return {
            **self.own_fields(),
            "versions": versions | {"python": platform.python_version()},
            "config": dict(self.config),
            "data_fingerprint": self.data.fingerprint,
            "initial_test_accuracy": initial.accuracy,
            "test_accuracy": final.accuracy,
            "val_accuracy": val_accuracy,
            "test_balanced_accuracy": final.balanced_accuracy,
            "test_nll": final.nll,
            "test_calibration_error": final.calibration_error,
            "kept_epoch": self.kept_epoch,
            "history": self.history.epochs,
            "checks": self.history.checks,
            "seconds": {
                **self.seconds,
                "train": self.history.epochs[-1]["seconds"],
                "total": time.perf_counter() - self.started,
            },
        }


def fields_without_geometry(network: nn.Module, width: int) -> dict[str, Any]:
    """`own_fields` in format 2, where the ranks and the subspace scores are null."""
    return dict.fromkeys(results.SLAB_FIELDS) | {
        "format_version": 2,
        "width": width,
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
    }
