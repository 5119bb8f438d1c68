"""What all saved figures have in common."""

import io
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from sgai._utils.errors import InputError
from sgai._utils.files import write_atomically
from sgai._utils.fonts import add_fallback_fonts

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # TrueType: many publishers refuse Type 3
    "text.parse_math": False,  # a name between dollar signs is not TeX
    "text.usetex": False,
}


def figure_bytes(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    # Many fonts for Chinese and Japanese are not TrueType, and cannot be embedded as that.
    with rc_context({"pdf.fonttype": 3} if add_fallback_fonts(figure) else {}):
        figure.savefig(file, format=kind, dpi=200 if kind == "pdf" else 160)
    return file.getvalue()


def require_picture_path(path: Path) -> None:
    """Call this first, so that a wrong path does not waste the work."""
    if path.suffix.lower() not in (".png", ".pdf", ".svg") or path.is_dir():
        raise InputError(f"output must be a .png, .pdf or .svg file; got {path}")
    path.parent.mkdir(parents=True, exist_ok=True)


def save_figure(figure: Figure, path: Path) -> None:
    write_atomically(path, figure_bytes(figure, path.suffix[1:].lower()))
