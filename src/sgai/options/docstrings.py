"""Writes the options' declarations into the docstrings of public functions and classes."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from sgai.options.method import METHOD_OPTIONS
from sgai.options.training import LAM, PROTOCOL

F = TypeVar("F", bound=Callable[..., Any])

DECLARED = METHOD_OPTIONS | {"lam": LAM, "protocol": PROTOCOL}


def document_options(public: F) -> F:
    """Replaces `{options}` in the docstring by an entry for each parameter that is an option."""
    entries = []
    for name, parameter in inspect.signature(public).parameters.items():
        if name in DECLARED:
            allowed = DECLARED[name].rule.allowed.replace("true, false", "True, False")
            allowed = allowed.replace("null", "None").replace(" or an", " a function, or an")
            entries.append(f"{name} : {allowed}; default={parameter.default!r}")
            entries.append(textwrap.indent(textwrap.fill(f"{DECLARED[name].help}.", 84), "    "))
    public.__doc__ = inspect.cleandoc(public.__doc__ or "").replace("{options}", "\n".join(entries))
    return public
