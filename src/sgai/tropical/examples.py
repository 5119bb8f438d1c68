"""Small ReLU networks for the command: trained on built-in data, or random ones of growing size."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from sklearn.datasets import make_circles, make_moons
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from sgai.tropical.bounds import region_bound
from sgai.tropical.layers import Layer, network_of
from sgai.tropical.plane_regions import linear_regions

STEPS, BATCH_SIZE, BIAS_STD = 2000, 128, 0.3


class Example(NamedTuple):
    features: Tensor
    labels: Tensor
    test_features: Tensor
    test_labels: Tensor


def planar_example(name: str, seed: int) -> Example:
    """Two moons or two circles, scaled to lie within [−1, 1]²."""
    if name == "moons":
        points, labels = make_moons(800, noise=0.1, random_state=seed)
    else:
        points, labels = make_circles(800, noise=0.08, factor=0.5, random_state=seed)
    points -= points.mean(0)
    x, y = torch.tensor(0.85 * points / np.abs(points).max(0)).float(), torch.tensor(labels)
    return Example(x[:500], y[:500], x[500:], y[500:])


def random_network(widths: Sequence[int], seed: int) -> nn.Sequential:
    """He-initialised weights, and random biases: with zero biases all lines meet at the origin."""
    random = np.random.default_rng(seed)
    layers = [
        Layer(random.normal(0, (2 / m) ** 0.5, (n, m)), random.normal(0, BIAS_STD, n), 0.0)
        for m, n in pairwise(widths)
    ]
    return network_of([*layers[:-1], layers[-1]._replace(threshold=-np.inf)])


def trained_network(
    example: Example, hidden: Sequence[int], seed: int
) -> tuple[nn.Sequential, float]:
    """The network and its test accuracy. Two classes share one output, positive for the second."""
    n_inputs, n_classes = example.features.shape[1], int(example.labels.max()) + 1
    network = random_network([n_inputs, *hidden, 1 if n_classes == 2 else n_classes], seed).float()
    optimizer = torch.optim.Adam(network.parameters(), 0.01 if n_inputs == 2 else 0.003)
    generator = torch.Generator().manual_seed(seed)
    for _ in range(STEPS):
        batch = torch.randint(len(example.labels), (BATCH_SIZE,), generator=generator)
        logits, labels = network(example.features[batch]), example.labels[batch]
        optimizer.zero_grad()
        if n_classes == 2:
            binary_cross_entropy_with_logits(logits[:, 0], labels.float()).backward()
        else:
            cross_entropy(logits, labels).backward()
        optimizer.step()
    logits = network(example.test_features)
    predicted = logits[:, 0] > 0 if n_classes == 2 else logits.argmax(1)
    return network, float((predicted == example.test_labels).double().mean())


N_NETWORKS = 5
SERIES = {
    "hidden layers of 16 units": {depth: [16] * depth for depth in (1, 2, 3, 4, 6, 8)},
    "units in each of 2 hidden layers": {width: [width] * 2 for width in (4, 8, 16, 32, 64, 128)},
}


class Count(NamedTuple):
    size: int
    mean: float
    least: int
    most: int
    bound: int


def region_growth(seed: int) -> dict[str, list[Count]]:
    def count(size: int, widths: list[int]) -> Count:
        found = [len(linear_regions(random_network(widths, seed + i))) for i in range(N_NETWORKS)]
        return Count(size, float(np.mean(found)), min(found), max(found), region_bound(widths))

    return {
        name: [count(size, [2, *hidden, 1]) for size, hidden in series.items()]
        for name, series in SERIES.items()
    }
