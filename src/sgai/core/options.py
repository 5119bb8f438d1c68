"""The options of the geometry, and options in docstrings. It imports no torch."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from sgai._utils import checks
from sgai._utils.checks import NOT_NEGATIVE, POSITIVE_COUNT, Option, one_of, option, or_null

F = TypeVar("F", bound=Callable[..., Any])

BALANCED = checks.Rule("balanced", one_of("balanced").schema)
CLASS_FACTORS = checks.dict_of("a dict from classes to factors of 0 or more", checks.NOT_NEGATIVE)
CLASS_WEIGHT = or_null(checks.any_of(f"balanced, {CLASS_FACTORS.allowed}", BALANCED, CLASS_FACTORS))
LAM = Option(1.0, NOT_NEGATIVE, "Weight of the residual in the subspace classifier")


# The estimators inherit this class, and scikit-learn brings its own repr.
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


@dataclass(frozen=True)
class GeometryOptions:
    """The options that determine the geometry; used as its cache key."""

    tau: float
    rank: int | None
    solver: str
    components: int = 1
    patches: int = 0
    seed: int = 0
    with_offsets: bool = False
    n_gates: int | None = None  # if given, it replaces tau


SPECTRUM_OPTIONS = checks.options_of(SpectrumOptions)


def checked_options(keys: Mapping[str, Any], options: Mapping[str, Option]) -> dict[str, Any]:
    """The checked value of each option in `keys`, or else its default."""
    return {
        name: checks.checked(name, keys.get(name, declared.default), declared.rule)
        for name, declared in options.items()
    }


def documented(options: Mapping[str, Option]) -> Callable[[F], F]:
    """Replaces `{options}` in a docstring by an entry for each parameter that is an option."""

    def decorate(public: F) -> F:
        entries = []
        for name, parameter in inspect.signature(public).parameters.items():
            if name in options:
                allowed = options[name].rule.allowed.replace("true, false", "True, False")
                allowed = allowed.replace("null", "None").replace(" or an", " a function, or an")
                entries.append(f"{name} : {allowed}; default={parameter.default!r}")
                entries.append(textwrap.indent(textwrap.fill(f"{options[name].help}.", 84), "    "))
        text = inspect.cleandoc(public.__doc__ or "")
        public.__doc__ = text.replace("{options}", "\n".join(entries))
        return public

    return decorate
