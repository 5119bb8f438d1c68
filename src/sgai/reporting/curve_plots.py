"""Plots of the error against epochs or steps, and against seconds."""

import statistics
from collections.abc import Callable

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from sgai.experiments.results import Result
from sgai.reporting.costs import seconds_to_start, validations
from sgai.reporting.inference import Spread
from sgai.reporting.lines import choose_lines
from sgai.reporting.names import phrase
from sgai.reporting.panels import Panels, title
from sgai.reporting.study import Setting, Study, by_data, grouped


def learning_curves(study: Study) -> Figure | None:
    trained = [s for s in study.tuned if any(len(r["history"]) > 1 for r in s.runs.values())]
    runs = [run for setting in trained for run in setting.runs.values()]
    by_step = any(run.get("checks") for run in runs) and all("checks" in run for run in runs)
    unit = "step" if by_step else "epoch"
    return error_plot(trained, unit, lambda _, entries: entries[0][unit]) if trained else None


def time_to_accuracy(study: Study) -> Figure | None:
    starts: dict[Setting, float] = {}

    def seconds(setting: Setting, entries: list[Result]) -> float:
        if setting not in starts:
            each = (seconds_to_start(setting, study, seed) for seed in setting.runs)
            starts[setting] = statistics.fmean(each)
        return starts[setting] + statistics.fmean(entry["seconds"] for entry in entries)

    return error_plot(study.tuned, "seconds", seconds)


def by_panel(settings: list[Setting]) -> dict[str, list[Setting]]:
    """By data set, and also by protocol where many methods would crowd one panel."""
    if (
        min(len({s.keys[name] for s in settings}) - n for name, n in (("init", 2), ("protocol", 1)))
        < 1
    ):
        return by_data(settings)
    return {
        f"{data}, {phrase('protocol', protocol)}": members
        for data, group in by_data(settings).items()
        for protocol, members in grouped(group, lambda setting: setting.keys["protocol"]).items()
    }


def error_plot(
    settings: list[Setting], x_label: str, x_of: Callable[[Setting, list[Result]], float]
) -> Figure:
    groups, errors = by_panel(settings), []
    panels = Panels(len(groups), settings=settings)
    panels.share_scales()
    for (axes,), (data, group) in zip(panels.stacks, groups.items(), strict=True):
        validated = [setting for setting in group if setting.spread("val_accuracy")]
        rows, field = (
            ("validation", "val_accuracy") if validated else ("training", "train_accuracy")
        )
        lines, fixed = choose_lines(validated or group, without_effect=["lam"])
        for line in lines:
            (setting,) = line.settings
            is_fine = validated and x_label != "epoch"
            histories = (validations(r) if is_fine else r["history"] for r in setting.runs.values())
            # One entry for each seed, at the points that every seed reached and scored.
            points = zip(*histories, strict=False)
            steps = [list(step) for step in points if all(e[field] is not None for e in step)]
            y = [Spread.of([1 - entry[field] for entry in step]) for step in steps]
            x = [x_of(setting, step) for step in steps]
            # A single point is drawn larger, or a trained line's first marker would hide it.
            style = {"markevery": max(len(x) // 8, 1)} if len(x) > 1 else {"ms": 8, "zorder": 1}
            panels.draw(axes, line, x, y, **style)
            errors += [point.mean for point in y]
        axes.set(xlabel=x_label, ylabel=f"{rows} error, %")
        title(axes, data, fixed)
    # The panels share their scales, so the last one's settings hold for all.
    if 0 < 4 * min(errors) < max(errors):  # a linear axis would crowd the last points
        axes.set(yscale="log", ylim=(80 * min(errors), 120 * max(errors)))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5], integer=x_label != "seconds"))
    axes.set_xlim(left=-0.03 * axes.get_xlim()[1])
    return panels.finish()
