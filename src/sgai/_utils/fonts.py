"""Fonts for users' names. Matplotlib's own has no Chinese, Japanese or Korean letters."""

import functools
import logging
from contextlib import suppress

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

log = logging.getLogger(__name__)
warn_once = functools.cache(log.warning)

OWN_FAMILY = "DejaVu Sans"
FALLBACKS: list[FT2Font] = []  # those in use. They are tried first, so that a name has one style


def legible(text: str) -> str:
    """A letter that no installed font has becomes its code, as boxes would all look alike."""
    lacking = {c: c.encode("unicode_escape").decode() for c in text if family_for(c) is None}
    if lacking:
        warn_once("warning: some names need a font that is not installed, such as Noto Sans CJK")
    return "".join(lacking.get(letter, letter) for letter in text)


def add_fallback_fonts(figure: Figure) -> bool:
    """Returns whether any text needed one."""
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
