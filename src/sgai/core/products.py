"""AᵀA in full precision, on which the covariance solver and ridge spend their time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


def add_lower_gram(total: Tensor, rows: Tensor, sign: int = 1) -> None:
    """Adds rowsᵀ rows to the lower triangle of `total`, and leaves the upper one undefined.

    torch has no symmetric product. Going band by band saves nearly half of the full one.
    """
    size = rows.shape[1]
    band = min(max(size // 128 * 16, 128), 512)
    for start in range(0, size, band):
        end = start + band
        total[start:end, :end].add_(rows[:, start:end].T @ rows[:, :end], alpha=sign)


def row_sum(rows: Tensor, weights: Tensor | None) -> Tensor:
    return rows.sum(0) if weights is None else weights.to(rows) @ rows


def scale_by_roots(rows: Tensor, weights: Tensor | None) -> Tensor:
    """In place. The result's AᵀA is then the weighted sum over the rows."""
    return rows if weights is None else rows.mul_(weights.sqrt().to(rows)[:, None])


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """A caller's autocast or TF32 would lose the small eigenvalues of AᵀA."""
    with exact_products(), torch.autocast(device.type, enabled=False), torch.no_grad():
        yield


@contextmanager
def exact_products() -> Iterator[None]:
    """Switches off TF32 and bfloat16 in float32 products, and then restores each setting."""
    backends: Any = torch.backends
    products = backends.cuda.matmul, backends.mkldnn.matmul
    if all(level.fp32_precision in ("none", "ieee") for level in products):
        yield
        return
    # A level that is not set reads as the one above it, so those are cleared before it is read.
    parents, own = (backends, backends.cudnn, backends.mkldnn), {}
    for level in (*parents, *products):
        own[level], level.fp32_precision = level.fp32_precision, "none"
    # The older setting must agree with the newer ones, or torch raises when it reads either.
    older = torch.get_float32_matmul_precision()
    try:
        for level in reversed(parents):
            level.fp32_precision = own[level]
        torch.set_float32_matmul_precision("highest")
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        for level in products:
            level.fp32_precision = own[level]


def dot(a: Tensor, b: Tensor) -> Tensor:
    """(L, 1, 1), from two tensors of shape (L, K, ·)."""
    return (a * b).sum((1, 2), keepdim=True)
