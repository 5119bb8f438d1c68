"""Tells rows that are unlike the training rows, by a threshold on their familiarity −min_k d_k."""

import logging
import math
from collections.abc import Callable

import numpy as np
from torch import Tensor, nn

from sgai._utils.errors import InputError
from sgai._utils.spool import rows_per_chunk
from sgai.geometry.source import RowSource, stratified_sample
from sgai.models.embedding.head import fit_head
from sgai.models.embedding.layers import apply_head, restore_head
from sgai.models.embedding.learnt import learn
from sgai.models.embedding.scaling import fit_prepare
from sgai.models.embedding.subspaces import Settings
from sgai.models.storage import SavedNetwork
from sgai.options.architectures import EMBEDDING

log = logging.getLogger(__name__)

DETECTOR = "detector."  # begins the names of its tensors
SETTINGS = Settings(shrinkage=0.3, gamma=0.3, rank=4)
MAX_ROWS, MAX_VALUES, MAX_WIDTH = 5000, 2**27, 256
MAX_GROUPS = 50  # more classes share them


def table_detector(source: RowSource, labels: Tensor, seed: int) -> dict[str, Tensor]:
    """A model file's extras for a network that has no distances of its own: a small head."""
    groups = labels % MAX_GROUPS
    size = min(MAX_ROWS, rows_per_chunk([source.n_features], MAX_VALUES))
    rows = stratified_sample(groups, size, seed).sort().values
    source = source.subset(rows)
    learnt = learn(fit_prepare(source, 0, MAX_WIDTH), source, groups[rows], seed)
    head = fit_head(learnt.statistics, learnt.totals, SETTINGS)
    return head.network.state_dict(prefix=DETECTOR) | head.extras()


def unknown_test(model: SavedNetwork, share: float) -> Callable[[Tensor], Tensor]:
    """From (n, d) features to (n,) flags. It flags this share of the held-out training rows."""
    own = {k.removeprefix(DETECTOR): v for k, v in model._extras.items() if k.startswith(DETECTOR)}
    if not own and model.architecture != EMBEDDING:
        raise InputError(
            "reject needs a model from experiment=auto, model=embedding, AutoClassifier or "
            "EmbeddingClassifier; this one does not know how its training rows lay"
        )
    if (thresholds := model._extras.get("thresholds")) is None:
        raise InputError("reject needs held-out rows, and every class of this model had one row")
    network: nn.Sequential = restore_head(own, math.prod(model.input_shape)) if own else model
    threshold = np.interp(share, np.linspace(0, 1, len(thresholds)), thresholds.numpy())
    if thresholds[0] == threshold < thresholds[len(thresholds) // 2]:
        log.warning(
            "warning: this model had too few rows to set reject=%g, and may flag a larger share",
            share,
        )
    margin = 1e-4 * max(abs(threshold), 1)  # so that rounding cannot flag a row that recurs
    return lambda rows: ~(apply_head(network, rows, familiarity=True) >= threshold - margin)
