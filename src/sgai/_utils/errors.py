"""Errors in the user's input, which need no traceback; and one-line warnings."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


class InputError(ValueError):
    """A wrong option, file or data set. The message is one line and names the cause."""


def first_line(error: BaseException) -> str:
    """The first line of another library's error, for quoting in an InputError."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def unreadable(path: object, kind: str) -> Iterator[None]:
    """Turns a reader's error into an InputError: a damaged file can raise nearly anything."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path} is not a readable {kind}: {first_line(error)}") from error


def log_warnings() -> None:
    """One line each, on the screen and in the job's log, in place of Python's quoted source."""
    warnings.showwarning = lambda message, *args, **kwargs: log.warning("warning: %s", message)
