"""Runs a saved model on an input file and writes the predictions."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from sgai._utils.errors import InputError
from sgai._utils.global_state import standard_settings
from sgai.inference.predictor import scorer
from sgai.methods.embedding.unknown import unknown_test
from sgai.prediction.columns import Columns, Reasons, columns_for
from sgai.prediction.inputs import BackboneSource, Chunk, Reading, read_chunks
from sgai.prediction.outputs import require_replaceable, write_rows
from sgai.storage.model_file import load, model_file


@dataclass
class Tally:
    columns: Columns  # which has counted the labelled rows
    n_rows: int = 0
    n_unknown: int = 0
    scores: list[str] = field(default_factory=list)  # lines for the console


@standard_settings()
def predict_file(
    model_path: Path,
    source: Path,
    output: Path,
    reject: float | None = None,
    backbone: BackboneSource | None = None,
    interval: float | None = None,
    threshold: float | None = None,
    explain: int | None = None,
    **keys: Any,
) -> Tally:
    model = load(model_path)
    given = {key: value for key, value in keys.items() if value is not None}
    folder = model_file(model_path).parent
    require_replaceable(output, source, folder, model.preprocessing, given.get("keep", ()))
    tally = Tally(columns_for(model, interval, threshold))
    reasons = Reasons(model, explain) if explain else None
    is_unknown = (
        None
        if reject is None
        else unknown_test(model, model._extras, math.prod(model.input_shape), reject)
    )
    chunks = read_chunks(
        source, Reading(model, given, (backbone or BackboneSource()).embedder(model))
    )
    write_rows(output, predicted_rows(chunks, scorer(model), tally, is_unknown, reasons))
    if is_unknown:
        tally.scores.append(
            f"{tally.n_unknown:,} are unknown ({tally.n_unknown / tally.n_rows:.1%})"
        )
    tally.scores += tally.columns.summary(source)
    return tally


def predicted_rows(
    chunks: Iterable[Chunk],
    score: Callable[[Tensor], Tensor],
    tally: Tally,
    is_unknown: Callable[[Tensor], Tensor] | None,
    reasons: Reasons | None,
) -> Iterator[list[Any]]:
    """The header, then a row for each sample."""
    columns = tally.columns
    for chunk in chunks:
        files = [[file] for file in chunk.files] if chunk.files else [[]] * len(chunk.features)
        if tally.n_rows == 0:
            header = [columns.names[0], *(["unknown"] if is_unknown else []), *columns.names[1:]]
            header += reasons.names if reasons else []
            if taken := chunk.kept.keys() & header:
                raise InputError(f"keep: the output has its own column {min(taken)!r}")
            yield [*header, "file"] if chunk.files else [*chunk.kept, *header]
        # An empty row is NaN for a model that cannot fill gaps, and gets an empty prediction.
        is_empty, features = chunk.features.isnan().any(1).tolist(), chunk.features.nan_to_num()
        scores = score(features).double()
        if not (is_finite := scores.isfinite().all(1)).all():
            position = tally.n_rows + int(is_finite.int().argmin()) + 1
            raise InputError(f"sample {position:,} of the input is too large for float32")
        pairs = zip(columns.cells(scores), is_empty, strict=True)
        cells = [[""] * len(row) if has_no_values else row for row, has_no_values in pairs]
        tally.n_rows += len(cells)
        if chunk.labels is not None:
            columns.count(cells, chunk.labels)
        if is_unknown:
            is_far = is_unknown(features).numpy()
            flags = (is_far if chunk.is_unknown is None else is_far | chunk.is_unknown).tolist()
            tally.n_unknown += sum(flags)
            cells = [[row[0], flag, *row[1:]] for flag, row in zip(flags, cells, strict=True)]
        if reasons:
            cells = [row + own for row, own in zip(cells, reasons.cells(features), strict=True)]
        for row, file, *kept in zip(cells, files, *chunk.kept.values(), strict=True):
            yield [*kept, *row, *file]
