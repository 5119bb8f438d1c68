"""A linear term that tells similar classes apart, fitted to the subspaces and to no rows.

d_k describes each class by itself. Softmax regression sees all classes at once, and a few points
with each class's mean and variances serve it about as well as the rows would.
"""

import torch

from sgai._utils.layers import Layer
from sgai.models.embedding.subspaces import Subspaces
from sgai.readouts.design import Dense
from sgai.readouts.softmax import CrossEntropy, fit_softmax

MAX_CLASSES = 256  # the cost is quadratic in them
MAX_AXES = 16
LOSS_PER_ROW, MAX_ROWS = 30, 100  # a class's loss against ½‖W‖², for points of unit length


def fit_contrasts(subspaces: Subspaces, seed: int) -> Layer:
    """From whitened rows to logits. Its points are μ ± √r σ_i v_i for r axes of each class."""
    means, axes, counts = subspaces.means, subspaces.axes[:, :MAX_AXES], subspaces.counts
    n_classes, n_axes, _ = axes.shape
    ranks = (counts - 1).clamp(1, n_axes)
    labels, numbers = (torch.arange(n_axes) < ranks[:, None]).nonzero().T
    steps = axes[labels, numbers] * ranks[labels, None].sqrt()
    points, labels = torch.cat([means[labels] + steps, means[labels] - steps]), labels.repeat(2)
    length = points.square().sum(1).mean().sqrt().clamp_min(1e-6)
    design = Dense(torch.cat([points.T / length, torch.ones(1, len(points))]))
    loss = CrossEntropy(labels, 0.5 / ranks[labels], n_classes)
    penalty = 1 / (LOSS_PER_ROW * counts.median().clamp_max(MAX_ROWS))
    start, generator = torch.zeros(n_classes, len(design.values)), torch.Generator()
    (weights,) = fit_softmax(
        design,
        loss,
        torch.ones(len(design.values)),
        penalty[None],
        start,
        generator.manual_seed(seed),
    )
    return Layer(weights[:, :-1] / length, weights[:, -1].clone())
