"""A figure with one panel for each data set, and the same line styles in all panels."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sgai._utils.fonts import legible
from sgai.reporting.lines import Line
from sgai.reporting.study import Spread

COLUMNS = 3
DASHES = {"sgai": "-", "xavier": "--", "kaiming": "-.", "pca": ":", "lsuv": (0, (5, 1, 1, 1, 1, 1))}


class Panels:
    def __init__(self, count: int, stacked: int = 1) -> None:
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
        self.colours: dict[str, Any] = {}
        self.other_inits: dict[str, int] = {}
        self.legend: dict[str, Any] = {}

    def dashes(self, init: str) -> Any:
        """Each initialiser that has no pattern in DASHES gets a longer dash than the last."""
        if not init or init in DASHES:
            return DASHES.get(init)
        return 0, (8 + 6 * self.other_inits.setdefault(init, len(self.other_inits)), 2)

    def draw(
        self,
        axes: Axes,
        line: Line,
        x: Sequence[float],
        y: Sequence[Spread],
        unit: float = 100,
        **style: Any,
    ) -> None:
        """Draws the means, with a band of ± one standard deviation."""
        if "color" not in style:
            palette = colormaps["tab10"]
            style["color"] = self.colours.setdefault(line.name, palette(len(self.colours) % 10))
        face = style["color"] if line.init == "sgai" else "white"
        style = {
            "ls": self.dashes(line.init),
            "marker": "o",
            "ms": 3.5,
            "mfc": face,
            "lw": 1.3,
        } | style
        mean, deviation = unit * np.array([(s.mean, s.deviation or 0) for s in y]).T
        (drawn,) = axes.plot(x, mean, **style)
        if len(x) > 1:
            low, high = mean - deviation, mean + deviation
            axes.fill_between(x, low, high, color=style["color"], alpha=0.15, lw=0)
        elif deviation.any():
            axes.errorbar(x, mean, deviation, color=style["color"], lw=1)
        axes.grid(True, alpha=0.25)
        self.legend[f"{line.init} {line.name}".strip()] = drawn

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


def title(axes: Axes, *parts: str) -> None:
    axes.set_title("\n".join(textwrap.fill(legible(part), 44) for part in parts if part))
