"""`init=sgai` for a layer of any network: directions from the class geometry of its inputs.

The first directions part the class means, and carry all that a linear classifier could use. The
classes share the rest: singular vectors for whole rows, and clustered lines for patches or tokens.
"""

import torch
from torch import Tensor

from sgai.geometry.discriminants import class_offsets, discriminants
from sgai.geometry.lines import class_lines
from sgai.geometry.receptive_fields import Weighted, mean_fields
from sgai.initializers.protocol import LayerContext
from sgai.initializers.unit_pairs import Cloud, set_units

# Discriminants of patches help only a layer whose outputs are soon averaged, and that has room.
MIN_DIRECTIONS_PER_DISCRIMINANT = 3


def initialize(layer: Weighted, context: LayerContext) -> None:
    role, inputs, labels = context.role, context.inputs.features, context.labels
    has_positions = inputs.ndim > 2
    has_room_from = MIN_DIRECTIONS_PER_DISCRIMINANT * (len(labels.unique()) - 1)

    def leading(cloud: Cloud, count: int) -> Tensor:
        if not has_positions:
            return discriminants(cloud.rows, cloud.labels)[:count]
        if role.is_near_pooling and count >= has_room_from and getattr(layer, "groups", 1) == 1:
            averages = cloud.whitening(mean_fields(layer, inputs))
            return discriminants(averages, labels.to(averages.device))
        return cloud.rows[:0]

    def find(cloud: Cloud, count: int) -> Tensor:
        if role.is_head:  # each logit looks along its own class's mean
            return class_offsets(cloud.rows, cloud.labels, max(count, 2))[-count:]
        first, rows = leading(cloud, count), cloud.rows
        if len(first) == count:
            return first
        if 0 < len(first) < rows.shape[1] / 2:  # so that the classes add new directions
            basis = torch.linalg.qr(first.T.cpu()).Q.to(rows)
            rows = rows - rows @ basis @ basis.T
        rest = class_lines(rows, cloud.labels, count - len(first), clustered=has_positions)
        return torch.cat([first, rest])

    set_units(layer, context, find)
