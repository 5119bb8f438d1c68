"""Writes a study's report.html, results.csv and figures."""

import base64
from collections import Counter
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from matplotlib import rc_context
from tabulate import tabulate

from sgai._utils.drawing import STYLE, figure_bytes
from sgai._utils.files import write_atomically
from sgai._utils.spreadsheet import csv_bytes
from sgai.reporting import tables
from sgai.reporting.curve_plots import learning_curves, time_to_accuracy
from sgai.reporting.study import Study, read_study
from sgai.reporting.sweep_plots import gates_plot, lambda_plot, tau_plot, width_plot

PLOTS = {
    "tau": tau_plot,
    "width": width_plot,
    "lambda": lambda_plot,
    "rho_beta": gates_plot,
    "learning_curves": learning_curves,
    "time_to_accuracy": time_to_accuracy,
}


def write_report(folder: Path) -> str:
    """Writes the report into `folder`, and returns a summary for the console."""
    study = read_study(folder)
    write_atomically(folder / "results.csv", csv_bytes(tables.csv_rows(study)))
    states = Counter(job.state for job, _ in study.jobs)
    content: dict[str, Any] = {
        "name": folder.resolve().name,
        "counts": ", ".join(f"{count} {state}" for state, count in states.most_common()),
        "has_slabs": bool(study.subspace_settings),
        "n_repeats": study.n_repeats,
        "shared": tables.shared_keys(study),
        "trouble": tables.trouble_table(study),
        "tau": tables.tau_table(study),
        "best": tables.best_table(study),
        "pairs": tables.pair_table(study),
        "settings": tables.settings_table(study),
        "pictures": write_figures(study),
    }
    template = files("sgai.reporting").joinpath("report.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined)
    write_atomically(folder / "report.html", page.render(content).encode(errors="backslashreplace"))

    choices = [
        tabulate(table.rows, table.text_columns + table.number_columns, disable_numparse=True)
        for table in (content["tau"], content["best"])
        if table.rows
    ]
    written = f"Wrote {folder / 'report.html'}, with results.csv and figures/ beside it"
    return "\n\n".join([f"Jobs: {content['counts']}", *choices, written])


def write_figures(study: Study) -> dict[str, str]:
    """Saves each figure as PDF and PNG, and returns the PNGs in base64."""
    folder = study.folder / "figures"
    folder.mkdir(exist_ok=True)
    pictures = {}
    for name, plot in PLOTS.items():
        with rc_context(STYLE):
            figure = plot(study) if study.settings else None
            for kind in ("pdf", "png"):
                path = folder / f"{name}.{kind}"
                if figure is None:
                    path.unlink(missing_ok=True)  # left by an earlier report
                else:
                    write_atomically(path, content := figure_bytes(figure, kind))
                    pictures[name] = base64.b64encode(content).decode()  # the PNG comes last
    return pictures
