"""Import paths that a user wrote in a config or a call. Never pass one from a stored file."""

import pkgutil
import re
from collections.abc import Callable
from typing import Any

from sgai._utils.errors import InputError, located


def import_callable(key: str, path: str) -> Callable[..., Any]:
    """The function or class at `path`, which the user gave as the value of `key`."""
    try:
        found = pkgutil.resolve_name(path)
    except Exception as error:  # importing runs the user's module, which may raise anything
        if path.endswith(".py"):
            raise InputError(f"{key}={path} is a file: write {path[:-3]}.NAME") from error
        raise InputError(f"{key}={path} cannot be imported: {located(error)}") from error
    if not callable(found):
        raise InputError(f"{key}={path} is neither a function nor a class")
    return found


def name_of(value: str | Callable[..., Any]) -> str:
    """A name as it is, or a callable's name in the form of an import path."""
    if isinstance(value, str):
        return value
    named = value if hasattr(value, "__qualname__") else type(value)
    return re.sub(r"[^\w.]", "", f"{named.__module__}.{named.__qualname__}")
