"""Writes a study's report.html, CSV files, results.tex and figures."""

import base64
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jinja2
from matplotlib import rc_context
from matplotlib.figure import Figure
from tabulate import tabulate

from sgai._utils.drawing import STYLE, figure_bytes
from sgai._utils.errors import InputError
from sgai._utils.files import csv_bytes
from sgai.experiments.diagnostics_file import read_diagnostics
from sgai.experiments.results import Result, is_regression, with_scores
from sgai.reporting import decisions, findings, job_report, latex, regression, tables
from sgai.reporting.console import folds_text, unseen_keys_text
from sgai.reporting.headlines import headlines
from sgai.reporting.names import method_name
from sgai.reporting.own_files import replace_report
from sgai.reporting.plots import (
    gates_plot,
    lambda_plot,
    learning_curves,
    noise_plot,
    shots_plot,
    tau_plot,
    time_to_accuracy,
    width_plot,
)
from sgai.reporting.study import Study, read_study, stand_in_notes, version_notes

T = TypeVar("T")

PLOTS: dict[str, Callable[[Study], Figure | None]] = {
    "tau": tau_plot,
    "width": width_plot,
    "shots": shots_plot,
    "label_noise": noise_plot,
    "rho_beta": gates_plot,
    "lambda": lambda_plot,
    "learning_curves": learning_curves,
    "time_to_accuracy": time_to_accuracy,
}
# The title and the caption of each. The page opens with the first that was drawn.
FIGURE_TEXTS = {
    "tau": ("Accuracy and width against τ", "τ sets the width, which a baseline takes from S-GAI."),
    "width": ("Accuracy against the width", "Every method has exactly this many hidden units."),
    "shots": ("Few rows", "Every method gets the same rows."),
    "label_noise": ("Wrong labels", "Only training labels are wrong."),
    "rho_beta": (
        "The gates: ρ and β",
        "ρ is a slab's half-width in standard deviations, and β the sharpness of its gates.",
    ),
    "lambda": (
        "The residual term: λ",
        "λ weighs the distance from a class's subspace. It acts on the subspace classifier alone, "
        "and every job also scores λ = 0.",
    ),
    "learning_curves": ("Learning curves", "Each curve begins at the untrained network."),
    "time_to_accuracy": (
        "Time to accuracy",
        "Seconds of building and training, without reading the data. A job that reused another's "
        "decomposition is charged that job's time to build. A baseline is not charged for the "
        "decomposition that gives it its width.",
    ),
}
JOB_PLOTS = {
    "confusion": job_report.confusion_plot,
    "curves": decisions.curves_plot,
    "reliability": job_report.reliability_plot,
    "predicted": job_report.predicted_plot,
    "residuals": job_report.residual_plot,
    "importance": job_report.importance_plot,
}
CAPTIONS = {
    "pairs": "Differences in test accuracy, paired by seed, with 95% t intervals.",
    "rates": "Each method at the settings with its best validation accuracy.",
    "targets": "Steps and seconds to reach a validation accuracy, with the cost of the start.",
    "settings": "All settings: means over seeds, with 95% t intervals.",
    "regressions": "Regressions: means over seeds, with 95% t intervals.",
}
PRINTED = ("tau", "best", "rates", "pairs", "regressions")
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("sgai.reporting", ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)


def write_report(folder: Path, target: float | None = None, reference: str | None = None) -> str:
    """Writes the report into `folder`, and returns a summary for the console."""
    study = read_study(folder)
    reference = findings.reference(study.tuned, reference)
    states = Counter(job.state for job, _ in study.jobs)
    job, only = job_content(study), only_result(study)
    files = figure_files(PLOTS, study if study.settings else None)
    files |= figure_files(JOB_PLOTS, job.get("diagnostics"))
    pictures = {
        Path(name).stem: base64.b64encode(png).decode()
        for name, png in files.items()
        if png and name.endswith(".png")
    }
    content: dict[str, Any] = {
        "name": folder.resolve().name,
        "counts": ", ".join(f"{count} {state}" for state, count in states.most_common()),
        "headlines": headlines(study, reference)
        + regression.headlines(study)
        + (job_notes(only) if only else [])
        + stand_in_notes(job.result for job, _ in study.jobs if job.result),
        "warnings": tables.warning_table(study),
        "figures": [(name, *FIGURE_TEXTS[name]) for name in PLOTS if name in pictures],
        "n_repeats": study.n_repeats,
        "versions": version_notes(job for job, _ in study.jobs),
        "shared": tables.shared_keys(study),
        "trouble": tables.trouble_table(study),
        "tau": tables.tau_table(study),
        "best": tables.best_table(study),
        "has_seeds": any(len(setting.runs) > 1 for setting in study.settings + study.regressions),
        "has_choice": len(study.settings) > 1,
        "reference": method_name(reference),
        "pairs": tables.pair_table(study, reference),
        "unpaired": tables.unpaired_note(study, reference),
        "rates": tables.rate_table(study),
        "targets": tables.target_table(study, target),
        "settings": tables.settings_table(study),
        "regressions": regression.settings_table(study),
        "job": job,
        "readings": job_report.reading_table(only) if only else None,
        "pictures": pictures,
    }
    page = TEMPLATES.get_template("report.html").render(content)
    captioned = {caption: content[name] for name, caption in CAPTIONS.items()}
    files |= {
        "results.csv": csv_bytes(tables.csv_rows(study)),
        "differences.csv": csv_bytes(tables.difference_rows(study, reference)),
        "results.tex": latex.document(captioned).encode(),
        "report.html": page.encode(errors="backslashreplace"),
    }
    replace_report(folder, files)

    shown = (
        [job["scores"], *filter(None, [job.get("thresholds")])]
        if job
        else [content[name] for name in PRINTED]
    )
    printed = [
        tabulate(table.rows, table.text_columns + table.number_columns, disable_numparse=True)
        for table in shown
        if table.rows
    ]
    notes = filter(None, [job.get("lacking"), *content["versions"], content["unpaired"]])
    opening = "\n".join([f"Jobs: {content['counts']}", *content["headlines"]])
    written = f"Wrote {folder / 'report.html'}, with CSV files, results.tex and figures/ beside it"
    return "\n\n".join([opening, *printed, *notes, written])


def only_result(study: Study) -> Result | None:
    results = [with_scores(job.result) for job, _ in study.jobs if job.result]
    return results[0] if len(results) == 1 else None


def job_notes(result: Result) -> list[str]:
    """What a practitioner asks next, after the score."""
    notes = [job_report.split_text(result)]
    if text := folds_text(result):
        notes.append(f"Its folds give {text}.")
    if text := unseen_keys_text(result):
        notes.append(f"It gets {text}.")
    return list(filter(None, notes))


def job_content(study: Study) -> dict[str, Any]:
    """What job.html shows. Empty unless exactly one job has a result."""
    finished = [(job.folder, job.result) for job, _ in study.jobs if job.result]
    if len(finished) != 1:
        return {}
    ((folder, result),) = finished
    result = with_scores(result)
    parts = "confusion matrix, scores by class, reliability plot or importance of columns"
    if is_regression(result):
        parts, scores = "figures or importance of columns", regression.score_table(result)
    else:
        scores = job_report.score_table(result)
    try:
        diagnostics = read_diagnostics(folder)
    except InputError as error:
        return {"scores": scores, "lacking": f"This report has no {parts}: {error}."}
    if is_regression(result):
        return {
            "scores": scores,
            "diagnostics": diagnostics,
            "intervals": regression.interval_text(result),
            "columns": regression.column_table(diagnostics),
        }
    classes = job_report.class_scores(diagnostics)
    return {
        "scores": job_report.score_table(result, classes),
        "diagnostics": diagnostics,
        "thresholds": decisions.threshold_table(diagnostics),
        "n_rows": sum(scores.rows for scores in classes),
        "classes": job_report.class_table(classes),
        "weakest": job_report.class_table(job_report.weakest_classes(classes)),
        "means": job_report.class_means(classes),
        "mistakes": job_report.mistake_table(diagnostics, classes),
        "columns": job_report.column_table(diagnostics),
    }


def figure_files(
    plots: Mapping[str, Callable[[T], Figure | None]], subject: T | None
) -> dict[str, bytes | None]:
    """Each figure as PDF and PNG, by path. None for one that this report lacks."""
    files = {}
    for name, plot in plots.items():
        with rc_context(STYLE):
            figure = None if subject is None else plot(subject)
            for kind in ("pdf", "png"):
                files[f"figures/{name}.{kind}"] = figure_bytes(figure, kind) if figure else None
    return files
