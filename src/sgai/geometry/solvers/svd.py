"""`solver=svd`: one batched SVD over the stacked classes.

It works in float64. LAPACK bounds each singular value's error by a multiple of eps times the
largest, and in float32 OpenBLAS was seen to miss a small scale by 0.2%.
"""

import math
from collections.abc import Sequence
from contextlib import suppress

import scipy.linalg
import torch
from torch import Tensor

from sgai._utils.devices import CPU
from sgai._utils.memory import require
from sgai.core.products import row_sum, scale_by_roots
from sgai.core.source import RowSource, in_chunks
from sgai.geometry.spectrum import Spectrum, centre, fix_signs

# The SVD's factors and workspace take several times the stack itself.
MAX_STACK_BYTES = 128 * 2**20
# A class joins a stack only if at most this share of its slot would be padding.
MAX_PADDING = 0.5
# CUDA's default is Jacobi's method, which is slow for large matrices and may stop early. Of the
# other two, gesvda is approximate, and this solver is the one that the rest fall back on.
CUDA_DRIVER = "gesvd"


def svd_spectra(source: RowSource, group: Sequence[Tensor]) -> list[Spectrum]:
    """The uncut spectrum of each set of row numbers in `group`."""
    n_rows, n_features = max(map(len, group)), source.n_features
    is_streamed = not can_hold(n_rows, n_features, 8)  # such a class is alone in its group
    height = 2 * n_features if is_streamed else n_rows
    n_numbers = 4 * len(group) * height * n_features + 5 * min(height, n_features) ** 2
    work = f"the SVD of {n_rows:,} rows of {n_features:,} features"
    require(8 * n_numbers, source.device, work, "use fewer of either")
    stack, means = triangular_factor(source, *group) if is_streamed else stacked(source, group)

    spectra = []
    for members, mean, values, directions in zip(group, means, *batched_svd(stack), strict=True):
        count = min(len(members) - 1, n_features)  # centring costs one dimension
        scales = values[:count] / math.sqrt(len(members) - 1)  # equation 7
        variance = float(scales.double().square().sum())
        spectrum = Spectrum(mean, fix_signs(directions[:count]), scales, variance, len(members))
        spectra.append(spectrum.to(source.dtype))
    return spectra


def can_hold(n_rows: int, n_features: int, itemsize: int) -> bool:
    """Whether a class may be read whole: it is small, or no larger than a d×d decomposition."""
    return n_rows * n_features * itemsize <= max(MAX_STACK_BYTES, 32 * n_features**2)


def stacked(source: RowSource, group: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Zero rows added after centring change neither directions nor singular values."""
    shape = len(group), max(map(len, group)), source.n_features
    stack, means = torch.zeros(shape, dtype=torch.float64, device=source.device), []
    for slot, members in zip(stack, group, strict=True):
        slot[: len(members)], mean = centre(
            source.take(members).double(), source.weights_of(members)
        )
        means.append(mean.cpu())
    return stack, means


def triangular_factor(source: RowSource, members: Tensor) -> tuple[Tensor, list[Tensor]]:
    """R of X = QR, as a stack of one. It has X's spectrum, and takes in a chunk at a time."""
    chunks = in_chunks(members, source.chunk_rows)
    sums = [row_sum(source.take(chunk).double(), source.weights_of(chunk)) for chunk in chunks]
    mean = torch.stack(sums).sum(0).cpu() / len(members)
    factor = mean.new_empty(0, len(mean))
    for chunk in chunks:
        rows = scale_by_roots(source.take(chunk).cpu().double() - mean, source.weights_of(chunk))
        factor = torch.linalg.qr(torch.cat([factor, rows]), mode="r").R
    return factor[None], [mean]


def stack_groups(sizes: Sequence[int], n_features: int) -> list[list[int]]:
    """Classes to decompose together, with the largest first in each group."""
    groups: list[list[int]] = []
    for k in sorted(range(len(sizes)), key=lambda k: -sizes[k]):
        if groups:
            height = sizes[groups[-1][0]]
            fits = (len(groups[-1]) + 1) * height * n_features * 8 <= MAX_STACK_BYTES
            if fits and sizes[k] >= (1 - MAX_PADDING) * height:
                groups[-1].append(k)
                continue
        groups.append([k])
    return groups


def batched_svd(stack: Tensor) -> tuple[Tensor, Tensor]:
    """Equation 6: singular values and right singular vectors (as rows), on the CPU."""
    for device in dict.fromkeys([stack.device, CPU]):
        with suppress(RuntimeError):  # a routine may also fail by returning NaN
            matrices = stack.to(device)
            driver = CUDA_DRIVER if matrices.is_cuda else None
            _, values, directions = torch.linalg.svd(matrices, full_matrices=False, driver=driver)
            if values.isfinite().all() and directions.isfinite().all():
                return values.cpu(), directions.cpu()
    # Another LAPACK, and its QR iteration in place of divide and conquer.
    results = [
        scipy.linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")[1:]
        for matrix in stack.cpu().numpy()
    ]
    values, directions = (
        torch.stack([*map(torch.tensor, part)]) for part in zip(*results, strict=True)
    )
    return values, directions
