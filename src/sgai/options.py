"""What each option allows, shared by the command line and the Python interface. Needs no torch."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

from sgai.errors import InputError


@dataclass(frozen=True)
class Rule:
    """`plain` makes an accepted value a built-in one, which checkpoints and JSON can hold."""

    allowed: str
    accepts: Callable[[Any], bool]
    plain: Callable[[Any], Any]


def number(allowed: str, test: Callable[[Any], bool]) -> Rule:
    def accepts(value: Any) -> bool:
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        return is_number and math.isfinite(value) and test(value)

    return Rule(f"a number {allowed}", accepts, float)


def integer(allowed: str, test: Callable[[Any], bool]) -> Rule:
    def accepts(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and test(value)

    return Rule(f"a whole number {allowed}", accepts, int)


def one_of(*choices: Any) -> Rule:
    spelled = ", ".join(str(choice).lower() for choice in choices)
    return Rule(f"one of {spelled}", choices.__contains__, lambda v: choices[choices.index(v)])


def or_null(rule: Rule) -> Rule:
    return Rule(
        f"{rule.allowed}, or null",
        lambda value: value is None or rule.accepts(value),
        lambda value: None if value is None else rule.plain(value),
    )


POSITIVE = number("above 0", lambda value: value > 0)
NOT_NEGATIVE = number("of 0 or more", lambda value: value >= 0)
COUNT = integer("of 0 or more", lambda value: value >= 0)
POSITIVE_COUNT = integer("of 1 or more", lambda value: value >= 1)
BELOW_ONE = number("from 0 up to, but not including, 1", lambda value: 0 <= value < 1)

OPTIMIZER_DEFAULTS: dict[str, dict[str, Any]] = {
    "adam": {"lr": 1e-3, "weight_decay": 0.0},
    "adamw": {"lr": 1e-3, "weight_decay": 0.01},
    "sgd": {"lr": 0.1, "weight_decay": 0.0, "momentum": 0.9},
}

# At this βρ, the sum of a pair of gates has no term in z⁴, and so follows z² furthest.
QUADRATIC_POINT = math.log(5 + 2 * math.sqrt(6))
# ρ and β where the user gives none.
READOUT_GATES = {
    "mean": (2.0, 2.0),
    "gaussian": (QUADRATIC_POINT / 0.25, 0.25),
    "ridge": (1.0, 1.0),
}

RULES = {
    "tau": number("between 0 and 1, both excluded", lambda value: 0 < value < 1),
    "lam": NOT_NEGATIVE,
    "rho": or_null(POSITIVE),
    "beta": or_null(POSITIVE),
    "standardize": one_of("auto", True, False),
    "init": one_of("sgai", "xavier", "kaiming", "pca", "lsuv"),
    "readout": one_of(*READOUT_GATES),
    "components": POSITIVE_COUNT,
    "rank": or_null(POSITIVE_COUNT),
    "patches": COUNT,
    "refits": COUNT,
    "solver": one_of("auto", "svd", "covariance", "lanczos"),
    "cache_gb": NOT_NEGATIVE,
    "seed": integer("from 0 to 4294967295", lambda value: 0 <= value < 2**32),
    "protocol": one_of("full", "frozen", "zero_epoch"),
    "val_fraction": BELOW_ONE,
    "epochs": COUNT,
    "batch_size": POSITIVE_COUNT,
    "optimizer.name": one_of(*OPTIMIZER_DEFAULTS),
    "optimizer.lr": POSITIVE,
    "optimizer.weight_decay": NOT_NEGATIVE,
    "optimizer.momentum": BELOW_ONE,
}


def checked(key: str, value: Any, rule: Rule | None = None) -> Any:
    """`value` as a plain Python value, or an InputError that says what `key` allows."""
    rule = rule or RULES[key]
    if not rule.accepts(value):
        raise InputError(f"{key} must be {rule.allowed}; got {value!r}")
    return rule.plain(value)


def checked_optimizer(optimizer: str | Mapping[str, Any]) -> dict[str, Any]:
    """The full settings for a name such as "sgd", or for a mapping such as {"lr": 0.01}."""
    given = dict(optimizer) if isinstance(optimizer, Mapping) else {"name": optimizer}
    name = checked("optimizer.name", given.pop("name", "adam"))
    defaults = OPTIMIZER_DEFAULTS[name]
    if unknown := given.keys() - defaults.keys():
        raise InputError(f"optimizer.{min(unknown)} is unknown; {name} takes {', '.join(defaults)}")
    settings = {key: checked(f"optimizer.{key}", v) for key, v in (defaults | given).items()}
    return {"name": name, **settings}


def device_count(trainer: Mapping[str, Any]) -> int:
    devices = trainer.get("devices", 1)
    return len(devices) if isinstance(devices, list) else devices


@dataclass
class Method:
    """All that decides a network's starting weights. Checked on construction."""

    tau: float = 0.9
    rho: float | None = None
    beta: float | None = None
    standardize: bool | str = "auto"
    init: str = "sgai"
    readout: str = "mean"
    components: int = 1
    rank: int | None = None
    patches: int = 0
    refits: int = 0
    solver: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        for field in fields(self):
            setattr(self, field.name, checked(field.name, getattr(self, field.name)))
        for key, off in (("components", 1), ("patches", 0), ("refits", 0)):
            if (value := getattr(self, key)) != off and self.readout != "ridge":
                raise InputError(f"{key}={value} needs readout=ridge; got readout={self.readout}")
        if self.readout == "gaussian":
            if self.init != "sgai":
                raise InputError(f"readout=gaussian needs init=sgai; got init={self.init}")
            rho, beta = self.rho_and_beta
            if not 0.01 <= rho * beta <= 10:
                raise InputError(
                    f"readout=gaussian needs beta * rho from 0.01 to 10, best at 2.29; "
                    f"got {rho * beta:.3g}, where the gates have no curvature"
                )

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any]) -> "Method":
        """Picks the method's own keys out of a wider set."""
        return cls(**{field.name: keys[field.name] for field in fields(cls) if field.name in keys})

    def without_gates(self) -> "Method":
        """The same for all methods that have the same geometry, whatever they build on it."""
        return replace(self, rho=None, beta=None, init="sgai", refits=0)

    @property
    def is_fitted(self) -> bool:
        """Whether the readout is fitted to the data, and so has large weights that cancel."""
        return self.readout != "mean"

    @property
    def rho_and_beta(self) -> tuple[float, float]:
        """The values in effect: the given ones, else the readout's own."""
        rho, beta = READOUT_GATES[self.readout]
        if self.readout == "gaussian" and self.beta:  # there, one follows from the other
            rho = QUADRATIC_POINT / self.beta
        if self.readout == "gaussian" and self.rho:
            beta = QUADRATIC_POINT / self.rho
        return self.rho or rho, self.beta or beta

    def warn_of_odd_gates(self) -> None:
        rho, beta = self.rho_and_beta
        if self.readout == "gaussian" and (abs(rho * beta - QUADRATIC_POINT) > 0.5 or beta > 1):
            warnings.warn(
                f"readout=gaussian is accurate only with beta * rho near 2.29 and beta below 1; "
                f"got rho={rho:.3g} and beta={beta:.3g}",
                stacklevel=3,
            )

    def check_precision(self, precision: object) -> None:
        if self.is_fitted and "16" in str(precision):
            raise InputError(
                f"readout={self.readout} needs trainer.precision=32-true or 64-true, as its large "
                f"weights cancel; got {precision}"
            )
