"""`init=sgai` and `init=pca` for a layer of any network: directions in its whitened inputs.

Each direction gives a pair of units, w and −w, centred on the mean. This is equation 12's pair, and
under ReLU it loses nothing: ReLU(z) − ReLU(−z) = z.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from sgai.core.networks import Layer
from sgai.core.products import row_products
from sgai.core.scaling import input_scales
from sgai.geometry.receptive_fields import Convolution, Weighted, mean_fields, receptive_fields
from sgai.geometry.spectrum import fix_signs
from sgai.geometry.whitening import (
    Whitening,
    class_offsets,
    discriminants,
    fit_whitening,
    supervised_components,
)
from sgai.methods.layerwise.scales import SLOPES, Surroundings, root_mean_square, unit_norms
from sgai.methods.layerwise.tracing import Role
from sgai.methods.parts import Context

# A group's fields: this many for each of its units or inputs, within these limits.
FIELDS_PER_DIMENSION, MIN_FIELDS, MAX_FIELDS = 100, 1000, 10_000
# Wide patches get fewer, as a deep network has many such layers.
MAX_PATCH_NUMBERS = 6_000_000
FIELDS_PER_ROW = 5
# They are also cut to as many leading directions as there are units, or to this many.
MIN_DIMENSIONS = 384
# The whitening's ε, chosen on validation rows. Neighbouring pixels are so alike that their patches
# need the most whitening. Averaging over positions would cancel what strong whitening brings out.
EPSILON, FIRST_PATCH_EPSILON, POOLED_EPSILON = 1.0, 0.01, 0.3

# Discriminants of patches help only a layer whose outputs are soon averaged, and that has room.
MIN_DIRECTIONS_PER_DISCRIMINANT = 3
MIN_ROWS_PER_DIMENSION = 5  # with fewer, they learn the rows by heart
NARROW_SHARE = 2 / 3  # of the dimensions that the patches span

ROUNDS = 10


@dataclass(frozen=True)
class LayerContext(Context):
    """For a layer of any network. Its inputs keep their channel, position or token axes."""

    role: Role
    around: Surroundings
    max_fields: int

    @property
    def activation(self) -> str | None:
        return self.role.activation


class WhitenedFields(NamedTuple):
    """A sample of the vectors that one group of units multiplies."""

    rows: Tensor  # (m, k), whitened
    labels: Tensor  # (m,)
    whitening: Whitening


# From the fields and a count to that many (count, k) directions in whitened space.
FindDirections = Callable[[WhitenedFields, int], Tensor]


def set_units(layer: Weighted, context: LayerContext, find: FindDirections) -> None:
    role, inputs = context.role, context.inputs.features
    n_units, n_inputs = len(layer.weight) // getattr(layer, "groups", 1), layer.weight[0].numel()
    size = max(FIELDS_PER_DIMENSION * max(n_units, n_inputs), MIN_FIELDS)
    size = min(size, context.max_fields)
    fields, owners = receptive_fields(layer, inputs, size, context.generator)
    labels = context.target.strata[owners].to(fields.device)
    epsilon = FIRST_PATCH_EPSILON if role.is_first and inputs.ndim > 2 else EPSILON
    if role.layers_to_pooling is not None:
        epsilon = POOLED_EPSILON
    n_dimensions = max(n_units, MIN_DIMENSIONS) if isinstance(layer, Convolution) else None
    groups = []
    for rows in fields.unbind(1):
        scales = rows.new_ones(rows.shape[1])
        if role.is_first:
            scales = input_scales(rows, by_column=inputs.ndim == 2)
        if whitening := fit_whitening(rows, epsilon, scales, n_dimensions):
            whitened = WhitenedFields(whitening(rows), labels, whitening)
            groups.append(units(whitened, n_units, context, find, scales, root_mean_square(rows)))
        else:  # a group whose channels are constant
            weight = normalize(torch.randn(n_units, n_inputs))
            groups.append(Layer(weight.to(rows), rows.new_zeros(n_units)))
    weight, bias = Layer.stack(groups)
    layer.weight.copy_(weight.view_as(layer.weight))
    assert layer.bias is not None
    layer.bias.copy_(bias)


def max_fields(layer: Weighted, n_rows: int) -> int:
    """For a sample of `n_rows`. A small one gets fewer, or its start would cost several epochs."""
    most = (
        MAX_FIELDS if isinstance(layer, nn.Linear) else MAX_PATCH_NUMBERS // layer.weight[0].numel()
    )
    return min(max(min(most, FIELDS_PER_ROW * n_rows), MIN_FIELDS), MAX_FIELDS)


def units(
    fields: WhitenedFields,
    n_units: int,
    context: LayerContext,
    find: FindDirections,
    scales: Tensor,
    input_size: float,
) -> Layer:
    role = context.role
    slope = SLOPES.get(role.activation or "")
    # With no activation, or an odd one whose offset a norm removes, −w would only repeat w.
    is_paired = role.activation == "ReLU" or bool(slope and not role.is_centred)
    directions = find(fields, math.ceil(n_units / 2) if is_paired else n_units)
    weight, offset = directions @ fields.whitening.axes, 0.0
    spread = (fields.rows @ directions.T).std(0).clamp_min(1e-6)  # of each unit's outputs
    if slope and not role.norm:
        weight, offset = slope * weight / spread[:, None], slope  # equation 12, with ρ = 1
    else:
        norms = (weight * scales).norm(dim=1).clamp_min(1e-30)
        weight = (
            weight * (unit_norms(spread / norms, input_size, role, context.around) / norms)[:, None]
        )
    if is_paired:
        weight = torch.stack([weight, -weight], dim=1).flatten(0, 1)[:n_units]
    return Layer(weight, offset - weight @ fields.whitening.mean)


def class_directions(layer: Weighted, context: LayerContext) -> None:
    """Directions from the class geometry of its inputs.

    The first directions part the class means, and carry all that a linear classifier could use. The
    classes share the rest: singular vectors for whole rows, and clustered lines for patches or
    tokens. A convolution with too few units to span its patches takes orthogonal directions, and so
    keeps more.
    """
    role, inputs = context.role, context.inputs.features
    classes, labels = context.target.strata.to(inputs.device).unique(return_inverse=True)
    has_positions, is_grouped = inputs.ndim > 2, getattr(layer, "groups", 1) > 1
    has_room_from = MIN_DIRECTIONS_PER_DISCRIMINANT * (len(classes) - 1)

    def leading(fields: WhitenedFields, count: int) -> Tensor:
        if not has_positions:
            return discriminants(fields.rows, fields.labels, are_uncorrelated=True)[:count]
        # A mean over several positions is steadier, and counts as two rows.
        n_rows = min(len(fields.rows), 2 * len(inputs))
        has_rows = n_rows >= MIN_ROWS_PER_DIMENSION * fields.rows.shape[1]
        if role.is_near_pooling and count >= has_room_from and has_rows and not is_grouped:
            return discriminants(fields.whitening(mean_fields(layer, inputs)), labels)
        return fields.rows[:0]

    def offset_patches(fields: WhitenedFields) -> Tensor:
        """The whitened patches of each class's mean image, less the overall mean image."""
        if role.is_first:  # means of raw images are smooth, and would crowd out the edges
            return fields.rows[:0]
        offsets = class_offsets(inputs.flatten(1), labels, len(classes))
        images = offsets.unflatten(1, inputs.shape[1:])
        patches, _ = receptive_fields(layer, images, len(fields.rows), context.generator)
        return row_products(patches[:, 0], fields.whitening.axes)

    def find(fields: WhitenedFields, count: int) -> Tensor:
        if role.is_head:  # each logit looks along its own class's mean
            return class_offsets(fields.rows, fields.labels, max(count, 2))[-count:]
        first = leading(fields, count)
        rows, n_rest = apart_from(first, fields.rows), count - len(first)
        if n_rest == 0:
            return first
        is_narrow = count <= NARROW_SHARE * rows.shape[1]
        if isinstance(layer, Convolution) and is_narrow and not is_grouped:
            rest = supervised_components(rows, apart_from(first, offset_patches(fields)), n_rest)
        else:
            rest = class_lines(rows, fields.labels, n_rest, clustered=has_positions)
        return torch.cat([first, rest])

    set_units(layer, context, find)


def apart_from(directions: Tensor, rows: Tensor) -> Tensor:
    """Projects the directions out, unless too little would be left."""
    if not 0 < len(directions) < rows.shape[1] / 2:
        return rows
    basis = torch.linalg.qr(directions.T.cpu()).Q.to(rows)
    return rows - rows @ basis @ basis.T


def shuffled(layer: Weighted, context: LayerContext) -> None:
    """A control: `class_directions` on shuffled labels."""
    order = torch.randperm(len(context.target), generator=context.generator)
    class_directions(layer, replace(context, target=context.target[order]))


def principal_directions(layer: Weighted, context: LayerContext) -> None:
    """The same pairs as `init=sgai`, but found with no labels.

    A layer that is wider than its input gets random combinations of them for the rest.
    """

    def find(fields: WhitenedFields, count: int) -> Tensor:
        rank = fields.rows.shape[1]  # the whitened axes are the principal directions, in order
        leading = torch.eye(min(count, rank), rank)
        rest = torch.randn(count - len(leading), rank, generator=context.generator)
        return torch.cat([leading, rest]).to(fields.rows)

    set_units(layer, context, find)


def class_lines(rows: Tensor, labels: Tensor, count: int, *, clustered: bool) -> Tensor:
    """(count, k) unit vectors, of which each class has an equal share.

    With fewer lines than classes, several classes share one.
    """
    classes, labels = labels.unique(return_inverse=True)
    n_groups = min(len(classes), count)
    find = cluster_lines if clustered else singular_lines
    return torch.cat(
        [
            find(rows[labels % n_groups == group], len(range(group, count, n_groups)))
            for group in range(n_groups)
        ]
    )


def singular_lines(rows: Tensor, count: int) -> Tensor:
    """The leading right singular vectors. Where there are too few, clusters give the rest."""
    _, values, vectors = torch.svd_lowrank(rows, q=min(count + 8, *rows.shape), niter=3)
    lines = fix_signs(vectors.T[values > 1e-3 * values[0]][:count])
    return (
        lines
        if len(lines) == count
        else torch.cat([lines, cluster_lines(rows, count - len(lines))])
    )


def cluster_lines(rows: Tensor, count: int) -> Tensor:
    """Spherical k-means in which a row joins the line of largest |cosine|."""
    lengths = rows.norm(dim=1).cpu()
    # Long rows make better seeds. The noise parts lines that start from the same row.
    seeds = (lengths + 1e-12).multinomial(count, replacement=count > len(rows))
    noise = torch.randn(count, rows.shape[1]).to(rows)
    lines = normalize(normalize(rows[seeds]) + 0.3 * normalize(noise))
    for _ in range(ROUNDS if len(rows) > count else 0):
        products = row_products(rows, lines)
        nearest = products.abs().argmax(1, keepdim=True)
        members = torch.zeros_like(products).scatter_(1, nearest, products.gather(1, nearest))
        lines = normalize(members.T @ rows + lines)  # a line with no rows stays
    return lines
