"""Classes with too few rows for the paper's equations borrow what they lack from the largest."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from sgai._utils.cache import digest
from sgai._utils.errors import InputError
from sgai.core.source import RowSource, are_identical, group_by_class
from sgai.core.splitter import sample
from sgai.geometry.solvers import Solved, solve
from sgai.geometry.spectrum import Cut, Spectrum

MIN_ROWS_PER_DIRECTION = 2
BLUR, BLUR_ROWS = 0.5, 256  # in standard deviations within a class, which these many rows give


class PointClasses:
    """The classes of one row, or of identical rows. They have no directions of their own.

    They take those of the largest class that has a spread, or else those of all the points.
    """

    def __init__(
        self, source: RowSource, members: Sequence[Tensor], classes: Sequence[Any]
    ) -> None:
        for name, rows in zip(classes, members, strict=True):
            if len(rows) == 0:
                raise InputError(f"class {name!r} needs training rows; it has none")
        self.source = source
        self.first_rows = {int(rows[0]) for rows in members if are_identical(source, rows)}
        spread = [rows for rows in members if not self.is_point(rows)]
        self.donor_class = max(spread, key=len) if spread else torch.tensor(sorted(self.first_rows))
        if not spread and are_identical(source, self.donor_class):
            raise InputError("the data has no directions: all its rows are identical")

    def is_point(self, rows: Tensor) -> bool:
        return int(rows[0]) in self.first_rows

    def solve(self, groups: Sequence[Tensor], cut: Cut, solver: str) -> Solved:
        """Like `solve`, for classes or their components, some of which may be points."""
        own = [i for i, rows in enumerate(groups) if not self.is_point(rows)]
        for j, spectrum in solve(self.source, [groups[i] for i in own], cut, solver):
            yield own[j], spectrum
        if points := [i for i, rows in enumerate(groups) if self.is_point(rows)]:
            ((_, shape),) = solve(self.source, [self.donor_class], cut, solver)
            for i in points:
                (mean,) = self.source.take(groups[i][:1]).cpu()
                yield i, replace(shape, mean=mean, n_rows=len(groups[i]))

    def blurred(self, spectrum: Spectrum, rows: Tensor) -> Spectrum:
        """Adds noise to the mean of a point or of two rows: a saved model would give them back."""
        if len(rows) > 2 and not self.is_point(rows):
            return spectrum
        stored = replace(self.source, transforms=()).take(rows[:2]).cpu().float()
        seed = int(digest(stored.sum(0))[:15], 16)  # repeatable, but only from the rows
        noise = torch.randn(len(spectrum.mean), generator=torch.Generator().manual_seed(seed))
        return replace(spectrum, mean=spectrum.mean + BLUR * self.deviations * noise)

    @cached_property
    def deviations(self) -> Tensor:
        """(d,) within the donor class. If all classes are points: half the gap to a neighbour."""
        rows = self.source.take(sample(self.donor_class, BLUR_ROWS, 0)).cpu()
        deviations = rows.std(0)
        if self.is_point(self.donor_class):
            gaps = torch.cdist(rows - rows[0], rows - rows[0]).fill_diagonal_(torch.inf).amin(1)
            deviations *= gaps.median() / 2 / deviations.norm().clamp_min(1e-30)
        return deviations


def subspace_spectra(spectra: Sequence[Spectrum], owners: Sequence[int]) -> list[Spectrum] | None:
    """The spectra, with no undersampled class's last scale above the largest one's; or None.

    Such a class has few rows for the directions that the largest keeps, and at most half as many.
    Its last scale holds the variance of all the directions that it missed, and equation 9, which
    divides by that scale, would find every row near to it.
    """
    sizes = torch.tensor(owners).bincount(torch.tensor([s.n_rows for s in spectra]).double())
    largest = max(spectra, key=lambda spectrum: spectrum.n_rows)
    limit = min(MIN_ROWS_PER_DIRECTION * largest.rank, largest.n_rows / 2)
    if sizes.min() > limit:
        return None

    def capped(spectrum: Spectrum) -> Spectrum:
        last = spectrum.scales[-1:].minimum(largest.scales[-1:])
        return replace(spectrum, known_scales=torch.cat([spectrum.scales[:-1], last]))

    return [capped(s) if sizes[k] <= limit else s for s, k in zip(spectra, owners, strict=True)]


def require_spread(source: RowSource, labels: Tensor, classes: Sequence[Any]) -> None:
    """Refuses a class that is a single point, for which equations 6 to 8 have no value."""
    for name, rows in zip(classes, group_by_class(labels, len(classes)), strict=True):
        if len(rows) < 2:
            raise InputError(f"class {name!r} needs 2 or more training rows; it has {len(rows)}")
        if are_identical(source, rows):
            raise InputError(f"class {name!r} has no directions: all its rows are identical")
