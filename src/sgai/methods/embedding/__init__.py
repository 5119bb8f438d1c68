"""The head for embeddings: equation 9 after pooled whitening, from running statistics.

`fit` keeps the `statistics` of the rows, from which `head` makes a network, and `updating` a new
one after more rows. This file imports no torch.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from sgai._utils.checks import Option
from sgai._utils.errors import InputError
from sgai.core.options import checked_options
from sgai.methods.base import Fitted, Keys, Method, TrainingSet, model_label
from sgai.methods.options import NETWORK_OPTIONS

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(kw_only=True)
class Embedding(Method):
    models: ClassVar[dict[str, dict[str, Option]]] = {"embedding": {}}
    job_defaults: ClassVar[dict[str, Any]] = {"protocol": "zero_epoch"}
    unused_keys = (*Method.unused_keys, "init", "readout", "refits", "max_rows", "augment")

    class_weight: Any = None
    seed: int = 0
    standardize: bool | str = "auto"  # true takes the features as a table's, not as an embedding

    @classmethod
    def from_keys(cls, keys: Keys) -> Embedding:
        names = "class_weight", "seed", "standardize"
        method = cls(**checked_options(keys, {name: NETWORK_OPTIONS[name] for name in names}))
        if keys.get("backbone") and method.standardize != "auto":
            raise InputError(cls.why_unused("standardize", keys))
        if (protocol := keys.get("protocol", "zero_epoch")) != "zero_epoch":
            raise InputError(
                f"model=embedding is never trained; for protocol={protocol}, use model=mlp"
            )
        return method

    def fit(self, data: TrainingSet) -> Fitted:
        from sgai.methods.embedding.fit import fit

        return fit(data, self)

    @staticmethod
    def restore(tensors: Mapping[str, Tensor], description: Keys) -> nn.Sequential:
        from sgai.methods.embedding.layers import restore_head

        return restore_head(tensors, math.prod(description["input_shape"]))

    @classmethod
    def name_parts(cls, config: Keys) -> list[str]:
        return [model_label(config)]

    @classmethod
    def size_text(cls, result: Keys) -> str:
        return f"{result['width']} directions, at a shrinkage of {result['head']['shrinkage']:g}"

    @classmethod
    def why_unused(cls, key: str, config: Keys) -> str:
        return f"{super().why_unused(key, config)}, which has no settings"
