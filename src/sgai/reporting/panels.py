"""A figure with one panel for each data set, and the few lines of a sweep that it can show."""

import math
import textwrap
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sgai._utils.drawing import legible
from sgai.reporting.findings import best_by
from sgai.reporting.inference import Spread
from sgai.reporting.names import in_words, method_name
from sgai.reporting.study import Setting, differences, grouped, varying

MAX_LINES = 8
VARIANT_KEYS = (
    "model",
    "protocol",
    "readout",
    "parametrization",
    "init",
)  # each of their values always gets a line

COLUMNS = 3
DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (10, 3)))
MARKERS = "osD^vPX*<>"
# A built-in method has the same colour in every figure. The eighth colour is grey.
METHOD_ORDER = ("sgai", "xavier", "pca", "shuffled", "lsuv", "kaiming", "swim", "default")
COLOURS = {init: i for i, init in enumerate(METHOD_ORDER)}


class Line(NamedTuple):
    name: str  # without `init`, so that S-GAI and its baselines can share a dash pattern
    init: str
    settings: list[Setting]  # they differ only along the plot's axes


def choose_lines(
    settings: Sequence[Setting],
    axes: Collection[str] = (),
    without_effect: Collection[str] = (),
    max_lines: int = MAX_LINES,
    best_on: str = "val_accuracy",
) -> tuple[list[Line], str]:
    """The lines for one data set, and the text of the keys fixed to stay within `max_lines`.

    `axes` are the keys that vary along a line, and `without_effect` those that the plot ignores.
    Keys are fixed at the values of the setting with the highest `best_on`.
    """
    # Among settings that differ only in ignored keys, keep the one with the most seeds.
    names = [name for name in varying([s.keys for s in settings]) if name not in without_effect]
    equivalent = grouped(settings, lambda setting: setting.pick(names)).values()
    settings = [max(group, key=lambda setting: len(setting.runs)) for group in equivalent]

    variant = [name for name in names if name in VARIANT_KEYS]
    free = list(variant)
    fixed: list[str] = []
    for name in (name for name in names if name not in (*axes, *variant)):
        fits = len({setting.pick([*free, name]) for setting in settings}) <= max_lines
        (free if fits else fixed).append(name)

    best = best_by(settings, best_on) or settings[0]
    lines = []
    for group in grouped(settings, lambda setting: setting.pick(free)).values():
        nearest = min(group, key=lambda setting: len(differences(setting, best) & set(fixed)))
        deviating = [name for name in fixed if name in differences(nearest, best)]
        name = in_words(nearest.keys, [key for key in free + deviating if key != "init"])
        members = [setting for setting in group if setting.pick(fixed) == nearest.pick(fixed)]
        lines.append(Line(name, nearest.keys.get("init", "sgai"), members))
    return lines, in_words(best.keys, fixed)


class Panels:
    def __init__(self, count: int, stacked: int = 1, settings: Sequence[Setting] = ()) -> None:
        """Makes `count` panels, each a column of `stacked` Axes of which the first is tallest."""
        rows = math.ceil(count / COLUMNS)
        self.columns = math.ceil(count / rows)
        heights = [2.9, *[1.3] * (stacked - 1)] * rows
        size = (max(3.7 * self.columns, 5.2), sum(heights) + 0.4)
        self.figure = Figure(figsize=size, layout="constrained")
        grid = self.figure.add_gridspec(len(heights), self.columns, height_ratios=heights)
        self.stacks = [
            [self.figure.add_subplot(grid[row * stacked + k, column]) for k in range(stacked)]
            for row, column in (divmod(i, self.columns) for i in range(count))
        ]
        self.has_methods = len({setting.keys["init"] for setting in settings}) > 1
        self.colours = dict(COLOURS) if self.has_methods else {}
        self.variants: dict[str, int] = {}
        self.legend: dict[str, Any] = {}

    def share_scales(self, *, x: bool = True) -> None:
        """Call it before drawing."""
        for stack in self.stacks[1:]:
            for axes, first in zip(stack, self.stacks[0], strict=True):
                axes.sharey(first)
            if x:
                stack[0].sharex(self.stacks[0][0])

    def style_of(self, line: Line) -> dict[str, Any]:
        """The colour shows the method, and the dashes all else. With one method, colours do."""
        number = self.colours.setdefault(
            line.init if self.has_methods else line.name, len(self.colours)
        )
        variant = self.variants.setdefault(line.name, len(self.variants)) if self.has_methods else 0
        colour = colormaps["tab20"]((2 * number + number // 10) % 20)
        return {
            "color": colour,
            "marker": MARKERS[number % 10],
            "ls": DASHES[variant % len(DASHES)],
        }

    def draw(
        self,
        axes: Axes,
        line: Line,
        x: Sequence[float],
        y: Sequence[Spread],
        unit: float = 100,
        **style: Any,
    ) -> None:
        """Draws the means, with their 95% intervals."""
        style = {"ms": 3.5, "lw": 1.3} | ({} if "color" in style else self.style_of(line)) | style
        mean, (low, high) = unit * np.array([s.mean for s in y]), bands(y, unit)
        (drawn,) = axes.plot(x, mean, **style)
        if len(x) > 1:
            axes.fill_between(x, low, high, color=style["color"], alpha=0.15, lw=0)
        elif (low < high).any():
            axes.errorbar(x, mean, (mean - low, high - mean), color=style["color"], lw=1)
        axes.grid(True, alpha=0.25)
        self.legend[", ".join(filter(None, [method_name(line.init), line.name]))] = drawn

    def finish(self) -> Figure:
        if self.legend:
            longest = max(map(len, self.legend))
            columns = max(min(int(self.figure.get_figwidth() * 14 / (longest + 8)), 4), 1)
            self.figure.legend(
                self.legend.values(),
                [textwrap.fill(legible(name), 70) for name in self.legend],
                loc="outside lower center",
                ncols=columns,
                frameon=False,
            )
            rows = math.ceil(len(self.legend) / columns)
            self.figure.set_figheight(self.figure.get_figheight() + 0.2 * rows)
        return self.figure


def bands(y: Sequence[Spread], unit: float = 100) -> np.ndarray:
    """(2, n) the ends of the 95% intervals. None is negative, and no percentage is over 100."""
    mean, margin = unit * np.array([(s.mean, s.margin or 0) for s in y]).T
    return np.array([mean - margin, mean + margin]).clip(0, 100 if unit == 100 else None)


def title(axes: Axes, *parts: str) -> None:
    axes.set_title("\n".join(textwrap.fill(legible(part), 44) for part in parts if part))
