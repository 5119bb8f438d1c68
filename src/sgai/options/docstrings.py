"""Writes the options' declarations into the docstrings of public functions and classes."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from sgai._utils.checks import Option
from sgai.options.layerwise import LAYERWISE_OPTIONS
from sgai.options.method import METHOD_OPTIONS
from sgai.options.training import LAM, PROTOCOL

F = TypeVar("F", bound=Callable[..., Any])

DECLARED = METHOD_OPTIONS | {"lam": LAM, "protocol": PROTOCOL}


def document_options(public: F, options: Mapping[str, Option] = DECLARED) -> F:
    """Replaces `{options}` in the docstring by an entry for each parameter that is an option."""
    entries = []
    for name, parameter in inspect.signature(public).parameters.items():
        if name in options:
            allowed = options[name].rule.allowed.replace("true, false", "True, False")
            allowed = allowed.replace("null", "None").replace(" or an", " a function, or an")
            entries.append(f"{name} : {allowed}; default={parameter.default!r}")
            entries.append(textwrap.indent(textwrap.fill(f"{options[name].help}.", 84), "    "))
    public.__doc__ = inspect.cleandoc(public.__doc__ or "").replace("{options}", "\n".join(entries))
    return public


def document_layerwise_options(public: F) -> F:
    return document_options(public, LAYERWISE_OPTIONS)
