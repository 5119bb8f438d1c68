"""The one error that is the user's to mend, and so needs no traceback; and warnings."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


class InputError(ValueError):
    """A wrong option, file or data set. The message is one line and names the cause."""


def first_line(error: BaseException) -> str:
    """The gist of another library's error, for quoting in an InputError."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def unreadable(path: object, kind: str) -> Iterator[None]:
    """Names the file in any error of its reader. Damage can make those raise nearly anything."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path} is not a readable {kind}: {first_line(error)}") from error


def log_warnings() -> None:
    """One line each, on the screen and in the job's log, in place of Python's quoted source."""
    warnings.showwarning = lambda message, *args, **kwargs: log.warning("warning: %s", message)
