"""A sentence-transformers model, with its own tokenizer, prompt and pooling."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sgai._utils.cache import digest
from sgai.data.backbones.backbone import Backbone

BATCH_SIZES = {"cpu": 32, "cuda": 128, "mps": 64}
PROBE = "Where is my café's card? It hasn't arrived since 3 MAY, and I'd like a refund."
# Capitals, accents, other scripts and odd spaces, which tokenizers treat in different ways.
TOKEN_PROBE = f"{PROBE} THE Straße  ÉTÉ ﬁn\t東京 Привет 12.50€ 🙂"
NETWORK_SETTINGS = ("hidden_act", "layer_norm_eps", "num_attention_heads")


class TextBackbone(Backbone):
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
        size = BATCH_SIZES[self.device.type]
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
        """Of its vocabulary, and of how it splits each word: a whole text might be truncated."""
        vocabulary = sorted(self.model.tokenizer.get_vocab().items())
        tokens = [
            self.model.preprocess([word])["input_ids"].tolist() for word in TOKEN_PROBE.split(" ")
        ]
        return digest(vocabulary, tokens)[:16]

    @staticmethod
    def content_of(sample: str) -> bytes:
        return sample.encode()
