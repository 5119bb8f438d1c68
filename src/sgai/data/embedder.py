"""Embeds samples in blocks, each of which goes into the cache as soon as it is done."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from sgai._utils.cache import NO_CACHE, Cache, Entry, digest
from sgai._utils.devices import chosen_device
from sgai._utils.errors import InputError
from sgai._utils.files import locked
from sgai._utils.memory import spooled
from sgai._utils.progress import progress_bar
from sgai.data import images
from sgai.data.backbones import (
    PROBE_VALUES,
    Backbone,
    PhotographBackbone,
    TextBackbone,
    require_same,
)
from sgai.data.images import FULL, Levels

# By the value of the key `data`, which is also the kind of a model file's `preprocessing`.
BACKBONES: dict[str, type[Backbone]] = {"folder": PhotographBackbone, "table": TextBackbone}


@dataclass(eq=False)
class Embedder:
    kind: str
    name: str
    cache: Cache = NO_CACHE
    device: str = "auto"
    device_index: int | None = None
    expected: Mapping[str, Any] | None = None  # a model file's record of its backbone
    # For a job's fingerprint: a hash of the settings, then one for each call of `embed_all`.
    digests: list[str] = field(default_factory=list)

    @classmethod
    def named(cls, kind: str, name: str | os.PathLike[str]) -> "Embedder":
        """From an estimator's parameter. A folder gets its absolute path."""
        folder = Path(name).expanduser()
        return cls(kind, str(folder.resolve() if folder.is_dir() else name))

    @cached_property
    def backbone(self) -> Backbone:
        """Loaded on first use, so that a fault in the data shows sooner."""
        stored, device = self.expected or {}, chosen_device(self.device, self.device_index)
        revision = stored.get("revision") if stored.get("name") == self.name else None
        backbone = BACKBONES[self.kind](self.name, device, revision)
        if stored:
            require_same(backbone.record, stored)
            levels = stored.get("levels", FULL)
            backbone.levels = levels and Levels(*levels)
        return backbone

    @property
    def settings(self) -> tuple[Any, ...]:
        return self.backbone.record["settings"], self.backbone.levels or FULL

    @property
    def own_cache(self) -> Cache:
        """The key includes what may vary between machines, since a miss costs only time."""
        backbone = self.backbone
        probe = backbone.probe[:PROBE_VALUES].mul(1000).round().add(0)  # the sum turns -0 into 0
        network = backbone.sha256, repr(backbone.model), probe
        return self.cache.at("embeddings", images.REVISION, *network, *self.settings)

    def progress(self, total: int) -> tqdm:
        return progress_bar("Embedding", total, self.backbone.unit)

    def embed_all(self, samples: Sequence[Any]) -> np.ndarray:
        """(n, length). Jobs that start together wait for the first, and then read the cache."""
        keys = [*map(self.key_of, samples)]
        if not self.digests:
            self.digests.append(digest(*self.settings))
        self.digests.append(digest(b"".join(keys)))
        with ExitStack() as stack:
            if folder := self.cache.folder:
                lock = folder / f"{self.own_cache.at(self.digests[-1]).key}.lock"
                with suppress(OSError):  # the cache itself warns of a folder that it cannot write
                    stack.enter_context(locked(lock, "another job that embeds the same data"))
            bar = stack.enter_context(self.progress(len(samples)))
            return spooled(self.blocks(samples, bar, keys), len(samples))

    def blocks(
        self, samples: Sequence[Any], bar: tqdm, keys: Iterable[bytes] | None = None
    ) -> Iterator[np.ndarray]:
        """The embeddings of consecutive samples."""
        if self.kind == "folder" and self.expected:
            self.backbone.levels = images.levels_for_model(self.expected, samples)
        start, cache = 0, self.own_cache
        for block in cut(keys or map(self.key_of, samples), self.backbone.block_size):
            embed = partial(self.embed, samples[start : start + len(block)])
            rows = cache.at(block).fetch(embed)["embeddings"].numpy()
            start += len(block)
            bar.update(len(block))
            yield rows

    def embed(self, samples: Sequence[Any]) -> Entry:
        rows = self.backbone.embed(samples)
        if not rows.isfinite().all():
            raise InputError(f"the backbone {self.name} gives embeddings that are not finite")
        return {"embeddings": rows}

    def key_of(self, sample: Any) -> bytes:
        return hashlib.sha256(BACKBONES[self.kind].content_of(sample)).digest()[:16]


def cut(keys: Iterable[bytes], size: int) -> Iterator[list[bytes]]:
    """Content-defined chunking into blocks of about `size`: a new sample changes few blocks."""
    block = []
    for key in keys:
        block.append(key)
        is_mark = int.from_bytes(key[:4], "big") % (3 * size // 4) == 0
        if len(block) >= 4 * size or (is_mark and len(block) >= size // 4):
            yield block
            block = []
    if block:
        yield block
