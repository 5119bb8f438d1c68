"""Work that the tests leave out, in pytest's process and in all that it starts.

This is the only file of the tests' machinery that names sgai's internals. A module is patched as
it is imported, so that a process imports no more than it would for a user.
"""

import functools
import os
import sys
from contextlib import contextmanager
from importlib.machinery import PathFinder

FIGURES_VARIABLE = "SGAI_TEST_FIGURES"

# By module: the functions that run only under `with_figures`, and what they return otherwise.
# A job builds no figure for TensorBoard. Reports and commands build theirs, but render none.
FIGURE_FUNCTIONS = {
    "sgai.experiments.dashboard": {"Dashboard.add_figures": None},
    "sgai._utils.drawing": {"figure_bytes": b"Matplotlib v0: see pytest.mark.figures"},
}

# The fork server imports these, and all of sgai but the modules that `python -m` runs, and the
# sweeper, whose base class Hydra defines again when it looks for plugins.
PRELOADED = ["torch._dynamo", "matplotlib.backends.backend_pdf", "sklearn.linear_model"]
NOT_PRELOADED = r"sgai\.(train|predict|update|export|report|cli.sweeper|.*__main__)"


@contextmanager
def with_figures():
    """Inside, figures are drawn as for a user, also by child processes."""
    os.environ[FIGURES_VARIABLE] = "1"
    try:
        yield
    finally:
        os.environ.pop(FIGURES_VARIABLE, None)


def only_with_figures(function, otherwise):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) if FIGURES_VARIABLE in os.environ else otherwise

    return wrapper


def leave_out_figures(module):
    for path, otherwise in FIGURE_FUNCTIONS[module.__name__].items():
        *owners, name = path.split(".")
        owner = functools.reduce(getattr, owners, module)
        setattr(owner, name, only_with_figures(getattr(owner, name), otherwise))


def hide_optional_packages(module):
    """torchmetrics would import them, for seconds, for metrics that sgai does not use."""
    for name in list(vars(module)):
        if name.startswith(("_TRANSFORMERS_", "_TORCHVISION_", "_MATPLOTLIB_")):
            setattr(module, name, False)


PATCHES = dict.fromkeys(FIGURE_FUNCTIONS, leave_out_figures)
PATCHES["torchmetrics.utilities.imports"] = hide_optional_packages


class PatchingFinder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name not in PATCHES or not (spec := PathFinder.find_spec(name, path)):
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            execute(module)
            PATCHES[name](module)

        spec.loader.exec_module = execute_and_patch
        return spec


def install():
    os.fsync = lambda descriptor: None  # it only matters if the machine loses power
    if PatchingFinder not in sys.meta_path:
        sys.meta_path.insert(0, PatchingFinder)
