"""python -m sgai.predict model=JOB input=PATH: writes each sample's class and probabilities."""

import logging
from pathlib import Path

from sgai._utils.checks import FRACTION, Option
from sgai._utils.errors import log_warnings
from sgai.cli.arguments import FILE, REQUIRED, read_keys
from sgai.cli.backbone_keys import BACKBONE_KEYS, backbone_source
from sgai.cli.usage_errors import exit_on_usage_error
from sgai.experiments.data_keys import NAMES, SKIPPING, TABLE_LAYOUT

KEYS = {
    "model": Option(REQUIRED, FILE, "A job's folder, a model file, or a folder with one job"),
    "input": Option(
        REQUIRED,
        FILE,
        "A table, a .txt of texts, an npy or npz file, an image, or a folder or archive of images",
    ),
    "output": Option(Path("predictions.csv"), FILE, "The .csv, .tsv or .xlsx file to write"),
    "keep": Option(None, NAMES, "A table's columns to copy to the output, as they are written"),
    "reject": Option(
        None,
        FRACTION,
        "Adds a column unknown, which is true for inputs unlike the training rows, and for this "
        "share of held-out known rows",
    ),
    **BACKBONE_KEYS,
    **SKIPPING,
    **TABLE_LAYOUT,
}


def main() -> None:
    logging.basicConfig(format="%(message)s")
    log_warnings()
    with exit_on_usage_error():
        keys = read_keys(__doc__, KEYS)
        from sgai.prediction.run import predict_file  # torch takes seconds to import

        backbone = backbone_source(keys)
        tally = predict_file(keys.pop("model"), keys.pop("input"), backbone=backbone, **keys)
        print(f"{tally.n_rows:,} predictions are in {keys['output']}", *tally.scores(), sep="\n")
