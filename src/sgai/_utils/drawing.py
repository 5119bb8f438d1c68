"""The style of saved figures, and fonts for letters that Matplotlib's own font lacks."""

import functools
import io
from contextlib import suppress
from pathlib import Path
from typing import Any

from matplotlib import font_manager, rc_context
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from sgai._utils.errors import InputError, warn_once
from sgai._utils.files import write_atomically

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # TrueType: many publishers refuse Type 3
    "text.parse_math": False,  # a name between dollar signs is not TeX
    "text.usetex": False,
}

OWN_FAMILY = "DejaVu Sans"
FALLBACKS: list[FT2Font] = []  # fonts in use, which are tried first for a uniform style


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


def legible(text: str) -> str:
    """Escapes letters that no installed font has, since Matplotlib would draw equal boxes."""
    lacking = {c: c.encode("unicode_escape").decode() for c in text if family_for(c) is None}
    if lacking:
        warn_once("warning: some names need a font that is not installed, such as Noto Sans CJK")
    return "".join(lacking.get(letter, letter) for letter in text)


def add_fallback_fonts(figure: Figure) -> bool:
    """Sets Matplotlib's fallback list on each text that needs one. Returns whether any did."""
    is_needed = False
    for text in figure.findobj(Text) if FALLBACKS else ():
        assert isinstance(text, Text)
        if others := sorted({*filter(None, map(family_for, text.get_text()))} - {OWN_FAMILY}):
            text.set_fontfamily([OWN_FAMILY, *others])
            is_needed = True
    return is_needed


@functools.cache
def family_for(letter: str) -> str | None:
    own = font_manager.get_font(font_manager.findfont(OWN_FAMILY))
    if letter.isascii() or own.get_char_index(ord(letter)):
        return OWN_FAMILY
    for font in FALLBACKS:
        if font.get_char_index(ord(letter)):
            return font.family_name
    for path in system_fonts():
        with suppress(OSError, RuntimeError):  # a damaged font, or one of bitmaps
            if (font := FT2Font(path)).get_char_index(ord(letter)):
                font_manager.fontManager.addfont(path)
                FALLBACKS.append(font)
                return font.family_name
    return None


@functools.cache
def system_fonts() -> list[str]:
    """Regular sans-serif ones first. Matplotlib's own list lacks fonts installed after it."""
    paths = [path for path in font_manager.findSystemFonts() if "LastResort" not in path]
    return sorted(paths, key=lambda p: ("Bold" in p, "Sans" not in p, "Regular" not in p, p))
