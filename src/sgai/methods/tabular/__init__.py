"""The method for tables: grows several kinds of gates, and blends their readouts on held-out rows.

`fit` runs the `search`, whose folds each make their own `gates`: `steps`, `rivals`, and `polytopes`
from `trees`. `joining` makes them one `network`. Before that, `stacking` turns words, keys and an
embedding into a few scores by a `linear_model`, which becomes the network's `stack`. This file
imports no torch.

# The search for tables in detail

- Linear: One for each column, nearly linear for two standard deviations. They catch trends, unmoved
  by outliers.
- Steps: Up to 16 for each column, between its quantiles. They catch curves.
- Rival gates: Midway between a row and one of its 10 nearest rows of another class. For a quantity,
  the rival comes from a pool of 4 to 256 rows, by the target's squared slope. A sixth read only two
  or three columns. They catch curved boundaries and surfaces.
- Faces: Up to 200 sharp steps for each column, which the polytopes share.
- Polytopes, the second layer: sigmoid(16 · (the sum of m faces − m + ½)), as in equations 4 and 5,
  for up to six faces. They catch thresholds, and columns that act together: "weekday, and 8
  o'clock".

Rival gates and polytopes come in rounds, placed where the model so far errs. Rivals are near in a
metric that this model teaches: the average outer product of its gradients (Radhakrishnan et al.,
2024), to the power ½. Polytopes are the nodes of trees of 32 leaves, boosted on its errors. Six
trees in ten draw their first column by its gains so far, which finds columns that do nothing alone.

Gates that have seen the labels look better than they are. So each fold builds all of its own, and
only its held-out fifth of the rows judges them. Folds are added until 1,500 rows are held out, or
800 for a quantity, up to five. A table of at most half as many rows is cross-validated twice. Each
fold fits these candidates, the readouts with three or five L2 penalties:

1. A readout of the linear units: first with equal priors, and then with each column's prior scaled
   by the probability that it bears on the target at all.
2. The same with the steps added. It is fitted twice more, each time with the columns' priors scaled
   by their effects, as in a group lasso. This is what silences noise.
3. After each of up to four rounds, a readout by the squared hinge loss. The rounds end when one
   lowers the blend's loss by under 1%.
4. For classes, softmax regression on all units.
5. Trees boosted from a constant, whose polytopes keep the weights of their leaves.

The blend adds up the candidates' scores, with the gains of 0 or more that give the least loss on
the held-out rows. That also calibrates it. The main readouts are then fitted again on all rows, the
boosting runs again on them with up to 150 trees and shorter steps, and all are laid side by side as
one network.

# The stack

A cell's value and its terms are features that hold their numbers. One linear model reads their
TF-IDF vectors, any embedding, and the plain features. Backward elimination on the held-out rows
drops each reading that saves under 2 nats, and the others' priors are tuned there. The summed
scores of those readings are new columns for the gates, as in stacking (Wolpert, 1992). Each fold
cross-validates that model within its own fitted rows, so no score has seen its row's label or a
held-out one. Rival gates ignore these columns, and so do trees with over two classes. The linear
model joins the blend too, and so does the head for embeddings.

With g groups of n rows in all, the priors of the blend count g^¾ · n^¼ rows.

# Quantities in the search

Every readout is ridge regression, in which a score beyond the floor or cap of a row on it is no
error. Slices of the target at its quantiles stand in for classes in the folds and in the columns'
priors.

A target that is far from normal is fitted on a second scale too, asinh((y − a) / b), with the a and
b that make it most nearly normal. Both scales share each solve. The second one's blend, transformed
back, joins the blend of the first. So does a plain linear model, which carries a straight trend
beyond the training rows. A last shift gives the predictions for the training rows their true mean.

One more readout learns the logarithm of each fitted row's error. The held-out errors, divided by
the sizes that it gives them, set the intervals by split conformal prediction (Lei et al., 2018),
with half of the misses on either side. The final network has seen more rows than the folds'
networks, so its intervals tend to hold slightly more than their share.

# Awkward targets

- Has any units or origin: Nothing changes. The last step computes in float64.
- Is skewed or heavy-tailed: It is fitted on a logarithmic scale too. The prediction is still the
  mean, so do not take the logarithm yourself unless you want the median.
- Has a floor or a cap that 1% of the rows share, and five or more: Predictions and intervals keep
  within it. So they do with 0, if no training value crosses it.
- Has a few values like 999999, parted from all others by ten times their range: Those rows are left
  out, with a warning. They count as data if they are over 10 and over 0.1%, or if one column sets
  three or more apart.
- Is copied by a column, or restated under a like name, as by `log_price`: That column is left out.
  Any other that ranks the rows exactly as the target does gets a warning.

# Limits of the search

- Width: The readouts have at most 12,000 units for any number of classes, and fewer above 2,900
  features, so that the weights stay near 134 MB. Boosting adds up to 4,650 polytopes, and the faces
  come on top.
- Columns: Above 512 features, a linear model reads them all, and the other units read the 512 that
  best separate the classes alone. With ten folds, or a lower width, that number is lower. Trees
  read the most relevant of those, up to 64 cells a row that differ from their column's median.
- Rows: The search reads a sample of at most 30,000, or 15,000 with groups or a time, and fewer with
  over 140 classes or 2,200 dense features. Its best three readouts are then fitted on up to 16
  million ÷ classes rows, in chunks, and boosting on about 100,000 at 50 columns.
- Text: 65,536 terms for a column, from a sample of 30,000 cells, and the 512 rarest of a cell. With
  over 128 classes, fewer.
- Devices: It builds on one process's CPU. A job may train and score on a GPU afterwards.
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
