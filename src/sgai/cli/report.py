"""sgai report runs=DIR: writes report.html, tables and figures/ for its jobs."""

from sgai._utils.checks import Option, number
from sgai.cli.arguments import FILE, REQUIRED, TEXT, exit_on_usage_error, read_keys

KEYS = {
    "runs": Option(REQUIRED, FILE, "The folder of one job, of a sweep, or of several sweeps"),
    "target": Option(
        None,
        number(gt=0, le=1),
        "The validation accuracy to time, such as 0.9. By default one that half the settings reach",
    ),
    "reference": Option(
        None, TEXT, "The init that all others are compared with. By default sgai, else your own"
    ),
}


def main() -> None:
    with exit_on_usage_error():
        keys = read_keys(__doc__, KEYS)
        from sgai.reporting.write import write_report  # Matplotlib takes a second to import

        print(write_report(keys["runs"], keys["target"], keys["reference"]))
