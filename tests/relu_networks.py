"""Small ReLU networks for the tropical tests."""

from itertools import pairwise

import numpy as np
import torch
from torch import nn


def network(*layers):
    """From (weight, bias) pairs, in float64, with ReLU between them."""
    modules = []
    for weight, bias in layers:
        weight, bias = (torch.tensor(np.array(part, float)) for part in (weight, bias))
        linear = nn.Linear(*weight.shape[::-1], dtype=torch.float64)
        linear.load_state_dict({"weight": weight, "bias": bias})
        modules += [linear, nn.ReLU()]
    return nn.Sequential(*modules[:-1])


def generic(widths, seed=0):
    random = np.random.default_rng(seed)
    return network(
        *(
            (random.normal(0, (2 / m) ** 0.5, (n, m)), random.normal(0, 0.3, n))
            for m, n in pairwise(widths)
        )
    )


def degenerate(widths, seed):
    """Weights of −1, 0 and 1 give equal, parallel and concurrent lines, and dead units."""
    random = np.random.default_rng(seed)
    return network(
        *((random.integers(-1, 2, (n, m)), random.integers(-1, 2, n)) for m, n in pairwise(widths))
    )


def with_slope(net, slope):
    """The same Linear layers, with LeakyReLU between them."""
    return nn.Sequential(*(nn.LeakyReLU(slope) if isinstance(m, nn.ReLU) else m for m in net))


def batch_norm(width, seed=0, affine=True):
    """In eval mode, with statistics far from 0 and 1, and weights of both signs."""
    random = np.random.default_rng(seed)
    norm = nn.BatchNorm1d(width, eps=0.1, affine=affine, dtype=torch.float64)
    norm.running_mean = torch.tensor(random.normal(0, 0.3, width))
    norm.running_var = torch.tensor(random.uniform(0.2, 3, width))
    if affine:
        norm.weight.data = torch.tensor(random.uniform(0.5, 2, width) * (-1) ** np.arange(width))
        norm.bias.data = torch.tensor(random.normal(0, 0.3, width))
    return norm.eval()


def outputs(net, points):
    return net(torch.tensor(np.asarray(points, float))).detach().numpy()
