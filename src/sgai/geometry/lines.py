"""Lines through the origin of whitened space that lie close to each class's rows."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from sgai.geometry.spectrum import fix_signs

ROUNDS = 10


def class_lines(rows: Tensor, labels: Tensor, count: int, *, clustered: bool) -> Tensor:
    """(count, k) unit vectors, of which each class has an equal share.

    With fewer lines than classes, several classes share one.
    """
    classes, labels = labels.unique(return_inverse=True)
    n_groups = min(len(classes), count)
    find = cluster_lines if clustered else singular_lines
    return torch.cat(
        [
            find(rows[labels % n_groups == group], len(range(group, count, n_groups)))
            for group in range(n_groups)
        ]
    )


def singular_lines(rows: Tensor, count: int) -> Tensor:
    """The leading right singular vectors. Where there are too few, clusters give the rest."""
    _, values, vectors = torch.svd_lowrank(rows, q=min(count + 8, *rows.shape), niter=3)
    lines = fix_signs(vectors.T[values > 1e-3 * values[0]][:count])
    return (
        lines
        if len(lines) == count
        else torch.cat([lines, cluster_lines(rows, count - len(lines))])
    )


def cluster_lines(rows: Tensor, count: int) -> Tensor:
    """Spherical k-means in which a row joins the line of largest |cosine|."""
    lengths = rows.norm(dim=1).cpu()
    # Long rows make better seeds. The noise parts lines that start from the same row.
    seeds = (lengths + 1e-12).multinomial(count, replacement=count > len(rows))
    noise = torch.randn(count, rows.shape[1]).to(rows)
    lines = normalize(normalize(rows[seeds]) + 0.3 * normalize(noise))
    for _ in range(ROUNDS if len(rows) > count else 0):
        products = rows @ lines.T
        nearest = products.abs().argmax(1, keepdim=True)
        members = torch.zeros_like(products).scatter_(1, nearest, products.gather(1, nearest))
        lines = normalize(members.T @ rows + lines)  # a line with no rows stays
    return lines
