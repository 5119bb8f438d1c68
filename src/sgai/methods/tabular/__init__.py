"""The method for tables: grows several kinds of gates, and blends their readouts on held-out rows.

`fit` runs the `search`, whose folds each make their own `gates`. This file imports no torch.
"""

from dataclasses import dataclass

from sgai._utils.errors import InputError
from sgai._utils.user_code import name_of
from sgai.core.options import checked_options
from sgai.methods.base import Fitted, SigmoidMethod, TrainingSet
from sgai.methods.options import AUTO_INIT, AUTO_READOUT, NETWORK_OPTIONS, SLAB_KEYS, NameOrFunction


@dataclass(kw_only=True)
class Tabular(SigmoidMethod):
    init: NameOrFunction = AUTO_INIT
    readout: NameOrFunction = AUTO_READOUT

    def __post_init__(self) -> None:
        vars(self).update(checked_options(vars(self), NETWORK_OPTIONS))
        if (self.init, self.readout) != (AUTO_INIT, AUTO_READOUT):
            raise InputError(
                f"init=auto and readout=blend need each other, and experiment=auto sets both; "
                f"got init={name_of(self.init)} and readout={name_of(self.readout)}"
            )
        for name in (*SLAB_KEYS, "refits"):
            if getattr(self, name) != NETWORK_OPTIONS[name].default:
                raise InputError(f"{name} has no effect on init=auto, which chooses its own gates")
        if self.standardize is False:
            raise InputError("standardize=false has no effect on init=auto, which always does so")

    def fit(self, data: TrainingSet) -> Fitted:
        from sgai.methods.tabular.fit import fit

        return fit(data, self)
