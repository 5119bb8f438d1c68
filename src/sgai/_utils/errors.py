"""Errors in the user's input, which need no traceback; and one-line warnings."""

import contextlib
import functools
import inspect
import logging
import shlex
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger(__name__)
warn_once = functools.cache(log.warning)

PACKAGE = Path(__file__).parents[1]


class InputError(ValueError):
    """A wrong option, file or data set. The message is one line and names the cause."""


def first_line(error: BaseException) -> str:
    """The first line of another library's error, for quoting in an InputError."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def located(error: BaseException) -> str:
    """An error from a user's code, with the last line that it passed outside installed packages."""
    frames = traceback.extract_tb(error.__traceback__)
    packages = sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), str(PACKAGE), "<"
    own = [frame for frame in frames if not frame.filename.startswith(packages)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {first_line(error)}{place}"


@contextmanager
def unreadable(path: object, kind: str) -> Iterator[None]:
    """Turns a reader's error into an InputError: a damaged file can raise nearly anything."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path} is not a readable {kind}: {first_line(error)}") from error


@contextmanager
def naming_path(path: object) -> Iterator[None]:
    """Adds `path` to an OSError that names no file, as when the disk is full."""
    try:
        yield
    except OSError as error:
        if error.filename is None and error.errno:
            error.filename = str(path)
        raise


def install_command(extra: str) -> str:
    """The command that installs one of sgai's extras into the running environment.

    It names the packages, since `pip install ".[extra]"` would replace an editable install.
    """
    from importlib.metadata import requires  # slow to import

    lines = (line.partition(";") for line in requires("sgai") or ())
    packages = [package.strip() for package, _, marker in lines if f'"{extra}"' in marker]
    return shlex.join([sys.executable, "-m", "pip", "install", *packages])


def warn(message: str) -> None:
    """A Python warning that points at the line from which the user's program entered sgai."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe())]
    own = (str(PACKAGE), contextlib.__file__)  # the second, for decorators
    level = next((i for i, file in enumerate(files) if not file.startswith(own)), 0)
    warnings.warn(message.removeprefix("warning: "), stacklevel=level + 1)


@contextmanager
def recorded_warnings() -> Iterator[list[str]]:
    """The warnings that sgai logs inside the block, each once."""
    messages: list[str] = []

    class Recorder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            kind, _, message = record.getMessage().partition(": ")
            if kind == "warning" and message not in messages:
                messages.append(message)

    logger = logging.getLogger("sgai")
    logger.addHandler(recorder := Recorder())
    try:
        yield messages
    finally:
        logger.removeHandler(recorder)


def log_warnings() -> None:
    """Sends each Python warning to the screen and the job's log, as one line."""
    logging.raiseExceptions = False  # on a full disk, each line of the log would give a traceback
    warnings.showwarning = lambda message, *args, **kwargs: log.warning("warning: %s", message)
