"""Rival gates: each lies midway between a row and a near row of another class."""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from sgai.core.networks import Layer
from sgai.methods.tabular.columns import FAR
from sgai.methods.tabular.steps import MIN_GAP

NEIGHBOURS = 10
SHARPNESS = (1.5, 6.0)  # the range of the pre-activation at the two rows
UNIFORM_SHARE = 0.2  # of the mean error, added to each row's chance of being drawn
MIN_SQUARED_DISTANCE = 1e-6

MAX_BINS, MAX_TOTAL_BINS = 4, 1024
MAX_CLASSES = 3  # those with the largest residuals stand for all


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
    weights = errors + UNIFORM_SHARE * errors.mean()
    own = torch.multinomial(weights, count, replacement=True, generator=generator)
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


def quantiles(rows: Tensor) -> Tensor:
    """Each of the (n, d) values as its rank in its column, from 0 to 1. Ties share their mean."""
    columns = rows.T.contiguous()
    ordered = columns.sort(1).values
    first, after = (torch.searchsorted(ordered, columns, right=side) for side in (False, True))
    return ((first + after) / (2 * len(rows))).T


def interacting_pairs(rows: Tensor, residuals: Tensor, count: int) -> Tensor:
    """Pairs of columns that matter together, beyond what each does alone.

    As in FAST (Lou et al., 2013), each pair cuts the rows into a grid. It interacts if the cells'
    sums of an additive model's residuals are larger than chance would make them.

    At most (count, 2) columns, the strongest pair first. `residuals` are (K, n).
    """
    d = rows.shape[1]
    n_bins = min(max(MAX_TOTAL_BINS // d, 2), MAX_BINS)
    bins = one_hot((quantiles(rows) * n_bins).long(), n_bins).flatten(1).float()  # (n, d · bins)
    n_classes = min(len(residuals) - 1, MAX_CLASSES)  # the residuals of all classes sum to 0
    residuals = residuals[residuals.norm(dim=1).topk(n_classes).indices]

    def by_cell(values: Tensor) -> Tensor:
        return ((bins.T * values) @ bins).view(d, n_bins, d, n_bins)

    variances = by_cell(residuals.square().sum(0))
    squares = torch.stack([by_cell(values).square_() for values in residuals]).sum(0)
    statistics = (squares / (variances + variances.mean() / 10 + 1e-12)).sum((1, 3))
    cells = (variances > 0).sum((1, 3)).clamp_min(1)
    # Wilson and Hilferty: the cube root of a χ² over its degrees of freedom is nearly normal.
    scores = (((statistics / cells) ** (1 / 3) - 1) * (4.5 * cells).sqrt()).triu(1).flatten()
    best = scores.topk(min(count, len(scores)))
    found = best.indices[best.values > math.sqrt(2 * math.log(d * (d - 1) / 2 + 1))]
    return torch.stack([found // d, found % d], 1)
