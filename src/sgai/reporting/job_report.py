"""The tables and figures of one job's diagnostics."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sgai._utils import quantity_figures
from sgai._utils.class_figures import MAX_CONFUSED_CLASSES, confusion_grid, mistakes, shortened
from sgai.experiments.diagnostics_file import Diagnostics, confusion_of
from sgai.experiments.results import Result
from sgai.reporting.inference import Spread
from sgai.reporting.tables import Table

MAX_MISTAKES = 10

MAX_DRAWN_COLUMNS = 20
CHANGES = {  # when a column is shuffled: each one's unit and name
    "loss_rises": (1, "rise in log loss"),
    "accuracy_falls": (100, "fall in accuracy, points"),
    "rmse_rises": (1, "rise in RMSE"),
    "mae_rises": (1, "rise in MAE"),
}
RANKING = {"ROC AUC": "test_roc_auc", "average precision": "test_average_precision"}
Z_95 = 1.959964  # the normal distribution's 97.5% point


class ClassScores(NamedTuple):
    """A score that would be 0/0 is None."""

    name: str
    rows: int
    predicted: int
    precision: float | None
    recall: float | None
    f1: float | None


def score_table(result: Result, classes: Sequence[ClassScores] = ()) -> Table:
    log_loss = result.get("test_nll")
    counts = [scores.rows for scores in classes]
    cells = {
        "test accuracy %": share(result["test_accuracy"]),
        **({"majority class %": share(max(counts) / sum(counts))} if counts else {}),
        "balanced accuracy %": share(result["test_balanced_accuracy"]),
        **{name: f"{result[key]:.4f}" for name, key in RANKING.items() if result[key] is not None},
        "log loss": "–" if log_loss is None else f"{log_loss:.4f}",
        "calibration error %": share(result.get("test_calibration_error")),
    }
    return Table([], list(cells), [list(cells.values())])


def split_text(result: Result) -> str:
    """How the rows were split. An earlier release's result does not say."""
    if not (rows := result["rows"]):
        return ""
    data = result["config"]["data"]
    text = f"The network was built from {rows['train']:,} rows"
    text += f", with {rows['val']:,} more for validation." if "val" in rows else "."
    ways = {"time": "come later by {!r}", "group": "have other values of {!r}"}
    named = " and ".join(way.format(data[key]) for key, way in ways.items() if key in data)
    how = named or "were drawn at random"
    if rows["is_split"]:
        return f"{text} The {rows['test']:,} test rows {how}."
    text += f" The test set of {rows['test']:,} rows came with the data." * bool(rows["test"])
    return text + f" Held-out rows {how}." * bool(named or not rows["test"])


def reading_table(result: Result) -> Table:
    return Table(["column", "is read as"], [], [*map(list, (result["columns"] or {}).items())])


def class_scores(diagnostics: Diagnostics) -> list[ClassScores]:
    confusion = confusion_of(diagnostics)
    rows, predicted = Counter[int](), Counter[int]()
    for (true, guess), count in confusion.items():
        rows[true] += count
        predicted[guess] += count
    classes = []
    for k, name in enumerate(diagnostics["class_names"]):
        totals = predicted[k], rows[k], (predicted[k] + rows[k]) / 2
        scores = (confusion.get((k, k), 0) / total if total else None for total in totals)
        classes.append(ClassScores(name, rows[k], predicted[k], *scores))
    return classes


def class_table(classes: list[ClassScores]) -> Table:
    rows = [
        [name, f"{n_rows:,}", f"{predicted:,}", *map(share, scores)]
        for name, n_rows, predicted, *scores in classes
    ]
    return Table(["class"], ["rows", "predicted", "precision %", "recall %", "F1 %"], rows)


def weakest_classes(classes: list[ClassScores]) -> list[ClassScores]:
    """Empty if all classes fit on the page. Among equals, a class with more rows comes first."""
    if len(classes) <= MAX_CONFUSED_CLASSES:
        return []
    scored = (scores for scores in classes if scores.f1 is not None)
    return sorted(scored, key=lambda scores: (scores.f1, -scores.rows))[:MAX_CONFUSED_CLASSES]


def class_means(classes: list[ClassScores]) -> dict[str, str]:
    """scikit-learn's macro averages: over classes that occur or are predicted; 0/0 is 0."""
    present = [scores for scores in classes if scores.rows or scores.predicted]
    return {
        name: share(statistics.fmean(getattr(scores, name) or 0 for scores in present))
        for name in ("precision", "recall", "f1")
    }


def mistake_table(diagnostics: Diagnostics, classes: list[ClassScores]) -> Table:
    frequent = mistakes(confusion_of(diagnostics)).most_common(MAX_MISTAKES)
    rows = [
        [classes[true].name, classes[guess].name, f"{count:,}", share(count / classes[true].rows)]
        for (true, guess), count in frequent
    ]
    return Table(["true class", "predicted as"], ["rows", "% of the true class"], rows)


def column_table(diagnostics: Diagnostics) -> Table:
    rows = []
    for column in (diagnostics["importance"] or {}).get("columns", []):
        loss, accuracy = Spread.of(column["loss_rises"]), Spread.of(column["accuracy_falls"])
        fall = f"{100 * accuracy.mean:.2f} ± {100 * (accuracy.deviation or 0):.2f}"
        rows.append([column["name"], f"{loss.mean:.4f} ± {loss.deviation:.4f}", fall])
    return Table(["column"], ["rise in log loss", "fall in accuracy, points"], rows)


def share(value: float | None) -> str:
    return "–" if value is None else f"{100 * value:.2f}"


def confusion_plot(diagnostics: Diagnostics) -> Figure | None:
    if "confusion" not in diagnostics:
        return None
    return confusion_grid(diagnostics["class_names"], confusion_of(diagnostics))()


def reliability_plot(diagnostics: Diagnostics) -> Figure | None:
    if "reliability" not in diagnostics:
        return None
    classes, bins = diagnostics["class_names"], diagnostics["reliability"]
    rows, events, stated = (
        np.array([part[field] for part in bins]) for field in ("rows", "events", "probability")
    )
    figure = Figure(figsize=(5.2, 4.8), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[3.2, 1])
    top.plot(100 * stated, 100 * events / rows, "o-", ms=4, lw=1.3, label="test rows")
    top.vlines(100 * stated, *(100 * wilson_interval(events, rows)), lw=1, alpha=0.6)
    top.plot([0, 100], [0, 100], color="grey", ls="--", lw=1, zorder=1, label="calibrated")
    top.legend(frameon=False, loc="upper left")
    top.grid(True, alpha=0.25)
    top.set(xlim=(-3, 103), ylim=(-3, 103))
    # At the bins' centres: the means of two neighbours may lie too close for their labels.
    centres = 10 * np.ceil(10 * stated).clip(1) - 5
    bottom.bar_label(bottom.bar(centres, rows, width=9), [f"{n:,}" for n in rows], size=7)
    bottom.set(ylabel="rows", yticks=[], ylim=(0, 1.25 * rows.max()))
    if len(classes) == 2:
        name = shortened(classes[1])
        top.set_ylabel(f"rows that are “{name}”, %")
        bottom.set_xlabel(f"probability of “{name}”, %")
    else:
        top.set_ylabel("accuracy, %")
        bottom.set_xlabel("probability of the predicted class, %")
    return figure


def predicted_plot(diagnostics: Diagnostics) -> Figure | None:
    rows = diagnostics.get("sample")
    return quantity_figures.predicted_plot(rows["true"], rows["predicted"]) if rows else None


def residual_plot(diagnostics: Diagnostics) -> Figure | None:
    return quantity_figures.residual_plot(**rows) if (rows := diagnostics.get("sample")) else None


def wilson_interval(events: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(2, bins): the ends of the 95% interval for each share."""
    margin = Z_95 * np.sqrt(events * (rows - events) / rows + Z_95**2 / 4)
    return (events + Z_95**2 / 2 + np.stack([-margin, margin])) / (rows + Z_95**2)


def importance_plot(diagnostics: Diagnostics) -> Figure | None:
    if diagnostics["importance"] is None:
        return None
    columns = diagnostics["importance"]["columns"][:MAX_DRAWN_COLUMNS]
    figure = Figure(figsize=(8.5, 0.9 + 0.22 * len(columns)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, field in zip(
        panels, (field for field in CHANGES if field in columns[0]), strict=True
    ):
        unit, label = CHANGES[field]
        values = [unit * np.array(column[field]) for column in columns]
        means, deviations = zip(*((v.mean(), v.std(ddof=1)) for v in values), strict=True)
        axes.barh(range(len(columns)), means, xerr=deviations, height=0.7, error_kw={"lw": 1})
        axes.axvline(0, color="grey", lw=0.8)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.grid(True, axis="x", alpha=0.25)
        axes.set(xlabel=label, axisbelow=True, ylim=(len(columns) - 0.4, -0.6))
    panels[0].set_yticks(range(len(columns)), [shortened(column["name"], 30) for column in columns])
    return figure
