"""python -m sgai.predict model=JOB input=PATH: writes each sample's class and probabilities."""

import logging
from pathlib import Path

from sgai._utils.checks import Option
from sgai.cli.arguments import FILE, REQUIRED, read_keys
from sgai.cli.usage_errors import exit_on_usage_error
from sgai.experiments.data_keys import NAMES, SKIPPING, TABLE_LAYOUT

KEYS = {
    "model": Option(REQUIRED, FILE, "A job's folder, a model file, or a folder with one job"),
    "input": Option(
        REQUIRED, FILE, "A table, an npy or npz file, an image, or a folder or archive of images"
    ),
    "output": Option(Path("predictions.csv"), FILE, "The .csv, .tsv or .xlsx file to write"),
    "keep": Option(None, NAMES, "A table's columns to copy to the output, as they are written"),
    **SKIPPING,
    **TABLE_LAYOUT,
}


def main() -> None:
    logging.basicConfig(format="%(message)s")
    with exit_on_usage_error():
        keys = read_keys(__doc__, KEYS)
        from sgai.prediction.run import predict_file  # torch takes seconds to import

        tally = predict_file(keys.pop("model"), keys.pop("input"), **keys)
        print(f"{tally.n_rows:,} predictions are in {keys['output']}", *tally.scores(), sep="\n")
