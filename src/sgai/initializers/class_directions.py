"""`init=sgai` for a layer of any network: directions from the class geometry of its inputs.

The first directions part the class means, and carry all that a linear classifier could use. The
classes share the rest: singular vectors for whole rows, and clustered lines for patches or tokens.
A convolution with too few units to span its patches takes orthogonal directions, and so keeps more.
"""

import torch
from torch import Tensor

from sgai.geometry.discriminants import class_offsets, discriminants, supervised_components
from sgai.geometry.lines import class_lines
from sgai.geometry.receptive_fields import Convolution, Weighted, mean_fields, receptive_fields
from sgai.initializers.protocol import LayerContext
from sgai.initializers.unit_pairs import Cloud, set_units

# Discriminants of patches help only a layer whose outputs are soon averaged, and that has room.
MIN_DIRECTIONS_PER_DISCRIMINANT = 3
NARROW_SHARE = 2 / 3  # of the dimensions that the patches span


def initialize(layer: Weighted, context: LayerContext) -> None:
    role, inputs = context.role, context.inputs.features
    classes, labels = context.labels.to(inputs.device).unique(return_inverse=True)
    has_positions, is_grouped = inputs.ndim > 2, getattr(layer, "groups", 1) > 1
    has_room_from = MIN_DIRECTIONS_PER_DISCRIMINANT * (len(classes) - 1)

    def leading(cloud: Cloud, count: int) -> Tensor:
        if not has_positions:
            return discriminants(cloud.rows, cloud.labels)[:count]
        if role.is_near_pooling and count >= has_room_from and not is_grouped:
            return discriminants(cloud.whitening(mean_fields(layer, inputs)), labels)
        return cloud.rows[:0]

    def offset_patches(cloud: Cloud) -> Tensor:
        """The whitened patches of each class's mean image, less the overall mean image."""
        if role.is_first:  # means of raw images are smooth, and would crowd out the edges
            return cloud.rows[:0]
        offsets = class_offsets(inputs.flatten(1), labels, len(classes))
        images = offsets.unflatten(1, inputs.shape[1:])
        patches, _ = receptive_fields(layer, images, len(cloud.rows), context.generator)
        return patches[:, 0] @ cloud.whitening.axes.T

    def find(cloud: Cloud, count: int) -> Tensor:
        if role.is_head:  # each logit looks along its own class's mean
            return class_offsets(cloud.rows, cloud.labels, max(count, 2))[-count:]
        first = leading(cloud, count)
        rows, n_rest = apart_from(first, cloud.rows), count - len(first)
        if n_rest == 0:
            return first
        is_narrow = count <= NARROW_SHARE * rows.shape[1]
        if isinstance(layer, Convolution) and is_narrow and not is_grouped:
            rest = supervised_components(rows, apart_from(first, offset_patches(cloud)), n_rest)
        else:
            rest = class_lines(rows, cloud.labels, n_rest, clustered=has_positions)
        return torch.cat([first, rest])

    set_units(layer, context, find)


def apart_from(directions: Tensor, rows: Tensor) -> Tensor:
    """Projects the directions out, unless too little would be left."""
    if not 0 < len(directions) < rows.shape[1] / 2:
        return rows
    basis = torch.linalg.qr(directions.T.cpu()).Q.to(rows)
    return rows - rows @ basis @ basis.T
