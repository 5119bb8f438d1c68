"""Each class's count, mean and leading scatter, and the pooled scatter, as running sums."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from sgai._utils.memory import rows_per_chunk
from sgai.core.source import RowSource, group_by_class
from sgai.geometry.spectrum import fix_signs
from sgai.geometry.whitening import Whitener

MAX_RANK = 32
STEP_ROWS = 256  # of one class. The cost of a step is cubic in them
ROUNDING = 2e-7  # of the scatter's trace
# Among more features than this, the scatter is kept as a root while that has under this share of
# their number as rows. A decomposition then costs the cube of the rows, not of the features.
MAX_SQUARE_FEATURES, MAX_ROOT_SHARE = 512, 0.8


class Moments(NamedTuple):
    """For K classes and d features. Only the factors are approximate."""

    counts: Tensor  # (K,)
    means: Tensor  # (K, d) float64
    factors: Tensor  # (K, R, d) the rows s_i v_i of equation 6, and zeros where a class has fewer
    # (d, d) float64: XᵀX, for the rows less their class's mean. Or an (m, d) float32 root of it
    scatter: Tensor
    # (K, d) each class's part of the scatter's diagonal that its factors do not hold
    tails: Tensor = torch.zeros(0)
    floor: Tensor = torch.zeros(())  # with a root R, the scatter is RᵀR + floor · I

    @classmethod
    def empty(cls, n_features: int) -> "Moments":
        means = torch.zeros(0, n_features).double()
        scatter = means.float() if n_features > MAX_SQUARE_FEATURES else means.T @ means
        factors = torch.zeros(0, min(MAX_RANK, n_features), n_features)
        return cls(torch.zeros(0, dtype=torch.long), means, factors, scatter, means.float())

    @property
    def has_root(self) -> bool:
        return len(self.scatter) < self.scatter.shape[1]

    @property
    def rank(self) -> int:
        """How many of the factors' rows are in use."""
        return max(min(int(self.counts.max()) - 1, self.factors.shape[1]), 0)

    @property
    def energies(self) -> Tensor:
        """(K, R) the squared length s_i² of each factor."""
        return self.factors.norm(dim=2).square()

    def eigenpairs(self, features: slice) -> Whitener:
        """Of the scatter of these features. With a root, they omit the floor and its directions."""
        if not self.has_root:
            return Whitener.of(self.scatter[features, features])
        return Whitener.of_root(self.scatter[:, features])

    def tail_root(self) -> Tensor:
        """Rows whose scatter is the part that no class's factors hold, the longest first.

        A `floor` is not part of it.
        """
        scatter, factors, basis = self.scatter, self.factors, None
        if self.has_root:  # the factors lie in its span
            values, basis = Whitener.of_root(scatter)
            scatter, factors = values.diag(), factors[:, : self.rank] @ basis.T
        values, vectors = torch.linalg.eigh(scatter - scatter_of(factors))
        # Rounding errors have the shape of the factors, and would keep a trace of a dropped one.
        values = values.where(values > ROUNDING * scatter.trace(), 0)
        root = (vectors * values.sqrt()).flip(1).T
        return root if basis is None else root[: int((values > 0).sum())].float() @ basis

    def with_scatter_of(self, factors: Tensor, tail_root: Tensor, floor: Tensor) -> "Moments":
        """With these factors, and the scatter that they, the tail and a floor add up to."""
        if self.has_root:
            root = torch.cat([factors[factors.any(2)], tail_root])
            return self._replace(factors=factors, scatter=root[:0], floor=floor).with_root(root)
        scatter = scatter_of(factors) + tail_root.T @ tail_root
        scatter.diagonal().add_(floor)
        return self._replace(factors=factors, scatter=scatter)

    def with_root(self, rows: Tensor) -> "Moments":
        """Adds the scatter of these rows. A (d, d) one is changed in place."""
        if not self.has_root:
            self.scatter.add_(rows.T @ rows)
            return self
        root = torch.cat([self.scatter, rows[rows.any(1)]])
        if len(root) < MAX_ROOT_SHARE * root.shape[1]:
            return self._replace(scatter=root)
        scatter = scatter_of(root[None])
        scatter.diagonal().add_(self.floor)
        return self._replace(scatter=scatter, floor=torch.zeros(()))

    def without_rows(self) -> "Moments":
        """A root holds the centred rows themselves. This one follows from the scatter alone."""
        if not self.has_root:
            return self
        values, directions = Whitener.of_root(self.scatter)
        return self._replace(scatter=fix_signs(directions) * values.sqrt().float()[:, None])

    def for_classes(self, sources: Tensor) -> "Moments":
        """Class k becomes what class sources[k] was, or is empty where that is −1.

        A class that is dropped takes its factors out of the scatter. The rest of the scatter is
        scaled down to the others' tails: its variances go, and some of its correlations stay.
        """
        counts, means, factors = (rearranged(tensor, sources) for tensor in self[:3])
        tails = rearranged(self.tails, sources)
        moments = Moments(counts, means, factors, self.scatter, tails, self.floor)
        if (sources >= 0).sum() == len(self.counts):
            return moments
        shares = tails.sum(0) / self.tails.sum(0).clamp_min(1e-30)
        root = self.tail_root() * shares.sqrt()
        return moments.with_scatter_of(factors, root, self.floor * shares.mean())

    def with_rows(self, source: RowSource, labels: Tensor) -> "Moments":
        """`source` gives float32 rows on the CPU, and `labels` index the classes."""
        moments = Moments(*(tensor.clone() for tensor in self))
        for classes, members in steps(labels, self.means.shape[1]):
            places = torch.nn.utils.rnn.pad_sequence(members, batch_first=True, padding_value=-1)
            is_row = places >= 0
            rows = self.factors.new_zeros(*places.shape, self.means.shape[1])
            rows[is_row] = source.take(places[is_row])
            moments = moments.with_root(moments.add(classes, rows, is_row))
        return moments

    def add(self, classes: Tensor, rows: Tensor, is_row: Tensor) -> Tensor:
        """In place, from (c, m, d) rows that are padded with zeros, by Chan's pairwise update.

        It returns the rows that the scatter is still to get.
        """
        old, new = self.counts[classes], is_row.sum(1)
        mean = rows.sum(1) / new[:, None]
        shift = mean - self.means[classes]
        between = (shift * (old * new / (old + new)).sqrt()[:, None]).float()
        centred = torch.cat([(rows - mean[:, None]) * is_row[..., None], between[:, None]], 1)
        stacked = torch.cat([self.factors[classes, : self.rank], centred], 1)
        factors = leading_factors(stacked, self.factors.shape[1])
        self.factors[classes, : factors.shape[1]] = factors
        if factors.shape[1] < min(stacked.shape[1:]):
            lost = stacked.square().sum(1) - factors.square().sum(1)
            self.tails[classes] += lost.clamp_min(0)
        self.means[classes] += shift * (new / (old + new).double())[:, None]
        self.counts[classes] += new
        return centred.flatten(0, 1)


def scatter_of(factors: Tensor) -> Tensor:
    """(d, d) in float64, from (K, R, d)."""
    width = factors.shape[2]
    total = torch.zeros(width, width, dtype=torch.float64)
    for rows in factors.flatten(0, 1).split(rows_per_chunk([width])):
        total += rows.T @ rows
    return total


def steps(labels: Tensor, n_features: int) -> Iterator[tuple[Tensor, list[Tensor]]]:
    """Some distinct classes, and a few rows of each. Classes of like size share a step."""
    groups, sizes = group_by_class(labels), labels.bincount()
    by_size = sizes.argsort(descending=True, stable=True)
    for start in range(0, int(sizes.max()) if len(labels) else 0, STEP_ROWS):
        longest = min(int(sizes.max()) - start, STEP_ROWS)
        count = rows_per_chunk([longest + MAX_RANK, n_features], 2**20)
        for classes in by_size[sizes[by_size] > start].split(count):
            yield classes, [groups[k][start : start + STEP_ROWS] for k in classes.tolist()]


def leading_factors(rows: Tensor, rank: int) -> Tensor:
    """(c, m, d) to the first `rank` rows of S Vᵀ in each SVD, from the smaller Gram matrix."""
    if rows.shape[1] <= rows.shape[2]:
        vectors = torch.linalg.eigh((rows @ rows.mT).double()).eigenvectors
        return vectors.flip(2)[:, :, :rank].mT.float() @ rows
    values, vectors = torch.linalg.eigh((rows.mT @ rows).double())
    return (vectors * values.clamp_min(0).sqrt()[:, None]).flip(2)[:, :, :rank].mT.float()


def rearranged(tensor: Tensor, sources: Tensor, fill: float = 0) -> Tensor:
    """Row k is row sources[k], or `fill` where that is −1."""
    result = tensor.new_full((len(sources), *tensor.shape[1:]), fill)
    result[sources >= 0] = tensor[sources[sources >= 0]]
    return result
