"""A table's column of texts, whose embeddings go before the features of its other columns."""

import logging
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from sgai._utils.spool import as_stored, rows_per_chunk, spooled
from sgai.data.backbones.embedder import Embedder
from sgai.data.dataset import Rows

log = logging.getLogger(__name__)


class Texts(NamedTuple):
    file: Path
    row_numbers: list[int]
    texts: list[str]

    def take(self, is_kept: Tensor) -> "Texts":
        flags = is_kept.tolist()
        return Texts(
            self.file, [*compress(self.row_numbers, flags)], [*compress(self.texts, flags)]
        )

    def embedded_before(self, rows: Rows, embedder: Embedder) -> Rows:
        """`rows` hold the other columns, in the table's order."""
        numbered = zip(self.row_numbers, self.texts, strict=True)
        warn_about_empty_texts(self.file, [number for number, text in numbered if not text])
        features = embeddings = embedder.embed_all(self.texts)
        if (others := rows.stored.numpy()).shape[1]:
            size = rows_per_chunk([embeddings.shape[1] + others.shape[1]])
            parts = (slice(start, start + size) for start in range(0, len(others), size))
            features = spooled((np.hstack([embeddings[p], others[p]]) for p in parts), len(others))
        return Rows(as_stored(features), rows.labels)


def warn_about_empty_texts(file: Path, rows: list[int]) -> None:
    if rows:
        log.warning(
            "warning: %s has %d empty texts, such as in row %d", file.name, len(rows), rows[0]
        )
