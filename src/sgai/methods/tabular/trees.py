"""Proposes polytopes: the nodes of small trees, boosted on what a model gets wrong."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from sgai.core.target import Target
from sgai.methods.tabular.polytopes import Path
from sgai.methods.tabular.steps import Steps

# A pass over the rows splits several leaves. At 8, each row's sums fill one vector register.
N_PASSES, SPLITS_PER_PASS = 6, 8
LEAF_PENALTY = 5.0  # in rows of mean curvature
MIN_LEAF = 3.0  # likewise
ROW_SHARE, COLUMN_SHARE = 0.8, 0.7  # that each tree may split by
RUN_FACES = 24  # likewise, on each side of a column
DRAWN_ROOTS = 0.6  # the share of trees whose first column is drawn by its gains so far
MAX_STEP = 5.0  # of a leaf: Newton overshoots where a rare class has no curvature


class Tree(NamedTuple):
    """Leaf 0 is the root. Split i takes the smaller side out of a leaf, as the new leaf i + 1."""

    parents: list[int]  # the leaf that each split divides
    faces: list[int]  # that the rows of its new leaf pass
    leaves: np.ndarray  # (n,) of each row


class Histogram(NamedTuple):
    """Sums over the rows that pass each of some faces. Cells of 0 cost nothing.

    All faces point away from 0, which is a standardised column's median. Those on one side of one
    column are a run, from the outermost inwards. A row is listed under the first that it passes.
    """

    faces: np.ndarray  # (F,) their numbers
    rows: Tensor  # the lists, one after another
    starts: Tensor  # (F + 2,) of an empty list, and then of each face's
    firsts: np.ndarray  # (F,) the place of the first face of each one's run

    @classmethod
    def of(cls, sides: np.ndarray, thresholds: np.ndarray, values: np.ndarray) -> "Histogram":
        """A row passes face f if its `values[sides[f]]` is above `thresholds[f]`."""
        firsts = np.flatnonzero(np.diff(sides, prepend=-1))
        sizes, lists, counts = np.diff(firsts, append=len(sides)), [], [np.zeros(2, int)]
        for first, size in zip(firsts, sizes, strict=True):
            own, rising = values[sides[first]], thresholds[first : first + size][::-1]
            rows = np.flatnonzero(own > rising[0])
            places = (size - rising.searchsorted(own[rows])).astype(np.uint8)
            lists.append(rows[places.argsort(kind="stable")])
            counts.append(np.bincount(places, minlength=size))
        listed, starts = (torch.from_numpy(np.concatenate(parts)) for parts in (lists, counts))
        return cls(
            np.arange(len(sides)), listed.int(), starts.cumsum(0).int(), firsts.repeat(sizes)
        )

    def thinned(self, random: np.random.Generator) -> "Histogram":
        """About `RUN_FACES` of each run, with its last one. The lists between them run together."""
        sizes = np.bincount(self.firsts)[self.firsts]
        is_last = self.faces == self.firsts + sizes - 1
        kept = np.flatnonzero(is_last | (random.random(len(sizes)) * sizes < RUN_FACES))
        starts = torch.from_numpy(self.starts.numpy()[np.concatenate([[0, 1], kept + 2])])
        return Histogram(kept, self.rows, starts, kept.searchsorted(self.firsts[kept]))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """(n, m) complex values to (m, F)."""
        pairs = torch.from_numpy(values.view(np.float32))
        lists = embedding_bag(self.rows, pairs, self.starts, mode="sum", include_last_offset=True)
        totals = lists.numpy().view(np.complex64).T.astype(np.complex128, order="C").cumsum(1)
        return (totals[:, 1:] - totals.take(self.firsts, 1)).astype(np.complex64)


class TreeGrower:
    """A gradient and its curvature travel as one complex number, which halves the calls."""

    def __init__(self, faces: Steps, rows: Tensor, n_fitted: int) -> None:
        """Only the first `n_fitted` of the (n, d) rows have a say. The others are only routed."""
        self.n_rows, self.n_fitted, self.n_faces = len(rows), n_fitted, len(faces.cuts)
        # Face f + n_faces is the opposite of face f, and gets the rows that lie on the cut.
        self.faces = faces.joined(faces._replace(slopes=-faces.slopes))
        columns, self.columns = np.unique(self.faces.columns.numpy(), return_inverse=True)
        values, signs = rows.numpy().T[columns], self.faces.slopes.sign().numpy()
        self.values = np.concatenate([values, -values])
        self.sides = self.columns + len(columns) * (signs < 0)
        self.column_gains = np.full(len(columns), 1e-9)  # of all splits so far
        self.thresholds = signs * self.faces.cuts.numpy()
        own, opposite = slice(self.n_faces), slice(self.n_faces, None)
        self.thresholds[opposite] = np.nextafter(self.thresholds[opposite], -np.inf)
        self.histogram = Histogram.of(
            self.sides[own], self.thresholds[own], self.values[:, :n_fitted]
        )

    def grow(self, terms: np.ndarray, random: np.random.Generator) -> Tree:
        """`terms` is (n_fitted,): each row's gradient + i · its curvature, whose mean is 1."""
        histogram, size = self.histogram.thinned(random), 1 + N_PASSES * SPLITS_PER_PASS
        draws = random.random(len(self.values) // 2)
        columns = self.columns[histogram.faces]
        is_offered = (draws <= max(COLUMN_SHARE, draws.min()))[columns]
        inside = np.empty((size, len(is_offered)), np.complex64)  # each leaf's sums, face by face
        totals, gains, best = np.empty(size, np.complex64), np.zeros(size), np.zeros(size, int)
        inside[:1], totals[0] = histogram.sums(terms[:, None]), terms.sum()
        tree, changed = Tree([], [], np.zeros(self.n_rows, int)), np.zeros(1, int)
        # A column that acts only with another gains nothing at the root, so some roots are drawn.
        is_open = is_offered
        if random.random() < DRAWN_ROOTS:
            chances = self.column_gains**2
            is_open = columns == random.choice(len(chances), p=chances / chances.sum())
        for passes_left in reversed(range(N_PASSES)):
            found = split_gains(inside[changed], totals[changed, None]) * is_open
            is_open = is_offered
            gains[changed], best[changed] = found.max(1), found.argmax(1)
            parents = np.argsort(-gains, kind="stable")[: min((gains > 0).sum(), SPLITS_PER_PASS)]
            if not len(parents):
                break
            new = len(tree.parents) + 1 + np.arange(len(parents))
            sums = inside[parents, best[parents]]
            np.add.at(self.column_gains, columns[best[parents]], gains[parents])
            is_larger = 2 * sums.imag > totals[parents].imag
            moved = self.split(
                tree, parents, histogram.faces[best[parents]] + self.n_faces * is_larger
            )
            if passes_left:
                by_leaf = np.zeros((self.n_fitted, SPLITS_PER_PASS), np.complex64)
                moved = moved[: moved.searchsorted(self.n_fitted)]
                by_leaf.put(moved * SPLITS_PER_PASS + tree.leaves[moved] - new[0], terms[moved])
                inside[new] = histogram.sums(by_leaf)[: len(new)]
                totals[new] = np.where(is_larger, totals[parents] - sums, sums)
                inside[parents] -= inside[new]
                totals[parents] -= totals[new]
                changed = np.concatenate([parents, new])
        return tree

    def split(self, tree: Tree, parents: np.ndarray, faces: np.ndarray) -> np.ndarray:
        """Moves the rows of each parent that pass its face into a new leaf, and returns them."""
        size, leaves = len(tree.parents) + 1, tree.leaves
        starts = np.zeros(size, int)
        new = np.zeros(size, int)
        thresholds = np.full(size, np.inf, np.float32)
        starts[parents] = self.sides[faces] * self.n_rows
        thresholds[parents] = self.thresholds[faces]
        new[parents] = size + np.arange(len(parents))
        cells = self.values.take(starts.take(leaves) + np.arange(self.n_rows))
        moved = np.flatnonzero(cells > thresholds.take(leaves))
        leaves[moved] = new.take(leaves.take(moved))
        tree.parents.extend(parents.tolist())
        tree.faces.extend(faces.tolist())
        return moved

    def paths(self, parents: list[int], faces: list[int]) -> list[Path]:
        """The polytope of each new leaf of a tree, as it was made."""
        paths, bounds = [], [dict[int, int]()]  # each leaf's face on each side of a column
        for parent, face in zip(parents, faces, strict=True):
            opposite = (face + self.n_faces) % (2 * self.n_faces)
            bounds.append(bounds[parent] | {self.sides[face]: face})  # a later one is tighter
            bounds[parent][self.sides[opposite]] = opposite
            paths.append(tuple(sorted(bounds[-1].values())))
        return paths


def split_gains(inside: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """(leaves, faces) twice the fall of the loss under Newton's step, as in XGBoost."""

    def fall(sums: np.ndarray) -> np.ndarray:
        return sums.real**2 / (sums.imag + LEAF_PENALTY)

    outside = totals - inside
    is_allowed = np.minimum(inside.imag, outside.imag) >= MIN_LEAF
    return (fall(inside) + fall(outside) - fall(totals)) * is_allowed


class Boosting:
    """Gradient boosting (Friedman, 2001). A tree is split for one output, and serves them all."""

    def __init__(
        self,
        grower: TreeGrower,
        target: Target,
        weights: Tensor,
        scores: Tensor,
        rate: float,
        generator: torch.Generator,
    ) -> None:
        """`target` and `weights` are the fitted rows'. It changes the (K, n) `scores` in place."""
        self.grower, self.target, self.weights = grower, target, weights
        self.scores, self.rate, self.matrix = scores, rate, target.matrix().T.contiguous()
        self.random = np.random.default_rng(int(torch.randint(2**31, (), generator=generator)))
        # Each tree's paths, and the weights of its root and then of those.
        self.trees: list[tuple[list[Path], Tensor]] = []

    def add_tree(self) -> list[Path]:
        n_fitted, n_outputs = self.grower.n_fitted, len(self.scores)
        predictions = self.target.predictions(self.scores[:, :n_fitted].T).T
        gradients = (self.matrix - predictions).mul_(self.weights)
        curvatures = self.target.curvatures(predictions) * self.weights
        units = curvatures.mean(1, keepdim=True).clamp_min(1e-6)
        energies = gradients.square().sum(1).double().numpy() + 1e-30
        output = self.random.choice(n_outputs, p=energies / energies.sum())
        is_drawn = torch.from_numpy(self.random.random(n_fitted, np.float32) < ROW_SHARE)
        terms = torch.stack([gradients[output] * is_drawn, curvatures[output] * is_drawn], 1)
        tree = self.grower.grow(
            torch.view_as_complex(terms.div_(units[output])).numpy(), self.random
        )

        leaves = torch.from_numpy(tree.leaves).expand(n_outputs, -1)
        sums, stiffness = (
            torch.zeros(n_outputs, len(tree.parents) + 1).scatter_add_(
                1, leaves[:, :n_fitted], part
            )
            for part in (gradients, curvatures)
        )
        values = self.rate * (sums / (stiffness + LEAF_PENALTY * units)).clamp_(-MAX_STEP, MAX_STEP)
        self.scores += values.gather(1, leaves)
        values[:, 1:] -= values[:, tree.parents]  # a polytope adds to those that it lies in
        self.trees.append((paths := self.grower.paths(tree.parents, tree.faces), values))
        return paths

    def polytopes(self, n_trees: int) -> tuple[list[Path], Tensor, Tensor]:
        """The first trees as P distinct polytopes, their (K, P) weights, and a (K,) bias."""
        trees, numbers = self.trees[:n_trees], dict[Path, int]()
        places = [numbers.setdefault(path, len(numbers)) for paths, _ in trees for path in paths]
        weight = torch.zeros(len(self.scores), len(numbers))
        values = torch.cat([values[:, 1:] for _, values in trees], 1)
        weight.index_add_(1, torch.tensor(places, dtype=torch.long), values)
        return list(numbers), weight, torch.stack([values[:, 0] for _, values in trees]).sum(0)
