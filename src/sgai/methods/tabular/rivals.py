"""Rival gates: each lies midway between a row and a near row whose target differs."""

import math

import torch
from torch import Tensor

from sgai.core.networks import Layer
from sgai.core.target import Target
from sgai.methods.tabular.columns import FAR

NEIGHBOURS = 10
SHARPNESS = (1.0, 6.0)  # the range of the pre-activation at the two rows
UNIFORM_SHARE = 0.2  # of the mean error, added to each row's chance of being drawn
MIN_SQUARED_DISTANCE = 1e-6
POOL_ROWS = (4, 256)  # among which a quantity's rival is drawn, so that gates have several scales


def rival_gates(
    rows: Tensor,
    target: Target,
    errors: Tensor,
    root: Tensor,
    counts: tuple[int, int],
    generator: torch.Generator,
) -> Layer:
    """`counts` gates on all columns, and gates on only two or three.

    The (n, d) rows are drawn by their (n,) `errors`. Distances are those between `rows @ root`.
    """
    n_dense, n_sparse = counts
    rows = rows.clamp(-FAR, FAR)  # an outlier would set every distance
    weights = errors + UNIFORM_SHARE * errors.mean()
    own = torch.multinomial(weights, n_dense + n_sparse, replacement=True, generator=generator)
    draw = steep_rivals if target.task == "regression" else near_rivals
    rival = draw(rows @ root, own, target.values, generator)
    dense, sparse = (rows[own] - rows[rival]).split(list(counts))
    normals = torch.cat([dense @ root @ root.T, on_few_columns(sparse, root, generator)])
    return midway(rows[own], rows[rival], normals, generator)


def midway(own: Tensor, rivals: Tensor, normals: Tensor, generator: torch.Generator) -> Layer:
    sharpness = torch.empty(len(own)).uniform_(*map(math.log, SHARPNESS), generator=generator).exp()
    distances = ((own - rivals) * normals).sum(1).clamp_min(MIN_SQUARED_DISTANCE)
    weight = normals * (2 * sharpness / distances)[:, None]
    return Layer(weight, -(weight * (own + rivals)).sum(1) / 2)


def near_rivals(points: Tensor, own: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
    """For each of the rows `own`, one of its nearest rows of another class."""
    # ‖x − y‖² less ‖x‖², which does not change the order
    distances = torch.addmm(points.square().sum(1), points[own], points.T, alpha=-2)
    distances.masked_fill_(labels[own, None] == labels, math.inf)
    n_nearest = min(NEIGHBOURS, len(labels) - int(labels.bincount().max()))
    nearest = distances.topk(n_nearest, largest=False).indices
    return nearest[torch.arange(len(own)), torch.randint(n_nearest, own.shape, generator=generator)]


def steep_rivals(points: Tensor, own: Tensor, values: Tensor, generator: torch.Generator) -> Tensor:
    """For each of the rows `own`, a row from a random pool, by the target's squared slope to it."""
    pool = torch.randperm(len(points), generator=generator)[: POOL_ROWS[1]]
    distances = torch.cdist(points[own], points[pool]).square_()
    sizes = torch.empty(len(own), 1).uniform_(*map(math.log, POOL_ROWS), generator=generator).exp()
    is_offered = (torch.arange(len(pool)) < sizes) & (distances > MIN_SQUARED_DISTANCE)
    slopes = (values[own, -1:] - values[pool, -1]).square().add_(1e-9) / distances
    return pool[torch.multinomial(slopes.where(is_offered, 1e-20), 1, generator=generator)[:, 0]]


def on_few_columns(differences: Tensor, root: Tensor, generator: torch.Generator) -> Tensor:
    """Normals that keep three columns and two in turn, drawn where the rivals differ most."""
    normals = differences * root.square().sum(1)
    count = min(3, normals.shape[1])
    columns = torch.multinomial(normals.square() + 1e-20, count, generator=generator)
    is_kept = torch.zeros_like(normals).scatter_(1, columns[:, :2], 1)
    is_kept[::2].scatter_(1, columns[::2], 1)
    return normals * is_kept
