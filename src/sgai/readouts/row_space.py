"""Ridge on the smaller side: with n rows of H > n units, an n×n system gives the same fit."""

import torch
from torch import Tensor

from sgai._utils.layers import Layer
from sgai.geometry.products import add_lower_gram

BLOCK_UNITS = 2048
# Makes AAᵀ invertible. As a share of its mean diagonal, it lies far below the smallest penalty.
JITTER = 1e-10


class RowSpace:
    """For centred (n, H) activations A: coordinates L with LLᵀ = AAᵀ, and the way back."""

    def __init__(self, activations: Tensor) -> None:
        self.blocks = activations.split(BLOCK_UNITS, dim=1)  # only one is in float64 at a time
        self.mean = torch.cat([block.double().mean(0) for block in self.blocks])
        products = self.mean.new_zeros(len(activations), len(activations))
        for block in self.blocks:
            add_lower_gram(products, centred(block).T)
        products.diagonal().add_(JITTER * products.diagonal().mean() + 1e-30)
        self.coordinates = torch.linalg.cholesky(products)

    def for_units(self, solved: Layer) -> Layer:
        """The layer that gives on the activations what `solved` gives on the coordinates."""
        weight = solved.weight.to(self.mean)
        duals = torch.linalg.solve_triangular(self.coordinates, weight, upper=False, left=False)
        weight = torch.cat([(duals @ centred(block)).cpu() for block in self.blocks], dim=1)
        return Layer(weight, solved.bias - weight @ self.mean.cpu())


def centred(block: Tensor) -> Tensor:
    block = block.double()
    return block - block.mean(0)
