"""What sgai needs of a pretrained network, and how a model file recognises it again."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sgai._utils.cache import digest
from sgai._utils.errors import InputError, first_line
from sgai._utils.seeding import seeded

PROBE_VALUES, PROBE_TOLERANCE = 16, 0.05  # devices differ by far less


class Backbone(ABC):
    library: str
    unit: str  # what a sample is called
    block_size: int  # the usual number of samples in one entry of the cache

    def __init__(self, name: str, device: torch.device) -> None:
        self.name, self.device = name, device
        if Path(name).is_absolute() and not Path(name).is_dir():
            raise InputError(f"the backbone {name} is not a folder: give its place as backbone=")
        try:
            with seeded(0):  # loading first draws random weights
                self.model = self.load().eval().requires_grad_(False)
            self.sha256 = hash_of_weights(self.model)
            self.model.to(device)
            self.probe = self.embed_probe()  # a model of another kind may fail only here
        except Exception as error:
            raise InputError(self.why_not_loaded(error)) from error

    @abstractmethod
    def load(self) -> nn.Module:
        """On the CPU. It never runs code that comes with the weights."""

    @abstractmethod
    def embed(self, samples: Sequence[Any]) -> Tensor:
        """(n, length) float32 on the CPU."""

    @abstractmethod
    def embed_probe(self) -> Tensor:
        """(length,) for one fixed sample."""

    @abstractmethod
    def preprocessing(self) -> object:
        """All besides the weights that decides an embedding, for the cache's key."""

    @staticmethod
    @abstractmethod
    def content_of(sample: Any) -> bytes: ...

    def why_not_loaded(self, error: Exception) -> str:
        if isinstance(error, ModuleNotFoundError) and error.name == self.library.replace("-", "_"):
            return (
                f'backbone= needs {self.library}: run pip install ".[backbones]" in sgai\'s folder'
            )
        if "trust_remote_code" in str(error):
            return f"the backbone {self.name} needs to run code of its own, which sgai never allows"
        cause = f"its config lacks {error}" if isinstance(error, KeyError) else first_line(error)
        return (
            f"cannot load the backbone {self.name}, which for {self.unit}s must be a "
            f"{self.library} model, by hub name or in a folder: {cause}"
        )

    @cached_property
    def record(self) -> dict[str, Any]:
        """For the model file. The probe shows a change of tokenizer, pooling or image size."""
        probe = self.probe
        start = [round(value, 6) for value in (probe / probe.norm())[:PROBE_VALUES].tolist()]
        return {"name": self.name, "sha256": self.sha256, "length": len(probe), "probe": start}

    def require_same(self, stored: Mapping[str, Any]) -> None:
        advice = "give backbone=FOLDER with the original, or build the model again"
        if self.sha256 != stored["sha256"]:
            raise InputError(
                f"the weights of the backbone {self.name} are not those that this model was built "
                f"on (SHA-256 {self.sha256[:12]}, not {stored['sha256'][:12]}): {advice}"
            )
        now, before = np.array(self.record["probe"]), np.array(stored["probe"])
        is_near = np.linalg.norm(now - before) <= PROBE_TOLERANCE * np.linalg.norm(before)
        if self.record["length"] != stored["length"] or not is_near:
            raise InputError(
                f"the backbone {self.name} has the same weights as when this model was built, but "
                f"its preprocessing has changed: {advice}"
            )


def hash_of_weights(model: nn.Module) -> str:
    """Of the values alone, since names, order and file formats change with the libraries."""
    parts = {
        digest(tensor.float().flatten())
        for name, tensor in model.state_dict().items()
        # transformers gives BERT a pooler that no embedding uses, and that may be left random.
        if tensor.is_floating_point() and ".pooler." not in name
    }
    return hashlib.sha256("".join(sorted(parts)).encode()).hexdigest()
