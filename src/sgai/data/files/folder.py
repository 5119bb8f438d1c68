"""Reads a tree of images as a data set: CLASS/*, or train/CLASS/* and test/CLASS/*."""

from contextlib import ExitStack
from dataclasses import replace
from itertools import compress
from pathlib import Path

import torch

from sgai._utils.cache import NO_CACHE, Cache
from sgai._utils.errors import InputError
from sgai._utils.spool import as_stored
from sgai.data.backbones.embedder import Embedder
from sgai.data.dataset import READING, Dataset, Embedded, Rows, decode_pixels
from sgai.data.examples import image_examples
from sgai.data.files.bit_depth import FULL
from sgai.data.files.image_tree import find_splits, list_classes, unwrapped
from sgai.data.files.images import levels_of, read_images, readable_images
from sgai.data.files.labels import class_indices, class_names_of
from sgai.data.files.limits import require_within_limit
from sgai.data.files.packed import unpacked
from sgai.data.split import TEST_FRACTION, choose_test_rows


def read_folder(
    path: Path,
    cache: Cache = NO_CACHE,
    *,
    test_path: Path | None = None,
    test_fraction: float = TEST_FRACTION,
    size: tuple[int, int] | None = None,
    skip_unreadable: bool = False,
    reading: int = READING,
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
        # A bit depth belongs to the camera, so the test images may show it too.
        levels = levels_of(files) if embedder or reading == READING else FULL
        # Read together, so that both splits get the same size and channels.
        if embedder:
            embedder.backbone.levels = levels
            stored = embedder.embed_all(files)
        else:
            stored = read_images(files, cache, size and (size[0], size[1]), reading, levels or FULL)
    rows = Rows(as_stored(stored), labels, decode=None if embedder else decode_pixels)
    held_out = None if test else {"file": [str(file.relative_to(root)) for file in test_files]}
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
