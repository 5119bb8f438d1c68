"""The methods of the accuracy benchmark. Each fits on rows, and returns a function to labels."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import torch
from omegaconf import OmegaConf
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterGrid
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from swimnetworks import Dense
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear

from sgai import SlabClassifier
from sgai._utils.matrices import zero_linear
from sgai.core.source import RowSource
from sgai.core.target import Target
from sgai.data.dataset import Rows
from sgai.linear.ridge import fit_ridge
from sgai.training.optimizers import warm_up_and_decay

Predict = Callable[[Tensor], Any]

N_CLASSES = 10
PRESET = OmegaConf.create(files("sgai.conf").joinpath("experiment/no_gradient.yaml").read_text())
REFITS = PRESET.refits  # the random layers get them too


def ours(rows: Rows, seed: int, width: int, refits: int = REFITS) -> Predict:
    """experiment=no_gradient at width 4,000, and the same proportions at other widths."""
    model = SlabClassifier(
        components=PRESET.components * width // 4000,
        rank=PRESET.rank,
        patches=PRESET.patches * width // 4000,
        refits=refits,
        standardize=False,
        random_state=seed,
    ).fit(rows.features.numpy(), rows.labels.numpy())
    return lambda features: model.network_(features).argmax(1)


def swim(rows: Rows, seed: int, width: int, activation: str, gain: float) -> Predict:
    """Bolager et al.'s sampled layer, from their own package."""
    dense = Dense(
        layer_width=width, parameter_sampler=activation, is_classifier=True, random_seed=seed
    ).fit(rows.features.numpy(), rows.labels.numpy())
    weight, bias = (gain * torch.from_numpy(a).float() for a in (dense.weights.T, dense.biases[0]))
    return with_ridge(rows, seed, RandomLayer(weight, bias, activation))


def elm(rows: Rows, seed: int, width: int, activation: str, gain: float, shift: float) -> Predict:
    """Normal weights on centred rows. A unit's input has spread `gain`, its bias `gain * shift`."""
    generator = torch.Generator().manual_seed(seed)
    spread = rows.features[:: len(rows) // 2000].var(0).sum().sqrt()
    weight = gain / spread * torch.randn(width, rows.features.shape[1], generator=generator)
    bias = gain * shift * torch.randn(width, generator=generator) - weight @ rows.features.mean(0)
    return with_ridge(rows, seed, RandomLayer(weight, bias, activation))


class RandomLayer:
    def __init__(self, weight: Tensor, bias: Tensor, activation: str) -> None:
        self.weight, self.bias = weight, bias
        self.activation = getattr(torch, f"{activation}_")

    def __call__(self, features: Tensor) -> Tensor:
        return self.activation(linear(features, self.weight, self.bias))


def with_ridge(rows: Rows, seed: int, hidden: RandomLayer) -> Predict:
    source = RowSource(rows.features, rows.features.device).through(hidden)
    output = fit_ridge(
        source, Target.numbered(rows.labels, N_CLASSES), REFITS, seed, first_exponent=-4
    )
    return lambda features: linear(hidden(features).double(), *output).argmax(1)


def qda(rows: Rows, seed: int, directions: int, shrinkage: float) -> Predict:
    """On leading principal components, where QDA is both faster and more accurate."""
    model = make_pipeline(
        PCA(directions, svd_solver="covariance_eigh"),
        QuadraticDiscriminantAnalysis(reg_param=shrinkage),
    ).fit(rows.features.numpy(), rows.labels.numpy())
    return lambda features: model.predict(features.numpy())


def scikit_mlp(rows: Rows, seed: int, width: int, epochs: int, lr: float) -> Predict:
    """ReLU units on centred pixels. Small batches would spend its time on Adam in NumPy."""
    network = MLPClassifier(
        [width], batch_size=512, learning_rate_init=lr, max_iter=epochs, random_state=seed
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = make_pipeline(StandardScaler(with_std=False), network)
        model.fit(rows.features.numpy(), rows.labels.numpy())
    return lambda features: model.predict(features.numpy())


def xavier(rows: Rows, seed: int, width: int, epochs: int, lr: float, gain: float) -> Predict:
    """Our own architecture in a bare loop, with fused Adam, warm-up and cosine decay.

    The pixels are centred, and multiplied by `gain`.
    """
    generator = torch.Generator().manual_seed(seed)
    mean, batch_size = rows.features.mean(0), 256
    network = nn.Sequential(
        zero_linear(len(mean), width), nn.Sigmoid(), zero_linear(width, N_CLASSES)
    )
    for layer in network[::2]:
        nn.init.xavier_uniform_(layer.weight, generator=generator)
    optimizer = torch.optim.Adam(network.parameters(), lr, fused=True)
    schedule = warm_up_and_decay(optimizer, epochs * math.ceil(len(rows) / batch_size))

    def logits(features: Tensor) -> Tensor:
        # Sigmoids all lie near ½, and Adam bears far larger steps with that taken off.
        return network[2](network[:2](gain * (features - mean)) - 0.5)

    with torch.enable_grad():
        for _ in range(epochs):
            for batch in torch.randperm(len(rows), generator=generator).split(batch_size):
                features = rows.features.index_select(0, batch)
                optimizer.zero_grad()
                cross_entropy(logits(features), rows.labels[batch]).backward()
                optimizer.step()
                schedule.step()
    return lambda features: logits(features).argmax(1)


@dataclass(frozen=True)
class Contender:
    """`sizes` are all reported. For each, validation rows choose among the `ladders`' rungs."""

    fit: Callable[..., Predict]
    sizes: list[dict[str, int]]
    ladders: dict[str, list[Any]] = field(default_factory=dict)
    more_sizes: dict[str, list[dict[str, int]]] = field(default_factory=dict)  # by data set
    fully_tuned: int = 1  # this many sizes climb every ladder, and later ones only the first

    def sizes_on(self, data: str) -> list[dict[str, int]]:
        return self.sizes + self.more_sizes.get(data, [])


def sizes(**values: list[int]) -> list[dict[str, int]]:
    return list(ParameterGrid(values))


RANDOM_LAYER = {"gain": [0.25, 0.5, 1, 2, 4, 8], "activation": ["relu", "tanh"]}

CONTENDERS = {
    "sgai": Contender(
        ours,
        [*sizes(width=[1000, 4000]), {"width": 4000, "refits": 0}],
        more_sizes={"mnist": sizes(width=[2000])},
    ),
    "SWIM": Contender(swim, sizes(width=[1000, 4000]), RANDOM_LAYER),
    "ELM": Contender(
        elm, sizes(width=[1000, 4000]), RANDOM_LAYER | {"shift": [0.1, 0.25, 0.5, 1, 2]}
    ),
    "QDA": Contender(
        qda,
        [{}],
        {"directions": [25, 50, 100, 200, 400], "shrinkage": [1e-4, 0.001, 0.01, 0.1, 0.3, 0.5]},
    ),
    "MLPClassifier": Contender(
        scikit_mlp, sizes(width=[1000], epochs=[10]), {"lr": [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]}
    ),
    "Xavier": Contender(
        xavier,
        sizes(width=[1000], epochs=[4, 15]),
        {
            "lr": [2e-4, 5e-4, 1e-3, 2e-3, 5e-3, 1e-2, 2e-2, 5e-2, 1e-1, 2e-1],
            "gain": [1, 2, 4, 8, 16],
        },
        more_sizes={
            "mnist": [*sizes(width=[4000], epochs=[4]), *sizes(width=[1000], epochs=[8])],
            "fashion_mnist": sizes(width=[4000], epochs=[4]),
        },
        fully_tuned=2,
    ),
}
