import base64
import io
import os

import numpy as np
import pytest
from helpers import image_tree
from PIL import Image, PngImagePlugin

from sgai._utils.cache import Cache
from sgai._utils.errors import InputError
from sgai.data import limits
from sgai.data.examples import thumbnail
from sgai.data.image_folder import read_folder
from sgai.data.images import FULL
from sgai.storage.migrations import migrate_thumbnail

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)


def on_its_side(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(GREY)).save(path, exif=exif)


SAVERS = {
    "grey.PNG": lambda path: Image.fromarray(GREY).save(path),
    "rgba.png": lambda path: Image.fromarray(GREY).convert("RGBA").save(path),
    "palette.gif": lambda path: Image.fromarray(GREY).convert("P").save(path),
    "16 bits.png": lambda path: Image.fromarray(GREY.astype(np.uint16) * 257).save(path),
    "16 bits.tif": lambda path: Image.fromarray(GREY.astype(np.uint16) * 257).save(path),
    "float.tif": lambda path: Image.fromarray(GREY / np.float32(255)).save(path),
    "turned.png": on_its_side,
    "turned.tif": on_its_side,
}


@pytest.mark.parametrize("name", SAVERS)
def test_any_kind_of_image_gives_what_a_viewer_shows(tmp_path, name, caplog):
    pixels = image_tree(tmp_path)
    SAVERS[name](tmp_path / "test/dog" / f"z{name}")
    rows = read_folder(tmp_path).test.features
    np.testing.assert_allclose(rows[-1], np.tile(GREY.ravel() / 255, 3), atol=1e-7)
    other = pixels[tmp_path / "test/cat/0.png"].transpose(2, 0, 1).ravel()
    np.testing.assert_allclose(rows[0], other / 255, atol=1e-7)
    assert "resized" not in caplog.text


def test_faint_16_bit_values_and_clear_pixels_are_kept(tmp_path):
    image_tree(tmp_path, mode="L")
    Image.fromarray(GREY.astype(np.uint16)).save(tmp_path / "test/dog/y.png")
    Image.new("LA", (6, 4), (0, 0)).save(tmp_path / "test/dog/z.png")
    rows = read_folder(tmp_path).test.features
    np.testing.assert_allclose(rows[-2], GREY.ravel() / 255, rtol=1e-6)
    assert (rows[-1] == 1).all()


def test_mixed_sizes_take_the_usual_one_or_the_given_one(tmp_path, caplog):
    image_tree(tmp_path)
    Image.new("RGB", (600, 90), (51, 0, 255)).save(tmp_path / "test/dog/z.png")
    dataset = read_folder(tmp_path)
    assert dataset.input_shape == (3, 4, 6)
    np.testing.assert_allclose(dataset.test.features[-1], np.repeat([0.2, 0, 1], 24))
    assert "1 of 23 images are resized to 6×4" in caplog.text
    assert read_folder(tmp_path, size=(5, 2)).input_shape == (3, 5, 2)


def test_large_photos_are_scaled_down(tmp_path):
    for path in image_tree(tmp_path):
        Image.new("RGB", (400, 300)).save(path, "JPEG")
    assert read_folder(tmp_path).input_shape == (3, 48, 64)


def test_class_folders_alone_are_split_and_stray_files_are_left_out(tmp_path, caplog):
    pixels = image_tree(tmp_path, ("bus", "train"), counts=[("all", 10)])
    root = tmp_path / "all"
    for stray in (".DS_Store", "bus/Thumbs.db", "bus/._0.png", "bus/notes.txt"):
        (root / stray).touch()
    (root / "bus/more").mkdir()
    Image.fromarray(GREY).save(root / "bus/more/0.png")
    (root / "bus/more/up").symlink_to(root)
    dataset = read_folder(root)
    assert (dataset.class_names, len(dataset.train), len(dataset.test)) == (["bus", "train"], 17, 4)
    expected = pixels[root / dataset.held_out["file"][-1]].transpose(2, 0, 1).ravel()
    np.testing.assert_allclose(dataset.test.features[-1], expected / 255)
    assert "left out 1 files that are not images" in caplog.text


def test_a_validation_folder_stands_in_for_a_test_folder(tmp_path, caplog):
    image_tree(tmp_path, counts=[("Train", 5), ("val", 2)])
    assert len(read_folder(tmp_path).test) == 4
    assert "serves as the test set" in caplog.text


def test_an_image_past_the_limit_is_refused(tmp_path, monkeypatch):
    image_tree(tmp_path)
    monkeypatch.setitem(limits.LIMITS, "pixels", 20)
    with pytest.raises(InputError, match=r"0.png has 24 pixels"):
        read_folder(tmp_path)


@pytest.mark.parametrize("names", ["training_set test_set", "seg_train seg_test", "Train TestData"])
def test_splits_under_other_usual_names(tmp_path, names):
    image_tree(tmp_path, counts=zip(names.split(), (8, 3), strict=True))
    dataset = read_folder(tmp_path)
    assert (dataset.class_names, len(dataset.test)) == (["cat", "dog"], 6)


def test_splits_that_pass_for_classes_get_a_warning(tmp_path, caplog):
    image_tree(tmp_path, counts=[("2023", 8), ("2024", 3)])
    assert read_folder(tmp_path).class_names == ["2023", "2024"]
    assert "all hold the same folders" in caplog.text


def with_palette(pixels):
    """Its greys are out of order, and its unused entries are red."""
    image = Image.fromarray(255 - pixels)
    image.putpalette([c for i in range(256) for c in ((255 - i,) * 3 if i > 80 else (255, 0, 0))])
    return image


@pytest.mark.parametrize("suffix", [".gif", ".png", ".bmp", ".tif"])
def test_a_palette_of_greys_counts_as_grey(tmp_path, suffix):
    pixels = image_tree(tmp_path, mode="L")
    expected = read_folder(tmp_path).fingerprint
    for path, values in pixels.items():
        path.unlink()
        with_palette(values).save(path.with_suffix(suffix))
    assert read_folder(tmp_path).fingerprint == expected
    with_palette(GREY).save(tmp_path / f"test/dog/red{suffix}")
    assert read_folder(tmp_path).input_shape == (3, 4, 6)


@pytest.mark.parametrize("place", ["train/to sort", "test/to sort", "test/owl/deeper", "val/cat"])
@pytest.mark.parametrize("files", [[], ["notes.txt"], [".DS_Store", "._0.png"]])
def test_a_folder_without_images_is_no_class(tmp_path, place, files):
    image_tree(tmp_path)
    expected = read_folder(tmp_path).fingerprint
    (tmp_path / place).mkdir(parents=True)
    for name in files:
        (tmp_path / place / name).touch()
    assert read_folder(tmp_path).fingerprint == expected


def test_empty_test_folders_are_no_test_set_and_a_jobs_figures_no_class(tmp_path, caplog):
    image_tree(tmp_path, counts=[("train", 10), ("test", 0)])
    (tmp_path / "train/outputs/today/figures").mkdir(parents=True)
    Image.fromarray(GREY).save(tmp_path / "train/outputs/today/figures/confusion.png")
    (tmp_path / "train/outputs/today/job").mkdir()
    (tmp_path / "train/outputs/today/job/model.safetensors").touch()
    dataset = read_folder(tmp_path)
    assert (dataset.class_names, len(dataset.train), len(dataset.test)) == (["cat", "dog"], 16, 4)
    assert "left out 1 folders" in caplog.text


def test_a_file_that_is_replaced_unseen_by_its_dates_is_not_served_from_the_cache(
    tmp_path, monkeypatch
):
    for path in image_tree(tmp_path / "images", mode="L"):
        Image.fromarray(GREY).save(path, "BMP")
    cache, stat, before = Cache(tmp_path / "cache", 10**6), os.stat, path.stat()
    read_folder(tmp_path / "images", cache)
    Image.fromarray(255 - GREY).save(path, "BMP")
    # As on Windows, where a copy can keep all three dates.
    monkeypatch.setattr(type(path), "stat", lambda p, **k: before if p == path else stat(p, **k))
    rows = read_folder(tmp_path / "images", cache).test.features
    np.testing.assert_allclose(rows[-1], 1 - GREY.ravel() / 255, atol=1e-6)


def test_a_side_that_cannot_be_resized_in_little_memory_is_refused(tmp_path):
    image_tree(tmp_path)
    Image.new("1", (5_000_000, 1)).save(tmp_path / "test/dog/z.png")
    with pytest.raises(InputError, match=r"z.png has a side of over 1,000,000 pixels"):
        read_folder(tmp_path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "webp", "tif"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_thumbnail_holds_only_pixels(tmp_path, suffix, mode):
    secret, exif, texts = b"patient Jane Roe", Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x010E] = secret.decode()
    texts.add_text("comment", secret)
    marks = {
        "comment": secret,
        "exif": exif,
        "icc_profile": secret,
        "xmp": secret,
        "pnginfo": texts,
    }
    Image.fromarray(GREY).convert(mode).save(path := tmp_path / f"x.{suffix}", **marks)
    assert secret in path.read_bytes()
    content = base64.b64decode(thumbnail(path, FULL))
    assert secret not in content
    np.testing.assert_allclose(Image.open(io.BytesIO(content)).convert("L"), GREY, atol=15)


def test_a_report_drops_the_comment_from_a_stored_thumbnail():
    Image.fromarray(GREY).save(content := io.BytesIO(), "JPEG", comment=b"Jane Roe")
    shown = base64.b64decode(migrate_thumbnail(base64.b64encode(content.getvalue()).decode()))
    assert b"Jane" not in shown
    np.testing.assert_allclose(Image.open(io.BytesIO(shown)), GREY, atol=15)
