"""`init=pca` for a layer of any network: the same pairs as `init=sgai`, but found with no labels.

A layer that is wider than its input gets random combinations of them for the rest.
"""

import torch
from torch import Tensor

from sgai.geometry.receptive_fields import Weighted
from sgai.initializers.protocol import LayerContext
from sgai.initializers.unit_pairs import Cloud, set_units


def initialize(layer: Weighted, context: LayerContext) -> None:
    def find(cloud: Cloud, count: int) -> Tensor:
        rank = cloud.rows.shape[1]  # the whitened axes are the principal directions, in order
        leading = torch.eye(min(count, rank), rank)
        rest = torch.randn(count - len(leading), rank, generator=context.generator)
        return torch.cat([leading, rest]).to(cloud.rows)

    set_units(layer, context, find)
