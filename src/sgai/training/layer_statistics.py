"""What each weighted layer does on a sample of rows: its scales, its idle units and its rank."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.overrides import TorchFunctionMode

from sgai.core.networks import as_logits
from sgai.core.quantity import quantity_head
from sgai.geometry.receptive_fields import Weighted
from sgai.methods.layerwise.tracing import ACTIVATIONS

# Beyond these inputs, the slope is below a tenth of its greatest.
SATURATED_BEYOND = {"sigmoid": 2 * math.atanh(0.9**0.5), "tanh": math.atanh(0.9**0.5)}
MAX_RANK_ROWS = 4096


def layer_statistics(
    network: nn.Module, start: Mapping[str, Tensor], rows: Tensor, labels: Tensor
) -> dict[str, float]:
    """By "statistic/layer". `start` is the first `state_dict`, and `network` an eval-mode copy."""
    layers = {name: m for name, m in network.named_modules() if isinstance(m, Weighted)}
    watcher = Watcher({layer: name for name, layer in layers.items()})
    hooks = [layer.register_forward_hook(watcher.saw_layer) for layer in layers.values()]
    try:
        with torch.enable_grad(), torch.autocast(rows.device.type, enabled=False):
            with watcher:
                logits = as_logits(network.requires_grad_()(rows.clone()))
            if head := quantity_head(network):
                ((logits[:, 0] - labels.to(logits)) / head.scale).square().mean().backward()
            else:
                cross_entropy(logits, labels.to(logits.device)).backward()
    finally:
        for hook in hooks:
            hook.remove()
    found = watcher.found
    for name, layer in layers.items():
        if isinstance(layer.weight, nn.Parameter) and layer.weight.grad is not None:
            first = start[f"{name}.weight"].to(layer.weight)
            found[f"gradient_scale/{name}"] = root_mean_square(layer.weight.grad)
            moved = root_mean_square(layer.weight.detach() - first)
            found[f"distance_moved/{name}"] = moved / (root_mean_square(first) or 1)
    return found


class Watcher(TorchFunctionMode):
    """Credits an activation function to the weighted layer before it, be it a module or not."""

    def __init__(self, names: Mapping[nn.Module, str]) -> None:
        super().__init__()
        self.names = names
        self.found: dict[str, float] = {}
        self.last: tuple[nn.Module, torch.Size] | None = None
        self.is_measuring = False

    def saw_layer(self, layer: nn.Module, inputs: Any, output: Tensor) -> None:
        self.is_measuring = True
        self.found[f"preactivation_scale/{self.names[layer]}"] = root_mean_square(output)
        self.describe(layer, output)  # it stands unless an activation function follows
        self.last, self.is_measuring = (layer, output.shape), False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kind = ACTIVATIONS.get(getattr(func, "__name__", "").rstrip("_"))
        if (
            self.is_measuring
            or not (kind and self.last and args)
            or args[0].ndim != len(self.last[1])
        ):
            return func(*args, **(kwargs or {}))
        (layer, _), self.last = self.last, None
        inputs, name = by_unit(layer, args[0]), self.names[layer]
        if kind in SATURATED_BEYOND:
            self.found[f"saturated/{name}"] = float(
                (inputs.abs() > SATURATED_BEYOND[kind]).float().mean()
            )
        else:
            self.found[f"dead/{name}"] = float((inputs <= 0).all(0).float().mean())
        self.describe(layer, output := func(*args, **(kwargs or {})))
        return output

    def describe(self, layer: nn.Module, output: Tensor) -> None:
        self.found[f"activation_scale/{self.names[layer]}"] = root_mean_square(output)
        self.found[f"effective_rank/{self.names[layer]}"] = effective_rank(by_unit(layer, output))


def by_unit(layer: nn.Module, values: Tensor) -> Tensor:
    """(rows × positions, units)."""
    values = values.detach() if isinstance(layer, nn.Linear) else values.detach().movedim(1, -1)
    return values.reshape(-1, values.shape[-1])


def root_mean_square(values: Tensor) -> float:
    return float(values.detach().square().mean().sqrt())


def effective_rank(values: Tensor) -> float:
    """Roy and Vetterli's: the exponential of the entropy of the centred rows' singular values."""
    order = torch.randperm(len(values), generator=torch.Generator().manual_seed(0))
    rows = values[order[:MAX_RANK_ROWS].to(values.device)].cpu().double().nan_to_num(0, 0, 0)
    singular = torch.linalg.svdvals(rows - rows.mean(0))
    return (
        float(torch.special.entr(singular / singular.sum()).sum().exp()) if singular.any() else 0.0
    )
