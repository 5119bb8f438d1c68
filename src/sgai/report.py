"""python -m sgai.report runs=DIR: writes report.html, results.csv and figures/ for a sweep."""

from sgai.cli.keys import FILE, REQUIRED, Key, read_keys
from sgai.cli.mistakes import exit_on_mistake

KEYS = {"runs": Key(REQUIRED, FILE, "a sweep's folder, or a folder of several sweeps")}


def main() -> None:
    with exit_on_mistake():
        runs = read_keys(__doc__, KEYS)["runs"]
        from sgai.reporting.write import write_report  # Matplotlib takes a second to import

        print(write_report(runs))


if __name__ == "__main__":
    main()
