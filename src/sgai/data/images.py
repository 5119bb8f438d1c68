"""Decodes image files into pixels of one size.

Cameras and scanners often fill only 10, 12 or 14 of 16 bits, so such images are scaled by `Levels`.
"""

import hashlib
import logging
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from sgai._utils.cache import NO_CACHE, Cache, Entry
from sgai._utils.errors import InputError, unreadable, warn
from sgai._utils.memory import rows_per_chunk, spooled
from sgai._utils.progress import progress_bar
from sgai.data.limits import Skipped, UnreadableError, require_size, require_within_limit

log = logging.getLogger(__name__)

MAX_VALUE = 2**16 - 1
WHITES = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
USUAL_SHARE = 0.95  # of the images
MIN_SHARE_IN_USE = 1 / 8  # of the bit depth's range; a narrower band is stretched
MAX_CLIPPED_SHARE = 0.01  # of one image's pixels, beyond which there is a warning
SIXTEEN_BIT_MODE = re.compile(r"(LA|RGB[AX]?);16([BLN])")

Size = tuple[int, int]  # (height, width)

# Increase this with any change to how a file is decoded, so that cached pixels are not reused.
REVISION = 3
# Pillow detects the format by content, and would pass a PostScript file named .png to Ghostscript.
FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
LONGEST_KEPT_SIDE, LONGEST_RESIZED_SIDE = 128, 64
MEASURED_FILES = 200
MAX_SIDE = 1_000_000  # Pillow needs tens of bytes for each pixel of a side, to resize it
EIGHT_BIT_SUFFIXES = (".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".webp")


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
    # Outliers with a far larger range are ignored, or all other images would be nearly black.
    usual = white_for(np.quantile(highs, USUAL_SHARE, method="lower"))
    low, high = min(lows), max(high for high in highs if high < 4 * (usual + 1))
    white = white_for(high)
    if has_eight_bits or white == WHITES[0] or not 0 < high - low < MIN_SHARE_IN_USE * white:
        return Levels(0, white)
    room = (high - low) // 4  # a narrow band, as from a thermal camera, gets a margin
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
    """The values of an image in mode I or F. Pillow's own conversion would clip them at 255."""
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
        if not (found := SIXTEEN_BIT_MODE.fullmatch(str(mode))):
            return None
        is_little = found[2] == "L" or (found[2] == "N" and sys.byteorder == "little")
        # Grey with alpha has no byte-swapped mode. Read as ARGB, its low byte lands in red.
        swapped = "ARGB" if found[1] == "LA" else f"{found[1]};16{'B' if is_little else 'L'}"
        tiles.append(tile._replace(args=(swapped, *others) if others else swapped))
    return tiles or None


def readable_images(paths: Sequence[Path]) -> list[Path]:
    """Drops unreadable images by a trial decoding, before they affect the size or classes."""
    skipped = Skipped("images", is_allowed=True)
    with progress_bar("Checking", len(paths), "image") as bar:
        for path in paths:
            try:
                read_image(path, (1, 1))
            except UnreadableError as error:
                skipped.add([path], error.args[0])
            bar.update(1)
    skipped.report(len(paths) - len(skipped.items))
    return [path for path in paths if path not in skipped.items]


def read_images(
    paths: Sequence[Path], cache: Cache, size: Size | None = None, levels: Levels = FULL
) -> np.ndarray:
    """(n, channels, height, width) as `read_image` gives them; one channel if all are grey."""
    height, width = size = size or default_size(paths)
    require_size(len(paths), height * width, paths[0].parents[1])
    if 3 * len(paths) * height * width > cache.max_bytes:  # it would evict every other entry
        cache = NO_CACHE
    n_resized = 0

    def blocks() -> Iterator[np.ndarray]:
        """Each block has the most channels and bits seen so far."""
        nonlocal n_resized
        pixels, count = np.empty((0, 1, height, width), np.uint8), rows_per_chunk(size)
        with progress_bar("Reading", len(paths), "image") as bar:
            for start in range(0, len(paths), count):
                entry = cached_block(paths[start : start + count], size, cache, levels)
                pixels = promoted(entry["pixels"].numpy(), pixels)
                require_size(len(paths), pixels[0].size, paths[0].parents[1])
                n_resized += int(entry["n_resized"])
                bar.update(len(pixels))
                yield pixels

    formats = groupby(blocks(), lambda block: (block.shape[1], block.dtype))
    *earlier, pixels = (spooled(run, len(paths)) for _, run in formats)
    if earlier:  # the first colour or 16-bit image came late
        count = rows_per_chunk(size)
        chunks = (
            run[i : i + count] for run in (*earlier, pixels) for i in range(0, len(run), count)
        )
        pixels = spooled((promoted(chunk, pixels) for chunk in chunks), len(paths))
    if n_resized:
        log.warning(
            "%d of %d images are resized to %d×%d (width × height); set data.size to change this",
            *(n_resized, len(paths), width, height),
        )
    return pixels


def levels_of(paths: Sequence[Path]) -> Levels | None:
    """The range that the 16-bit images among these use. None if there are none."""

    def values(path: Path) -> np.ndarray | None:
        if path.suffix.lower() in EIGHT_BIT_SUFFIXES:
            return None
        with suppress(UnreadableError), opened(path) as file:  # it is reported when it is read
            if file.mode[0] == "I":
                return grey_values(file, path)
            if tiles := low_byte_tiles(file):
                return sixteen_bit_colours(upright(file, 1), path, tiles)
        return None

    return levels_for(map(values, paths))


def levels_for_model(stored: Mapping[str, Any], paths: Sequence[Path]) -> Levels:
    """The `levels` in a model's record. If it was built on 8-bit images, those of `paths`."""
    if levels := stored.get("levels", FULL):  # earlier releases took the full range
        return Levels(*levels)
    if levels := levels_of(paths):
        warn(
            "this model was built on 8-bit images, so 16-bit ones are scaled by the range that "
            f"they use, {levels.black:,} to {levels.white:,}"
        )
    return levels or FULL


def default_size(paths: Sequence[Path]) -> Size:
    """The median size, scaled down unless the images are small and mostly of one size."""
    sizes = []
    for path in paths[:: len(paths) // MEASURED_FILES + 1]:
        with opened(path) as file:
            sizes.append(upright_size(file))
    median = np.median(sizes, axis=0)
    is_uniform = 2 * (np.array(sizes) == median).all(1).sum() > len(sizes)
    if median.max() > (LONGEST_KEPT_SIDE if is_uniform else LONGEST_RESIZED_SIDE):
        median *= LONGEST_RESIZED_SIDE / median.max()
    return max(round(median[0]), 1), max(round(median[1]), 1)


def cached_block(paths: Sequence[Path], size: Size, cache: Cache, levels: Levels) -> Entry:
    def decode() -> Entry:
        images, resized = zip(
            *(read_image(path, size, levels=levels) for path in paths), strict=True
        )
        pixels = stack(images, max(map(len, images)))
        return {"pixels": pixels, "n_resized": torch.tensor(sum(resized))}

    # By content, since a replaced file may keep its size and all its dates.
    contents = (hashlib.sha256(content_of(path)).digest() for path in paths)
    key = "images", REVISION, levels, PIL.__version__, size
    return cache.at(*key, list(contents)).fetch(decode) if cache.folder else decode()


def content_of(path: Path) -> bytes:
    with unreadable(path, "image"):
        return path.read_bytes()


def stack(images: Sequence[np.ndarray], channels: int) -> Tensor:
    """One tensor: uint8 if all images are uint8, otherwise float32 in 0..1."""
    like = np.empty((0, channels), np.result_type(*{image.dtype for image in images}))
    return torch.from_numpy(
        np.concatenate([promoted(image[None], like) for image in images])
    ).contiguous()


def promoted(pixels: np.ndarray, like: np.ndarray) -> np.ndarray:
    """`pixels` with at least the channels and the depth of `like`. Grey fills each channel."""
    if pixels.dtype == np.uint8 != like.dtype:
        pixels = pixels / np.float32(255)
    return pixels.repeat(3, axis=1) if pixels.shape[1] < like.shape[1] else pixels


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    try:
        with unreadable(path, "image"), warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # we have our own limit
            # Given a path, Pillow memory-maps an uncompressed TIFF, which scrambles a rotated one.
            with path.open("rb") as stream, Image.open(stream, formats=FORMATS) as file:
                require_within_limit("pixels", file.width * file.height, path)
                if max(file.size) > MAX_SIDE:
                    raise InputError(f"{path} has a side of over {MAX_SIDE:,} pixels")
                yield file
    except InputError as error:
        # Pillow names the stream that it was given, as Python prints one.
        raise UnreadableError(re.sub(r" <_io\..*>$", "", str(error))) from error


def upright_size(file: Image.Image) -> Size:
    # Orientations 5 to 8 swap width and height. For a TIFF, Pillow has already swapped them.
    orientation = file.getexif().get(ExifTags.Base.Orientation)
    is_rotated = file.format != "TIFF" and orientation in range(5, 9)
    return file.size if is_rotated else (file.height, file.width)


def read_image(
    path: Path, size: Size, *, grey: bool = False, levels: Levels = FULL
) -> tuple[np.ndarray, bool]:
    """The pixels, rotated upright and white where transparent, and whether they were resized.

    The shape is (channels, height, width): uint8, or float32 in 0..1 for grey of over 8 bits.
    """
    with opened(path) as file:
        image = decoded(file, path, max(size), levels)
        if image.mode != "F":
            image = to_eight_bits(image, grey or has_grey_palette(image))
    if is_resized := image.size[::-1] != size:
        image = image.resize(size[::-1], Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1), is_resized


def read_photograph(path: Path, side: int, levels: Levels = FULL) -> Image.Image:
    """Upright, in 8 bits, and large enough to be scaled down to `side`."""
    with opened(path) as file:
        image = decoded(file, path, side, levels)
        if image.mode != "F":
            return to_eight_bits(image, grey=False)
    return Image.fromarray((255 * np.asarray(image)).round().astype(np.uint8))


def decoded(file: Image.Image, path: Path, side: int, levels: Levels) -> Image.Image:
    """Upright. Grey of over 8 bits comes in mode F, from 0 to 1, and all else in 8 bits."""
    tiles = low_byte_tiles(file) if levels != FULL else None  # else the high bytes are enough
    image = upright(file, side)
    if image.mode[0] in "IF":
        values = grey_values(image, path)
        return Image.fromarray(values if image.mode == "F" else scaled(values, levels))
    if not tiles:
        return image
    pixels = np.array(image)
    pixels[..., :3] = (255 * scaled(sixteen_bit_colours(image, path, tiles), levels)).round()
    return Image.fromarray(pixels)


def sixteen_bit_colours(high: Image.Image, path: Path, tiles: list[Any]) -> np.ndarray:
    """(height, width, 3) in uint16. It decodes the file again, for the low bytes."""
    with path.open("rb") as stream, Image.open(stream, formats=FORMATS) as file:
        file.tile = tiles
        low = np.asarray(upright(file, 1))[..., : 1 if tiles[0].args == "ARGB" else 3]
    return np.asarray(high)[..., :3].astype(np.uint16) << 8 | low


def upright(file: Image.Image, side: int) -> Image.Image:
    file.draft(None, (4 * side,) * 2)  # a large JPEG decodes faster at a reduced size
    file.load()
    image = ImageOps.exif_transpose(file)
    assert image is not None
    return image


def has_grey_palette(image: Image.Image) -> bool:
    """Only the entries in use count, as a GIF's palette is padded with any colours."""
    if image.mode not in ("P", "PA"):
        return False
    colours = np.asarray(to_eight_bits(image, grey=False))
    return bool((colours == colours[..., :1]).all())


def to_eight_bits(image: Image.Image, grey: bool) -> Image.Image:
    mode = "L" if grey or image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)
