"""The tables of one job's report."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sgai.experiments.class_figures import MAX_CONFUSED_CLASSES, mistakes
from sgai.experiments.diagnostics_file import Diagnostics, confusion_of
from sgai.experiments.results import Result
from sgai.reporting.inference import Spread
from sgai.reporting.tables import Table

MAX_MISTAKES = 10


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
        "log loss": "–" if log_loss is None else f"{log_loss:.4f}",
        "calibration error %": share(result.get("test_calibration_error")),
    }
    return Table([], list(cells), [list(cells.values())])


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
