"""The summary after a job, and the table after a sweep."""

import os
import shlex
import textwrap
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from sgai._utils.errors import InputError
from sgai.experiments.diagnostics_file import read_diagnostics
from sgai.experiments.job_name import RUN_LABEL
from sgai.experiments.results import Result, is_regression, scored_rows, with_scores
from sgai.experiments.status import Status
from sgai.methods.table import method_type
from sgai.reporting.decisions import threshold_table
from sgai.reporting.regression import cell, interval_text, number
from sgai.reporting.study import grouped, own_score, shown_columns, spread_of, stand_in_notes

SweptJob = tuple[Status, Mapping[str, str]]  # with the values that the sweep gave it

ACCURACY_COLUMNS = {
    "subspace_val_accuracy": "subspace\nval %",
    "subspace_accuracy": "subspace\ntest %",
    "initial_test_accuracy": "initial\ntest %",
    "val_accuracy": "final\nval %",
    "test_accuracy": "final\ntest %",
}
SHOWN_THRESHOLDS = ("0.05", "0.1", "0.3", "0.5", "0.8")
REGRESSION_COLUMNS = {"val_rmse": "val\nRMSE", "test_rmse": "test\nRMSE", "test_r2": "test\nR²"}


def score_text(result: Result, field: str = "test") -> str | None:
    """`field` begins the name of an accuracy or an RMSE."""
    if (value := result[f"{field}_rmse" if is_regression(result) else f"{field}_accuracy"]) is None:
        return None
    return f"RMSE {number(value)}" if is_regression(result) else f"{value:.2%}"


def scored_on(result: Result) -> str:
    return scored_rows(result).replace("test rows", "test")


def baseline_text(result: Result) -> str:
    score = score_text(result, "baseline")
    return f"{score}, by always predicting the most frequent class" if score else ""


def ranking_text(result: Result) -> str:
    if (area := result["test_roc_auc"]) is None:
        return ""
    return f"ROC AUC {area:.4f}, average precision {result['test_average_precision']:.4f}"


def thresholds_text(folder: Path) -> str:
    """A few rows of the report's table."""
    try:
        table = threshold_table(read_diagnostics(folder))
    except InputError:
        return ""
    if table is None:
        return ""
    from tabulate import tabulate  # slow to import

    rows = [row for row in table.rows if row[0] in SHOWN_THRESHOLDS]
    text = tabulate(
        rows,
        table.text_columns + table.number_columns,
        "plain",
        stralign="right",
        disable_numparse=True,
    )
    return textwrap.indent(text, " " * 12).lstrip()


def folds_text(result: Result) -> str | None:
    score, data = score_text(result, "cv"), result["config"]["data"]
    if score is None:
        return None
    split = " and ".join(f"{key} {data[key]!r}" for key in ("group", "time") if key in data)
    text = f"{score} on held-out training rows, split {f'by {split}' if split else 'at random'}"
    copies = result["cv_copies"]
    return text + (f", without {copies:,} copies of rows" if copies else "")


def unseen_keys_text(result: Result) -> str | None:
    if not (found := result["unseen_keys"]):
        return None
    score = score_text(result | {f"unseen_{k}": value for k, value in found.items()}, "unseen")
    return f"{score} on unseen values of {found['column']!r}; if those will come, set data.group"


def job_summary(result: Result, folder: Path) -> str:
    result, rows = with_scores(result), scored_on(result)
    epochs, seconds = result["history"][-1]["epoch"], result["seconds"]
    network = f"{score_text(result)} on {rows}"
    if rows == "test" and (validation := score_text(result, "val")):
        network += f", {validation} on validation"
    if epochs:
        kept = result["kept_epoch"]
        network += f" after epoch {kept}" + (f", the best of {epochs}" if kept < epochs else "")
        network += f"; {score_text(result, 'initial_test')} on {rows} before"
    else:
        network += ", with no training"
    if is_regression(result):
        others = {
            "also": f"MAE {number(result['test_mae'])}, R² {cell('r2', result['test_r2'])}",
            "baseline": f"{score_text(result, 'baseline')}, by always predicting the mean",
            "intervals": interval_text(result),
        }
    else:
        balanced = f"{result['test_balanced_accuracy']:.2%} on {rows}, as the mean over classes"
        others = {
            "baseline": baseline_text(result),
            "balanced": balanced,
            "ranking": ranking_text(result),
            "decisions": thresholds_text(folder) if result["test_roc_auc"] is not None else "",
            "subspace": subspace_text(result),
        }
    lines = {
        "width": size_text(result),
        "network": network,
        "folds": folds_text(result),
        "new keys": unseen_keys_text(result),
        **others,
        "seconds": ", ".join(
            f"{name} {value:.1f}" for name, value in seconds.items() if name != "decomposition"
        ),
        "report": f"python -m sgai.report runs={shlex.quote(str(folder))}",
        "folder": str(folder),
    }
    return "\n".join(f"  {name:<9} {text}" for name, text in lines.items() if text)


def job_line(result: Result | None, folder: Path) -> str:
    """For a job of a sweep. Without a result, it has failed."""
    name = " ".join(filter(None, [folder.name, os.environ.get(RUN_LABEL)]))
    if result is None:
        return f"{name}: failed"
    result = with_scores(result)
    start = f", from {score_text(result, 'initial_test')}" * (len(result["history"]) > 1)
    score = f"{score_text(result)} on {scored_on(result)}"
    return f"{name}: {score}{start}, {result['seconds']['total']:.1f} s"


def size_text(result: Result) -> str:
    if ranks := own_score(result, "ranks"):
        return f"{result['width']}, ranks {min(ranks)} to {max(ranks)}"
    return method_type(result["config"]).size_text(result)


def subspace_text(result: Result) -> str:
    scores = {
        scored_on(result): own_score(result, "subspace_accuracy"),
        "validation": own_score(result, "subspace_val_accuracy"),
    }
    return ", ".join(f"{v:.2%} on {split}" for split, v in scores.items() if v is not None)


def sweep_summary(jobs: Sequence[SweptJob], sweep_dir: Path) -> str:
    quoted = shlex.quote(str(sweep_dir))
    lines = ["", sweep_table(jobs), ""]
    if left := sum(status.state != "finished" for status, _ in jobs):
        lines.append(
            f"{left} of {len(jobs)} jobs did not finish. To go on, run the same command with "
            f"hydra.sweep.dir={quoted}"
        )
    lines.append(f"Tables and figures: python -m sgai.report runs={quoted}")
    lines.append(f"Curves and pictures: tensorboard --logdir {quoted}")
    return "\n".join(lines)


def sweep_table(jobs: Sequence[SweptJob]) -> str:
    from tabulate import tabulate  # slow to import, and only a sweep needs it

    results = [with_scores(status.result) for status, _ in jobs if status.result]
    columns = REGRESSION_COLUMNS if any(map(is_regression, results)) else {}
    if not (results and all(map(is_regression, results))):
        columns = shown_columns(ACCURACY_COLUMNS, results) | columns
    names = [key for key in jobs[0][1] if key != "seed"]
    groups = over_seeds(jobs, names)
    has_seeds = "seed" in jobs[0][1]
    rows = [
        [
            *(group[0][1][key] for key in names),
            *([seeds_text(group)] if has_seeds else []),
            *score_cells(group, columns),
        ]
        for group in groups
    ]
    units = "hidden\nunits" if "width" in names else "\nwidth"
    keys = [f"\n{key}" for key in [*names, *["seeds"] * has_seeds]]
    headers = [*keys, units, *columns.values(), "\nseconds"]
    lines = tabulate(rows, headers, disable_numparse=True, stralign="right").splitlines()
    # After the last column, which an error would otherwise widen for all rows.
    for line, group in enumerate(groups, len(lines) - len(groups)):
        if error := group[0][0].error:
            lines[line] += f"  {error}"
    if any(len(group) > 1 for group in groups):
        lines.append("Means over seeds, with the half-width of their 95% t interval.")
    return "\n".join([*lines, *stand_in_notes(results)])


def over_seeds(jobs: Sequence[SweptJob], names: Sequence[str]) -> list[list[SweptJob]]:
    """The finished jobs that differ only in their seed go together. Any other stands alone."""

    def row_of(job: SweptJob) -> Hashable:
        status, swept = job
        return tuple(swept[key] for key in names) if status.state == "finished" else status.folder

    return list(grouped(jobs, row_of).values())


def seeds_text(group: Sequence[SweptJob]) -> str:
    status, swept = group[0]
    return str(len(group)) if status.state == "finished" else f"seed {swept['seed']}"


def score_cells(group: Sequence[SweptJob], columns: Mapping[str, str]) -> list[str]:
    results = [
        with_scores(status.result) for status, _ in group if status.result and not status.error
    ]
    if not results:
        return [group[0][0].state, *"-" * (len(columns) + 1)]
    scores = [score_cell(field, results) for field in columns]
    seconds = fmean(result["seconds"]["total"] for result in results)
    return [f"{fmean(result['width'] for result in results):.0f}", *scores, f"{seconds:.1f}"]


def score_cell(field: str, results: Sequence[Result]) -> str:
    if (spread := spread_of([own_score(result, field) for result in results])) is None:
        return "-"
    return cell(field, spread) if field in REGRESSION_COLUMNS else spread.text()
