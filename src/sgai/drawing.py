"""What all saved figures have in common."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib.figure import Figure

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # TrueType: many publishers refuse Type 3
    "text.parse_math": False,  # a name between dollar signs is no TeX
    "text.usetex": False,
}


@contextmanager
def missing_glyphs_ignored() -> Iterator[None]:
    """Matplotlib warns once for every letter of a user's name that the font lacks."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        yield


def figure_bytes(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    with missing_glyphs_ignored():
        figure.savefig(file, format=kind, dpi=200 if kind == "pdf" else 160)
    return file.getvalue()
