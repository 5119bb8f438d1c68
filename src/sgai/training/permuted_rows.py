"""A network's logits for rows in which some features are taken from other rows."""

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from sgai.geometry.products import full_precision
from sgai.models.inference import FixedModule

# Costs are in multiply-adds of a matrix product. These are what other steps take as long as.
UNIT_COST = 50  # a hidden unit's sum and activation
CLASS_COST = 200  # a logit's softmax, in float64
ROW_COST = 5_000  # moving a row's features, and scoring it
CALL_COST = 200_000  # a row's share of the calls into a user's model, which gets small batches
CACHED_UNITS = 2**18  # so many activations stay in a CPU's cache


class AnyNetwork:
    """Runs the whole network on each permuted copy of the rows."""

    def __init__(self, network: nn.Sequential, row: Tensor) -> None:
        """`row` is (1, d), on the network's device."""
        self.network = FixedModule(network)
        with FlopCounterMode(display=False) as counter:
            n_classes = self.network(row).shape[1]
        # The counter misses some fused kernels, such as an LSTM's.
        products = max(counter.get_total_flops() // 2, weight_count(network))
        self.pass_cost = products + CALL_COST + UNIT_COST * row.numel() + CLASS_COST * n_classes
        self.feature_cost = 0

    def set_rows(self, rows: Tensor) -> None:
        self.rows = rows

    def logits(self, features: slice, order: Tensor) -> Tensor:
        """For the first len(order) rows, where row i has these features from row order[i]."""
        rows = self.rows[: len(order)].clone()
        rows[:, features] = self.rows[:, features][order]
        return self.network(rows)


class LinearFirst:
    """For a network that starts with z = W x + b: k new features are a rank-k change of z."""

    def __init__(self, layers: list[nn.Module]) -> None:
        linear = [layer for layer in layers if isinstance(layer, nn.Linear)]
        self.first, self.rest = linear[0], nn.Sequential(*layers[1:])
        units = sum(layer.in_features for layer in linear[1:])
        n_classes = linear[-1].out_features
        products = weight_count(self.rest)
        self.pass_cost = products + ROW_COST + UNIT_COST * units + CLASS_COST * n_classes
        self.feature_cost = self.first.out_features

    def set_rows(self, rows: Tensor) -> None:
        with full_precision(rows.device):
            self.rows, self.projections = rows, self.first(rows)

    def logits(self, features: slice, order: Tensor) -> Tensor:
        values, n_rows = self.rows[:, features], len(order)
        changes = values[order] - values[:n_rows]  # (n, k)
        weights = self.first.weight.detach()[:, features].T.contiguous()  # (k, H)
        size = max(CACHED_UNITS // self.feature_cost, 32) if values.is_cpu else n_rows
        chunks = zip(self.projections[:n_rows].split(size), changes.split(size), strict=True)
        with full_precision(values.device):
            return torch.cat([self.rest(z.addmm(change, weights)) for z, change in chunks])


Permutable = AnyNetwork | LinearFirst


def permutable(network: nn.Sequential, row: Tensor) -> Permutable:
    """A row costs `pass_cost` for each permutation, and `feature_cost` for each feature in it."""
    layers = [layer for layer in network if not isinstance(layer, nn.Flatten)]
    return LinearFirst(layers) if isinstance(layers[0], nn.Linear) else AnyNetwork(network, row)


def weight_count(network: nn.Module) -> int:
    """Without embeddings, of which a row reads only a few."""
    layers = (layer for layer in network.modules() if not isinstance(layer, nn.Embedding))
    return sum(weights.numel() for layer in layers for weights in layer.parameters(recurse=False))
