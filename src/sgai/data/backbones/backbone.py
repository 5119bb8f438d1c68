"""What sgai needs of a pretrained network, and how a model file recognises it again."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sgai._utils.cache import digest
from sgai._utils.errors import InputError, first_line
from sgai._utils.seeding import seeded
from sgai.data.backbones.hub import cached_file, why_unreachable
from sgai.data.files.bit_depth import Levels

PROBE_VALUES, PROBE_TOLERANCE = 16, 0.05  # devices differ by far less


class Backbone(ABC):
    library: str
    unit: str  # what a sample is called
    block_size: int  # the usual number of samples in one entry of the cache
    hub_files: tuple[str, ...]  # with one of these in the hub's cache, the model is likely whole
    levels: Levels | None = None  # of the 16-bit images that it is given

    def __init__(self, name: str, device: torch.device, revision: str | None = None) -> None:
        """`revision` is a commit on the hub. By default the cached one, or else the latest."""
        self.name, self.device, self.revision = name, device, revision
        if Path(name).is_absolute() and not Path(name).is_dir():
            raise InputError(f"the backbone {name} is not a folder: give its place as backbone=")
        try:
            with seeded(0):  # loading first draws random weights
                self.model = self.found().eval().requires_grad_(False)
            self.sha256 = hash_of_weights(self.model)
            self.model.to(device)
            self.probe = self.embed_probe()  # a model of another kind may fail only here
        except Exception as error:
            raise InputError(self.why_not_loaded(error)) from error

    def found(self) -> nn.Module:
        """Loads the model, with no network if it is cached, and sets `revision` to its commit."""
        name, _, named_revision = self.name.partition("@")
        if Path(self.name).is_absolute() or not (repository := self.repository(name)):
            self.revision = None
            return self.load(self.name)
        # If the recorded commit cannot be had, another may do: `require_same` decides.
        usual = named_revision or None
        for revision in dict.fromkeys([self.revision or usual, usual]):
            if file := cached_file(repository, self.hub_files, revision):
                with suppress(Exception):  # an interrupted download, which the hub completes
                    self.revision = file.parent.name
                    return self.load(name, self.revision, file)
            if not (error := why_unreachable(repository, revision)):
                model = self.load(name, revision)
                file = cached_file(repository, (*self.hub_files, "config.json"), revision)
                self.revision = file.parent.name if file else revision
                return model
        if file := cached_file(repository, ["config.json"], revision):
            with suppress(Exception):  # a plain transformers model, which has no `hub_files`
                self.revision = file.parent.name
                return self.load(name, self.revision, file)
        raise OSError(f"it is not in the cache, and cannot be downloaded: {error}")

    @abstractmethod
    def repository(self, name: str) -> str | None:
        """The name on the hub, for a name that the library knows."""

    @abstractmethod
    def load(self, name: str, revision: str | None = None, cached: Path | None = None) -> nn.Module:
        """On the CPU, and offline if given a `cached` file. It never runs a model's own code."""

    @abstractmethod
    def embed(self, samples: Sequence[Any]) -> Tensor:
        """(n, length) float32 on the CPU."""

    @abstractmethod
    def embed_probe(self) -> Tensor:
        """(length,) for one fixed sample."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """All else that decides an embedding, in terms that outlast a library's upgrade."""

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

    @property
    def record(self) -> dict[str, Any]:
        """For the model file. The probe shows changes that the settings do not list."""
        probe = self.probe
        start = [round(value, 6) for value in (probe / probe.norm())[:PROBE_VALUES].tolist()]
        return {
            "name": self.name,
            "revision": self.revision,
            "sha256": self.sha256,
            "length": len(probe),
            "probe": start,
            "settings": json.loads(json.dumps(self.settings())),  # tuples become lists
        }


def require_same(record: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
    """Compares the record of a backbone as it is now with that in a model file."""
    name, advice = record["name"], "give backbone=FOLDER with the original, or build a new model"
    if record["sha256"] != stored["sha256"]:
        raise InputError(
            f"the weights of the backbone {name} are not those that this model was built on "
            f"(SHA-256 {record['sha256'][:12]}, not {stored['sha256'][:12]}): {advice}"
        )
    settings = stored.get("settings", {})  # earlier releases stored none
    changes = [
        f"{key} is {now}, not {settings[key]}"
        for key, now in record["settings"].items()
        if settings.get(key, now) != now
    ]
    error = np.linalg.norm(np.subtract(record["probe"], stored["probe"]))
    is_near = error <= PROBE_TOLERANCE * np.linalg.norm(stored["probe"])
    if changes or record["length"] != stored["length"] or not is_near:
        raise InputError(
            f"the backbone {name} has the same weights as when this model was built, but its "
            f"preprocessing has changed ({'; '.join(changes) or 'it embeds differently'}): {advice}"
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
