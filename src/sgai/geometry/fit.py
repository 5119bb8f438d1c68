"""The geometry of a labelled data set: one spectrum for each component of each class."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from sgai._utils.devices import geometry_device
from sgai._utils.global_state import standard_settings
from sgai._utils.progress import progress_bar
from sgai.core.options import (
    SPECTRUM_OPTIONS,
    GeometryOptions,
    SpectrumOptions,
    checked_options,
    documented,
)
from sgai.core.products import full_precision
from sgai.core.source import RowSource, as_features, group_by_class
from sgai.core.target import Target
from sgai.geometry.components import CLUSTERING_RANK, split_class
from sgai.geometry.patches import patch_spectra
from sgai.geometry.small_classes import PointClasses, require_spread, subspace_spectra
from sgai.geometry.spectrum import Cut, Spectrum
from sgai.geometry.width import Unpaired, offset_spectra, share_gates

# With fewer numbers than this, the work ends before a progress bar could be read.
LONG_WORK = 5_000_000


@dataclass(frozen=True)
class Geometry:
    """The class spectra of a data set.

    Attributes
    ----------
    classes : list of length n_classes
        The distinct labels, sorted.
    spectra : list of Spectrum
        One for each component, class by class; with one component, one for each class. Each has a
        `mean` (n_features,), `directions` (rank, n_features) and `scales` (rank,), on the CPU.
    ranks : list of int, of length n_classes
        The number of directions of each class, summed over its components.
    """

    classes: list[Any]
    spectra: list[Spectrum]
    owners: list[int]  # each spectrum's class, as an index
    offsets: list[Spectrum] = field(default_factory=list)
    patches: list[Spectrum] = field(default_factory=list)
    unpaired: Unpaired | None = None  # the last gate of an odd width
    # What equation 9 takes for `spectra`, if a class has too few rows for its own to serve.
    subspaces: list[Spectrum] | None = None

    def components_of(self, k: int) -> list[Spectrum]:
        return [s for s, owner in zip(self.spectra, self.owners, strict=True) if owner == k]

    @property
    def ranks(self) -> list[int]:
        return [sum(s.rank for s in self.components_of(k)) for k in range(len(self.classes))]

    @property
    def n_gates(self) -> int:
        return count_gates(self.spectra + self.offsets + self.patches) + bool(self.unpaired)

    def __repr__(self) -> str:
        return f"Geometry(classes={self.classes}, ranks={self.ranks})"


def count_gates(spectra: Sequence[Spectrum]) -> int:
    return 2 * sum(spectrum.rank for spectrum in spectra)


@standard_settings()
@documented(SPECTRUM_OPTIONS)
def fit_geometry(
    X: Any, y: Any, tau: float = SpectrumOptions.tau, solver: str = SpectrumOptions.solver
) -> Geometry:
    """Decomposes each class into a mean, directions and scales (equations 6 to 8).

    The result is exact, so the rows of a class of two follow from it.

    Parameters
    ----------
    X : array or tensor of shape (n_rows, n_features)
        It is decomposed on its own device, or for MPS on the CPU, and never standardised. Further
        axes are flattened.
    y : array or tensor of shape (n_rows,)
        Labels of any sortable type.
    {options}

    Returns
    -------
    Geometry
        With `classes`, their `ranks`, and `spectra`: for each class a `mean` (n_features,),
        `directions` (rank, n_features) and `scales` (rank,).

    Examples
    --------
    >>> fit_geometry([[0, 0], [2, 0], [5, 5], [5, 7], [7, 6]], ["a", "a", "b", "b", "b"])
    Geometry(classes=['a', 'b'], ranks=[1, 2])
    """
    keys, features = checked_options(locals(), SPECTRUM_OPTIONS), as_features(X)
    target = Target.of(y, len(features))
    source = RowSource(features, geometry_device(features.device))
    require_spread(source, target.strata, target.classes)
    options = GeometryOptions(keys["tau"], None, keys["solver"])
    return decompose_classes(source, target, options, is_exact=True)


def decompose_classes(
    source: RowSource, target: Target, options: GeometryOptions, *, is_exact: bool = False
) -> Geometry:
    """If the data cannot give `options.n_gates`, it gets the nearest.

    Unless `is_exact`, the mean of a class of one or two rows is blurred.
    """
    is_long = len(source) * source.n_features > LONG_WORK and source.ranks.rank == 0

    def decompose(groups: list[Tensor], rank: int | None, task: str = "Geometry") -> list[Spectrum]:
        found, cut = {}, Cut(options.tau, rank)
        with progress_bar(task, len(groups), "spectrum", show=is_long) as bar:
            for i, spectrum in points.solve(groups, cut, options.solver):
                found[i] = spectrum if is_exact else points.blurred(spectrum, groups[i])
                bar.update()
        return [found[i] for i in range(len(groups))]

    with full_precision(source.device):
        members = list(group_by_class(target.strata, len(target.classes)))
        points = PointClasses(source, members, target.classes)
        by_class = [[rows] for rows in members]
        if options.components > 1:
            coarse = decompose(members, CLUSTERING_RANK, "Clustering")
            own = {
                k: split_class(source, members[k], coarse[k], options.components, options.seed)
                for k in source.ranks.own_tasks([len(rows) for rows in members])
            }
            split = ChainMap(*source.ranks.gather(own))
            by_class = [split[k] for k in range(len(members))]
        components = [rows for clusters in by_class for rows in clusters]
        owners = [k for k, clusters in enumerate(by_class) for _ in clusters]

        patches = []
        if options.patches:
            with progress_bar("Patches", options.patches, "patch", show=is_long) as bar:
                for per_class in patch_spectra(source, members, options.patches, options.seed):
                    patches += per_class
                    bar.update()

        if options.n_gates is None:
            spectra, unpaired = decompose(components, options.rank), None
            offsets = offset_spectra(spectra, owners) if options.with_offsets else []
        else:
            spectra, offsets, unpaired = share_gates(
                options.n_gates - count_gates(patches),
                lambda chosen, rank: decompose([components[i] for i in chosen], rank),
                owners,
                options.rank or source.n_features,
                options.with_offsets,
            )
    subspaces = subspace_spectra(spectra, owners)
    geometry = Geometry(
        list(target.classes), spectra, owners, offsets, patches, unpaired, subspaces
    )
    return source.ranks.from_first(lambda: geometry)  # each rank found its own offsets and patches
