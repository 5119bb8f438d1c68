"""The head for embeddings: equation 9 after pooled whitening, from running statistics.

`fit` keeps the `statistics` of the rows, from which `head` makes a network, and `updating` a new
one after more rows. This file imports no torch.

# The head in detail

- Logits: The log prior, less a gain times d_k, plus a linear term.
- The linear term: Softmax regression on the points μ_k ± √r σ_ki v_ki for r ≤ 16 directions, which
  have the class's mean and variances. It tells similar classes apart, and needs no rows. Left out
  above 256 classes, as its cost is quadratic in them.
- State: Each class's count, mean, 32 leading directions and remaining variances; the pooled
  scatter; the settings; and the held-out rows' distances.
- α, γ, the rank (8, 16 or 32) and the gains: The least log loss on a random 2,000 rows in all, or
  two of each class, held out in up to five folds. The final head uses all rows.
- Settings in an update: Kept until a third of the rows have changed. Then the new rows choose them,
  if they are enough, or else synthetic rows with the classes' means and covariances. They change
  only for a clearly lower log loss.
- Gains and thresholds in an update: Synthetic rows show by what factor the change has moved them.
  The earlier held-out rows, moved by that factor, then count beside the new ones.
- Other columns: Standardised, and whitened apart from the embedding. With no backbone,
  `model=embedding` treats all of a table's columns so, unless `standardize=false`.

# What a head's file holds

A model file, a pickle or an ONNX graph holds sums over rows, and no rows: each class's count, mean
and leading directions, the pooled covariance, and one distance for each of up to 2,048 held-out
rows.

A class of under five distinct rows keeps no directions, since its rows would follow from them.

This is not differential privacy:

- The mean of a class of one row is that row, and so is that of a class of its copies.
- A row that is far from the rest of its class shows roughly in that class's directions.
- A class of up to 33 rows keeps their span. So does a head of fewer rows than features. Whoever has
  a row can tell whether it was among them, and whoever has its text can work out its other columns.
- The files from before and after an update differ by the sum of the added rows.

A head in format 3 does hold rows, as does its pickle. `sgai.update` and `sgai.save` write it again
without them, and so does pickling.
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
