"""A timm model without its classifier, after its own resizing, cropping and normalisation."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from sgai._utils.errors import unreadable
from sgai.data.backbones.backbone import Backbone
from sgai.data.files import images

BATCH_SIZES = {"cpu": 16, "cuda": 64, "mps": 32}


class PhotographBackbone(Backbone):
    library, unit, block_size = "timm", "image", 128

    def load(self) -> nn.Module:
        import timm

        place = "local-dir:" if Path(self.name).is_absolute() else "hf-hub:" * ("/" in self.name)
        name = self.name if self.name.startswith(place) else place + self.name
        model = timm.create_model(name, pretrained=True)
        model.reset_classifier(0)
        self.settings = timm.data.resolve_model_data_config(model)
        self.transform = timm.data.create_transform(**self.settings)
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
        return self.prepared(images.read_photograph(path, max(self.settings["input_size"])))

    def prepared(self, image: Image.Image) -> Tensor:
        return self.transform(image.convert("L" if self.settings["input_size"][0] == 1 else "RGB"))

    @torch.no_grad()
    def run(self, pixels: list[Tensor]) -> Tensor:
        batch = torch.stack(pixels).contiguous(memory_format=torch.channels_last)
        return self.model(batch.to(self.device)).flatten(1).cpu().float()

    def preprocessing(self) -> object:
        return images.REVISION, self.settings, repr(self.model)

    @staticmethod
    def content_of(sample: Path) -> bytes:
        with unreadable(sample, "image"):
            return sample.read_bytes()
