"""Pretrained networks that embed photographs or texts, and how a model file identifies one."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from sgai._utils.cache import digest
from sgai._utils.errors import InputError, first_line, install_command
from sgai._utils.global_state import seeded
from sgai.data import images
from sgai.data.images import FULL, Levels

PROBE_VALUES, PROBE_TOLERANCE = 16, 0.05  # devices differ by far less

IMAGE_BATCH_SIZES = {"cpu": 16, "cuda": 64, "mps": 32}
IMAGE_SETTINGS = ("input_size", "interpolation", "mean", "std", "crop_pct", "crop_mode")
MAX_ASPECT_RATIO = 32

TEXT_BATCH_SIZES = {"cpu": 32, "cuda": 128, "mps": 64}
PROBE = "Where is my café's card? It hasn't arrived since 3 MAY, and I'd like a refund."
# Capitals, accents, other scripts and odd spaces, which tokenizers treat in different ways.
TOKEN_PROBE = f"{PROBE} THE Straße  ÉTÉ ﬁn\t東京 Привет 12.50€ 🙂"
NETWORK_SETTINGS = ("hidden_act", "layer_norm_eps", "num_attention_heads")


class Backbone(ABC):
    library: str
    unit: str  # what a sample is called
    block_size: int  # the usual number of samples in one entry of the cache
    hub_files: tuple[str, ...]  # if one of these is cached, the download is probably complete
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
        # If the recorded commit is unavailable, try the default. `require_same` checks the result.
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
        """The settings that affect an embedding, in a form that is stable across versions."""

    @staticmethod
    @abstractmethod
    def content_of(sample: Any) -> bytes: ...

    def why_not_loaded(self, error: Exception) -> str:
        if isinstance(error, ModuleNotFoundError) and error.name == self.library.replace("-", "_"):
            return f"backbone= needs {self.library}: run {install_command('backbones')}"
        if "trust_remote_code" in str(error):
            return f"the backbone {self.name} needs to run code of its own, which sgai never allows"
        cause = f"its config lacks {error}" if isinstance(error, KeyError) else first_line(error)
        return (
            f"cannot load the backbone {self.name}, which for {self.unit}s must be a "
            f"{self.library} model, by hub name or in a folder: {cause}"
        )

    @property
    def record(self) -> dict[str, Any]:
        """For the model file. The probe's embedding detects changes that `settings` misses."""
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
    """Hashes only the values, since names, order and file formats change with the libraries."""
    parts = {
        digest(tensor.float().flatten())
        for name, tensor in model.state_dict().items()
        # transformers gives BERT a pooler that no embedding uses, and that may be left random.
        if tensor.is_floating_point() and ".pooler." not in name
    }
    return hashlib.sha256("".join(sorted(parts)).encode()).hexdigest()


class PhotographBackbone(Backbone):
    """A timm model without its classifier, after its own resizing, cropping and normalisation."""

    library, unit, block_size = "timm", "image", 128
    hub_files = (
        *("model.safetensors", "pytorch_model.bin"),
        *("open_clip_model.safetensors", "open_clip_pytorch_model.bin"),
    )

    def repository(self, name: str) -> str | None:
        import timm

        if "/" in name:
            return name.removeprefix("hf-hub:")
        return getattr(timm.models.get_pretrained_cfg(name), "hf_hub_id", None)

    def load(self, name: str, revision: str | None = None, cached: Path | None = None) -> nn.Module:
        import timm

        overlay: dict[str, Any] = {}
        if Path(name).is_absolute():
            name = f"local-dir:{name}"
        elif "/" in name:
            on_hub = f"hf-hub:{self.repository(name)}@{revision or 'main'}"
            name = f"local-dir:{cached.parent}" if cached else on_hub
        elif cached:  # for one of its own names, timm downloads only the weights
            overlay = {"file": str(cached), "custom_load": False}
        elif revision:
            overlay = {"hf_hub_id": f"{self.repository(name)}@{revision}"}
        model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay)
        model.reset_classifier(0)
        self.config = timm.data.resolve_model_data_config(model)
        self.transform = timm.data.create_transform(**self.config)
        return model.to(memory_format=torch.channels_last)

    def embed(self, samples: Sequence[Path]) -> Tensor:
        size = IMAGE_BATCH_SIZES[self.device.type]
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:  # Pillow releases the GIL
            batches = (samples[start : start + size] for start in range(0, len(samples), size))
            return torch.cat([self.run([*threads.map(self.read, batch)]) for batch in batches])

    def embed_probe(self) -> Tensor:
        rows, columns = np.mgrid[:96, :128]
        pattern = np.stack([2 * rows, 2 * columns, rows * columns % 256], 2).astype(np.uint8)
        return self.run([self.prepared(Image.fromarray(pattern))])[0]

    def read(self, path: Path) -> Tensor:
        side = max(self.config["input_size"])
        return self.prepared(images.read_photograph(path, side, self.levels or FULL))

    def prepared(self, image: Image.Image) -> Tensor:
        image = self.shortened(image)
        return self.transform(image.convert("L" if self.config["input_size"][0] == 1 else "RGB"))

    def shortened(self, image: Image.Image) -> Image.Image:
        """timm enlarges the short side before it crops, which for a thin strip takes gigabytes."""
        width, height = (min(side, MAX_ASPECT_RATIO * min(image.size)) for side in image.size)
        if (width, height) == image.size:
            return image
        if self.config["crop_mode"] != "center":  # these modes keep the whole image
            return image.resize((width, height), Image.Resampling.BOX)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        return image.crop((left, top, image.width - left, image.height - top))

    @torch.no_grad()
    def run(self, pixels: list[Tensor]) -> Tensor:
        batch = torch.stack(pixels).contiguous(memory_format=torch.channels_last)
        return self.model(batch.to(self.device)).flatten(1).cpu().float()

    def settings(self) -> dict[str, Any]:
        pool = getattr(self.model, "global_pool", None)  # a layer, or in a transformer a name
        pooling = pool if isinstance(pool, str) else getattr(pool, "pool_type", None)
        return {name: self.config[name] for name in IMAGE_SETTINGS} | {"pooling": pooling}

    @property
    def record(self) -> dict[str, Any]:
        return super().record | {"levels": self.levels and list(self.levels)}

    @staticmethod
    def content_of(sample: Path) -> bytes:
        return images.content_of(sample)


class TextBackbone(Backbone):
    """A sentence-transformers model, with its own tokenizer, prompt and pooling."""

    library, unit, block_size = "sentence-transformers", "text", 1024
    # Without this file, the library would guess the pooling, as for a plain transformers model.
    hub_files = ("modules.json",)
    model: Any

    def repository(self, name: str) -> str:
        from sentence_transformers import util

        is_whole = "/" in name or name.lower() in util.ORIGINAL_TRANSFORMER_MODELS
        return name if is_whole else f"sentence-transformers/{name}"

    def load(self, name: str, revision: str | None = None, cached: Path | None = None) -> nn.Module:
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging

        logging.disable_progress_bar()  # it would draw one into every log, for a loaded model too
        # By its folder: even under `local_files_only`, the hub's client makes a request of its own.
        name, revision = (str(cached.parent), None) if cached else (name, revision)
        model = SentenceTransformer(name, device="cpu", trust_remote_code=False, revision=revision)
        # In float32, whatever the file holds: half precision would make a row depend on its batch.
        return model.float()

    def embed(self, samples: Sequence[str]) -> Tensor:
        size = TEXT_BATCH_SIZES[self.device.type]
        rows = self.model.encode(list(samples), batch_size=size, show_progress_bar=False)
        return torch.from_numpy(rows).float()

    def embed_probe(self) -> Tensor:
        return self.embed([PROBE])[0]

    def settings(self) -> dict[str, Any]:
        model = self.model
        pooling = next((module for module in model if hasattr(module, "pooling_mode")), None)
        config = getattr(model.transformers_model, "config", None)
        return {
            "max_seq_length": str(model.max_seq_length),  # it may be infinite, which JSON lacks
            "prompt": model.prompts.get(model.default_prompt_name) or "",
            "truncate_dim": model.truncate_dim,
            "modules": [type(module).__name__ for module in model],
            "pooling": getattr(pooling, "pooling_mode", None),
            "include_prompt": getattr(pooling, "include_prompt", None),
            "truncation_side": getattr(model.tokenizer, "truncation_side", None),
            "tokenizer": self.tokenizer_hash,
            **{name: getattr(config, name, None) for name in NETWORK_SETTINGS},
        }

    @cached_property
    def tokenizer_hash(self) -> str:
        """Hashes the vocabulary and some tokens, word by word so that none is truncated."""
        vocabulary = sorted(self.model.tokenizer.get_vocab().items())
        tokens = [
            self.model.preprocess([word])["input_ids"].tolist() for word in TOKEN_PROBE.split(" ")
        ]
        return digest(vocabulary, tokens)[:16]

    @staticmethod
    def content_of(sample: str) -> bytes:
        return sample.encode()


def cached_file(repository: str, names: Iterable[str], revision: str | None) -> Path | None:
    """The first of these files in Hugging Face's cache. Its folder is named after its commit.

    The cache is asked first, since the hub's client retries for minutes without a network.
    """
    from huggingface_hub import try_to_load_from_cache

    found = (try_to_load_from_cache(repository, name, revision=revision) for name in names)
    return next((Path(file) for file in found if isinstance(file, str)), None)


def why_unreachable(repository: str, revision: str | None) -> Exception | None:
    """Why nothing can be downloaded, from one request with no retry. None if the hub has it."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url
    from huggingface_hub.errors import EntryNotFoundError

    try:
        get_hf_file_metadata(hf_hub_url(repository, "config.json", revision=revision))
    except EntryNotFoundError:  # the repository is there
        pass
    except Exception as error:  # the hub's versions differ in their HTTP library
        return error
    return None
