"""The method for tables: grows several kinds of gates, and blends their readouts on held-out rows.

`fit` runs the `search`, whose folds each make their own `gates`: `steps`, `rivals`, and `polytopes`
from `trees`. `joining` makes them one `network`. Before that, `stacking` turns words, keys and an
embedding into a few scores by a `linear_model`, which becomes the network's `stack`. This file
imports no torch.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from sgai._utils.errors import InputError
from sgai._utils.user_code import name_of
from sgai.core.options import checked_options
from sgai.methods.base import Fitted, Keys, SigmoidMethod, TrainingSet
from sgai.methods.embedding import Embedding
from sgai.methods.options import AUTO_INIT, AUTO_READOUT, NETWORK_OPTIONS, SLAB_KEYS, NameOrFunction

if TYPE_CHECKING:
    from torch import Tensor, nn

    from sgai.methods.trainable import Trainable


@dataclass(kw_only=True)
class Tabular(SigmoidMethod):
    can_regress = True
    unused_keys = (*SLAB_KEYS, "refits", "max_rows")

    init: NameOrFunction = AUTO_INIT
    readout: NameOrFunction = AUTO_READOUT
    stacks: bool = True

    @classmethod
    def from_keys(cls, keys: Keys) -> Tabular:
        if keys.get("backbone") and not cls.reads_tokens(keys):
            raise InputError(
                f"experiment=auto with a backbone is never trained; for "
                f"protocol={keys['protocol']}, use model=mlp"
            )
        return replace(super().from_keys(keys), stacks=cls.reads_tokens(keys))

    @classmethod
    def reads_tokens(cls, keys: Keys) -> bool:
        """Not before training: the stack has seen the labels, and would be trusted too much."""
        return keys.get("protocol", "zero_epoch") == "zero_epoch"

    @classmethod
    def size_text(cls, result: Keys) -> str:
        return Embedding.size_text(result) if "head" in result else super().size_text(result)

    @classmethod
    def idle_keys(cls, config: Keys) -> set[str]:
        return {"lam", "standardize"}

    @classmethod
    def why_unused(cls, key: str, config: Keys) -> str:
        return f"{key} has no effect on init=auto, which chooses its own gates"

    def __post_init__(self) -> None:
        vars(self).update(checked_options(vars(self), NETWORK_OPTIONS))
        if (self.init, self.readout) != (AUTO_INIT, AUTO_READOUT):
            raise InputError(
                f"init=auto and readout=blend need each other, and experiment=auto sets both; "
                f"got init={name_of(self.init)} and readout={name_of(self.readout)}"
            )
        for name in (*SLAB_KEYS, "refits"):
            if getattr(self, name) != NETWORK_OPTIONS[name].default:
                raise InputError(self.why_unused(name, {}))
        if self.standardize is False:
            raise InputError("standardize=false has no effect on init=auto, which always does so")

    def fit(self, data: TrainingSet) -> Fitted:
        from sgai.methods.tabular.fit import fit

        return fit(data, self)

    @staticmethod
    def restore(tensors: Mapping[str, Tensor], description: Keys) -> nn.Sequential:
        from sgai.methods.tabular.network import restore_polytope_network

        n_features = math.prod(description["input_shape"])
        return restore_polytope_network(tensors, n_features, len(description["class_names"]) or 1)

    @staticmethod
    def shaped_like(state: Mapping[str, Tensor]) -> Trainable:
        from sgai.methods.tabular.network import PolytopeNetwork

        return PolytopeNetwork.shaped_like(state)
