"""Tells rows that are unlike the training rows, by a threshold on their familiarity −min_k d_k."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from sgai._utils.errors import InputError, warn
from sgai._utils.memory import rows_per_chunk
from sgai.core.duplicates import is_distinct
from sgai.core.source import RowSource, with_features
from sgai.core.splitter import stratified_sample
from sgai.methods.embedding.fit import learn
from sgai.methods.embedding.head import fit_head
from sgai.methods.embedding.layers import apply_head, fit_prepare, is_head, restore_head
from sgai.methods.embedding.statistics import MIN_ROWS
from sgai.methods.embedding.subspaces import Settings

SETTINGS = Settings(shrinkage=0.3, gamma=0.3, rank=4)
DETECTOR = "detector."  # begins the names of the tensors of a table model's head
FEATURES = f"{DETECTOR}features"  # those that it reads, unless it reads all
MAX_ROWS, MAX_VALUES, MAX_WIDTH = 5000, 2**27, 256
MAX_GROUPS = 50  # more classes share them
MIN_GROUP_ROWS = 10  # smaller classes share one


def table_detector(
    source: RowSource, labels: Tensor, seed: int, features: Tensor
) -> dict[str, Tensor]:
    """A model file's extras for a network that has no distances: a small head on these features."""
    groups = labels % MAX_GROUPS
    size = min(MAX_ROWS, rows_per_chunk([source.n_features], MAX_VALUES))
    rows = stratified_sample(groups, size, seed).sort().values
    groups = large_groups(groups[rows], is_distinct(source.subset(rows)))
    if not (is_kept := groups >= 0).any() or not len(features):
        return {}
    read = {FEATURES: features} if len(features) < source.n_features else {}
    source = with_features(source.subset(rows[is_kept]), features)
    state = learn(fit_prepare(source, 0, MAX_WIDTH), source, groups[is_kept], seed)
    head = fit_head(state.statistics, state.totals, SETTINGS)
    return head.network.state_dict(prefix=DETECTOR) | head.extras() | read


def large_groups(groups: Tensor, is_distinct: Tensor) -> Tensor:
    """(n,) new group numbers, or −1 for rows to leave out: a small group would give them back.

    Small groups become one. If that is still small, it joins the next smallest, unless it has so
    few rows that they would stand out there.
    """
    sizes = groups[is_distinct].bincount(minlength=int(groups.max()) + 1)
    is_small = sizes < MIN_GROUP_ROWS
    numbers, n_pooled = (~is_small).cumsum(0) - 1, int(sizes[is_small].sum())
    if n_pooled < MIN_ROWS:
        numbers[is_small] = -1
    elif n_pooled < MIN_GROUP_ROWS and not is_small.all():
        numbers[is_small] = sizes[~is_small].argmin()
    else:
        numbers[is_small] = (~is_small).sum()
    return numbers[groups]


def unknown_test(
    model: nn.Sequential, extras: Mapping[str, Tensor], n_features: int, share: float
) -> Callable[[Tensor], Tensor]:
    """From (n, d) features to (n,) flags. It flags this share of the held-out training rows."""
    own = {k.removeprefix(DETECTOR): v for k, v in extras.items() if k.startswith(DETECTOR)}
    if not own and not is_head(model):
        raise InputError(
            "reject needs a model from experiment=auto, model=embedding, AutoClassifier or "
            f"EmbeddingClassifier; for a table, one of {MIN_ROWS} or more rows, with a column "
            "that is not read as words or as many values"
        )
    if (thresholds := extras.get("thresholds")) is None:
        raise InputError("reject needs held-out rows, and every class of this model had one row")
    features = extras.get(FEATURES, torch.arange(n_features))
    network: nn.Sequential = restore_head(own, len(features)) if own else model
    threshold = np.interp(share, np.linspace(0, 1, len(thresholds)), thresholds.numpy())
    if thresholds[0] == threshold < thresholds[len(thresholds) // 2]:
        warn(f"this model had too few rows to set reject={share:g}, and may flag a larger share")
    margin = 1e-4 * max(abs(threshold), 1)  # so that rounding cannot flag a row that recurs
    return lambda rows: (
        ~(apply_head(network, rows[:, features], familiarity=True) >= threshold - margin)
    )
