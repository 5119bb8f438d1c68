"""AᵀA in full precision, on which the covariance solver and ridge spend their time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations_with_replacement
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

# In multiply-adds. A smaller product gains less than the copies into oneDNN's tensors cost.
MIN_ONEDNN_WORK = 2**25
ONEDNN_BLOCK = 256


def suits_onednn(left: Tensor, right: Tensor) -> bool:
    """torch's own product goes to MKL, which on AMD's processors has half of oneDNN's speed."""
    is_plain = left.is_cpu and left.dtype == torch.float32 and left.is_contiguous()
    is_on = torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)
    return is_plain and is_on and left.numel() * len(right) >= MIN_ONEDNN_WORK


def row_products(left: Tensor, right: Tensor) -> Tensor:
    """left @ right.T, without gradients."""
    if suits_onednn(left, right):
        return linear(left.detach().to_mkldnn(), right.detach().to_mkldnn()).to_dense()
    return left @ right.T


def add_lower_gram(total: Tensor, rows: Tensor, sign: int = 1) -> None:
    """Adds rowsᵀ rows to the lower triangle of `total`, and leaves the upper one undefined.

    torch has no symmetric product. Going band by band saves nearly half of the full one.
    """
    size = rows.shape[1]
    if suits_onednn(rows.T, rows.T):
        parts = rows.T.chunk(math.ceil(size / ONEDNN_BLOCK))
        blocks, side = [part.to_mkldnn() for part in parts], len(parts[0])
        for j, i in combinations_with_replacement(range(len(blocks)), 2):
            block = total[i * side : (i + 1) * side, j * side : (j + 1) * side]
            block.add_(linear(blocks[i], blocks[j]).to_dense(), alpha=sign)
        return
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
    with exact_products(device), torch.autocast(device.type, enabled=False), torch.no_grad():
        yield


@contextmanager
def exact_products(device: torch.device) -> Iterator[None]:
    """Switches off TF32 and bfloat16 in float32 products, and then restores each setting."""
    backends: Any = torch.backends
    products: tuple[Any, ...] = backends.cuda.matmul, backends.mkldnn.matmul
    if device.type != "cuda" and all(
        level.fp32_precision in ("none", "ieee") for level in products
    ):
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
        if device.type == "cuda":
            # cuDNN's own switches are on by default. That state cannot be set again, but in it they
            # follow their parent.
            backends.cudnn.fp32_precision, products = "ieee", (*products, backends.cudnn)
            for level in (backends.cudnn.conv, backends.cudnn.rnn):
                if level.fp32_precision != "ieee":
                    own[level], level.fp32_precision = level.fp32_precision, "ieee"
                    products += (level,)
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        for level in products:
            level.fp32_precision = own[level]


def dot(a: Tensor, b: Tensor) -> Tensor:
    """(L, 1, 1), from two tensors of shape (L, K, ·)."""
    return (a * b).sum((1, 2), keepdim=True)
