"""The paper's method: an SVD of each class gives directions, and each direction two gates.

`fit` builds the network from `gates` and `readouts`. This file has its options, and imports no
torch.
"""

from dataclasses import dataclass

from sgai._utils.checks import POSITIVE, Rule, checked
from sgai._utils.errors import InputError, warn
from sgai._utils.user_code import name_of, takes
from sgai.core.options import GeometryOptions, checked_options
from sgai.methods.base import Fitted, Keys, SigmoidMethod, TrainingSet, check_own_parts, is_own
from sgai.methods.options import (
    AUTO_INIT,
    AUTO_READOUT,
    NETWORK_OPTIONS,
    QUADRATIC_POINT,
    Readout,
    readout_traits,
)


@dataclass(kw_only=True)
class Slab(SigmoidMethod):
    init_scale: float = 1.0

    def __post_init__(self) -> None:
        vars(self).update(checked_options(vars(self), NETWORK_OPTIONS))
        if self.init == AUTO_INIT or self.readout == AUTO_READOUT:
            raise InputError("for init=auto and readout=blend, use sgai.AutoClassifier")
        any_unit = self.readout_traits.takes_any_unit
        allowed = {"components": any_unit, "patches": any_unit, "refits": self.readout == "ridge"}
        for name, is_allowed in allowed.items():
            if (value := getattr(self, name)) != NETWORK_OPTIONS[name].default and not is_allowed:
                raise InputError(
                    f"{name}={value} needs readout=ridge; got readout={name_of(self.readout)}"
                )
        if self.readout == "gaussian":
            if self.init != "sgai":
                raise InputError(f"readout=gaussian needs init=sgai; got init={name_of(self.init)}")
            rho, beta = self.rho_and_beta
            if not 0.01 <= rho * beta <= 10:
                raise InputError(
                    f"readout=gaussian needs beta * rho from 0.01 to 10, best at 2.29; "
                    f"got {rho * beta:.3g}, where the gates have no curvature"
                )

    @classmethod
    def from_keys(cls, keys: Keys) -> "Slab":
        """`init_args.scale` multiplies the hidden layer, unless a user's function takes it."""
        arguments, scale = dict(keys.get("init_args") or {}), 1.0
        if "scale" in arguments and not (
            is_own(keys["init"]) and takes("init", keys["init"], "scale")
        ):
            scale = checked("init_args.scale", arguments.pop("scale"), POSITIVE)
        method = super().from_keys({**keys, "init_args": arguments})
        method.init_scale = scale
        return method

    @classmethod
    def built_in_arguments(cls, config: Keys) -> dict[str, Rule]:
        return {} if config["readout"] == "gaussian" else {"scale": POSITIVE}

    def fit(self, data: TrainingSet) -> Fitted:
        from sgai.methods.slab.fit import fit

        return fit(data, self)

    @classmethod
    def name_parts(cls, config: Keys) -> list[str]:
        size = next(key for key in ("width", "rank", "tau") if config[key] is not None)
        cut = f"tau{config['tau']:g}" if size == "tau" else f"{size}{config[size]}"
        return [*super().name_parts(config), cut]

    def check_import_paths(self) -> None:
        check_own_parts(self.init, self.readout)

    def warn_about_options(self) -> None:
        rho, beta = self.rho_and_beta
        if self.readout == "gaussian" and (abs(rho * beta - QUADRATIC_POINT) > 0.5 or beta > 1):
            warn(
                f"readout=gaussian is accurate only with beta * rho near 2.29 and beta below 1; "
                f"got rho={rho:.3g} and beta={beta:.3g}"
            )

    @property
    def readout_traits(self) -> Readout:
        return readout_traits(self.readout)

    @property
    def rho_and_beta(self) -> tuple[float, float]:
        """The values in effect: the given ones, else the readout's defaults."""
        rho, beta = self.readout_traits.rho, self.readout_traits.beta
        if self.readout == "gaussian" and self.beta:  # for this readout, one follows from the other
            rho = QUADRATIC_POINT / self.beta
        if self.readout == "gaussian" and self.rho:
            beta = QUADRATIC_POINT / self.rho
        return self.rho or rho, self.beta or beta

    def n_linear_units(self, n_classes: int) -> int:
        return n_classes if self.readout_traits.needs_linear_units else 0

    def geometry_options(self, n_classes: int) -> GeometryOptions:
        return GeometryOptions(
            self.tau,
            self.rank,
            self.solver,
            self.components,
            self.patches,
            self.seed,
            with_offsets=self.readout_traits.takes_any_unit,
            n_gates=self.width and self.width - self.n_linear_units(n_classes),
        )
