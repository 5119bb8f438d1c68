"""The options that determine a network's starting weights."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sgai._utils import checks
from sgai._utils.checks import COUNT, POSITIVE, POSITIVE_COUNT, one_of, option, or_null
from sgai._utils.errors import InputError
from sgai._utils.imports import name_of
from sgai.options.parts import (
    AUTO_INIT,
    AUTO_READOUT,
    INITIALIZERS,
    QUADRATIC_POINT,
    READOUTS,
    Readout,
    readout_traits,
)

NameOrFunction = str | Callable[..., Any]


def built_in_or_own(names: Iterable[str]) -> checks.Rule:
    built_in = one_of(*names)
    allowed = f"{built_in.allowed}, or {checks.IMPORT_PATH.allowed}"
    return checks.any_of(allowed, built_in, checks.IMPORT_PATH, checks.CALLABLE)


def readouts(names: Iterable[str]) -> checks.Rule:
    """Python's None, and so Hydra's null, is "none"."""
    named = built_in_or_own(names)
    return checks.Rule(named.allowed, or_null(named).schema).then(lambda value: value or "none")


INIT, READOUT = built_in_or_own([*INITIALIZERS, AUTO_INIT]), readouts([*READOUTS, AUTO_READOUT])
SLAB_OPTIONS = ("tau", "rank", "width", "rho", "beta", "components", "patches", "refits", "solver")
BALANCED = checks.Rule("balanced", one_of("balanced").schema)
CLASS_FACTORS = checks.dict_of("a dict from classes to factors of 0 or more", checks.NOT_NEGATIVE)
CLASS_WEIGHT = or_null(checks.any_of(f"balanced, {CLASS_FACTORS.allowed}", BALANCED, CLASS_FACTORS))


# The estimators inherit these two classes, and scikit-learn brings its own repr.
@dataclass(kw_only=True, eq=False, repr=False)
class SpectrumOptions:
    tau: float = option(
        0.9, checks.FRACTION, "Share of each class's variance that its directions keep"
    )
    rank: int | None = option(
        None, or_null(POSITIVE_COUNT), "Directions for each component of a class, in place of tau"
    )
    standardize: bool | str = option(
        "auto",
        one_of("auto", True, False),
        "Whether to give each feature mean 0 and variance 1. auto does so for tables and for "
        "arrays of mixed scales, enlarges a feature far smaller than the rest, and leaves pixels "
        "as they are",
    )
    solver: str = option(
        "auto",
        one_of("auto", "svd", "covariance", "lanczos"),
        "How each class is decomposed. All give the same ranks and scales",
    )
    class_weight: Any = option(
        None,
        CLASS_WEIGHT,
        "How much each class counts. balanced makes all count equally, however rare",
    )


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkOptions(SpectrumOptions):
    width: int | None = option(
        None,
        or_null(POSITIVE_COUNT),
        "The exact number of hidden units, in place of tau. rank is then an upper limit",
    )
    rho: float | None = option(
        None,
        or_null(POSITIVE),
        "Half-width of a slab, in standard deviations. By default the readout chooses",
    )
    beta: float | None = option(
        None, or_null(POSITIVE), "Sharpness of a gate. By default the readout chooses"
    )
    init: NameOrFunction = option("sgai", INIT, "Sets the hidden layers. auto needs readout=blend")
    readout: NameOrFunction = option(
        "mean", READOUT, "Sets the output layer. none leaves it to init"
    )
    components: int = option(
        1, POSITIVE_COUNT, "With the ridge readout: clusters in each class, each with its own gates"
    )
    patches: int = option(
        0, COUNT, "With the ridge readout: groups of features, each adding 4 gates per class"
    )
    refits: int = option(
        0, COUNT, "With the ridge readout: rounds that stop penalising scores that overshoot"
    )


@dataclass(frozen=True)
class GeometryOptions:
    """The options that determine the geometry; used as its cache key."""

    tau: float
    rank: int | None
    solver: str
    components: int
    patches: int
    seed: int
    with_offsets: bool
    n_gates: int | None  # if given, it replaces tau


@dataclass(kw_only=True)
class Method(NetworkOptions):
    """All options that determine the starting weights. They are checked on construction."""

    seed: int = option(
        0, checks.SEED, "Sets the validation split, the batch order and all random weights"
    )

    def __post_init__(self) -> None:
        for name, declared in METHOD_OPTIONS.items():
            setattr(self, name, checks.checked(name, getattr(self, name), declared.rule))
        if self.is_auto or self.readout == AUTO_READOUT:
            self.check_auto()
        any_unit = self.readout_traits.takes_any_unit
        allowed = {"components": any_unit, "patches": any_unit, "refits": self.readout == "ridge"}
        for name, is_allowed in allowed.items():
            if (value := getattr(self, name)) != METHOD_OPTIONS[name].default and not is_allowed:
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

    @property
    def is_auto(self) -> bool:
        return self.init == AUTO_INIT

    def check_auto(self) -> None:
        if (self.init, self.readout) != (AUTO_INIT, AUTO_READOUT):
            raise InputError(
                f"init=auto and readout=blend need each other, and experiment=auto sets both; "
                f"got init={name_of(self.init)} and readout={name_of(self.readout)}"
            )
        for name in SLAB_OPTIONS:
            if getattr(self, name) != METHOD_OPTIONS[name].default:
                raise InputError(f"{name} has no effect on init=auto, which chooses its own gates")
        if self.standardize is False:
            raise InputError("standardize=false has no effect on init=auto, which always does so")

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any]) -> "Method":
        """Picks the method's own keys out of a wider set. Missing ones take their defaults."""
        return cls(**{name: keys[name] for name in METHOD_OPTIONS if name in keys})

    def as_keys(self) -> dict[str, Any]:
        """Plain values for a checkpoint or a result. A function is given by its name."""
        keys = {name: getattr(self, name) for name in METHOD_OPTIONS}
        return keys | {"init": name_of(self.init), "readout": name_of(self.readout)}

    @property
    def readout_traits(self) -> Readout:
        return readout_traits(self.readout)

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

    @property
    def rho_and_beta(self) -> tuple[float, float]:
        """The values in effect: the given ones, else the readout's defaults."""
        rho, beta = self.readout_traits.rho, self.readout_traits.beta
        if self.readout == "gaussian" and self.beta:  # for this readout, one follows from the other
            rho = QUADRATIC_POINT / self.beta
        if self.readout == "gaussian" and self.rho:
            beta = QUADRATIC_POINT / self.rho
        return self.rho or rho, self.beta or beta

    def warn_about_inaccurate_gates(self) -> None:
        rho, beta = self.rho_and_beta
        if self.readout == "gaussian" and (abs(rho * beta - QUADRATIC_POINT) > 0.5 or beta > 1):
            warnings.warn(
                f"readout=gaussian is accurate only with beta * rho near 2.29 and beta below 1; "
                f"got rho={rho:.3g} and beta={beta:.3g}",
                stacklevel=3,
            )

    def check_precision(self, precision: object) -> None:
        if self.readout_traits.is_fitted and "16" in str(precision):
            raise InputError(
                f"readout={name_of(self.readout)} needs trainer.precision=32-true or 64-true, as "
                f"its large weights cancel; got {precision}"
            )


METHOD_OPTIONS = checks.options_of(Method)
