"""`solver=svd`: one batched SVD over the stacked classes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from sgai._utils.memory import require
from sgai.geometry.source import RowSource
from sgai.geometry.spectrum import Spectrum, centre, fix_signs

# The SVD's factors and workspace take several times the stack itself.
MAX_STACK_BYTES = 256 * 2**20
# A class joins a stack only if at most this share of its slot would be padding.
MAX_PADDING = 0.5


def svd_spectra(source: RowSource, group: Sequence[Tensor]) -> list[Spectrum]:
    """The uncut spectrum of each set of row numbers in `group`."""
    height, n_features = max(map(len, group)), source.n_features
    n_numbers = 4 * len(group) * height * n_features + 5 * min(height, n_features) ** 2
    work = f"the SVD of {height:,} rows of {n_features:,} features"
    require(n_numbers * source.features.element_size(), source.device, work, "use fewer of either")

    # Zero rows added after centring change neither directions nor singular values.
    stack = source.features.new_zeros(len(group), height, n_features, device=source.device)
    means = []
    for slot, members in zip(stack, group, strict=True):
        slot[: len(members)], mean = centre(source.take(members))
        means.append(mean.cpu())

    spectra = []
    for members, mean, values, directions in zip(group, means, *batched_svd(stack), strict=True):
        count = min(len(members) - 1, n_features)  # centring costs one dimension
        scales = values[:count] / math.sqrt(len(members) - 1)  # equation 7
        variance = float(scales.double().square().sum())
        spectra.append(
            Spectrum(mean, fix_signs(directions[:count]), scales, variance, len(members))
        )
    return spectra


def stack_groups(sizes: Sequence[int], row_bytes: int) -> list[list[int]]:
    """Classes to decompose together, with the largest first in each group."""
    groups: list[list[int]] = []
    for k in sorted(range(len(sizes)), key=lambda k: -sizes[k]):
        if groups:
            height = sizes[groups[-1][0]]
            fits = (len(groups[-1]) + 1) * height * row_bytes <= MAX_STACK_BYTES
            if fits and sizes[k] >= (1 - MAX_PADDING) * height:
                groups[-1].append(k)
                continue
        groups.append([k])
    return groups


def batched_svd(stack: Tensor) -> tuple[Tensor, Tensor]:
    """Equation 6: singular values and right singular vectors (as rows), on the CPU."""
    if stack.device.type == "mps":  # it has no SVD of its own
        stack = stack.cpu()
    try:
        _, singular_values, directions = torch.linalg.svd(stack, full_matrices=False)
    except torch.linalg.LinAlgError:
        # float32 can fail to converge on rank-deficient classes.
        _, singular_values, directions = torch.linalg.svd(stack.cpu().double(), full_matrices=False)
    return singular_values.to("cpu", stack.dtype), directions.to("cpu", stack.dtype)
