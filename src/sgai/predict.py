"""python -m sgai.predict model=JOB input=PATH: writes each sample's class and probabilities."""

import logging
from pathlib import Path

from sgai.cli.data_keys import TABLE_LAYOUT
from sgai.cli.keys import FILE, REQUIRED, Key, read_keys
from sgai.cli.mistakes import exit_on_mistake

KEYS = {
    "model": Key(REQUIRED, FILE, "a job's folder, or its model.safetensors"),
    "input": Key(REQUIRED, FILE, "a table, an npy or npz file, an image, or a folder of images"),
    "output": Key(Path("predictions.csv"), FILE, "a .csv, .tsv or .xlsx file, which is replaced"),
    "header": Key(None, TABLE_LAYOUT["header"], "a table's header row, or 0 for none"),
    "decimal": Key(None, TABLE_LAYOUT["decimal"], "point or comma, where a table leaves doubt"),
    "sheet": Key(None, TABLE_LAYOUT["sheet"], "a workbook's sheet, by name or number"),
}


def main() -> None:
    logging.basicConfig(format="%(message)s")
    with exit_on_mistake():
        keys = read_keys(__doc__, KEYS)
        from sgai.prediction.run import predict_file  # torch takes seconds to import

        tally = predict_file(keys.pop("model"), keys.pop("input"), **keys)
        print(f"{tally.n_rows:,} predictions are in {keys['output']}", *tally.scores(), sep="\n")


if __name__ == "__main__":
    main()
