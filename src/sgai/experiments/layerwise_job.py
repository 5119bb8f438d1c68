"""A job on any `model` but the paper's. `sgai.initialize` gives it its start."""

import logging
from functools import partial
from typing import Any

from torch import Tensor, nn

from sgai._utils.devices import CPU
from sgai._utils.errors import InputError
from sgai.experiments.job import Job, fields_without_geometry
from sgai.experiments.targets import instantiate_target
from sgai.geometry.preparation import usable_rows
from sgai.geometry.receptive_fields import Weighted
from sgai.geometry.standardizer import Standardizer, standardize
from sgai.models.architectures.network import around, make_network
from sgai.models.layerwise.initialize import set_layers
from sgai.models.layerwise.summary import Summary
from sgai.options.layerwise import ALL, Layerwise
from sgai.training.network_module import NetworkModule

log = logging.getLogger(__name__)


class LayerwiseJob(Job):
    model: NetworkModule

    def make_model(self) -> NetworkModule:
        rows = self.data.splits["train"]
        source, self.labels = rows.source(CPU, ranks=self.ranks), rows.labels
        self.takes_integers = self.dataset.has_integers and self.config["model"]["name"] == "custom"
        standardizer = None
        if not self.takes_integers:
            source, self.labels = usable_rows(source, rows.labels, self.dataset.class_names)
            standardizer, _ = standardize(source, self.standardize, self.labels)
        self.source = source.alone()
        model = NetworkModule(partial(self.make_network, standardizer), self.config)
        model._weight_classes(rows.labels, self.config["class_weight"])
        return model

    def make_network(self, standardizer: Standardizer | None) -> nn.Sequential:
        keys, shape = self.config["model"], self.dataset.input_shape
        if keys["name"] != "custom":
            return make_network(keys, shape, len(self.dataset.class_names), standardizer)
        model = instantiate_target("model", keys)
        if not isinstance(model, nn.Module):
            raise InputError(f"model._target_ must make an nn.Module; got {type(model).__name__}")
        return around(model, shape, standardizer, self.takes_integers)

    def build(self) -> None:
        state, self.summary = self.ranks.from_first(self.initialized)  # it reads only a sample
        self.model.network.load_state_dict(state)
        if self.config["protocol"] == "frozen":
            self.model.freeze_all_but(self.summary.head)

    def initialized(self) -> tuple[dict[str, Tensor], Summary]:
        network = self.model.network.to(self.device)
        gain = None if self.config["protocol"] == "full" and self.config["epochs"] else 1.0
        layers = None if self.config["model"]["name"] == "custom" else ALL  # it may be pretrained
        options = Layerwise.from_keys({**self.config, "gain": gain, "layers": layers})
        data, n_classes = (self.source, self.labels), len(self.dataset.class_names)
        summary = set_layers(network, data, options, n_classes=n_classes)
        log.info("%s", summary)
        return {name: tensor.cpu() for name, tensor in network.state_dict().items()}, summary

    def own_fields(self) -> dict[str, Any]:
        network = self.model.network
        hidden = [
            layer
            for name, layer in network.named_modules()
            if isinstance(layer, Weighted) and name != self.summary.head
        ]
        return fields_without_geometry(network, sum(len(layer.weight) for layer in hidden))
