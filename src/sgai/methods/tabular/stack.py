"""The network's first step, if a table has tokens, keys or an embedding: a few scores for each."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, linear, normalize

from sgai.core.networks import Layer
from sgai.core.source import RowSource
from sgai.methods.embedding.layers import restore_head
from sgai.methods.trainable import part_of

MIN_TOKEN_ROWS = 2  # a value that only one row has is not stored
MAX_WEIGHTS = 2**23  # of one bag: with many classes, only its most frequent tokens stay


class Scorer(nn.Module):
    """A linear model on the features `span[0] : span[1]`. Its `weight` is (inputs, K)."""

    span: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in ({"weight": torch.zeros(0), "bias": torch.zeros(0)} | tensors).items():
            self.register_buffer(name, tensor)
        self.features = slice(*tensors["span"].tolist())

    def with_layer(self, layer: Layer) -> "Scorer":
        # With the strides of a loaded file's, which choose the kernel, and so the last digits.
        weight = layer.weight.T.clone(memory_format=torch.contiguous_format)
        own = {"weight": weight, "bias": layer.bias.clone()}
        return type(self)(**self.state_dict() | own)

    def inputs(self, source: RowSource) -> np.ndarray | sparse.csr_array:
        """(n, inputs) for all rows, in float32."""
        raise NotImplementedError


class Probe(Scorer):
    """On an embedding, scaled to unit length."""

    def inputs(self, source: RowSource) -> np.ndarray:
        chunks = source.chunks(torch.arange(len(source)))
        return torch.cat([normalize(rows[:, self.features].float()) for rows in chunks]).numpy()

    def forward(self, rows: Tensor) -> Tensor:
        return linear(normalize(rows[:, self.features]), self.weight.T, self.bias)


class Bag(Scorer):
    """On the TF-IDF vector of the tokens in its features. With one feature, that is one-hot."""

    tokens: Tensor  # (V,) ascending, in float32. Any other value is no token
    idf: Tensor  # (V,)

    @classmethod
    def of(cls, span: range, source: RowSource, n_outputs: int, padding: float | None) -> "Bag":
        """With the tokens that recur in these rows, and no weights yet."""
        chunks = source.chunks(torch.arange(len(source)))
        values = np.concatenate([rows[:, span.start : span.stop].float() for rows in chunks])
        tokens, counts = np.unique(values[values != padding], return_counts=True)
        kept = np.argsort(-counts, kind="stable")[: MAX_WEIGHTS // n_outputs]
        kept = np.sort(kept[counts[kept] >= MIN_TOKEN_ROWS])
        idf = 1 + np.log((1 + len(source)) / (1 + counts[kept]))  # as scikit-learn smooths it
        return cls(
            span=torch.tensor([span.start, span.stop]),
            tokens=torch.from_numpy(tokens[kept]),
            idf=torch.from_numpy(idf).float(),
        )

    def lookup(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """For each of the (n, slots) values: its place among the tokens, and its entry or 0."""
        values, tokens = rows[:, self.features].float().contiguous(), self.tokens.float()
        places = torch.searchsorted(tokens, values).clamp_max_(len(tokens) - 1)
        return places, normalize(self.idf[places] * (tokens[places] == values))

    def inputs(self, source: RowSource) -> sparse.csr_array:
        parts = []
        for places, entries in map(self.lookup, source.chunks(torch.arange(len(source)))):
            rows, slots = entries.nonzero().T
            cells = entries[rows, slots].numpy(), (rows.int(), places[rows, slots].int())
            parts.append(sparse.csr_array(cells, (len(places), len(self.tokens))))
        return sparse.vstack(parts, format="csr")

    def forward(self, rows: Tensor) -> Tensor:
        places, entries = self.lookup(rows)
        return (
            embedding_bag(places, self.weight, mode="sum", per_sample_weights=entries) + self.bias
        )


class Stack(nn.Module):
    """From the features to the `plain` ones, the scorers' summed scores, and any head's logits."""

    plain: Tensor

    def __init__(self, plain: Tensor, scorers: Iterable[Scorer], head: nn.Module | None) -> None:
        super().__init__()
        self.register_buffer("plain", plain)
        self.scorers, self.head = nn.ModuleList(scorers), head

    @classmethod
    def stored_in(cls, tensors: Mapping[str, Tensor]) -> "Stack":
        count = sum(name.endswith(".span") for name in tensors)
        parts = (part_of(tensors, f"scorers.{i}") for i in range(count))
        scorers = [(Bag if "tokens" in part else Probe)(**part) for part in parts]
        own = part_of(tensors, "head")
        head = restore_head(own, len(own["whiten.bias"])) if own else None
        return cls(tensors["plain"], scorers, head)

    def forward(self, rows: Tensor) -> Tensor:
        terms = [scorer(rows) for scorer in self.scorers]
        scores = [torch.stack(terms).sum(0)] if terms else []
        if self.head is not None:  # the embedding's features come first
            scores.append(self.head(rows[:, : len(self.head.get_parameter("whiten.bias"))]))
        return torch.cat([rows[:, self.plain], *scores], 1)


def scored_features(network: nn.Module) -> set[int]:
    """Those that the held-out rows found worth reading as tokens, as keys or as an embedding."""
    stack = getattr(network, "stack", None)
    spans = [scorer.span.tolist() for scorer in stack.scorers] if stack else []
    if stack and stack.head is not None:
        spans.append([0, len(stack.head.whiten.bias)])
    return {feature for span in spans for feature in range(*span)}
