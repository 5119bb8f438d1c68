"""Pictures with a row for each class, for TensorBoard and the report. They need no torch."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any
from unicodedata import east_asian_width

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sgai._utils.drawing import legible

# Beyond these, a picture stops being readable.
MAX_NAMED_CLASSES = 20
MAX_CONFUSED_CLASSES = 30
MAX_NAME_LENGTH = 20

Confusion = Mapping[tuple[int, int], int]  # rows by (true class, predicted class), without zeros


def confusion_figure(classes: Sequence[Any], confusion: Confusion) -> Figure:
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
    figure, axes = class_grid(column_names, side, side, right=0.2)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    accuracy = 1 - mistakes(confusion).total() / sum(confusion.values())
    axes.set_title(f"Test accuracy {accuracy:.1%}; shade is the share of the row", y=1, size=10)
    selection = "" if is_whole else f" (the {len(shown)} most confused of {len(classes):,})"
    axes.set(xlabel="predicted", ylabel=f"true class{selection}")
    axes.set_xticks(range(len(column_names)), names(column_names), **slant(column_names))
    axes.set_yticks(range(len(row_names)), names(row_names))
    size = min(9, 100 * side / len(column_names) / max(len(str(counts.max())), 2))
    for row, column in np.argwhere(counts).tolist():
        colour = "white" if shares[row, column] > 0.6 else "black"
        text = str(counts[row, column])
        axes.text(column, row, text, ha="center", va="center", color=colour, size=size)
    return figure


def mistakes(confusion: Confusion) -> Counter[tuple[int, int]]:
    return Counter({cell: count for cell, count in confusion.items() if cell[0] != cell[1]})


def most_confused(confusion: Confusion, n_classes: int) -> list[int]:
    """The classes of the most frequent mistakes, in label order. All, if there are few."""
    ranked = [k for cell, _ in mistakes(confusion).most_common() for k in cell]
    return sorted([*dict.fromkeys([*ranked, *range(n_classes)])][:MAX_CONFUSED_CLASSES])


def class_grid(
    classes: Sequence[Any], width: float, height: float, right: float
) -> tuple[Figure, Axes]:
    """Axes of this size in inches, with room for class names to the left and below.

    Every job draws these, and a layout engine would take longer than the drawing.
    """
    room = max(map(text_width, names(classes)))
    left, bottom, top = 0.7 + room, 0.6 + 0.7 * room, 0.35
    whole = (left + width + right, bottom + height + top)
    figure = Figure(figsize=whole)
    box = (left / whole[0], bottom / whole[1], width / whole[0], height / whole[1])
    return figure, figure.add_axes(box)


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
