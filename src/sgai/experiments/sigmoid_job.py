"""A job on a Linear, Sigmoid, Linear network. As it stands, it is the job of `init=auto`."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from sgai._utils.devices import CPU
from sgai.experiments.job import Job, fields_without_geometry
from sgai.experiments.keys import TRAINER_KEYS
from sgai.models.build import build_network
from sgai.models.embedding.unknown import table_detector
from sgai.options import Method
from sgai.options.training import TRAINING_OPTIONS
from sgai.training.module import SlabMLP


class SigmoidJob(Job):
    model: SlabMLP

    def make_model(self) -> SlabMLP:
        self.method = Method.from_keys(self.config)
        self.data.in_blocks = not self.needs_single_steps()
        if self.data.in_blocks:
            self.history.steps_per_epoch = -(
                -len(self.data.splits["train"]) // self.data.batch_size
            )
        training = {key: self.config[key] for key in TRAINING_OPTIONS}
        return SlabMLP(**self.method.as_keys(), **training)

    def needs_single_steps(self) -> bool:
        """Inside a block, a step has no schedule, callback, DDP or other option of the Trainer."""
        options = self.config["trainer"]
        is_plain = options.keys() <= TRAINER_KEYS.keys() and self.trainer.precision == "32-true"
        is_plain &= self.config["scheduler"] in ("auto", "none") and not self.has_checks
        is_plain &= not (self.config["callbacks"] or self.config["logger"])
        return self.method.readout_traits.is_fitted or self.ranks.size > 1 or not is_plain

    def build(self) -> None:
        rows, method = self.data.splits["train"], replace(self.method, standardize=self.standardize)
        source = rows.source(self.device, self.data.training_cache, self.ranks)
        built = build_network(source, rows.labels, self.dataset.class_names, method)
        if built.geometry:
            self.seconds["decomposition"] = built.decomposition_seconds
        self.model._start_from(built)
        self.model._weight_classes(rows.labels, method.class_weight)

    def extras(self) -> dict[str, Tensor]:
        if not self.method.is_auto:
            return {}
        rows = self.data.splits["train"]
        return table_detector(rows.source(CPU), rows.labels.cpu(), self.method.seed)

    def own_fields(self) -> dict[str, Any]:
        network = self.model.network
        return fields_without_geometry(network, network.hidden.out_features)
