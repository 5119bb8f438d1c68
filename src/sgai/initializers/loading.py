"""Finds the initialiser and the readout that the options name."""

from sgai.initializers.protocol import Part, built_in
from sgai.initializers.user_function import UserFunction
from sgai.options import Method
from sgai.options.parts import initializer_traits


def load_parts(method: Method, *, layerwise: bool = False) -> tuple[Part, Part]:
    """This is where a user's import paths are imported."""
    traits, readout = initializer_traits(method.init), method.readout_traits.module
    init = (layerwise and traits.layerwise_module) or traits.module
    return (
        built_in("initializers", init) if init else UserFunction("init", method.init),
        built_in("readouts", readout) if readout else UserFunction("readout", method.readout),
    )
