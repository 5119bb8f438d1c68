"""The optimiser, and the learning-rate schedule for a fitted readout."""

import math
from collections.abc import Mapping
from typing import Any

from lightning.pytorch import LightningModule
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

OPTIMIZERS = {"adam": Adam, "adamw": AdamW, "sgd": SGD}
WARM_UP_STEPS = 200


def make_optimizer(module: LightningModule, settings: Mapping[str, Any]) -> Optimizer:
    options = dict(settings)
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    # The fused kernels make one pass over the weights, but Lightning cannot clip for them under
    # mixed precision.
    clips_mixed = module.trainer.gradient_clip_val and "mixed" in module.trainer.precision
    fused = module.device.type in ("cpu", "cuda") and not clips_mixed
    return OPTIMIZERS[options.pop("name")](trained, fused=fused, **options)


def with_warm_up_and_decay(module: LightningModule, optimizer: Optimizer, peak: float = 1) -> Any:
    """What `configure_optimizers` returns."""
    schedule = warm_up_and_decay(optimizer, module.trainer.estimated_stepping_batches, peak)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def warm_up_and_decay(optimizer: Optimizer, total_steps: float, peak: float = 1) -> LambdaLR:
    """Warm-up protects the fitted start from Adam's first steps, and decay removes its noise."""
    if total_steps <= 0:  # Lightning gives -1 for a run with no known end
        total_steps = math.inf
    warm_up = min(WARM_UP_STEPS, total_steps / 4)

    def factor(step: int) -> float:
        decay = (1 + math.cos(math.pi * step / total_steps)) / 2
        return peak * min((step + 1) / warm_up, 1) * decay

    return LambdaLR(optimizer, factor)
