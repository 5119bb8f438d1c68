"""Says in sgai's terms why Hydra refused a command line. It goes by types, never by messages."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hydra import errors
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from sgai._utils.errors import InputError, first_line
from sgai.cli.arguments import exit_on_usage_error
from sgai.experiments.data_keys import DATA_KEYS
from sgai.experiments.keys import GROUPS
from sgai.methods.table import MODEL_KEYS


@contextmanager
def exit_on_config_error() -> Iterator[None]:
    """Like `exit_on_usage_error`, and for Hydra's errors too."""
    with exit_on_usage_error():
        try:
            yield
        except InputError:
            raise
        except (errors.HydraException, OmegaConfBaseException) as error:
            raise InputError(explain(error) or first_line(error)) from error
        except ValueError as error:  # Hydra's for a config group with no name
            if reason := explain(error):
                raise InputError(reason) from error
            raise


def explain(error: Exception) -> str | None:
    if isinstance(error, errors.OverrideParseException):
        return f"cannot read {error.override!r} as key=value: quote odd values, as in \"key='a é'\""
    if isinstance(error, errors.MissingConfigException) and error.options:
        key, _, value = str(error.missing_cfg_file).rpartition("/")
        own = f". For your own, write {key}=custom {key}._target_={value}"
        advice = own if "." in value and "custom" in error.options else ""
        return f"{key} must be one of {', '.join(error.options)}; got {value!r}{advice}"
    is_composing = isinstance(error, errors.ConfigCompositionException)
    if is_composing and isinstance(error.__cause__, ConfigAttributeError | ConfigKeyError):
        return unknown_key(str(error.__cause__.full_key))

    arguments = [text for text in sys.argv[1:] if "=" in text and not text.startswith("-")]
    for override in OverridesParser.create().parse_overrides(arguments):
        is_group = override.key_or_group in GROUPS or "/" in override.key_or_group
        if override.is_sweep_override():
            if is_composing and not {"-m", "--multirun"} & set(sys.argv):
                return f"{override.input_line} gives several values: add -m to sweep over them"
        elif is_group and not isinstance(override.value(), str | list):
            return "data, model, optimizer and experiment each take a name; --help lists them"
    return None


def unknown_key(key: str) -> str:
    group, _, inner = key.partition(".")
    if group == "data":
        kinds = [f"data={name}" for name, keys in DATA_KEYS.items() if inner in keys]
        if "data=custom" in sys.argv:
            return f"{key} is not in the config: write +{key}=... to pass it to your DataModule"
        if kinds:
            otherwise = "; for the other data sets, set data_dir" if inner == "path" else ""
            return f"{key} needs {' or '.join(kinds)}{otherwise}"
    if group == "model":
        if "model=custom" in sys.argv:
            return f"{key} is not in the config: write +{key}=... to pass it to your model"
        if kinds := [f"model={name}" for name, keys in MODEL_KEYS.items() if inner in keys]:
            return f"{key} needs {' or '.join(kinds)}"
    if key == "optimizer.momentum":
        return "optimizer.momentum needs optimizer=sgd"
    if key == "trainer.max_epochs":
        return "trainer.max_epochs cannot be set: set epochs"
    if group in ("init_args", "readout_args"):
        return f"{key} is not in the config: write +{key}=... to pass it to your function"
    if group == "trainer":
        return f"{key} is not in the config: write +{key}=... to pass it on to Lightning"
    return f"{key} is not a key; --help lists them"
