"""The optimiser, and the learning-rate schedules."""

import math
from collections.abc import Mapping
from typing import Any

from lightning.pytorch import LightningModule
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR

from sgai._utils.errors import InputError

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


def with_schedule(
    optimizer: Optimizer, name: str, total_steps: float, peak: float, warm_up_share: float
) -> Any:
    """What `configure_optimizers` returns. The rate rises to `peak` times the optimiser's own."""
    if total_steps <= 0:  # Lightning gives -1 for a run with no known end
        total_steps = math.inf
    schedule: LRScheduler
    if name == "one_cycle":
        if math.isinf(total_steps):
            raise InputError("scheduler=one_cycle needs a run of known length")
        rates = [peak * group["lr"] for group in optimizer.param_groups]
        schedule = OneCycleLR(optimizer, rates, int(total_steps), cycle_momentum=False)
    elif name == "auto":
        schedule = warm_up_and_decay(optimizer, total_steps, peak, warm_up_share)
    else:
        length = total_steps if name == "cosine" else math.inf
        schedule = LambdaLR(optimizer, lambda step: peak * cosine(step, length))
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def warm_up_and_decay(
    optimizer: Optimizer, total_steps: float, peak: float = 1, share: float = 0.25
) -> LambdaLR:
    """Warm-up protects the start from Adam's first steps, and decay removes its noise."""
    warm_up = min(WARM_UP_STEPS, share * total_steps)
    return LambdaLR(
        optimizer, lambda step: peak * min((step + 1) / warm_up, 1) * cosine(step, total_steps)
    )


def cosine(step: int, total_steps: float) -> float:
    return (1 + math.cos(math.pi * step / total_steps)) / 2
