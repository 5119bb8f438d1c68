"""A sentence-transformers model, with its own tokenizer, prompt and pooling."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sgai.data.backbones.backbone import Backbone

BATCH_SIZES = {"cpu": 32, "cuda": 128, "mps": 64}
PROBE = "Where is my café's card? It hasn't arrived since 3 MAY, and I'd like a refund."


class TextBackbone(Backbone):
    library, unit, block_size = "sentence-transformers", "text", 1024
    model: Any

    def load(self) -> nn.Module:
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging

        logging.disable_progress_bar()  # it would draw one into every log, for a loaded model too
        # In float32, whatever the file holds: half precision would make a row depend on its batch.
        return SentenceTransformer(self.name, device="cpu", trust_remote_code=False).float()

    def embed(self, samples: Sequence[str]) -> Tensor:
        size = BATCH_SIZES[self.device.type]
        rows = self.model.encode(list(samples), batch_size=size, show_progress_bar=False)
        return torch.from_numpy(rows).float()

    def embed_probe(self) -> Tensor:
        return self.embed([PROBE])[0]

    def preprocessing(self) -> object:
        model = self.model
        tokens = model.preprocess([PROBE])["input_ids"].tolist()
        return repr(model), model.max_seq_length, model.prompts, model.default_prompt_name, tokens

    @staticmethod
    def content_of(sample: str) -> bytes:
        return sample.encode()
