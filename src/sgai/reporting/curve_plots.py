"""Plots of the error against epochs and against seconds."""

import statistics
from collections.abc import Callable

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from sgai.experiments.results import Result
from sgai.options.parts import initializer_traits
from sgai.reporting.findings import differences
from sgai.reporting.lines import choose_lines
from sgai.reporting.panels import Panels, title
from sgai.reporting.study import Setting, Spread, Study, by_data

# Jobs that differ only in these keys can share a cached decomposition.
KEYS_SHARING_GEOMETRY = {"lam", "rho", "beta", "init", "protocol", "epochs", "batch_size"}


def learning_curves(study: Study) -> Figure | None:
    trained = [s for s in study.settings if any(len(r["history"]) > 1 for r in s.runs.values())]
    return error_plot(trained, "epoch", lambda _, epochs: epochs[0]["epoch"]) if trained else None


def time_to_accuracy(study: Study) -> Figure | None:
    starts: dict[Setting, float] = {}

    def seconds(setting: Setting, epochs: list[Result]) -> float:
        if setting not in starts:
            starts[setting] = seconds_to_start(setting, study)
        return starts[setting] + statistics.fmean(epoch["seconds"] for epoch in epochs)

    return error_plot(study.settings, "seconds", seconds)


def seconds_to_start(setting: Setting, study: Study) -> float:
    """The time to build a setting's network, corrected for the cache.

    A job that may have reused a decomposition is charged the longest time among those sharing it.
    Random weights with no solved readout are charged nothing.
    """
    if not initializer_traits(setting.keys["init"]).reads_rows and setting.keys["readout"] in (
        "mean",
        "none",
    ):
        return 0  # such a job decomposes the classes only to learn S-GAI's width
    if not setting.is_slab:  # nothing of its start is cached
        return statistics.fmean(run["seconds"]["geometry"] for run in setting.runs.values())
    # Without the disk cache, each τ has a decomposition of its own.
    is_cached = any(run["config"].get("cache_gb") for run in setting.runs.values())
    ignored = KEYS_SHARING_GEOMETRY | ({"tau"} if is_cached else set())
    sharing = [s for s in study.settings if differences(s, setting) <= ignored]
    return max(run["seconds"]["geometry"] for s in sharing for run in s.runs.values())


def error_plot(
    settings: list[Setting], x_label: str, x_of: Callable[[Setting, list[Result]], float]
) -> Figure:
    groups = by_data(settings)
    panels = Panels(len(groups))
    for (axes,), (data, group) in zip(panels.stacks, groups.items(), strict=True):
        validated = [setting for setting in group if setting.spread("val_accuracy")]
        rows, field = (
            ("validation", "val_accuracy") if validated else ("training", "train_accuracy")
        )
        lines, fixed = choose_lines(validated or group, without_effect=["lam"])
        errors = []
        for line in lines:
            (setting,) = line.settings
            # One entry for each seed, for the epochs that every seed reached and scored.
            histories = zip(*(run["history"] for run in setting.runs.values()), strict=False)
            steps = [list(step) for step in histories if all(e[field] is not None for e in step)]
            y = [Spread.of([1 - epoch[field] for epoch in step]) for step in steps]
            x = [x_of(setting, step) for step in steps]
            # A single point is drawn larger, or a trained line's first marker would hide it.
            style = {"markevery": max(len(x) // 15, 1)} if len(x) > 1 else {"ms": 8, "zorder": 1}
            panels.draw(axes, line, x, y, **style)
            errors += [point.mean for point in y]
        if 0 < 4 * min(errors) < max(errors):  # a linear axis would crowd the last points
            axes.set(yscale="log", ylim=(80 * min(errors), 120 * max(errors)))
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axes.yaxis.set_minor_formatter(NullFormatter())
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5], integer=x_label == "epoch"))
        axes.set_xlim(left=-0.03 * axes.get_xlim()[1])
        axes.set(xlabel=x_label, ylabel=f"{rows} error, %")
        title(axes, data, fixed)
    return panels.finish()
