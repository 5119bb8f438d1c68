"""The one splitter: every way to split keeps the strata's shares, and each group whole."""

import numpy as np
import pytest
import torch

from sgai.core.duplicates import first_of_equal
from sgai.core.splitter import Splitter


def grouped(seed, sizes=(200, 90, 30, 1)):
    """Each stratum has this many groups of 1 to 4 rows, in random order."""
    random = np.random.default_rng(seed)
    strata = np.repeat(range(len(sizes)), sizes)
    groups = random.permutation(np.repeat(range(len(strata)), random.integers(1, 5, len(strata))))
    return Splitter(torch.tensor(strata[groups]), first_of_equal(groups))


def masks(splitter, way, seed):
    n_rows = len(splitter.strata)
    order = torch.randperm(n_rows, generator=torch.Generator().manual_seed(seed))
    if way == "hold_out":
        return [splitter.hold_out(0.2, seed)]
    if way == "reservoir":
        numbers = splitter.reservoir_folds(torch.zeros(4, dtype=torch.long))
        return [(numbers == fold) & (splitter.strata < 3) for fold in range(5)]
    folds = (
        splitter.stratified_kfold(order) if way == "kfold" else splitter.sampled_folds(seed).held
    )
    return [torch.isin(torch.arange(n_rows), held) for held in folds]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("way", ["hold_out", "kfold", "sampled", "reservoir"])
def test_a_fold_has_a_fifth_of_each_stratums_groups_and_splits_none(way, seed):
    splitter = grouped(seed)
    folds = masks(splitter, way, seed)
    assert len(folds) == (1 if way == "hold_out" else 5)
    assert torch.stack(folds).sum(0).max() == 1
    for is_held in folds:
        assert not set(splitter.groups[is_held].tolist()) & set(splitter.groups[~is_held].tolist())
        held_groups = splitter.groups[is_held].unique()
        assert splitter.strata[held_groups].bincount(minlength=4).tolist() == [40, 18, 6, 0]


def test_a_sample_of_a_large_class_fills_only_the_first_folds():
    strata = torch.tensor([0] * 10 + [1] * 10 + [2])
    numbers = Splitter(strata).reservoir_folds(torch.tensor([15, 0, 0]))
    assert numbers.tolist() == [0] * 5 + [1] * 5 + [0, 0, 1, 1, 2, 2, 3, 3, 4, 4] + [-1]


def test_halves_alternate_by_value_and_keep_a_group_together():
    values, groups = torch.tensor([5.0, 1, 3, 1, 9]), torch.tensor([0, 1, 2, 1, 4])
    halves = Splitter(torch.zeros(5, dtype=torch.long), groups).halves(values)
    assert halves.tolist() == [False, False, True, False, True]
