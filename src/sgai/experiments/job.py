"""One job, from a checked config to its result and its model file."""

import logging
import platform
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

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
from sgai.geometry.source import RowSource
from sgai.geometry.subspace import subspace_distances
from sgai.models import storage
from sgai.models.build import Built, build_network
from sgai.options import Method
from sgai.options.training import TRAINING_OPTIONS
from sgai.training.checkpoints import resumable_epochs
from sgai.training.module import SlabMLP
from sgai.training.scores import Scores, accuracy, evaluate

log = logging.getLogger(__name__)

T = TypeVar("T")

REPORTED_PACKAGES = ("sgai", "torch", "lightning", "hydra-core", "numpy")
# What `standardize=auto` means where the kind of data is known.
STANDARDIZE: dict[str, bool | str] = {"table": True, "pixels": False, "numbers": "auto"}


class Job:
    def __init__(self, config: Mapping[str, Any], folder: Path, memo: Memo) -> None:
        self.started = time.perf_counter()
        self.config, self.folder = config, folder
        self.method = Method.from_keys(config)
        training = {key: config[key] for key in TRAINING_OPTIONS}
        self.model = SlabMLP(**self.method.as_keys(), **training)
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

    def run(self) -> results.Result | None:
        """Returns the result on the first rank, which alone scores the test rows."""
        with closing(self.dashboard):
            done_epochs = resumable_epochs(self.history.checkpoint, self.history.owner)
            self.build()
            start = network = self.model.export().to(self.device)
            self.history.record_start(self.trainer, start, self.data.splits)
            if self.trainer.is_global_zero:
                self.show_geometry()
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

    def build(self) -> None:
        strategy = self.trainer.strategy
        strategy.connect(self.model)  # so that a checkpoint can be saved without training
        strategy.setup_environment()  # selects the device, and joins the other ranks
        self.data.move_to(self.device)
        rows, method = self.data.splits["train"], self.method
        if method.standardize == "auto":
            method = replace(method, standardize=STANDARDIZE[self.dataset.preprocessing["kind"]])
        source = RowSource(rows.features, self.device, self.data.training_cache)
        started, built = time.perf_counter(), None
        # One rank builds for all, as rounding could otherwise give them different widths.
        if self.trainer.is_global_zero:
            built = build_network(source, rows.labels, self.dataset.class_names, method)
        built = strategy.broadcast(built)
        assert isinstance(built, Built)
        self.seconds["geometry"] = time.perf_counter() - started
        self.geometry, self.standardizer = built.geometry, built.network.standardizer
        self.model._start_from(built)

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
        )
        if dataset.held_out:
            rows = [list(dataset.held_out), *zip(*dataset.held_out.values(), strict=True)]
            write_atomically(self.folder / "test_rows.csv", csv_bytes(rows))

    def once_per_geometry(self, kind: str, compute: Callable[[], T]) -> T:
        """Shares work among the jobs that differ only in their gates or their training."""
        method = self.method
        geometry = method.geometry_options(len(self.geometry.classes))
        scaling = method.standardize, method.readout_traits.is_fitted
        key = self.dataset.fingerprint, geometry, scaling, self.device
        return self.data.training_cache.at(*key).remember(kind, compute)

    def show_geometry(self) -> None:
        def draw() -> dict[str, Any]:
            if self.dataset.preprocessing["kind"] == "pixels":
                to_pixels = self.standardizer.undo if self.standardizer else nn.Identity()
                shape = self.dataset.input_shape
                directions = figures.directions_figure(self.geometry, shape, to_pixels)
            else:
                directions = figures.loadings_figure(self.geometry, self.dataset.feature_names)
            spectra = figures.spectra_figure(self.geometry, self.method)
            return {"spectra": render(spectra), "means_and_directions": render(directions)}

        for name, picture in self.once_per_geometry("pictures", draw).items():
            self.dashboard.add_picture(f"geometry/{name}", picture, 0)

    def test(self, network: nn.Sequential) -> Scores:
        """Scores the network as it would be saved, so that the model file gives the same."""
        scores = evaluate(network, self.data.splits["test"])
        gates = figures.gates_figure(self.geometry, scores.activations, self.method.init == "sgai")
        confusion = figures.confusion_figure(self.geometry, scores.confusion)
        epoch = self.history.epochs[-1]["epoch"]
        self.dashboard.add_picture("network/gate_activations", render(gates), epoch)
        self.dashboard.add_picture("network/confusion_matrix", render(confusion), epoch)
        return scores

    def subspace_accuracy(self, split: str, lam: float) -> float | None:
        if (rows := self.data.splits.get(split)) is None:
            return None
        source = RowSource(rows.features, self.device)
        if self.standardizer:
            source = source.through(self.standardizer)
        distances = self.once_per_geometry(
            f"{split} distances", lambda: subspace_distances(self.geometry, source)
        )
        return accuracy(distances.predict(lam), rows.labels)

    def describe(
        self, initial: Scores, final: Scores, val_accuracy: float | None
    ) -> results.Result:
        rho, beta = self.method.rho_and_beta
        versions = {name: version(name) for name in REPORTED_PACKAGES}
        return {
            "format_version": results.FORMAT_VERSION,
            "versions": versions | {"python": platform.python_version()},
            "config": dict(self.config),
            "data_fingerprint": self.dataset.fingerprint,
            "ranks": self.geometry.ranks,
            "width": self.model.network.hidden.out_features,
            "rho": rho,
            "beta": beta,
            "initial_test_accuracy": initial.accuracy,
            "test_accuracy": final.accuracy,
            "val_accuracy": val_accuracy,
            "test_balanced_accuracy": final.balanced_accuracy,
            "test_nll": final.nll,
            "test_calibration_error": final.calibration_error,
            "subspace_accuracy": self.subspace_accuracy("test", self.config["lam"]),
            "subspace_accuracy_no_residual": self.subspace_accuracy("test", 0),
            "subspace_val_accuracy": self.subspace_accuracy("val", self.config["lam"]),
            "history": self.history.epochs,
            "seconds": {
                **self.seconds,
                "train": self.history.epochs[-1]["seconds"],
                "total": time.perf_counter() - self.started,
            },
        }
