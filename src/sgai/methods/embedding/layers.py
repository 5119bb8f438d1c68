"""The head as a network: prepare the rows, whiten them, and score each class."""

from collections import OrderedDict
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize, pad

from sgai._utils.memory import rows_per_chunk
from sgai.core.networks import Layer
from sgai.core.scaling import Standardizer, robust_standardize
from sgai.core.source import RowSource
from sgai.core.splitter import sample
from sgai.methods.trainable import part_of

FAR = 4  # standardised values beyond this grow only logarithmically
BLOCK = 256  # rows, or classes, that are scored at once

SAMPLED_VALUES, MIN_ROWS = 2**24, 200
ENOUGH_VALUES = 10  # that differ from a column's median, to give it a scale of its own


class Prepare(Standardizer):
    """Scales the embedding to unit length, and standardises any other columns that follow it."""

    def __init__(self, n_features: int, shift: Tensor, scale: Tensor, width: int | None = None):
        """With a smaller `width`, feature j is added to output j modulo `width`."""
        super().__init__(shift, scale)
        self.n_features, self.n_embedded = n_features, n_features - len(shift)
        self.width = width or n_features

    def forward(self, features: Tensor) -> Tensor:
        embedding, columns = features[:, : self.n_embedded], features[:, self.n_embedded :]
        parts = []
        if self.n_embedded:
            largest = embedding.abs().amax(1, keepdim=True).clamp_min(1e-30)
            parts.append(normalize(embedding / largest))  # whose squares cannot overflow
        if len(self.shift):
            standardized = FAR * (super().forward(columns) / FAR).asinh()
            parts.append(standardized / max(self.n_embedded, 1) ** 0.5)  # like one of its features
        rows = torch.cat(parts, 1)
        if self.width == self.n_features:
            return rows
        return pad(rows, (0, -self.n_features % self.width)).unflatten(1, (-1, self.width)).sum(1)


class SpanWhitening(nn.Module):
    """A Linear layer with the weight diag(rest) + Vᵀ diag(gains) V, for few (k, d) directions V."""

    gains: Tensor
    rest: Tensor

    def __init__(self, directions: Tensor, gains: Tensor, rest: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.directions, self.bias = nn.Parameter(directions), nn.Parameter(bias)
        self.register_buffer("gains", gains)
        self.register_buffer("rest", rest)

    def forward(self, rows: Tensor) -> Tensor:
        within = (linear(rows, self.directions) * self.gains) @ self.directions
        return rows * self.rest + within + self.bias


class ClassScores(nn.Module):
    """From (n, d) whitened rows to (n, K) logits: a linear term less gain · d_k."""

    discounts: Tensor  # (K,) n_k / (n_k + 1)
    gain: Tensor

    def __init__(
        self,
        means: Tensor,
        directions: Tensor,
        discounts: Tensor,
        gain: Tensor,
        weight: Tensor,
        bias: Tensor,
    ) -> None:
        """`directions` is (K, rank, d), and holds v_ki √(e_ki / (e_ki + 1))."""
        super().__init__()
        self.means, self.directions = nn.Parameter(means), nn.Parameter(directions)
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)
        self.register_buffer("discounts", discounts)
        self.register_buffer("gain", gain)

    def distances(self, rows: Tensor) -> Tensor:
        return class_distances(rows, self.means, self.directions, self.discounts)

    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias) - self.gain * self.distances(rows)


def class_distances(rows: Tensor, means: Tensor, directions: Tensor, discounts: Tensor) -> Tensor:
    """(n, K) d_k: equation 9, with one floor for all classes."""
    inside = []
    for centres, block in zip(means.split(BLOCK), directions.split(BLOCK), strict=True):
        coordinates = linear(rows, block.flatten(0, 1), -(centres[:, None] @ block.mT).flatten())
        inside.append(coordinates.square().unflatten(1, block.shape[:2]).sum(2))
    return (squared_distances(rows, means) - torch.cat(inside, 1)) * discounts


def squared_distances(rows: Tensor, means: Tensor) -> Tensor:
    """(n, K) ‖x − μ_k‖²."""
    return linear(-2 * rows, means, means.square().sum(1)) + rows.square().sum(1, keepdim=True)


def head_network(prepare: Prepare, whitening: nn.Module, scores: ClassScores) -> nn.Sequential:
    steps = OrderedDict(prepare=prepare, whiten=whitening, scores=scores)
    return nn.Sequential(steps).eval()


def is_head(network: nn.Sequential) -> bool:
    return isinstance(network[-1], ClassScores)


def restore_head(tensors: Mapping[str, Tensor], n_features: int) -> nn.Sequential:
    """From the `state_dict` of a `head_network`."""
    own = part_of(tensors, "whiten")
    whitening = Layer(**own).to_linear() if "weight" in own else SpanWhitening(**own)
    scaling = tensors["prepare.shift"], tensors["prepare.scale"]
    names = "means", "directions", "discounts", "gain", "weight", "bias"
    scores = ClassScores(*(tensors[f"scores.{name}"] for name in names))
    return head_network(Prepare(n_features, *scaling, len(own["bias"])), whitening, scores)


@torch.no_grad()
def apply_head(network: nn.Sequential, features: Tensor, *, familiarity: bool = False) -> Tensor:
    """The (n, K) logits, or the (n,) familiarity −min_k d_k, a few rows at a time."""
    prepare, whiten, scores = network
    assert isinstance(scores, ClassScores)
    parts = []
    for chunk in features.split(BLOCK):
        rows = whiten(prepare(chunk.to(scores.means)))
        parts.append(-scores.distances(rows).amin(1) if familiarity else scores(rows))
    return torch.cat(parts)


def fit_prepare(source: RowSource, n_embedded: int, max_width: int | None = None) -> Prepare:
    """The first `n_embedded` features are an embedding."""
    n_features = source.n_features
    if n_embedded == n_features:
        return Prepare(n_features, torch.zeros(0), torch.zeros(0))
    size = max(rows_per_chunk([n_features], SAMPLED_VALUES), MIN_ROWS)
    matrix, standardizer = robust_standardize(
        source.subset(sample(torch.arange(len(source)), size, 0))
    )
    shift, scale = (
        t[n_embedded:].float().clone() for t in (standardizer.shift, standardizer.scale)
    )
    # A rare word's scale would fit just the rows that have it, and make all new rows look far.
    n_values = torch.from_numpy((matrix != 0).sum(0))[n_embedded:]
    if (is_rare := n_values < min(ENOUGH_VALUES, matrix.shape[0] / 4)).any():
        scale[is_rare] = scale[is_rare].clamp_min(scale[is_rare].quantile(0.9))
    # Coarse values serve as well. The median, or a rare column's scale, would be one row's cell.
    step = (scale / 8).log2().floor().exp2()
    shift, scale = (shift / step).round() * step, ((4 * scale.log2()).round() / 4).exp2()
    width = min(n_features, max_width or n_features)
    if width < n_features:  # random signs, so that a sum of features keeps distances (CountSketch)
        scale *= torch.randint(2, scale.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    return Prepare(n_features, shift, scale, width)
