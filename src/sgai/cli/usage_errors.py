"""Reports an error in the user's input in one line, without a traceback."""

import io
import logging
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from sgai._utils.errors import InputError, first_line

log = logging.getLogger(__name__)

OUT_OF_MEMORY = re.compile("can't allocate memory|out of memory|size calculation overflowed")


class JobFailedError(Exception):
    """A job's error that is already in its log and on the screen."""


@contextmanager
def logged_failure() -> Iterator[None]:
    """Hydra would leave no trace in the job's log. Raises, as an exit would end the sweep."""
    try:
        with refusing_too_large():
            yield
    except (InputError, OSError) as error:
        log.error("error: %s", error)
        raise JobFailedError(str(error)) from error
    except Exception as error:
        log.exception("the job failed")
        raise JobFailedError(first_line(error)) from error


@contextmanager
def exit_on_usage_error() -> Iterator[None]:
    escape_unprintable()
    try:
        with refusing_too_large():
            yield
    except JobFailedError:
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (InputError, OSError) as error:
        sys.exit(f"error: {first_line(error)}")


@contextmanager
def refusing_too_large() -> Iterator[None]:
    """A size that no check foresaw, as of a layer, fails where its memory is allocated."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On the CPU, torch raises a plain RuntimeError.
        if not (isinstance(error, MemoryError) or OUT_OF_MEMORY.search(str(error))):
            raise
        raise InputError(
            f"there is not enough memory for these sizes: {first_line(error)}"
        ) from error


def escape_unprintable() -> None:
    """A redirected Windows console is cp1252, which has no τ. Python does the same for stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors != "backslashreplace":
        sys.stdout.reconfigure(errors="backslashreplace")
