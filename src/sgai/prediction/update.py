"""Gives a saved head more rows or classes, or takes classes away, with none of its old data."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sgai._utils.devices import CPU
from sgai._utils.errors import InputError, warn
from sgai._utils.global_state import standard_settings
from sgai._utils.memory import as_stored, spooled
from sgai.core.source import RowSource
from sgai.data.labels import (
    as_classes,
    match_spelling,
    merged_spellings,
    placeholders,
    similar_names,
)
from sgai.data.limits import require_within_limit
from sgai.data.tables.table import listed
from sgai.methods.embedding.fit import HeadState
from sgai.prediction.inputs import BackboneSource, Chunk, Reading, read_chunks
from sgai.storage.model_file import free_model_file, load, save

FEW_ROWS = 3


@standard_settings()
def update_file(
    model_path: Path,
    source: Path | None,
    output: Path,
    remove: Sequence[str] | None = None,
    backbone: BackboneSource | None = None,
    **keys: Any,
) -> list[str]:
    """Writes the new model, and returns a summary for the console."""
    model = load(model_path)
    state = HeadState.from_extras(model, model._extras)
    if source is None and not remove:
        raise InputError("give input= with new rows, or remove= with classes")
    file = free_model_file(output)
    if file.exists():  # it may be all that is left of its rows
        raise InputError(f"{file} exists, and an update never overwrites a model: give a new name")

    old, preprocessing = model.class_names, model.preprocessing
    names = kept = without(old, remove or [])
    state = state.for_classes(old, kept)
    labels: list[str] = []
    embedder = (backbone or BackboneSource()).embedder(model)
    if source is not None:
        given = {key: value for key, value in keys.items() if value is not None}
        chunks = read_chunks(source, Reading(model, given, embedder, is_training=True))
        features, labels = labelled_rows(chunks, source)
        features, labels = with_real_classes(features, labels, kept, source)
        names = [*kept, *sorted(set(labels).difference(kept))]
        require_classes(names)
        numbers = {name: k for k, name in enumerate(names)}
        indices = torch.tensor([numbers[label] for label in labels])
        state = state.for_classes(kept, names).with_rows(RowSource(features, CPU), indices)
        counts = Counter(labels)
        if few := [name for name in names[len(kept) :] if counts[name] < FEW_ROWS]:
            warn(f"{listed(few)} may seldom be predicted, with under {FEW_ROWS} rows")
    if embedder and backbone and backbone.name:
        preprocessing = preprocessing | {"backbone": embedder.backbone.record}
    if len(names) < 2:
        raise InputError(f"a classifier needs 2 or more classes, and {len(names)} would be left")

    file.parent.mkdir(parents=True, exist_ok=True)
    described = model.input_shape, preprocessing, model.feature_names, model.architecture
    save(state.head.network, file, names, *described, state.extras(), replace=False)
    changes = {"removed": [n for n in old if n not in kept], "new": names[len(kept) :]}
    return [
        *(f"{what} classes: {listed(changed)}" for what, changed in changes.items() if changed),
        *([f"added {len(labels):,} rows"] if labels else []),
        f"the model in {file} has {len(names):,} classes",
    ]


def without(classes: Sequence[str], removed: Sequence[str]) -> list[str]:
    removed = match_spelling(removed, classes)
    if unknown := [name for name in removed if name not in classes]:
        raise InputError(f"remove: the model has no class {unknown[0]!r}; it has {listed(classes)}")
    return [name for name in classes if name not in removed]


def labelled_rows(chunks: Iterable[Chunk], source: Path) -> tuple[Tensor, list[str]]:
    labels: list[str] = []

    def features() -> Iterator[np.ndarray]:
        for chunk in chunks:
            if chunk.labels is None:
                raise InputError(f"{source} has no labels, and an update needs them")
            labels.extend(chunk.labels)
            yield chunk.features.numpy()

    return as_stored(spooled(features())), labels


def with_real_classes(
    features: Tensor, labels: list[str], known: Sequence[str], source: Path
) -> tuple[Tensor, list[str]]:
    """As in training, a placeholder is no class, and each class has one spelling."""
    labels = as_classes(labels, known, source)
    merged = merged_spellings(Counter(label for label in labels if label not in known))
    if hidden := placeholders(labels, known):
        is_kept = [label not in hidden for label in labels]
        if not any(is_kept):
            raise InputError(f"{source} has no labels, and an update needs them")
        warn(f"{min(hidden)!r} stands for no label, so {is_kept.count(False):,} rows are left out")
        features, labels = features[torch.tensor(is_kept)], list(compress(labels, is_kept))
    return features, [merged.get(label, label) for label in labels]


def require_classes(names: Sequence[str]) -> None:
    require_within_limit("classes", len(names), "the new model")
    for note in similar_names(names, "the classes"):
        warn(note)
