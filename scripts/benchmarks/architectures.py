"""`sgai.initialize` beside PyTorch's own start, on Fashion-MNIST and networks of many kinds.

python scripts/benchmarks/architectures.py [--only NAME ...]
"""

import argparse
from copy import deepcopy

import torch
import torchvision
from short_runs import Data, accuracy, splits, train
from torch import Tensor, nn

import sgai
from sgai.methods.layerwise.architectures import Residual

RATES = (1e-3, 4e-3)


def mlp(widths: list[int], activation: type[nn.Module]) -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten()]
    for n_inputs, width in zip([784, *widths], widths, strict=False):
        layers += [nn.Linear(n_inputs, width), activation()]
    return nn.Sequential(*layers, nn.Linear(widths[-1], 10))


def lenet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )


def block(
    channels: int, width: int, stride: int = 1, kernel: int = 3, groups: int = 1
) -> nn.Module:
    convolution = nn.Conv2d(channels, width, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU())


def averaged(width: int, *blocks: nn.Module) -> nn.Module:
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))


def residual_mlp() -> nn.Module:
    blocks = [
        Residual(nn.LayerNorm(96), nn.Linear(96, 192), nn.GELU(), nn.Linear(192, 96))
        for _ in range(2)
    ]
    return nn.Sequential(
        nn.Flatten(), nn.Linear(784, 96), *blocks, nn.LayerNorm(96), nn.Linear(96, 10)
    )


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.places = nn.Conv2d(1, 64, 7, 7), nn.Parameter(0.02 * torch.randn(16, 64))
        layer = nn.TransformerEncoderLayer(64, 4, 128, 0, batch_first=True)
        self.encoder, self.head = nn.TransformerEncoder(layer, 2), nn.Linear(64, 10)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(self.embed(images).flatten(2).mT + self.places).mean(1))


def resnet18() -> nn.Module:
    model = torchvision.models.resnet18(num_classes=10)
    model.conv1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False)
    return model


NETWORKS = {
    "narrow": lambda: mlp([16, 16], nn.ReLU),
    "deep": lambda: mlp([64] * 8, nn.ReLU),
    "tanh": lambda: mlp([128, 64], nn.Tanh),
    "sigmoid": lambda: mlp([128, 64], nn.Sigmoid),
    "residual": residual_mlp,
    "lenet": lenet,
    "pooled": lambda: averaged(64, block(1, 16, 2), block(16, 32, 2), block(32, 64)),
    "separable": lambda: averaged(
        64,
        block(1, 16, 2),
        block(16, 16, 2, groups=16),
        block(16, 32, kernel=1),
        block(32, 32, groups=32),
        block(32, 64, kernel=1),
    ),
    "transformer": Transformer,
    "resnet18": resnet18,
}
FEWER_ROWS = {"resnet18": 10_000}


def after_one_epoch(start: nn.Module, data: dict[str, Data]) -> float:
    """At the rate that is better on validation rows."""
    models = [deepcopy(start) for _ in RATES]
    for model, rate in zip(models, RATES, strict=True):
        train(model, data["train"], rate, epochs=1, seed=0, bf16=False)
    return accuracy(max(models, key=lambda model: accuracy(model, data["val"])), data["test"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    print("| Network | Start | 1 epoch | 1 epoch from PyTorch's own |\n|---|---|---|---|")
    for name in parser.parse_args().only:
        data = splits("fashion_mnist", FEWER_ROWS.get(name, 55_000))
        torch.manual_seed(0)
        own = NETWORKS[name]().to(memory_format=torch.channels_last)
        sgai.initialize(ours := deepcopy(own), data["train"], seed=0)
        scores = accuracy(ours, data["test"]), *(after_one_epoch(m, data) for m in (ours, own))
        print("|", " | ".join([name, *(f"{score:.1f}" for score in scores)]), "|", flush=True)


if __name__ == "__main__":
    main()
