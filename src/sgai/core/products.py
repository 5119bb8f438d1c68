"""AᵀA in full precision, on which the covariance solver and ridge spend their time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

# In multiply-adds. oneDNN compiles a kernel for each shape, which a smaller product does not repay.
MIN_ONEDNN_WORK = 2**22


def suits_onednn(left: Tensor, right: Tensor) -> bool:
    """torch's own product goes to MKL, which on AMD's processors has half of oneDNN's speed."""
    is_plain = left.is_cpu and left.dtype == torch.float32 and left.is_contiguous()
    is_on = torch.backends.mkldnn.enabled and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return is_plain and bool(is_on) and left.numel() * len(right) >= MIN_ONEDNN_WORK


def row_products(left: Tensor, right: Tensor) -> Tensor:
    """left @ right.T, without gradients."""
    if suits_onednn(left, right):
        # torch.compile's operator: the public way, `to_mkldnn`, copies all three matrices. With a
        # strided `right` it is hundreds of times slower.
        product = torch.ops.mkldnn._linear_pointwise
        return product(left.detach(), right.detach().contiguous(), None, "none", [], "")
    return left @ right.T


def add_lower_gram(total: Tensor, rows: Tensor, sign: int = 1) -> None:
    """Adds rowsᵀ rows to the lower triangle of `total`, and leaves the upper one undefined.

    torch has no symmetric product. Going band by band saves nearly half of the full one.
    """
    columns = rows.T
    band = min(max(len(columns) // 128 * 16, 128), 512)
    for start in range(0, len(columns), band):
        end = start + band
        total[start:end, :end].add_(row_products(columns[start:end], columns[:end]), alpha=sign)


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
