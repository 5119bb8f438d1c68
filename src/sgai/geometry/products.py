"""AᵀA, on which the covariance solver and the ridge readout spend their time."""

from collections.abc import Iterator
from contextlib import contextmanager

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
        block = rows[:, start:end].T @ rows[:, :end]
        total[start:end, :end].add_(block.to(total.device), alpha=sign)


def float64_device(device: torch.device) -> torch.device:
    return torch.device("cpu") if device.type == "mps" else device


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """A caller's autocast or TF32 would lose the small eigenvalues of AᵀA."""
    backends = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]
    previous = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        with torch.autocast(device.type, enabled=False), torch.no_grad():
            yield
    finally:
        for backend, precision in zip(backends, previous, strict=True):
            backend.fp32_precision = precision
