"""sgai predict model=JOB input=PATH: writes each sample's class and probabilities, or value."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sgai._utils.checks import FRACTION, POSITIVE_COUNT, Option
from sgai._utils.errors import log_warnings
from sgai.cli.arguments import FILE, REQUIRED, TEXT, exit_on_usage_error, read_keys
from sgai.experiments.config import folder_or_default
from sgai.experiments.data_keys import NAMES, SKIPPING, TABLE_LAYOUT, backbone_name
from sgai.experiments.keys import KEYS

if TYPE_CHECKING:
    from sgai.prediction.inputs import BackboneSource


BACKBONE_KEYS = {
    "backbone": Option(
        None, TEXT, "Where the model's backbone is now, if it has moved. Its weights must match"
    ),
    "cache_dir": Option(None, FILE, "As in training: where embeddings are kept"),
    "cache_gb": KEYS["cache_gb"],
}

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
    "interval": Option(
        None,
        FRACTION,
        "For a regression: adds the columns lower and upper, which hold this share of true values",
    ),
    "threshold": Option(
        None,
        FRACTION,
        "For two classes: the probability from which a row gets the second, or the first if that "
        "had under a third of the training rows",
    ),
    "explain": Option(
        None,
        POSITIVE_COUNT,
        "Adds this many columns' names for each row, with their contributions to its score",
    ),
    **BACKBONE_KEYS,
    **SKIPPING,
    **TABLE_LAYOUT,
}


def backbone_source(keys: dict[str, Any]) -> "BackboneSource":
    """Where to find the backbone and its cache. Removes `BACKBONE_KEYS` from `keys`."""
    from sgai._utils.cache import cache_in  # torch takes seconds to import
    from sgai.prediction.inputs import BackboneSource

    name, folder, size = (keys.pop(key) for key in BACKBONE_KEYS)
    folder = folder_or_default("cache_dir", folder or os.environ.get("SGAI_CACHE_DIR"))
    return BackboneSource(name and backbone_name(name), cache_in(folder, size))


def main() -> None:
    logging.basicConfig(format="%(message)s")
    log_warnings()
    with exit_on_usage_error():
        keys = read_keys(__doc__, KEYS)
        from sgai.prediction.run import predict_file  # torch takes seconds to import

        backbone = backbone_source(keys)
        tally = predict_file(keys.pop("model"), keys.pop("input"), backbone=backbone, **keys)
        print(f"{tally.n_rows:,} predictions are in {keys['output']}", *tally.scores, sep="\n")
