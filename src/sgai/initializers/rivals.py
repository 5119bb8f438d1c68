"""Rival gates: each lies midway between a row and a near row of another class."""

import math

import torch
from torch import Tensor

from sgai._utils.layers import Layer
from sgai.geometry.columns import FAR
from sgai.geometry.interactions import quantiles
from sgai.initializers.steps import MIN_GAP

NEIGHBOURS = 10
SHARPNESS = (1.5, 6.0)  # the range of the pre-activation at the two rows
UNIFORM_SHARE = 0.2  # of the mean error, added to each row's chance of being drawn
MIN_SQUARED_DISTANCE = 1e-6


def rival_gates(
    rows: Tensor,
    labels: Tensor,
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
    own, rival = draw_rivals(rows @ root, labels, errors, n_dense + n_sparse, generator)
    dense, sparse = (rows[own] - rows[rival]).split(list(counts))
    normals = torch.cat([dense @ root @ root.T, on_few_columns(sparse, root, generator)])
    return midway(rows[own], rows[rival], normals, generator)


def pair_gates(
    rows: Tensor,
    labels: Tensor,
    errors: Tensor,
    pair: Tensor,
    count: int,
    generator: torch.Generator,
) -> Layer:
    """Gates on one `pair` of columns, between rows that are near in those columns' quantiles."""
    points = quantiles(rows[:, pair])
    own, rival = draw_rivals(points, labels, errors, count, generator)
    differences = (rows[own] - rows[rival])[:, pair]
    # The normal among quantiles, times the quantiles' slope between the two rows.
    slopes = (points[own] - points[rival]).square() / differences.abs().clamp_min(MIN_GAP)
    normals = torch.zeros(count, rows.shape[1]).index_copy_(1, pair, slopes * differences.sign())
    return midway(rows[own], rows[rival], normals, generator)


def midway(own: Tensor, rivals: Tensor, normals: Tensor, generator: torch.Generator) -> Layer:
    sharpness = torch.empty(len(own)).uniform_(*map(math.log, SHARPNESS), generator=generator).exp()
    distances = ((own - rivals) * normals).sum(1).clamp_min(MIN_SQUARED_DISTANCE)
    weight = normals * (2 * sharpness / distances)[:, None]
    return Layer(weight, -(weight * (own + rivals)).sum(1) / 2)


def draw_rivals(
    points: Tensor, labels: Tensor, errors: Tensor, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    chances = errors + UNIFORM_SHARE * errors.mean()
    own = torch.multinomial(chances, count, replacement=True, generator=generator)
    # ‖x − y‖² less ‖x‖², which does not change the order
    distances = torch.addmm(points.square().sum(1), points[own], points.T, alpha=-2)
    distances.masked_fill_(labels[own, None] == labels, math.inf)
    n_nearest = min(NEIGHBOURS, len(labels) - int(labels.bincount().max()))
    nearest = distances.topk(n_nearest, largest=False).indices
    return own, nearest[
        torch.arange(count), torch.randint(n_nearest, (count,), generator=generator)
    ]


def on_few_columns(differences: Tensor, root: Tensor, generator: torch.Generator) -> Tensor:
    """Normals that keep three columns and two in turn, drawn where the rivals differ most."""
    normals = differences * root.square().sum(1)
    count = min(3, normals.shape[1])
    columns = torch.multinomial(normals.square() + 1e-20, count, generator=generator)
    is_kept = torch.zeros_like(normals).scatter_(1, columns[:, :2], 1)
    is_kept[::2].scatter_(1, columns[::2], 1)
    return normals * is_kept
