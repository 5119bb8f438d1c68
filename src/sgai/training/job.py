"""One job, from a checked config to its result and its model file."""

import logging
import platform
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from torch import nn

from sgai import results
from sgai.data.modules import make_datamodule
from sgai.errors import InputError
from sgai.files import write_atomically
from sgai.geometry.fit import Geometry
from sgai.geometry.source import RowSource
from sgai.geometry.spectrum import Cut
from sgai.geometry.subspace import subspace_distances
from sgai.memo import Memo
from sgai.networks import storage
from sgai.options import Method
from sgai.spreadsheet import csv_bytes
from sgai.status import CHECKPOINT
from sgai.training import figures
from sgai.training.callbacks import History
from sgai.training.checkpoints import resumable_epochs
from sgai.training.dashboard import Dashboard, render
from sgai.training.module import SlabMLP
from sgai.training.scores import Scores, accuracy, evaluate
from sgai.training.trainer import make_trainer, sigterm_as_failure

log = logging.getLogger(__name__)

T = TypeVar("T")

REPORTED_PACKAGES = ("sgai", "torch", "lightning", "hydra-core", "numpy")


class Job:
    def __init__(self, config: Mapping[str, Any], folder: Path, memo: Memo) -> None:
        self.started = time.perf_counter()
        self.config = config
        self.folder = folder
        self.memo = memo
        self.method = Method.from_keys(config)
        self.model = SlabMLP(
            **asdict(self.method), **{key: config[key] for key in ("lam", "protocol", "optimizer")}
        )
        self.dashboard = Dashboard(folder)
        self.history = History(self.dashboard, folder / CHECKPOINT)
        # The Trainer first, so that a mistake in its options shows before any data is read.
        self.trainer = make_trainer(config, folder, [self.history])
        self.device = self.trainer.strategy.root_device
        self.dashboard.is_silent = not self.trainer.is_global_zero
        reading_started = time.perf_counter()
        self.data = make_datamodule(config, memo)
        self.data.setup()
        self.data_seconds = time.perf_counter() - reading_started
        self.history.owner = f"{results.config_hash(config)} {self.data.fingerprint}"

    def run(self) -> results.Result | None:
        """The result, on the first rank. That one alone scores the test rows, each once."""
        with closing(self.dashboard):
            done_epochs = resumable_epochs(self.history.checkpoint, self.history.owner)
            with sigterm_as_failure(self.trainer):
                self.trainer.validate(self.model, self.data, verbose=False)  # builds the network
            start = network = self.model.export().to(self.device)
            self.history.record_start(self.trainer, start, self.data.splits["train"])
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

    def train(self, done_epochs: int) -> nn.Sequential:
        checkpoint = self.history.checkpoint if done_epochs else None
        if checkpoint and self.trainer.is_global_zero:
            log.warning("%s goes on after epoch %d", self.folder.name, done_epochs)
        with sigterm_as_failure(self.trainer):
            self.trainer.fit(self.model, self.data, ckpt_path=checkpoint, weights_only=True)
        self.started -= self.history.epochs[done_epochs]["seconds"]  # earlier attempts' training
        network = self.model.export().to(self.device)
        # The last step comes after the last loss.
        if not all(weights.isfinite().all() for weights in network.parameters()):
            raise InputError("the weights are not finite after training: lower optimizer.lr")
        return network

    def save(self, network: nn.Sequential) -> None:
        data = self.data
        storage.save(
            network,
            self.folder,
            data.class_names,
            data.input_shape,
            data.preprocessing,
            data.feature_names,
        )
        if data.held_out:
            rows = [list(data.held_out), *zip(*data.held_out.values(), strict=True)]
            write_atomically(self.folder / "test_rows.csv", csv_bytes(rows))

    @property
    def geometry(self) -> Geometry:
        assert self.model.geometry is not None
        return self.model.geometry

    def once_per_geometry(self, kind: str, compute: Callable[[], T], *key: object) -> T:
        """Jobs that differ only in their gates or their training share such work."""
        method = self.method.without_gates()
        data = self.data.fingerprint, self.data.val_fraction
        return self.memo.get(kind, repr((data, method, self.config["trainer"], key)), compute, 16)

    def show_geometry(self) -> None:
        def draw() -> dict[str, Any]:
            spectra = figures.spectra_figure(self.geometry, Cut(self.method.tau, self.method.rank))
            if self.data.preprocessing["kind"] == "pixels":
                standardizer = self.model.network.standardizer
                to_pixels = nn.Identity() if standardizer is None else standardizer.undo
                directions = figures.directions_figure(
                    self.geometry, self.data.input_shape, to_pixels
                )
            else:
                directions = figures.loadings_figure(self.geometry, self.data.feature_names)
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

    def score_subspace_classifier(self) -> dict[str, float | None]:
        def score(split: str, lam: float) -> float | None:
            if (rows := self.data.splits.get(split)) is None:
                return None
            standardizer = self.model.network.standardizer
            source = RowSource(rows.features, self.device, standardizer)
            distances = self.once_per_geometry(
                "distances", lambda: subspace_distances(self.geometry, source), split
            )
            return accuracy(distances.predict(lam), rows.labels)

        return {
            "subspace_accuracy": score("test", self.config["lam"]),
            "subspace_accuracy_no_residual": score("test", 0),
            "subspace_val_accuracy": score("val", self.config["lam"]),
        }

    def describe(
        self, initial: Scores, final: Scores, val_accuracy: float | None
    ) -> results.Result:
        rho, beta = self.method.rho_and_beta
        versions = {name: version(name) for name in REPORTED_PACKAGES}
        return {
            "format_version": results.FORMAT_VERSION,
            "versions": versions | {"python": platform.python_version()},
            "config": dict(self.config),
            "data_fingerprint": self.data.fingerprint,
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
            **self.score_subspace_classifier(),
            "history": self.history.epochs,
            "seconds": {
                "data": self.data_seconds,
                "geometry": self.model.build_seconds,
                "train": self.history.epochs[-1]["seconds"],
                "total": time.perf_counter() - self.started,
            },
        }
