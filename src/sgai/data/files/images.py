"""Decodes image files into pixels of one size."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import PIL
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from sgai._utils.cache import Cache
from sgai._utils.errors import InputError, unreadable
from sgai._utils.progress import progress_bar
from sgai.data.files.limits import require_memory, require_within_limit

log = logging.getLogger(__name__)

Size = tuple[int, int]  # (height, width)

# Increase this with any change to how a file is decoded, so that cached pixels are not reused.
REVISION = 2
# Pillow detects the format by content, and would pass a PostScript file named .png to Ghostscript.
FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
LONGEST_KEPT_SIDE, LONGEST_RESIZED_SIDE = 128, 64
MEASURED_FILES = 200


def read_images(paths: Sequence[Path], cache: Cache, size: Size | None = None) -> Tensor:
    """(n, channels, height, width) as `read_image` gives them; one channel if all are grey."""
    # The change time shows a replaced file even where a copy has kept its size and date.
    stamps = [(str(p), (s := p.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for p in paths]
    entry = cache.at("images", REVISION, PIL.__version__, size, stamps)
    decoded = entry.fetch(lambda: decode(paths, size or default_size(paths)))
    if n_resized := int(decoded["n_resized"]):
        height, width = decoded["pixels"].shape[2:]
        log.warning(
            "%d of %d images are resized to %d×%d (width × height); set data.size to change this",
            n_resized,
            len(paths),
            width,
            height,
        )
    return decoded["pixels"]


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


def decode(paths: Sequence[Path], size: Size) -> dict[str, Tensor]:
    images: list[np.ndarray] = []
    channels = n_resized = 0
    with progress_bar("Reading", len(paths), "image") as bar:
        for path in paths:
            image, is_resized = read_image(path, size)
            if len(image) > channels:
                channels = len(image)
                require_memory(len(paths), image.size, path.parents[1], "set a smaller data.size")
            images.append(image)
            n_resized += is_resized
            bar.update()
    return {"pixels": stack(images, channels), "n_resized": torch.tensor(n_resized)}


def stack(images: Sequence[np.ndarray], channels: int) -> Tensor:
    """One tensor: uint8 if all images are uint8, otherwise float32 in 0..1."""
    is_float = any(image.dtype != np.uint8 for image in images)
    dtype = np.float32 if is_float else np.uint8
    pixels = np.empty((len(images), channels, *images[0].shape[1:]), dtype)
    for slot, image in zip(pixels, images, strict=True):
        # A grey image among colour ones fills all three channels.
        slot[:] = image / np.float32(255) if is_float and image.dtype == np.uint8 else image
    return torch.from_numpy(pixels)


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    with unreadable(path, "image"), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # we have our own limit
        # Given a path, Pillow memory-maps an uncompressed TIFF, which scrambles a rotated one.
        with path.open("rb") as stream, Image.open(stream, formats=FORMATS) as file:
            require_within_limit("pixels", file.width * file.height, path)
            yield file


def upright_size(file: Image.Image) -> Size:
    # Orientations 5 to 8 swap width and height. For a TIFF, Pillow has already swapped them.
    orientation = file.getexif().get(ExifTags.Base.Orientation)
    is_rotated = file.format != "TIFF" and orientation in range(5, 9)
    return file.size if is_rotated else (file.height, file.width)


def read_image(path: Path, size: Size, *, grey: bool = False) -> tuple[np.ndarray, bool]:
    """The pixels, rotated upright and white where transparent, and whether they were resized.

    The shape is (channels, height, width): uint8, or float32 in 0..1 for over 8 bits per channel.
    """
    with opened(path) as file:
        is_resized = upright_size(file) != size
        file.draft(None, (4 * max(size),) * 2)  # a large JPEG decodes faster at a reduced size
        file.load()
        image = ImageOps.exif_transpose(file)
        assert image is not None
        image = to_float_grey(image, path) if image.mode[0] in "IF" else to_eight_bits(image, grey)
    if is_resized:
        image = image.resize(size[::-1], Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1), is_resized


def to_eight_bits(image: Image.Image, grey: bool) -> Image.Image:
    mode = "L" if grey or image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def to_float_grey(image: Image.Image, path: Path) -> Image.Image:
    """Scales 16-bit or float pixels to 0..1. Pillow's own conversion would clip them at 255."""
    white = 1 if image.mode == "F" else 65535
    pixels = np.asarray(image).astype(np.float32)
    if not (pixels.min() >= 0 and pixels.max() <= white):
        raise InputError(f"{path} has values outside 0..{white}: rescale it, or use data=arrays")
    return Image.fromarray(pixels / np.float32(white))
