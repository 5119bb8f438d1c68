"""The built-in initialisers and readouts, and what the rest of sgai has to know about each.

To add one, write its file in initializers/ or readouts/ and give it a line here.
"""

import math
from typing import NamedTuple


class Initializer(NamedTuple):
    module: str  # in sgai.initializers
    # Where no class owns the hidden units, `readout=mean` takes its weights from this initialiser.
    output: str | None = "xavier"
    gate_options: tuple[str, ...] = ()  # which of rho and beta affect it
    reads_rows: bool = True
    layerwise_module: str | None = None  # for the layers of any network, if `module` cannot serve
    keeps_weights: bool = False  # those of a model that already has some


INITIALIZERS = {
    "sgai": Initializer(
        "slabs", output=None, gate_options=("rho", "beta"), layerwise_module="class_directions"
    ),
    "xavier": Initializer("xavier", reads_rows=False),
    "kaiming": Initializer("kaiming", output="kaiming", reads_rows=False),
    "pca": Initializer("pca", gate_options=("beta",), layerwise_module="principal_directions"),
    "lsuv": Initializer("lsuv", output="lsuv"),
    "orthogonal": Initializer("orthogonal", output="orthogonal", reads_rows=False),
    "default": Initializer("default", output="default", reads_rows=False, keeps_weights=True),
    "shuffled": Initializer("shuffled", None, ("rho", "beta"), layerwise_module="shuffled"),
    "swim": Initializer("swim", layerwise_module="swim"),
}


class Readout(NamedTuple):
    module: str  # in sgai.readouts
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
    "mean": Readout("mean", 2.0, 2.0, is_fitted=False, takes_any_unit=False),
    "gaussian": Readout(
        "gaussian", QUADRATIC_POINT / 0.25, 0.25, takes_any_unit=False, needs_linear_units=True
    ),
    "ridge": Readout("ridge"),
    "none": Readout("none", 2.0, 2.0, is_fitted=False, takes_any_unit=False),
}
# These two come only together: the gates are grown by what the readouts so far get wrong.
AUTO_INIT, AUTO_READOUT = "auto", "blend"


def initializer_traits(init: object) -> Initializer:
    """A user's own function has the default traits, and no module."""
    return INITIALIZERS.get(init if isinstance(init, str) else "", Initializer(""))


def readout_traits(readout: object) -> Readout:
    return READOUTS.get(readout if isinstance(readout, str) else "", Readout(""))
