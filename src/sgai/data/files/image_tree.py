"""Finds the splits, the classes and the images in a folder."""

import logging
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from sgai._utils.errors import InputError
from sgai.data.files.labels import loose_spelling
from sgai.data.files.listing import files_below, subfolders, visible_entries

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = ("bmp", "gif", "jfif", "jpeg", "jpg", "pgm", "png", "ppm", "tif", "tiff", "webp")
TRAINING_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation")  # in order of preference
SPLIT_NAMES = {*TRAINING_NAMES, *TEST_NAMES}
JOB_FILES = ("model.safetensors", "unfinished.json")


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
    """The subfolders that could be classes. That of the jobs is none, despite its figures."""
    return [
        path
        for path in subfolders(folder)
        if any(map(is_image, files_below(path))) and not holds_jobs(path)
    ]


def holds_jobs(folder: Path) -> bool:
    """As a job's folder, a sweep's, or outputs/ with a sweep in each subfolder."""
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
