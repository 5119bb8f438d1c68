"""For two classes: the ROC and precision-recall curves, and what each threshold would flag."""

from typing import TYPE_CHECKING, Any

from sgai.experiments.diagnostics_file import Diagnostics
from sgai.reporting.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def threshold_table(diagnostics: Diagnostics) -> Table | None:
    if not (found := diagnostics.get("decisions")):
        return None
    n_members, rows = found["curve"][-1][0], []
    for threshold, hits, false_alarms in found["thresholds"]:
        precision = f"{100 * hits / (hits + false_alarms):.1f}" if hits + false_alarms else "–"
        f1 = 2 * hits / (hits + false_alarms + n_members)
        counts = (f"{count:,}" for count in (hits + false_alarms, false_alarms, n_members - hits))
        rows.append(
            [
                f"{threshold:g}",
                *counts,
                precision,
                f"{100 * hits / n_members:.1f}",
                f"{100 * f1:.1f}",
            ]
        )
    name = diagnostics["class_names"][found["positive"]]
    counted = ["flagged", "wrongly", "missed", "precision %", "recall %", "F1 %"]
    return Table([f"threshold for {name!r}"], counted, rows)


def curves_plot(diagnostics: Diagnostics) -> "Figure | None":
    import numpy as np  # the console needs only the table
    from matplotlib.figure import Figure

    from sgai._utils.class_figures import shortened

    if not (found := diagnostics.get("decisions")):
        return None
    hits, false_alarms = np.array(found["curve"]).T
    recall, name = 100 * hits / hits[-1], shortened(diagnostics["class_names"][found["positive"]])
    figure = Figure(figsize=(8.5, 4.1), layout="constrained")
    roc, precision = figure.subplots(1, 2)
    chance: dict[str, Any] = {"color": "grey", "ls": "--", "lw": 1, "label": "chance"}
    roc.plot([0, *100 * false_alarms / false_alarms[-1]], [0, *recall], lw=1.5, label="the network")
    roc.plot([0, 100], [0, 100], **chance)
    roc.set(xlabel="other rows that are flagged, %", ylabel=f"recall of “{name}”, %")
    shares = 100 * hits / (hits + false_alarms)
    precision.step([0, *recall], [shares[0], *shares], where="pre", lw=1.5)
    precision.plot([0, 100], [shares[-1]] * 2, **chance)
    precision.set(xlabel=f"recall of “{name}”, %", ylabel="precision, %")
    for axes in (roc, precision):
        axes.set(xlim=(-3, 103), ylim=(-3, 103))
        axes.grid(True, alpha=0.25)
    roc.legend(frameon=False, loc="lower right")
    return figure
