"""A timm model without its classifier, after its own resizing, cropping and normalisation."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from sgai.data.backbones.backbone import Backbone
from sgai.data.files import images
from sgai.data.files.bit_depth import FULL

BATCH_SIZES = {"cpu": 16, "cuda": 64, "mps": 32}
SETTINGS = ("input_size", "interpolation", "mean", "std", "crop_pct", "crop_mode")
MAX_ASPECT_RATIO = 32


class PhotographBackbone(Backbone):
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
        size = BATCH_SIZES[self.device.type]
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
        return {name: self.config[name] for name in SETTINGS} | {"pooling": pooling}

    @property
    def record(self) -> dict[str, Any]:
        return super().record | {"levels": self.levels and list(self.levels)}

    @staticmethod
    def content_of(sample: Path) -> bytes:
        return images.content_of(sample)
