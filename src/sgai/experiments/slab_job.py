"""A job on the paper's network, with its geometry's pictures and the subspace classifier."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from torch import nn

from sgai.experiments import figures
from sgai.experiments.job import Job
from sgai.geometry.source import RowSource
from sgai.geometry.subspace import subspace_distances
from sgai.models.build import Built, build_network
from sgai.options import Method
from sgai.options.training import TRAINING_OPTIONS
from sgai.training.module import SlabMLP
from sgai.training.scores import Scores, accuracy

T = TypeVar("T")


class SlabJob(Job):
    model: SlabMLP

    def make_model(self) -> SlabMLP:
        self.method = Method.from_keys(self.config)
        training = {key: self.config[key] for key in TRAINING_OPTIONS}
        return SlabMLP(**self.method.as_keys(), **training)

    def build(self) -> Built:
        rows, method = self.data.splits["train"], replace(self.method, standardize=self.standardize)
        source = RowSource(rows.features, self.device, self.data.training_cache)
        return build_network(source, rows.labels, self.dataset.class_names, method)

    def start_from(self, built: Built) -> None:
        self.geometry, self.standardizer = built.geometry, built.network.standardizer
        self.model._start_from(built)

    def once_per_geometry(self, kind: str, compute: Callable[[], T]) -> T:
        """Shares work among the jobs that differ only in their gates or their training."""
        method = self.method
        geometry = method.geometry_options(len(self.geometry.classes))
        scaling = method.standardize, method.readout_traits.is_fitted
        key = self.dataset.fingerprint, geometry, scaling, self.device
        return self.data.training_cache.at(*key).remember(kind, compute)

    def show_start(self) -> None:
        def draw() -> dict[str, Any]:
            if self.dataset.preprocessing["kind"] == "pixels":
                to_pixels = self.standardizer.undo if self.standardizer else nn.Identity()
                shape = self.dataset.input_shape
                directions = figures.directions_figure(self.geometry, shape, to_pixels)
            else:
                directions = figures.loadings_figure(self.geometry, self.dataset.feature_names)
            spectra = figures.spectra_figure(self.geometry, self.method)
            return {
                "spectra": self.picture(spectra),
                "means_and_directions": self.picture(directions),
            }

        for name, picture in self.once_per_geometry("pictures", draw).items():
            self.dashboard.add_picture(f"geometry/{name}", picture, 0)

    def test(self, network: nn.Sequential) -> Scores:
        scores = super().test(network)
        gates = figures.gates_figure(self.geometry, scores.activations, self.method.init == "sgai")
        self.show("network/gate_activations", gates)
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

    def own_fields(self) -> dict[str, Any]:
        rho, beta = self.method.rho_and_beta
        return {
            "format_version": 1,
            "ranks": self.geometry.ranks,
            "width": self.model.network.hidden.out_features,
            "rho": rho,
            "beta": beta,
            "subspace_accuracy": self.subspace_accuracy("test", self.config["lam"]),
            "subspace_accuracy_no_residual": self.subspace_accuracy("test", 0),
            "subspace_val_accuracy": self.subspace_accuracy("val", self.config["lam"]),
        }
