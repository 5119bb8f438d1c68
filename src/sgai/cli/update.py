"""sgai update model=OLD input=NEW_ROWS output=NEW: adds rows, or changes classes."""

import logging

from sgai._utils.checks import Option
from sgai._utils.errors import log_warnings
from sgai.cli.arguments import FILE, REQUIRED, TEXTS, exit_on_usage_error, read_keys
from sgai.cli.predict import BACKBONE_KEYS, backbone_source
from sgai.experiments.data_keys import SKIPPING, TABLE_LAYOUT

KEYS = {
    "model": Option(REQUIRED, FILE, "A job's folder or a model file. It is left as it is"),
    "input": Option(
        None, FILE, "Labelled samples: a table, an npz file, or a folder or archive of CLASS/*"
    ),
    "output": Option(REQUIRED, FILE, "A .safetensors file, or a folder, that holds no model yet"),
    "remove": Option(None, TEXTS, "Classes to stop predicting, before any input is added"),
}
READING_KEYS = BACKBONE_KEYS | SKIPPING | TABLE_LAYOUT


def main() -> None:
    logging.basicConfig(format="%(message)s")
    log_warnings()
    with exit_on_usage_error():
        keys = read_keys(__doc__, KEYS | READING_KEYS)
        from sgai.prediction.update import update_file  # torch takes seconds to import

        backbone, model, source = backbone_source(keys), keys.pop("model"), keys.pop("input")
        print(*update_file(model, source, backbone=backbone, **keys), sep="\n")
