"""Images with 16 bits to a channel. Cameras and scanners often fill only 10, 12 or 14 of them."""

import re
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from sgai._utils.errors import InputError, warn

MAX_VALUE = 2**16 - 1
WHITES = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
USUAL_SHARE = 0.95  # of the images
MIN_SHARE_IN_USE = 1 / 8  # of the bit depth's range; a narrower band is stretched
MAX_CLIPPED_SHARE = 0.01  # of one image's pixels, beyond which there is a warning
DEEP_RAW_MODE = re.compile(r"(LA|RGB[AX]?);16([BLN])")


class Levels(NamedTuple):
    """The 16-bit values that stand for black and white. A model keeps those of its training set."""

    black: int
    white: int


FULL = Levels(0, MAX_VALUE)


def levels_for(images: Iterable[np.ndarray | None]) -> Levels | None:
    """From each image's 16-bit values, or None for an 8-bit image. None if all have 8 bits.

    One range serves all images: a range for each would erase their differences in brightness.
    """
    lows, highs, has_eight_bits = [], [], False
    for values in images:
        if values is None:
            has_eight_bits = True
        # The greatest value also marks dead pixels, whatever the sensor's depth.
        elif (measured := values[values < MAX_VALUE]).size:
            lows.append(int(measured.min()))
            highs.append(int(measured.max()))
    if not highs:
        return None
    # A few strays that are 4 bits deeper must not flatten all the other images.
    usual = white_for(np.quantile(highs, USUAL_SHARE, method="lower"))
    low, high = min(lows), max(high for high in highs if high < 4 * (usual + 1))
    white = white_for(high)
    if has_eight_bits or white == WHITES[0] or not 0 < high - low < MIN_SHARE_IN_USE * white:
        return Levels(0, white)
    room = (high - low) // 4  # as from a thermal camera. New images may go a little further
    return Levels(low - room, high + room)


def white_for(value: float) -> int:
    return next(white for white in WHITES if value <= white)


def scaled(values: np.ndarray, levels: Levels) -> np.ndarray:
    """float32 in 0..1."""
    black, white = levels
    if (((values < black) | (values > white)) & (values < MAX_VALUE)).mean() > MAX_CLIPPED_SHARE:
        warn(
            f"some 16-bit images go beyond the training images' range of {black:,} to {white:,}, "
            "and are clipped to it"
        )
    return ((values.astype(np.float32) - black) / np.float32(white - black)).clip(0, 1)


def grey_values(image: Image.Image, name: object) -> np.ndarray:
    """Of an image in mode I or F, whose own conversion in Pillow would clip at 255."""
    values, white = np.asarray(image), 1 if image.mode == "F" else MAX_VALUE
    if not (values.min() >= 0 and values.max() <= white):
        raise InputError(f"{name} has values outside 0..{white}: rescale it, or use data=arrays")
    return values


def low_byte_tiles(file: Any) -> list[Any] | None:
    """Pillow reads only the high bytes of 16-bit colours. With these tiles it reads the low ones.

    None for any other image. `file` must not be loaded yet.
    """
    tiles = []
    for tile in file.tile:
        mode, *others = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if not (found := DEEP_RAW_MODE.fullmatch(str(mode))):
            return None
        is_little = found[2] == "L" or (found[2] == "N" and sys.byteorder == "little")
        # Grey with alpha has no such twin. Read as ARGB, its second byte lands in red.
        twin = "ARGB" if found[1] == "LA" else f"{found[1]};16{'B' if is_little else 'L'}"
        tiles.append(tile._replace(args=(twin, *others) if others else twin))
    return tiles or None
