"""Reads a folder of images as a data set: CLASS/*, or train/CLASS/* and test/CLASS/*."""

import logging
import re
import unicodedata
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from itertools import compress
from pathlib import Path

import torch

from sgai._utils.cache import NO_CACHE, Cache
from sgai._utils.errors import InputError
from sgai._utils.memory import as_stored
from sgai.data.archives import files_below, subfolders, unpacked, visible_entries
from sgai.data.dataset import Dataset, Embedded, Rows, decode_pixels
from sgai.data.embedder import Embedder
from sgai.data.examples import image_examples
from sgai.data.images import FULL, levels_of, read_images, readable_images
from sgai.data.labels import class_indices, class_names_of, loose_spelling
from sgai.data.limits import require_within_limit
from sgai.data.splits import TEST_FRACTION, choose_test_rows

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = ("bmp", "gif", "jfif", "jpeg", "jpg", "pgm", "png", "ppm", "tif", "tiff", "webp")
TRAINING_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation")  # in order of preference
SPLIT_NAMES = {*TRAINING_NAMES, *TEST_NAMES}
JOB_FILES = ("model.safetensors", "unfinished.json")


def read_folder(
    path: Path,
    cache: Cache = NO_CACHE,
    *,
    test_path: Path | None = None,
    test_fraction: float = TEST_FRACTION,
    size: tuple[int, int] | None = None,
    skip_unreadable: bool = False,
    embedder: Embedder | None = None,
) -> Dataset:
    """Classes are named after their folders."""
    with ExitStack() as stack:
        root = stack.enter_context(unpacked(path))
        test_root = test_path and stack.enter_context(unpacked(test_path))
        for folder in filter(None, (root, test_root)):
            if not folder.is_dir():
                raise InputError(
                    f"{folder} is not a folder: it must hold CLASS/*, or train/CLASS/*"
                )
        train_folder, test_folder = find_splits(unwrapped(root), test_root)
        train, test = list_classes(train_folder), list_classes(test_folder) if test_folder else {}
        if skip_unreadable:  # which decodes every image, so the limit comes first
            require_within_limit("classes", len(set(train.values())), train_folder)
            readable = set(readable_images([*train, *test]))
            train, test = ({f: part[f] for f in part if f in readable} for part in (train, test))
        class_names = class_names_of(train.values(), str(train_folder))
        labels = torch.cat(
            [class_indices([*part.values()], class_names, test_folder) for part in (train, test)]
        )
        files, is_test = [*train, *test], torch.arange(len(labels)) >= len(train)
        if not test:
            is_test = choose_test_rows(labels, test_fraction)
        train_files, test_files = (
            list(compress(files, flags.tolist())) for flags in (~is_test, is_test)
        )
        # Bit depth is a property of the camera, so using the test images leaks nothing.
        levels = levels_of(files)
        # Read together, so that both splits get the same size and channels.
        if embedder:
            embedder.backbone.levels = levels
            stored = embedder.embed_all(files)
        else:
            stored = read_images(files, cache, size and (size[0], size[1]), levels or FULL)
    rows = Rows(as_stored(stored), labels, decode=None if embedder else decode_pixels)
    held_out = (
        None
        if test or not test_files
        else {"file": [str(file.relative_to(root)) for file in test_files]}
    )
    splits = rows.take(~is_test), rows.take(is_test)
    dataset = Dataset(*splits, class_names, tuple(stored.shape[1:]), held_out=held_out)
    if not embedder:
        return replace(dataset, preprocessing=dataset.preprocessing | {"levels": levels})
    examples = {
        "train": image_examples(path, root, train_files, levels or FULL),
        "test": image_examples(test_path or path, test_root or root, test_files, levels or FULL),
    }
    preprocessing = {"kind": "folder", "backbone": embedder.backbone.record}
    return replace(
        dataset, preprocessing=preprocessing, embedded=Embedded(embedder.digests, examples)
    )


def find_splits(root: Path, test_path: Path | None) -> tuple[Path, Path | None]:
    children = image_folders(root)
    folders = {split_name(p): p for p in children} | {p.name.lower(): p for p in children}
    train = next((folders[name] for name in TRAINING_NAMES if name in folders), None)
    inside = visible_entries(train) if train else []
    n_folders = len(image_folders(train)) if train else 0
    # A "train" folder that holds mostly images is a class (of trains), not a split.
    if train is None or n_folders <= sum(map(is_image, inside)):
        if train and {path.name.lower() for path in children} <= SPLIT_NAMES:
            raise InputError(f"{train} holds no class folders: images belong in {train}/CLASS/")
        below = {frozenset(p.name for p in subfolders(path)) for path in children}
        if len(children) > 1 and len(below) == 1 and any(below):
            log.warning(
                "warning: the classes in %s all hold the same folders; if those are the classes, "
                "give data.path=%s and data.test_path",
                root,
                children[0],
            )
        return root, test_path and unwrapped(test_path, names_of(children))
    classes = names_of(subfolders(unwrapped(train)))
    tests = [folders[name] for name in TEST_NAMES if name in folders]
    unlabelled = [path for path in tests if not image_folders(unwrapped(path, classes))]
    test = test_path or next((path for path in tests if path not in unlabelled), None)
    if test and not test_path and "test" not in test.name.lower():
        log.warning("%s serves as the test set", test)
    for path in unlabelled:
        log.warning(
            "%s has no class folders, so it is there for sgai.predict, not for testing", path
        )
    if unused := [path.name for path in children if path not in (train, test, *unlabelled)]:
        log.warning("%s: not using %s", root, ", ".join(unused))
    return unwrapped(train), test and unwrapped(test, classes)


def unwrapped(folder: Path, classes: Collection[str] | None = None) -> Path:
    """Goes down through folders that hold just one other, as in train/train/ or test/unknown/.

    It stops above a class: one of `classes`, or without them, a folder that has no folders in it.
    """
    while len(children := subfolders(folder)) == 1 and not children[0].is_symlink():
        if classes is None:
            is_class = not subfolders(children[0])
        else:
            is_class = loose_spelling(children[0].name) in map(loose_spelling, classes)
        if is_class or any(map(is_image, visible_entries(folder))):
            break
        folder = children[0]
    return folder


def names_of(folders: list[Path]) -> list[str]:
    return [folder.name for folder in folders]


def split_name(folder: Path) -> str:
    """The part of a name such as training_set, seg_test or TestData that names its split."""
    words = re.findall("[a-z]+", re.sub("(set|data|images)$", "", folder.name.lower()))
    return next((word for word in words if word in SPLIT_NAMES), "")


def list_classes(split: Path) -> dict[Path, str]:
    """Each image file's class, in sorted order."""
    if not (folders := image_folders(split)):
        raise InputError(
            f"{split} holds no class folders with images ({', '.join(IMAGE_SUFFIXES)}): they "
            f"belong in {split}/CLASS/"
        )
    if others := [folder for folder in subfolders(split) if folder not in folders]:
        log.warning(
            "warning: left out %d folders that hold no images, or a job's files, such as %s",
            *(len(others), others[0]),
        )
    names = {unicodedata.normalize("NFC", folder.name) for folder in folders}
    classes = {
        path: name for path in list_images(split) if (name := class_of(path, split)) in names
    }
    if loose := [path for path in visible_entries(split) if is_image(path)]:
        log.warning(
            "left out %d images outside the class folders, such as %s", len(loose), loose[0]
        )
    return classes


def image_folders(folder: Path) -> list[Path]:
    """The subfolders that hold images, except sgai's output folders with their figures."""
    return [
        path
        for path in subfolders(folder)
        if any(map(is_image, files_below(path))) and not holds_jobs(path)
    ]


def holds_jobs(folder: Path) -> bool:
    """Whether it is the output folder of a job, of a sweep, or of several sweeps."""
    return any(any(folder.glob("*/" * depth + name)) for depth in range(3) for name in JOB_FILES)


def class_of(path: Path, root: Path) -> str:
    """The name of the top folder below `root` that holds `path`, or "" if there is none."""
    below = path.parts[len(root.parts) :]
    return unicodedata.normalize("NFC", below[0]) if len(below) > 1 else ""


def list_images(folder: Path) -> list[Path]:
    """The images at any depth, sorted. Warns about other files, unless they are hidden."""
    images: list[Path] = []
    others: list[Path] = []
    for path in files_below(folder):
        (images if is_image(path) else others).append(path)
    if others:
        log.warning("left out %d files that are not images, such as %s", len(others), others[0])
    return images


def is_image(path: Path) -> bool:
    return path.suffix.lower().removeprefix(".") in IMAGE_SUFFIXES
