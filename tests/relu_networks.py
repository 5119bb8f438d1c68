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


def outputs(net, points):
    return net(torch.tensor(np.asarray(points, float))).detach().numpy()
