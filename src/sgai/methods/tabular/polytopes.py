"""Polytope gates, after equations 4 and 5: a second sigmoid on the sum of a polytope's face gates.

One hidden layer cannot hold "weekday, and after 7, and before 9". A polytope gate can.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from sgai.methods.tabular.steps import Steps, sigmoid

SHARPNESS = 16.0  # λ of equation 5
Path = tuple[int, ...]  # the numbers of one polytope's faces


class Polytopes(NamedTuple):
    """Polytope p has the faces `members[starts[p] : starts[p + 1]]`. Many share each face."""

    faces: Steps
    members: Tensor
    starts: Tensor  # (P + 1,)

    @classmethod
    def of(cls, faces: Steps, paths: Sequence[Path]) -> "Polytopes":
        """Only the faces that are used stay."""
        listed = torch.tensor([face for path in paths for face in path], dtype=torch.long)
        used, members = listed.unique(return_inverse=True)
        return cls(faces.only(used), members, torch.tensor([0, *map(len, paths)]).cumsum(0))

    def activations(self, rows: Tensor) -> Tensor:
        """(n, d) rows to (P, n): sigmoid(λ · (the sum of m face gates − m + ½))."""
        sums = face_sums(sigmoid(self.faces.inputs(rows)), self.members, self.starts)
        return sigmoid(sums.sub_(self.starts.diff()[:, None] - 0.5).mul_(SHARPNESS))


def face_sums(
    gates: Tensor, members: Tensor, starts: Tensor, weights: Tensor | None = None
) -> Tensor:
    """(gates, n) to (P, n) in float32, at the cost of one addition for each member."""
    table = gates.float().contiguous()  # torch's quick kernel takes no float64
    return embedding_bag(
        members, table, starts, mode="sum", per_sample_weights=weights, include_last_offset=True
    )
