"""What all commands share: key=value arguments, `--help`, and one-line errors.

Only training uses Hydra's grammar, which would refuse a file name with an é or a bracket in it.
"""

import io
import logging
import re
import signal
import sys
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from yaml import YAMLError

from sgai._utils import checks
from sgai._utils.checks import Option, Rule, checked
from sgai._utils.errors import InputError, first_line

log = logging.getLogger(__name__)

REQUIRED: Any = object()
TEXT = checks.text("a name or a path")
FILE = checks.text("a path").then(lambda text: Path(text).expanduser())
TEXTS = checks.one_or_more("a name or a list such as [cat,dog]", TEXT)
KEY_COLUMN = 31  # characters

OUT_OF_MEMORY = re.compile("can't allocate memory|out of memory|size calculation overflowed")


def wants_help() -> bool:
    return bool({"-h", "--help"} & set(sys.argv[1:]))


def read_keys(description: str | None, keys: Mapping[str, Option]) -> dict[str, Any]:
    """Each key's checked value from the command line, or its default."""
    if wants_help():
        print((description or "").strip(), help_text(keys), sep="\n\n")
        sys.exit(0)
    values = {name: key.default for name, key in keys.items()}
    for argument in sys.argv[1:]:
        name, equals, text = argument.partition("=")
        if not equals or name not in keys:
            raise InputError(f"cannot read {argument!r}: give {', '.join(f'{k}=' for k in keys)}")
        values[name] = checked(name, parse(text, keys[name].rule), keys[name].rule)
    for name, value in values.items():
        if value is REQUIRED:
            what = keys[name].help
            raise InputError(f"{name}= is missing: {what[0].lower()}{what[1:]}")
    return values


def parse(text: str, rule: Rule) -> Any:
    if rule is TEXTS and text.startswith("["):
        with suppress(YAMLError):
            return yaml.load(text, yaml.BaseLoader)  # to other loaders, no and 007 are not names
    is_symbol = len(text) == 1 and not text.isdigit()  # to YAML, | and # mean something else
    if rule in (TEXT, TEXTS, FILE) or is_symbol:
        is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""  # as for Hydra
        return text[1:-1] if is_quoted else text
    try:
        return OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))["value"]  # type: ignore
    except (YAMLError, ValueError):
        return text


def spelled_default(option: Option) -> str:
    """As it would be typed. Empty if there is none, or if it comes from the environment."""
    default = option.default
    if default in (REQUIRED, None) or str(default).startswith("${"):
        return ""
    return str(default).lower() if isinstance(default, bool) else str(default).replace(" ", "")


def help_text(keys: Mapping[str, Option]) -> str:
    return "\n".join(
        textwrap.fill(
            f"{option.help} ({option.rule.allowed})",
            100,
            initial_indent=f"  {name}={spelled_default(option)} ".ljust(KEY_COLUMN),
            subsequent_indent=" " * KEY_COLUMN,
        )
        for name, option in keys.items()
    )


class JobFailedError(Exception):
    """A job's error that is already in its log and on the screen."""


@contextmanager
def logged_failure() -> Iterator[None]:
    """Logs a job's error, which Hydra does not. It raises, as an exit would end the sweep."""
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
    """Turns a failed allocation, as for a very wide layer, into an InputError."""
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
