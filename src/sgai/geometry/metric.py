"""A distance that a model teaches: long in the directions in which its decision changes.

It is the average gradient outer product of Radhakrishnan et al. (2024), to a power.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

MEMORY = 0.3  # the share that the last estimate keeps
POWER = 0.5


class Metric:
    def __init__(self) -> None:
        self.outer_product: Tensor | None = None

    def update(self, gradients: Tensor) -> Tensor:
        """From (n, d) gradients, the (d, d) root R. The distance of x from y is ‖(x − y) R‖."""
        directions = normalize(gradients.double())  # so that no sharp gate outweighs the rest
        product, last = directions.T @ directions / len(directions), self.outer_product
        self.outer_product = product if last is None else product.lerp(last, MEMORY)
        values, vectors = torch.linalg.eigh(self.outer_product)
        return (vectors * values.clamp_min(1e-12) ** (POWER / 2)).float()
