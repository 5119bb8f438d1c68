"""A job on the head for embeddings. It is never trained."""

from copy import deepcopy
from typing import Any

from torch import Tensor, nn

from sgai._utils.devices import CPU
from sgai.experiments.job import Job, fields_without_geometry
from sgai.experiments.review import Review, review
from sgai.models.embedding.learnt import learn
from sgai.models.embedding.scaling import fit_prepare
from sgai.training.classifier import Classifier


class HeadModule(Classifier):
    network: nn.Sequential

    def export(self) -> nn.Sequential:
        return deepcopy(self.network)


class EmbeddingJob(Job):
    model: HeadModule

    def make_model(self) -> HeadModule:
        return HeadModule()

    def build(self) -> None:
        rows, config = self.data.splits["train"], self.config
        source = rows.source(CPU)
        n_embedded = 0 if self.standardize is True else source.n_features
        if backbone := self.dataset.preprocessing.get("backbone"):
            n_embedded = backbone["length"]
        learnt = learn(fit_prepare(source, n_embedded), source, rows.labels.cpu(), config["seed"])
        self.learnt = learnt.weighted(self.dataset.class_names, config["class_weight"])
        self.model.network = self.learnt.head.network

    def extras(self) -> dict[str, Tensor]:
        return self.learnt.extras()

    def review(self, network: nn.Sequential) -> Review:
        return review(network, self.dataset, self.config["seed"], self.learnt)

    def own_fields(self) -> dict[str, Any]:
        head = self.learnt.head
        width = int(head.ranks().sum())
        return fields_without_geometry(head.network, width) | {"head": head.settings._asdict()}
