"""key=value arguments, for the commands that run once and so need no sweeper.

Hydra's grammar would refuse a file name with an é or a bracket in it.
"""

import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from omegaconf import OmegaConf
from yaml import YAMLError

from sgai.errors import InputError
from sgai.options import Rule, checked

REQUIRED: Any = object()
TEXT = Rule("some text", bool, str)
FILE = Rule("a path", bool, lambda text: Path(text).expanduser())


class Key(NamedTuple):
    default: Any
    rule: Rule
    help: str


def read_keys(description: str | None, keys: Mapping[str, Key]) -> dict[str, Any]:
    """Each key's checked value from the command line, or its default."""
    if {"-h", "--help"} & set(sys.argv[1:]):
        print(help_text(description or "", keys))
        sys.exit(0)
    values = {name: key.default for name, key in keys.items()}
    for argument in sys.argv[1:]:
        name, equals, text = argument.partition("=")
        if not equals or name not in keys:
            raise InputError(f"cannot read {argument!r}: give {', '.join(f'{k}=' for k in keys)}")
        values[name] = checked(name, parse(text, keys[name].rule), keys[name].rule)
    for name, value in values.items():
        if value is REQUIRED:
            raise InputError(f"{name}= is missing: {keys[name].help}")
    return values


def parse(text: str, rule: Rule) -> Any:
    if rule in (TEXT, FILE):
        is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""  # as for Hydra
        return text[1:-1] if is_quoted else text
    try:
        return OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))["value"]  # type: ignore
    except (YAMLError, ValueError):
        return text


def help_text(description: str, keys: Mapping[str, Key]) -> str:
    lines = [description.strip(), ""]
    for name, key in keys.items():
        default = "" if key.default in (REQUIRED, None) else str(key.default).replace(" ", "")
        start = f"  {f'{name}={default}':<24} "
        lines.append(textwrap.fill(key.help, 100, initial_indent=start, subsequent_indent=" " * 27))
    return "\n".join(lines)
