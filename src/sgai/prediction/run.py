"""Runs a saved model on an input file and writes the predictions."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from statistics import mean
from typing import Any

from torch import Tensor

from sgai._utils.errors import InputError
from sgai._utils.global_state import standard_settings
from sgai.core.networks import fixed_form
from sgai.data.labels import as_classes, placeholders
from sgai.methods.embedding.unknown import unknown_test
from sgai.prediction.inputs import BackboneSource, Chunk, Reading, read_chunks
from sgai.prediction.outputs import require_replaceable, write_rows
from sgai.storage.model_file import SavedNetwork, load, model_file


@dataclass
class Tally:
    """Counts the predictions, and per class the labelled and the correct ones."""

    class_names: list[str]
    n_rows: int = 0
    n_unknown: int | None = None
    pairs: Counter[tuple[str, str]] = field(default_factory=Counter)  # (label, prediction)
    labelled: Counter[str] = field(default_factory=Counter)
    correct: Counter[str] = field(default_factory=Counter)

    def add(self, predicted: list[str], labels: list[str] | None) -> None:
        self.n_rows += len(predicted)
        self.pairs.update(pair for pair in zip(labels or (), predicted, strict=False) if pair[0])

    def finish(self, source: Path) -> None:
        """Only all labels together show whether their spellings pair off with the classes."""
        classes = as_classes([label for label, _ in self.pairs], self.class_names, source)
        hidden = placeholders(classes, self.class_names)
        for name, ((_, predicted), count) in zip(classes, self.pairs.items(), strict=True):
            if name in hidden:
                continue
            self.labelled[name] += count
            self.correct[name] += count * (name == predicted)

    @property
    def accuracy(self) -> float:
        return self.correct.total() / self.labelled.total()

    def scores(self) -> list[str]:
        lines = []
        if self.n_unknown is not None:
            lines.append(f"{self.n_unknown:,} are unknown ({self.n_unknown / self.n_rows:.1%})")
        if not self.labelled:
            return lines
        balanced = mean(self.correct[name] / count for name, count in self.labelled.items())
        lines += [
            f"accuracy {self.accuracy:.2%} ({self.correct.total():,} of {self.labelled.total():,} "
            f"labelled rows), balanced {balanced:.2%}"
        ]
        if unknown := self.labelled.keys() - set(self.class_names):
            lines.append(f"labels unknown to the model, such as {min(unknown)!r}, count as wrong")
        return lines


@standard_settings()
def predict_file(
    model_path: Path,
    source: Path,
    output: Path,
    reject: float | None = None,
    backbone: BackboneSource | None = None,
    **keys: Any,
) -> Tally:
    model = load(model_path)
    require_replaceable(output, source, model_file(model_path).parent, model.preprocessing)
    tally = Tally(model.class_names)
    given = {key: value for key, value in keys.items() if value is not None}
    is_unknown = (
        None
        if reject is None
        else unknown_test(model, model._extras, math.prod(model.input_shape), reject)
    )
    chunks = read_chunks(
        source, Reading(model, given, (backbone or BackboneSource()).embedder(model))
    )
    write_rows(output, predicted_rows(model, chunks, tally, is_unknown))
    tally.finish(source)
    return tally


def predicted_rows(
    model: SavedNetwork,
    chunks: Iterable[Chunk],
    tally: Tally,
    is_unknown: Callable[[Tensor], Tensor] | None = None,
) -> Iterator[list[Any]]:
    """The header, then a row for each sample. Computed exactly as for a job's test score."""
    network = fixed_form(model)
    for chunk in chunks:
        files = [[file] for file in chunk.files] if chunk.files else [[]] * len(chunk.features)
        if tally.n_rows == 0:
            header = [
                "prediction",
                *(["unknown"] if is_unknown else []),
                *(f"p_{name}" for name in model.class_names),
            ]
            if taken := chunk.kept.keys() & header:
                raise InputError(f"keep: the output has its own column {min(taken)!r}")
            yield [*header, "file"] if chunk.files else [*chunk.kept, *header]
        # An empty row is NaN for a model that cannot fill gaps, and gets an empty prediction.
        is_empty, features = chunk.features.isnan().any(1).tolist(), chunk.features.nan_to_num()
        logits = network(features).double()
        if not (is_finite := logits.isfinite().all(1)).all():
            position = tally.n_rows + int(is_finite.int().argmin()) + 1
            raise InputError(f"sample {position:,} of the input is too large for float32")
        predicted = [model.class_names[k] for k in logits.argmax(1).tolist()]
        probabilities = logits.softmax(1).numpy().round(7).tolist()
        for i in compress(range(len(is_empty)), is_empty):
            predicted[i], probabilities[i] = "", [""] * len(model.class_names)
        tally.add(predicted, chunk.labels)
        if is_unknown:
            is_far = is_unknown(features).numpy()
            flags = (is_far if chunk.is_unknown is None else is_far | chunk.is_unknown).tolist()
            tally.n_unknown = (tally.n_unknown or 0) + sum(flags)
            probabilities = [[flag, *row] for flag, row in zip(flags, probabilities, strict=True)]
        for name, row, file, *kept in zip(
            predicted, probabilities, files, *chunk.kept.values(), strict=True
        ):
            yield [*kept, name, *row, *file]
