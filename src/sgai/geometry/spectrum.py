"""One class's mean, principal directions and scales (equations 6-8 and 11)."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sgai.core.products import row_sum, scale_by_roots

# A scale below this share of the first is rounding error, and would give a gate enormous weights.
MIN_SCALE_RATIO = 1e-5
# The solvers' cumulative shares of the variance differ by less than this.
ENERGY_ROUNDING = 2e-6


@dataclass(frozen=True)
class Spectrum:
    """The kept part of a class's SVD, on the CPU. d counts features and m kept directions."""

    mean: Tensor  # (d,) μ
    directions: Tensor  # (m, d) v_i as rows
    known_scales: Tensor  # σ_i in descending order, with those beyond the cut that the solver found
    total_variance: float  # Σ σ_i² over all directions
    n_rows: int

    @property
    def rank(self) -> int:
        return len(self.directions)

    @property
    def scales(self) -> Tensor:
        """(m,) σ_i of the kept directions."""
        return self.known_scales[: self.rank]

    @property
    def cumulative_energy(self) -> Tensor:
        """The share of the variance in the first 1, 2, ... directions."""
        return self.known_scales.double().square().cumsum(0) / self.total_variance

    def to(self, dtype: torch.dtype) -> "Spectrum":
        mean, directions, scales = self.mean, self.directions, self.known_scales
        return replace(
            self,
            mean=mean.to(dtype),
            directions=directions.to(dtype),
            known_scales=scales.to(dtype),
        )

    def whiten(self, rows: Tensor) -> Tensor:
        """Equation 11: (n, d) rows to (n, m) coordinates z, of unit variance within the class."""
        return (rows - self.mean.to(rows)) @ self.directions.to(rows).T / self.scales.to(rows)


@dataclass(frozen=True)
class Cut:
    """How many directions to keep: `rank` if it is given, else by equation 8."""

    tau: float
    rank: int | None = None

    @property
    def threshold(self) -> float:
        """Just under τ, so that rounding does not decide when a share equals τ exactly."""
        return self.tau - 1e-5 * (1 - self.tau)

    def wanted(self, spectrum: Spectrum) -> int:
        if self.rank is not None:
            return min(self.rank, spectrum.n_rows - 1, len(spectrum.mean))
        return int((spectrum.cumulative_energy < self.threshold).sum()) + 1

    def is_determined_by(self, spectrum: Spectrum) -> bool:
        """Whether a partial spectrum is enough to give the rank that the SVD would."""
        too_close = (spectrum.cumulative_energy - self.threshold).abs() < ENERGY_ROUNDING
        is_clear = self.rank is not None or not too_close.any()
        return is_clear and self.wanted(spectrum) <= spectrum.rank

    def apply(self, spectrum: Spectrum) -> Spectrum:
        real = int((spectrum.scales > MIN_SCALE_RATIO * spectrum.scales[0]).sum())
        kept = spectrum.directions[: min(self.wanted(spectrum), real)]
        # A copy, because a view would keep the solver's whole d×d matrix alive.
        return replace(spectrum, directions=kept.clone(memory_format=torch.contiguous_format))


def from_eigenpairs(
    mean: Tensor, energies: Tensor, directions: Tensor, total_energy: float, n_rows: int
) -> Spectrum:
    """From descending eigenvalues s² of XᵀX. Small ones are inaccurate, and are left out."""
    energies, limits = energies.cpu(), torch.finfo(mean.dtype)
    floor = (5000 * limits.eps * energies[:1]).clamp_min(limits.tiny / limits.eps)
    count = count_leading(energies > floor)
    scales = (energies[:count] / (n_rows - 1)).sqrt()  # equation 7
    signed = fix_signs(directions[:count].cpu())
    return Spectrum(mean.cpu(), signed, scales, total_energy / (n_rows - 1), n_rows)


def count_leading(flags: Tensor) -> int:
    """How many are true before the first false one."""
    return int(flags.cumprod(0).sum())


def centre(rows: Tensor, weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Centres the rows in place. Returns them and their mean.

    With `weights` of mean 1, the mean is weighted and each row is scaled by its weight's root.
    """
    mean = row_sum(rows, weights) / len(rows)
    # Far from the origin the first mean is rounded, and its error would look like a direction.
    remainder = row_sum(rows.sub_(mean), weights) / len(rows)
    return scale_by_roots(rows.sub_(remainder), weights), mean + remainder


def fix_signs(directions: Tensor) -> Tensor:
    """Makes each row's largest entry positive, so that devices and solvers agree.

    Among entries within 1% of the largest, the first counts, so that rounding cannot break a tie.
    """
    sizes = directions.abs()
    deciding = sizes.clamp_(max=0.99 * sizes.amax(1, keepdim=True)).argmax(1, keepdim=True)
    return directions * directions.gather(1, deciding).sign()
