"""A job on the paper's network, with its geometry's pictures and the subspace classifier."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from torch import nn

from sgai._utils.devices import geometry_device
from sgai.experiments import figures
from sgai.experiments.sigmoid_job import SigmoidJob
from sgai.geometry.subspace import subspace_accuracies
from sgai.training.scores import Scores

log = logging.getLogger(__name__)

T = TypeVar("T")


class SlabJob(SigmoidJob):
    def build(self) -> None:
        super().build()
        assert self.model.geometry is not None
        self.geometry, self.standardizer = self.model.geometry, self.model.network.standardizer

    def train(self, done_epochs: int) -> nn.Sequential:
        built, network = self.model.network, super().train(done_epochs)
        if self.model.network is not built and self.is_first:  # the checkpoint has other shapes
            log.warning(
                "the checkpoint began from another network than this release builds. The ranks, "
                "the subspace scores and the scores before training are those of the new one. To "
                "train that, run the job in a new folder"
            )
        return network

    def once_per_geometry(self, kind: str, compute: Callable[[], T]) -> T:
        """Shares work among the jobs that differ only in their gates or their training."""
        method = self.method
        geometry = method.geometry_options(len(self.geometry.classes))
        scaling = method.standardize, method.readout_traits.is_fitted
        key = geometry, scaling, self.device, self.ranks.size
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

    def show_scores(self, scores: Scores) -> None:
        super().show_scores(scores)
        gates = figures.gates_figure(self.geometry, scores.activations, self.method.init == "sgai")
        self.show("network/gate_activations", gates)

    def subspace_scores(self, split: str, *lams: float) -> Sequence[float | None]:
        if (rows := self.data.splits.get(split)) is None:
            return [None] * len(lams)
        source = rows.source(geometry_device(self.device), ranks=self.ranks)
        if self.standardizer:
            source = source.through(self.standardizer)
        score = partial(subspace_accuracies, self.geometry, source, rows.labels, lams)
        return self.once_per_geometry(f"{split} accuracies at {lams}", score)

    def warn_about_poor_start(self, subspace_accuracy: float | None) -> None:
        """Otherwise a study at a small width would show S-GAI last, and not say why."""
        start = self.history.epochs[0]["val_accuracy"]
        is_papers = (self.method.init, self.method.readout) == ("sgai", "mean")
        if self.is_first and is_papers and subspace_accuracy and start < subspace_accuracy / 2:
            log.warning(
                "warning: the network starts at %.0f%%, and its subspace classifier has %.0f%%. "
                "readout=mean needs many directions: raise tau or width, or use readout=ridge",
                100 * start,
                100 * subspace_accuracy,
            )

    def own_fields(self) -> dict[str, Any]:
        rho, beta = self.method.rho_and_beta
        test, no_residual = self.subspace_scores("test", self.config["lam"], 0)
        (val,) = self.subspace_scores("val", self.config["lam"])
        self.warn_about_poor_start(val)
        return {
            "format_version": 1,
            "ranks": self.geometry.ranks,
            "width": self.model.network.hidden.out_features,
            "rho": rho,
            "beta": beta,
            "subspace_accuracy": test,
            "subspace_accuracy_no_residual": no_residual,
            "subspace_val_accuracy": val,
        }
