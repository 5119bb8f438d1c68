"""The one splitter: every way to split keeps the strata's shares, and each group whole."""

import numpy as np
import pytest
import torch

from sgai.core.splitter import Grouping, Splitter, first_of_equal


def grouped(seed, sizes=(200, 90, 30, 1)):
    """Each stratum has this many groups of 1 to 4 rows, in random order."""
    random = np.random.default_rng(seed)
    strata = np.repeat(range(len(sizes)), sizes)
    groups = random.permutation(np.repeat(range(len(strata)), random.integers(1, 5, len(strata))))
    return Splitter(torch.tensor(strata[groups]), first_of_equal(groups))


def masks(splitter, way, seed):
    n_rows = len(splitter.strata)
    order = torch.randperm(n_rows, generator=torch.Generator().manual_seed(seed))
    if way == "reservoir":
        numbers = splitter.reservoir_folds(torch.zeros(4, dtype=torch.long))
        return [(numbers == fold) & (splitter.strata < 3) for fold in range(5)]
    folds = (
        splitter.stratified_kfold(order) if way == "kfold" else splitter.sampled_folds(seed).held
    )
    return [torch.isin(torch.arange(n_rows), held) for held in folds]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("way", ["kfold", "sampled", "reservoir"])
def test_a_fold_has_a_fifth_of_each_stratums_groups_and_splits_none(way, seed):
    splitter = grouped(seed)
    folds = masks(splitter, way, seed)
    assert len(folds) == 5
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


@pytest.mark.parametrize("seed", range(3))
def test_a_hold_out_has_a_fifth_of_the_rows_in_whole_groups_from_all_strata_that_can_spare_one(
    seed,
):
    splitter = grouped(seed)
    is_held = splitter.hold_out(0.2, seed)
    assert not set(splitter.groups[is_held].tolist()) & set(splitter.groups[~is_held].tolist())
    assert abs(int(is_held.sum()) - len(is_held) / 5) <= 2
    counts = splitter.strata[splitter.groups[is_held].unique()].bincount(minlength=4)
    shares = counts / torch.tensor([200, 90, 30, 1])
    assert shares[3] == 0
    assert shares[:3].max() - shares[:3].min() < 1 / 30


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("named", ["groups", "times", "groups times"])
def test_no_split_parts_a_group_or_fits_on_later_rows(named, seed):
    random = np.random.default_rng(seed)
    n = int(random.integers(60, 400))
    groups = torch.tensor(random.zipf(1.3, n) % random.integers(6, 40))
    times = torch.tensor(random.integers(0, random.integers(4, 300), n)) + groups * (seed % 2) * 50
    given = {k: v for k, v in {"groups": groups, "times": times}.items() if k in named}
    splitter = Grouping(**given).splitter(torch.tensor(random.integers(0, 3, n)), are_classes=True)
    is_test, order = splitter.hold_out(0.2, seed), splitter.shuffled(seed)
    folds = splitter.cross_validation(order)
    assert folds
    for fitted, held in [*folds, (splitter.apart_from(is_test), is_test)]:
        assert len(groups[held]) > 0 < len(groups[fitted])
        assert "groups" not in named or not torch.isin(groups[held], groups[fitted]).any()
        assert "times" not in named or times[fitted].max() < times[held].min()
    parts = splitter.partition(order)
    assert torch.cat(parts).sort().values.tolist() == list(range(n))
    keys = groups if "groups" in named else times
    assert sum(len(keys[part].unique()) for part in parts) == len(keys.unique())


def test_groups_are_held_out_for_a_quantity_although_each_has_its_own_slice():
    groups = torch.arange(60) // 10
    for are_classes, n_folds in (False, 5), (True, 0):
        splitter = Grouping(groups).splitter(groups, are_classes)
        assert len(splitter.cross_validation(splitter.shuffled(0))) == n_folds
