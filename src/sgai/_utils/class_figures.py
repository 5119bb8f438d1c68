"""Pictures with a row for each class, for TensorBoard and the report. They need no torch."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast
from unicodedata import east_asian_width

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from sgai._utils.drawing import OWN_FAMILY, legible

# Beyond these, a picture stops being readable.
MAX_NAMED_CLASSES = 20
MAX_CONFUSED_CLASSES = 30
MAX_NAME_LENGTH = 20
DIGIT_WIDTH, DIGIT_HEIGHT = 0.636, 0.73  # in DejaVu Sans, as shares of the font size

Confusion = Mapping[tuple[int, int], int]  # rows by (true class, predicted class), without zeros


@dataclass(frozen=True)
class Grid:
    """A figure in two parts, so that the jobs of a sweep can share the drawing of its frame."""

    key: Hashable  # all that the frame depends on
    frame: Callable[[], Axes]  # with its ticks and labels
    fill: Callable[[Axes], Sequence[Artist]]  # adds the values, and returns what it has added

    def __call__(self) -> Figure:
        self.fill(axes := self.frame())
        return cast(Figure, axes.figure)


def confusion_grid(classes: Sequence[Any], confusion: Confusion) -> Grid:
    """Of many classes it shows the most confused, and a last column for all others."""
    shown = most_confused(confusion, len(classes))
    row_names = [classes[k] for k in shown]
    is_whole = len(shown) == len(classes)
    column_names = row_names if is_whole else [*row_names, "(others)"]
    counts = np.zeros((len(row_names), len(column_names)), np.int64)
    places = {k: place for place, k in enumerate(shown)}
    for (true, predicted), count in confusion.items():
        if true in places:
            counts[places[true], places.get(predicted, -1)] += count

    side = 3.6 if len(shown) <= 4 else 4.5 if len(shown) <= MAX_NAMED_CLASSES else 6.5
    selection = "" if is_whole else f" (the {len(shown)} most confused of {len(classes):,})"

    def frame() -> Axes:
        axes = class_axes(column_names, counts.shape, (side, side), right=0.2)
        axes.set(xlabel="predicted", ylabel=f"true class{selection}")
        axes.set_xticks(range(len(column_names)), names(column_names), **slant(column_names))
        axes.set_yticks(range(len(row_names)), names(row_names))
        return axes

    def fill(axes: Axes) -> list[Artist]:
        shares = counts / counts.sum(1, keepdims=True).clip(1)
        cells = show_cells(axes, colormaps["Blues"](shares, bytes=True))
        size = min(9, 100 * side / len(column_names) / max(len(str(counts.max())), 2))
        numbers = axes.add_artist(Counts(counts, shares > 0.6, size))
        accuracy = 1 - mistakes(confusion).total() / sum(confusion.values())
        title = f"Test accuracy {accuracy:.1%}; shade is the share of the row"
        return [
            cells,
            numbers,
            axes.text(0.5, 1.02, title, transform=axes.transAxes, ha="center", size=10),
        ]

    return Grid(("confusion", *column_names, selection), frame, fill)


class Counts(Artist):
    """The numbers in a grid's cells. Each digit is a marker, which is drawn once and then stamped.

    A Text for each number would take longer than a small job.
    """

    zorder = 3

    def __init__(self, counts: np.ndarray, is_dark: np.ndarray, size: float) -> None:
        super().__init__()
        self.counts, self.is_dark, self.size = counts, is_dark, size

    def draw(self, renderer: Any) -> None:
        size, places = renderer.points_to_pixels(self.size), defaultdict(list)
        cells = np.argwhere(self.counts)
        for cell, (x, y) in zip(cells, self.get_transform().transform(cells[:, ::-1]), strict=True):
            text, shade = str(self.counts[tuple(cell)]), float(self.is_dark[tuple(cell)])
            for i, digit in enumerate(text):
                left = x + (i - len(text) / 2) * DIGIT_WIDTH * size
                places[digit, shade].append((left, y - DIGIT_HEIGHT * size / 2))
        pen, scale = renderer.new_gc(), Affine2D().scale(size)
        pen.set_linewidth(0)
        pen.set_snap(False)  # it would bend the outlines
        for (digit, shade), points in places.items():
            colour = shade, shade, shade
            renderer.draw_markers(pen, outline(digit), scale, Path(points), Affine2D(), colour)
        pen.restore()


@functools.cache
def outline(digit: str) -> Path:
    return TextPath((0, 0), digit, size=1, prop=FontProperties(family=OWN_FAMILY))


def show_cells(axes: Axes, colours: np.ndarray) -> Artist:
    """(rows, columns, 4) bytes. Thousands of columns are averaged, so that none is lost."""
    method = "nearest" if colours.shape[1] < axes.bbox.width else "antialiased"
    return axes.imshow(colours, aspect="auto", interpolation=method)


def mistakes(confusion: Confusion) -> Counter[tuple[int, int]]:
    return Counter({cell: count for cell, count in confusion.items() if cell[0] != cell[1]})


def most_confused(confusion: Confusion, n_classes: int) -> list[int]:
    """The classes of the most frequent mistakes, in label order. All, if there are few."""
    ranked = [k for cell, _ in mistakes(confusion).most_common() for k in cell]
    return sorted([*dict.fromkeys([*ranked, *range(n_classes)])][:MAX_CONFUSED_CLASSES])


def class_axes(
    classes: Sequence[Any], shape: Sequence[int], inches: tuple[float, float], right: float
) -> Axes:
    """Axes for a grid of cells, with room for class names to the left and below.

    Every job draws these, and a layout engine would take longer than the drawing.
    """
    room, (width, height) = max(map(text_width, names(classes))), inches
    left, bottom, top = 0.7 + room, 0.6 + 0.7 * room, 0.35
    whole = (left + width + right, bottom + height + top)
    figure = Figure(figsize=whole)
    box = (left / whole[0], bottom / whole[1], width / whole[0], height / whole[1])
    return figure.add_axes(box, xlim=(-0.5, shape[1] - 0.5), ylim=(shape[0] - 0.5, -0.5))


def text_width(text: str) -> float:
    """In inches, and rather too much than too little."""
    return sum(0.15 if c.isupper() or east_asian_width(c) in "WF" else 0.1 for c in text)


def slant(classes: Sequence[Any]) -> dict[str, Any]:
    are_long = max(map(len, names(classes))) > max(32 // len(classes), 2)
    return {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if are_long else {}


def names(classes: Sequence[Any]) -> list[str]:
    return [shortened(name) for name in classes]


def shortened(name: object, length: int = MAX_NAME_LENGTH) -> str:
    """A long name loses its middle, as names often differ only in their ends."""
    text = " ".join(str(name).split())
    if len(text) > length:
        text = f"{text[: length // 2]}…{text[1 - length // 2 :]}"
    # Matplotlib would read text between dollar signs as TeX.
    return legible(text).replace("$", r"\$" if rcParams["text.parse_math"] else "$")
