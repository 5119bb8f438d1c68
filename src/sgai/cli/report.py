"""python -m sgai.report runs=DIR: writes report.html, results.csv and figures/ for its jobs."""

from sgai._utils.checks import Option
from sgai.cli.arguments import FILE, REQUIRED, read_keys
from sgai.cli.usage_errors import exit_on_usage_error

KEYS = {"runs": Option(REQUIRED, FILE, "The folder of one job, of a sweep, or of several sweeps")}


def main() -> None:
    with exit_on_usage_error():
        runs = read_keys(__doc__, KEYS)["runs"]
        from sgai.reporting.write import write_report  # Matplotlib takes a second to import

        print(write_report(runs))
