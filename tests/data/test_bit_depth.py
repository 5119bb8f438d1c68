"""Images that fill only part of their 16 bits give what their 8-bit twins give."""

import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from backbones import save_image_backbone
from helpers import image_tree, job
from PIL import Image, TiffImagePlugin

from sgai.data.embedder import Embedder
from sgai.data.image_folder import read_folder
from sgai.data.images import levels_for, read_image
from sgai.prediction.run import predict_file


def save_png(path, values):
    """Pillow cannot write 16-bit colours. This follows the PNG specification."""
    height, width, channels = np.atleast_3d(values).shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    content = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"):
        content += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(content)


def save_opaque_png(path, values):
    save_png(path, np.dstack([values, np.full(values.shape[:2], 65535)]))


def save_colour_tiff(path, values, compress=bytes):
    strip, tags = compress(values.astype("<u2").tobytes()), TiffImagePlugin.ImageFileDirectory_v2()
    tags.update({256: values.shape[1], 257: len(values), 258: (16,) * 3, 262: 2, 277: 3})
    tags.update({259: 1 if compress is bytes else 8, 273: 0, 278: len(values), 279: len(strip)})
    with path.open("wb") as file:
        tags.save(file)
        file.write(strip)


SAVERS = {
    "grey PNG": ("L", save_png),
    "grey PNG with alpha": ("L", save_opaque_png),
    "grey TIFF": ("L", lambda path, values: Image.fromarray(values).save(path, "TIFF")),
    "colour PNG": ("RGB", save_png),
    "colour PNG with alpha": ("RGB", save_opaque_png),
    "colour TIFF": ("RGB", save_colour_tiff),
    "packed colour TIFF": ("RGB", lambda *given: save_colour_tiff(*given, zlib.compress)),
}


def twins(folder, bits, kind="grey PNG"):
    """The same images in folder/plain and folder/deep. Their classes differ only in brightness."""
    mode, save = SAVERS[kind]
    image_tree(folder / "plain", mode=mode)
    for path, pixels in image_tree(folder / "deep", mode=mode).items():
        save(path, (pixels * ((2**bits - 1) / 255)).round().astype(np.uint16))
    return folder / "plain", folder / "deep"


@pytest.mark.parametrize("kind", SAVERS)
@pytest.mark.parametrize("bits", [10, 12, 14])
def test_pixels_are_those_of_the_twins(tmp_path, bits, kind):
    plain, deep = (read_folder(path).test.features for path in twins(tmp_path, bits, kind))
    np.testing.assert_allclose(deep[:, : plain.shape[1]], plain, atol=1e-3)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return str(save_image_backbone(tmp_path_factory.mktemp("backbones") / "photos"))


@pytest.mark.parametrize(
    ("bits", "kind"), [(10, "grey PNG"), (12, "colour PNG"), (16, "grey TIFF")]
)
def test_embeddings_are_those_of_the_twins(tmp_path, photos, bits, kind):
    plain, deep = (
        read_folder(path, embedder=Embedder("folder", photos)).test.features
        for path in twins(tmp_path, bits, kind)
    )
    np.testing.assert_allclose(deep, plain, atol=1e-5)


def probabilities(model, path):
    predict_file(model, path, output := model / f"{len(list(model.iterdir()))}.csv")
    return pd.read_csv(output).p_cat.to_numpy()


@pytest.mark.parametrize("has_backbone", [True, False])
def test_prediction_keeps_the_range_of_training(tmp_path, photos, has_backbone):
    """By themselves, the cats would pass for 10-bit images."""
    plain, deep = twins(tmp_path, 12)
    save_png(deep / "test/cat/0.png", np.full((4, 6), 803))
    Image.new("L", (6, 4), 50).save(plain / "test/cat/0.png")
    keys = [f"backbone={photos}", "model=embedding"] if has_backbone else ["epochs=1"]
    for path in plain, deep:
        job(tmp_path / f"of {path.name}", "data=folder", f"data.path={path}", *keys)
    expected = probabilities(tmp_path / "of plain", plain / "test")
    for path in deep / "test", plain / "test", deep / "test/cat/0.png":
        found = probabilities(tmp_path / "of deep", path)
        np.testing.assert_allclose(found, expected[: len(found)], atol=2e-3)
    with pytest.warns(UserWarning, match="built on 8-bit images.* 0 to 4,095"):
        found = probabilities(tmp_path / "of plain", deep / "test")
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        ([[0, 4000, 65535]], (0, 4095)),  # a dead pixel
        ([[0, 4000]] * 30 + [[0, 60000]], (0, 4095)),  # a stray
        ([[0, 900]] * 30 + [[0, 4000]], (0, 4095)),  # one bright image
        ([[29000, 30000], [29500, 31000]], (28500, 31500)),  # a thermal camera
        ([[29000, 31000], None], (0, 65535)),  # beside an 8-bit image
        ([None], None),
    ],
)
def test_the_range_of_a_data_set(images, expected):
    assert levels_for(values and np.array(values) for values in images) == expected


def test_values_beyond_the_range_are_clipped_with_a_warning(tmp_path):
    save_png(tmp_path / "x.png", np.array([[0, 1023, 3000]]))
    with pytest.warns(UserWarning, match="range of 0 to 1,023"):
        pixels, _ = read_image(tmp_path / "x.png", (1, 3), levels=(0, 1023))
    assert pixels.tolist() == [[[0, 1, 1]]]
