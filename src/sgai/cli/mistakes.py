"""Reports a user's mistake in one line, whether sgai or Hydra found it."""

import logging
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException

from sgai.cli.data_keys import DATA_KEYS
from sgai.errors import InputError, first_line

log = logging.getLogger(__name__)


class JobFailedError(Exception):
    """A job's error that is already in its log and on the screen."""


@contextmanager
def logged_failure() -> Iterator[None]:
    """Hydra would leave no trace in the job's log. Raises, as an exit would end the sweep."""
    try:
        yield
    except (InputError, OSError) as error:
        log.error("error: %s", error)
        raise JobFailedError(str(error)) from error
    except Exception as error:
        log.exception("the job failed")
        raise JobFailedError(first_line(error)) from error


@contextmanager
def exit_on_mistake() -> Iterator[None]:
    try:
        yield
    except JobFailedError:
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (InputError, OSError, HydraException, OmegaConfBaseException) as error:
        sys.exit(f"error: {describe(error)}")
    except ValueError as error:
        if not str(error).startswith("Config group override must be"):  # Hydra's has no own type
            raise
        sys.exit("error: data, optimizer and experiment each take a name; --help lists them")


def let_hydra_raise() -> None:
    """Otherwise Hydra prints errors itself, over several lines, and exits."""
    os.environ["HYDRA_FULL_ERROR"] = "1"


def describe(error: Exception) -> str:
    text = first_line(error)
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        key, _, value = error.missing_cfg_file.rpartition("/")
        return f"{key} must be one of {', '.join(error.options)}; got {value!r}"
    if match := re.match(r"Could not override '(.+?)'", text):
        return unknown_key(match[1])
    if match := re.match(r"Ambiguous value for argument '(.+)'", text):
        return f"{match[1]} gives several values: add -m to sweep over them"
    if isinstance(error, OverrideParseException):
        return f"cannot read {error.override!r} as key=value: quote odd values, as in \"key='a é'\""
    return text


def unknown_key(key: str) -> str:
    group, _, inner = key.partition(".")
    if group == "data" and (kinds := [name for name, keys in DATA_KEYS.items() if inner in keys]):
        otherwise = "; for the other data sets, set data_dir" if inner == "path" else ""
        return f"{key} needs {' or '.join(f'data={kind}' for kind in kinds)}{otherwise}"
    if key == "optimizer.momentum":
        return "optimizer.momentum needs optimizer=sgd"
    if key == "trainer.max_epochs":
        return "trainer.max_epochs cannot be set: set epochs"
    if key.startswith("trainer."):
        return f"{key} is not in the config: write +{key}=... to pass it on to Lightning"
    return f"{key} is not a key; --help lists them"
