"""A sweep's plots: accuracy against its keys, and error against epochs or seconds."""

import statistics
from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from sgai.experiments.results import Result
from sgai.reporting.findings import seconds_to_start, validations
from sgai.reporting.inference import Spread
from sgai.reporting.names import phrase
from sgai.reporting.panels import Line, Panels, bands, choose_lines, title
from sgai.reporting.study import ANY, Setting, Study, by_data, grouped, spell

SUBSPACE = "subspace_val_accuracy"


def spreads(settings: list[Setting], field: str) -> list[Spread]:
    return [Spread.of([run[field] for run in setting.runs.values()]) for setting in settings]


def swept_over(settings: list[Setting], *names: str) -> dict[str, list[Setting]]:
    """The settings by data set, for the data sets on which any of the named keys was swept."""
    groups = by_data(settings).items()
    return {data: group for data, group in groups if len({s.pick(names) for s in group}) > 1}


def tau_plot(study: Study) -> Figure | None:
    groups = swept_over([s for s in study.tuned if s.is_cut_by_tau], "tau")
    if not groups:
        return None
    subspace = by_data(s for s in study.subspace_settings if s.is_cut_by_tau)
    panels = Panels(len(groups), 2, study.tuned)
    panels.share_scales()

    def along_tau(line: Line, field: str) -> tuple[list[float], list[Spread]]:
        settings = sorted(line.settings, key=lambda setting: setting.keys["tau"])
        return [setting.keys["tau"] for setting in settings], spreads(settings, field)

    for (top, bottom), (data, settings) in zip(panels.stacks, groups.items(), strict=True):
        lines, fixed = choose_lines(settings, ["tau"], without_effect=["lam"])
        for line in lines:
            panels.draw(top, line, *along_tau(line, "test_accuracy"))
            panels.draw(bottom, line, *along_tau(line, "width"), unit=1)
        if data in subspace:
            (ours,), at = choose_lines(subspace[data], ["tau"], max_lines=1, best_on=SUBSPACE)
            named = Line(f"subspace classifier {at}", "", [])
            x, y = along_tau(ours, "subspace_accuracy")
            panels.draw(top, named, x, y, color="black", ls=":", marker="s")
        title(top, data, fixed)
        taus = sorted({setting.keys["tau"] for setting in settings})
        bottom.sharex(top)
        if len(taus) <= 6:
            top.set_xticks(taus, map(spell, taus))
        top.set(ylabel="test accuracy, %")
        bottom.set(xlabel="τ", ylabel="width")
    bottom.set_ylim(bottom=0)
    return panels.finish()


def key_plot(study: Study, key: str, label: str, is_log: bool = False) -> Figure | None:
    groups = swept_over([s for s in study.tuned if s.keys.get(key) not in (None, ANY)], key)
    if not groups:
        return None
    panels = Panels(len(groups), settings=study.tuned)
    panels.share_scales()
    values = sorted({setting.keys[key] for group in groups.values() for setting in group})
    for (axes,), (data, settings) in zip(panels.stacks, groups.items(), strict=True):
        lines, fixed = choose_lines(settings, [key], without_effect=["lam"])
        for line in lines:
            ordered = sorted(line.settings, key=lambda setting: setting.keys[key])
            x = [setting.keys[key] for setting in ordered]
            panels.draw(axes, line, x, spreads(ordered, "test_accuracy"))
        title(axes, data, fixed)
        axes.set(xlabel=label, ylabel="test accuracy, %", xscale="log" if is_log else "linear")
        if len(values) <= 6:
            axes.set_xticks(values, map(spell, values))
            axes.set_xticks([], minor=True)
    return panels.finish()


width_plot = partial(key_plot, key="width", label="width")
shots_plot = partial(key_plot, key="shots", label="training rows a class", is_log=True)
noise_plot = partial(key_plot, key="label_noise", label="share of wrong labels")


def lambda_plot(study: Study) -> Figure | None:
    if not (groups := swept_over(study.subspace_settings, "lam")):
        return None
    panels = Panels(len(groups))
    panels.share_scales(x=False)
    for (axes,), (data, settings) in zip(panels.stacks, groups.items(), strict=True):
        lams = sorted({0, *(setting.keys["lam"] for setting in settings)})
        lines, fixed = choose_lines(settings, ["lam"], best_on=SUBSPACE)
        for line in lines:
            line_lams = [setting.keys["lam"] for setting in line.settings]
            # Every job also scores λ = 0.
            points = {0: spreads(line.settings, "subspace_accuracy_no_residual")[0]}
            points |= zip(line_lams, spreads(line.settings, "subspace_accuracy"), strict=True)
            x, y = zip(*sorted((lams.index(lam), y) for lam, y in points.items()), strict=True)
            panels.draw(axes, Line(line.name or "subspace classifier", "", []), x, y, ls="-")
        title(axes, data, fixed)
        axes.set_xticks(range(len(lams)), map(spell, lams))
        axes.set(xlabel="λ", ylabel="subspace test accuracy, %")
    return panels.finish()


def gates_plot(study: Study) -> Figure | None:
    maps = []
    ours = [
        setting
        for setting in study.tuned
        if setting.has_geometry and setting.keys["init"] == "sgai"
    ]
    for data, settings in swept_over(ours, "rho", "beta").items():
        lines, fixed = choose_lines(settings, ["rho", "beta"], ["lam"], max_lines=6)
        maps += [(data, line, fixed) for line in lines if len(line.settings) > 1]
    if not maps:
        return None
    panels, shown = Panels(len(maps)), [s for _, line, _ in maps for s in line.settings]
    split = "validation" if all(setting.spread("val_accuracy") for setting in shown) else "test"
    field = "val_accuracy" if split == "validation" else "test_accuracy"
    means = [100 * setting.mean(field) for setting in shown]
    scale = Normalize(min(means), max(means))
    for (axes,), (data, line, fixed) in zip(panels.stacks, maps, strict=True):
        # Use the values recorded in the results, since the keys may be null.
        cells = grouped(
            line.settings, lambda s: (round(s.mean("rho"), 9), round(s.mean("beta"), 9))
        )
        rhos, betas = (sorted(set(values)) for values in zip(*cells, strict=True))
        grid = np.full((len(rhos), len(betas)), np.nan)
        for (rho, beta), (setting, *_) in cells.items():
            grid[rhos.index(rho), betas.index(beta)] = 100 * setting.mean(field)
        image = axes.imshow(grid, origin="lower", aspect="auto", cmap="viridis", norm=scale)
        for row, column in np.argwhere(np.isfinite(grid)) if len(betas) <= 8 else []:
            colour = "black" if grid[row, column] > np.mean(image.get_clim()) else "white"
            axes.text(column, row, f"{grid[row, column]:.1f}", ha="center", va="center", c=colour)
        panels.figure.colorbar(image, label=f"{split} accuracy, %")
        axes.set_xticks(range(len(betas)), [f"{beta:.3g}" for beta in betas])
        axes.set_yticks(range(len(rhos)), [f"{rho:.3g}" for rho in rhos])
        axes.set(xlabel="β", ylabel="ρ")
        title(axes, data, f"{line.name} {fixed}".strip())
    return panels.finish()


def learning_curves(study: Study) -> Figure | None:
    trained = [s for s in study.tuned if any(len(r["history"]) > 1 for r in s.runs.values())]
    runs = [run for setting in trained for run in setting.runs.values()]
    by_step = any(run["checks"] for run in runs) and all(r["history"][0]["step"] == 0 for r in runs)
    unit = "step" if by_step else "epoch"
    return error_plot(trained, unit, lambda _, entries: entries[0][unit]) if trained else None


def time_to_accuracy(study: Study) -> Figure | None:
    starts: dict[Setting, float] = {}

    def seconds(setting: Setting, entries: list[Result]) -> float:
        if setting not in starts:
            each = (seconds_to_start(setting, study, seed) for seed in setting.runs)
            starts[setting] = statistics.fmean(each)
        return starts[setting] + statistics.fmean(entry["seconds"] for entry in entries)

    # One untrained network would be a single dot.
    has_points = sum(len(run["history"]) for s in study.tuned for run in [*s.runs.values()][:1]) > 1
    return error_plot(study.tuned, "seconds", seconds) if has_points else None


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


def round_numbers(least: float) -> list[float]:
    """Ticks for a logarithmic axis of percentages."""
    ticks = (digit * 10.0**power for power in range(-3, 3) for digit in (1, 2, 5))
    return [tick for tick in ticks if least <= tick <= 100]


def error_plot(
    settings: list[Setting], x_label: str, x_of: Callable[[Setting, list[Result]], float]
) -> Figure:
    groups, errors = by_panel(settings), list[Spread]()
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
            errors += y
        axes.set(xlabel=x_label, ylabel=f"{rows} error, %")
        title(axes, data, fixed)
    # The panels share their scales, so the last one's settings hold for all.
    means = [100 * point.mean for point in errors]
    if 0 < 4 * min(means) < max(means):  # a linear axis would crowd the last points
        lows, highs = bands(errors)
        if lows.min() > min(means) / 4:
            axes.set(yscale="log", ylim=(0.8 * lows.min(), 1.2 * highs.max()))
        else:  # the axis is linear below the means, so that it can reach 0
            axes.set_yscale("symlog", linthresh=min(means), linscale=0.3)
            axes.set_ylim(0, 1.2 * highs.max())
        axes.yaxis.set_major_locator(FixedLocator(round_numbers(min(means) / 2)))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5], integer=x_label != "seconds"))
    axes.set_xlim(left=-0.03 * axes.get_xlim()[1])
    return panels.finish()
