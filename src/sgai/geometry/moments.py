"""Each class's count, mean and leading scatter, and the pooled scatter, as running sums."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from sgai._utils.spool import rows_per_chunk
from sgai.geometry.source import RowSource, group_by_class

MAX_RANK = 32
STEP_ROWS = 256  # of one class. The cost of a step is cubic in them


class Moments(NamedTuple):
    """For K classes and d features. Only the factors are approximate."""

    counts: Tensor  # (K,)
    means: Tensor  # (K, d) float64
    factors: Tensor  # (K, R, d) the rows s_i v_i of equation 6, and zeros where a class has fewer
    scatter: Tensor  # (d, d) float64: XᵀX, for the rows less their class's mean

    @classmethod
    def empty(cls, n_features: int) -> "Moments":
        means, scatter = (torch.zeros(n, n_features).double() for n in (0, n_features))
        factors = torch.zeros(0, min(MAX_RANK, n_features), n_features)
        return cls(torch.zeros(0, dtype=torch.long), means, factors, scatter)

    @property
    def rank(self) -> int:
        """How many of the factors' rows are in use."""
        return max(min(int(self.counts.max()) - 1, self.factors.shape[1]), 0)

    def for_classes(self, sources: Tensor) -> "Moments":
        """Class k becomes what class sources[k] was, or is empty where that is −1.

        A class that is dropped takes its factors out of the pooled scatter, but not the rest.
        """
        dropped = self.factors[~torch.isin(torch.arange(len(self.counts)), sources)].flatten(0, 1)
        scatter = self.scatter - (dropped.T @ dropped).double()
        counts, means, factors = (rearranged(tensor, sources) for tensor in self[:3])
        return Moments(counts, means, factors, scatter)

    def with_rows(self, source: RowSource, labels: Tensor) -> "Moments":
        """`source` gives float32 rows on the CPU, and `labels` index the classes."""
        moments = Moments(*(tensor.clone() for tensor in self))
        for classes, members in steps(labels, self.means.shape[1]):
            places = torch.nn.utils.rnn.pad_sequence(members, batch_first=True, padding_value=-1)
            is_row = places >= 0
            rows = self.factors.new_zeros(*places.shape, self.means.shape[1])
            rows[is_row] = source.take(places[is_row])
            moments.add(classes, rows, is_row)
        return moments

    def add(self, classes: Tensor, rows: Tensor, is_row: Tensor) -> None:
        """In place, from (c, m, d) rows that are padded with zeros, by Chan's pairwise update."""
        old, new = self.counts[classes], is_row.sum(1)
        mean = rows.sum(1) / new[:, None]
        shift = mean - self.means[classes]
        between = (shift * (old * new / (old + new)).sqrt()[:, None]).float()
        centred = torch.cat([(rows - mean[:, None]) * is_row[..., None], between[:, None]], 1)
        self.scatter.add_(centred.flatten(0, 1).T @ centred.flatten(0, 1))
        stacked = torch.cat([self.factors[classes, : self.rank], centred], 1)
        factors = leading_factors(stacked, self.factors.shape[1])
        self.factors[classes, : factors.shape[1]] = factors
        self.means[classes] += shift * (new / (old + new).double())[:, None]
        self.counts[classes] += new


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
