"""The built-in initialisers and readouts, and the options that name them. It imports no torch.

To add one, write its function and give it a line here.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sgai._utils import checks
from sgai._utils.checks import COUNT, POSITIVE, POSITIVE_COUNT, Option, one_of, option, or_null
from sgai._utils.user_code import name_of
from sgai.core.options import SpectrumOptions, checked_options

NameOrFunction = str | Callable[..., Any]


class Initializer(NamedTuple):
    function: str  # in sgai.methods
    layerwise_function: str | None = None  # for the layers of any network, if it needs another
    # Where no class owns the hidden units, `readout=mean` takes its weights from this initialiser.
    output: str | None = "xavier"
    gate_options: tuple[str, ...] = ()  # which of rho and beta affect it
    reads_rows: bool = True
    reads_labels: bool = False
    keeps_weights: bool = False  # those of a model that already has some


INITIALIZERS = {
    "sgai": Initializer(
        "slab.gates.slabs",
        "layerwise.directions.class_directions",
        None,
        ("rho", "beta"),
        reads_labels=True,
    ),
    "xavier": Initializer("baselines.xavier", reads_rows=False),
    "kaiming": Initializer("baselines.kaiming", output="kaiming", reads_rows=False),
    "pca": Initializer(
        "slab.gates.pca", "layerwise.directions.principal_directions", gate_options=("beta",)
    ),
    "lsuv": Initializer("baselines.lsuv", output="lsuv"),
    "orthogonal": Initializer("baselines.orthogonal", output="orthogonal", reads_rows=False),
    "default": Initializer(
        "baselines.default", output="default", reads_rows=False, keeps_weights=True
    ),
    "shuffled": Initializer(
        "slab.gates.shuffled",
        "layerwise.directions.shuffled",
        None,
        ("rho", "beta"),
        reads_labels=True,
    ),
    "swim": Initializer("baselines.swim", "baselines.swim", reads_labels=True),
}


class Readout(NamedTuple):
    function: str  # in sgai.methods
    rho: float = 1.0  # the defaults for the gates
    beta: float = 1.0
    # A readout that is fitted to the rows has large weights that cancel, and needs small steps.
    is_fitted: bool = True
    # Whether it learns a weight for any unit, and so can use components, offsets and patches.
    takes_any_unit: bool = True
    needs_linear_units: bool = False  # one for each class


# At this βρ, the sum of a pair of gates has no term in z⁴, and so is closest to a parabola.
QUADRATIC_POINT = math.log(5 + 2 * math.sqrt(6))

READOUTS = {
    "mean": Readout("slab.readouts.mean", 2.0, 2.0, is_fitted=False, takes_any_unit=False),
    "gaussian": Readout(
        "slab.readouts.gaussian",
        QUADRATIC_POINT / 0.25,
        0.25,
        takes_any_unit=False,
        needs_linear_units=True,
    ),
    "ridge": Readout("parts.ridge"),
    "none": Readout("slab.readouts.none", 2.0, 2.0, is_fitted=False, takes_any_unit=False),
}
# These two come only together: the gates are grown by what the readouts so far get wrong.
AUTO_INIT, AUTO_READOUT = "auto", "blend"


def initializer_traits(init: object) -> Initializer:
    """A user's own function has the default traits, and no built-in function."""
    return INITIALIZERS.get(
        init if isinstance(init, str) else "", Initializer("", reads_labels=True)
    )


def readout_traits(readout: object) -> Readout:
    return READOUTS.get(readout if isinstance(readout, str) else "", Readout(""))


def built_in_or_own(names: Iterable[str]) -> checks.Rule:
    built_in = one_of(*names)
    allowed = f"{built_in.allowed}, or {checks.IMPORT_PATH.allowed}"
    return checks.any_of(allowed, built_in, checks.IMPORT_PATH, checks.CALLABLE)


def readouts(names: Iterable[str]) -> checks.Rule:
    """Python's None, and so Hydra's null, is "none"."""
    named = built_in_or_own(names)
    return checks.Rule(named.allowed, or_null(named).schema).then(lambda value: value or "none")


INIT, READOUT = built_in_or_own([*INITIALIZERS, AUTO_INIT]), readouts([*READOUTS, AUTO_READOUT])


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


SEED = Option(0, checks.SEED, "Sets the validation split, the batch order and all random weights")
PARAMETRIZATION = Option(
    "scaled",
    or_null(one_of("scaled", "plain")),
    "What the optimiser moves in the paper's network. scaled gives each unit a step that suits it, "
    "and plain the raw weights. null is scaled after a fitted readout, and else plain",
)
NETWORK_OPTIONS = checks.options_of(NetworkOptions) | {"seed": SEED}
# Those that only the paper's method has a use for.
SLAB_KEYS = ("tau", "rank", "solver", "width", "rho", "beta", "components", "patches")


def parametrization_for(given: str | None, readout: object) -> str:
    return given or ("scaled" if readout_traits(readout).is_fitted else "plain")


def plain_options(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The checked `NETWORK_OPTIONS` for a checkpoint, where a function is given by its name."""
    found = checked_options(keys, NETWORK_OPTIONS)
    return found | {part: name_of(found[part]) for part in ("init", "readout")}
