"""Tiny and rare classes, outliers, copied rows and features in other units."""

import numpy as np
import pytest
import torch
import twin
from helpers import blobs, spheres
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, recall_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sgai import SlabClassifier, SubspaceClassifier
from sgai.core.duplicates import first_duplicates
from sgai.core.outliers import gross_outliers
from sgai.core.scaling import standardize
from sgai.core.source import as_source
from sgai.core.splitter import Splitter

CPU = torch.device("cpu")
ESTIMATORS = [SlabClassifier(), SlabClassifier(readout="gaussian"), SubspaceClassifier()]


@pytest.fixture(params=ESTIMATORS, ids=repr)
def estimator(request):
    return clone(request.param)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def like_ecoli(random):
    """Training and test rows of eight classes. The last three are tiny, and have a flag set."""
    centres = random.uniform(0.3, 0.7, (8, 7))
    for sizes in ([107, 58, 39, 26, 15, 4, 2, 2], [429, 231, 156, 105, 60, 15, 6, 6]):
        X, y = spheres(random, centres, sizes, spread=0.1)
        X[:, 2], X[:, 3] = np.where(y >= 5, 1, 0.48), 0.5
        X[np.argmax(y == 7), 3] = 1
        yield X.round(2), y


def test_with_tiny_classes_the_score_is_near_logistic_regressions(estimator, random):
    train, test = like_ecoli(random)
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(*train).score(*test)
    assert estimator.fit(*train).score(*test) > peer - 0.05


@pytest.mark.parametrize("seed", range(3))
def test_tiny_classes_that_no_flag_marks_take_few_rows_of_the_others(estimator, seed):
    (X, y), (T, t) = like_ecoli(np.random.default_rng(seed))
    X, T = (np.delete(rows, [2, 3], axis=1) for rows in (X, T))
    assert (estimator.fit(X, y).predict(T[t < 5]) >= 5).mean() < 0.2


def test_classes_that_are_all_small_keep_equation_9():
    X, y = blobs(sizes=(6, 8, 9), n_features=40, decay=0.97)
    scores = SubspaceClassifier().fit(X, y).decision_function(X + 0.1)
    expected = twin.distances(twin.spectra(X, y, 0.9), X + 0.1, 1)
    np.testing.assert_allclose(-scores, expected, rtol=1e-6)


@pytest.mark.parametrize(("size", "are_identical"), [(2, False), (10, True)])
def test_every_fold_scores_with_a_class_that_is_one_point(estimator, random, size, are_identical):
    centres = 2 * random.normal(size=(4, 6))
    X, y = spheres(random, centres, [60, 60, 60, size])
    if are_identical:
        X[y == 3] = centres[3]
    assert cross_val_score(estimator, X, y, cv=KFold(), error_score="raise").min() >= 0.9


def test_a_class_of_identical_rows_is_recognised(estimator, random):
    centres = 2 * random.normal(size=(4, 6))
    X, y = spheres(random, centres, [60, 60, 60, 10])
    X[y == 3] = centres[3]
    assert estimator.fit(X, y).predict(centres).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "estimator", [*ESTIMATORS, SlabClassifier(components=2, width=24)], ids=repr
)
@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (4, 1, 1, 1), (40, 30, 1, 1)])
def test_a_class_of_one_row_is_recognised(estimator, random, sizes):
    centres = 5 * random.normal(size=(4, 6))
    X, y = spheres(random, centres, sizes)
    assert clone(estimator).fit(X, y).score(X + 0.01, y) == 1


def test_patches_need_one_class_with_a_spread(random):
    centres, model = 5 * random.normal(size=(3, 6)), SlabClassifier(patches=2)
    X, y = spheres(random, centres, (40, 1, 1))
    assert model.fit(X, y).score(X + 0.01, y) == 1
    with pytest.raises(ValueError, match="patches=2 needs a class whose rows differ"):
        model.fit(centres, [0, 1, 2])


def test_rows_that_are_all_identical_are_refused(estimator):
    with pytest.raises(ValueError, match="all its rows are identical"):
        estimator.fit(np.ones((6, 3)), [0, 0, 0, 1, 1, 1])


@pytest.mark.parametrize(
    ("place", "value"), [(np.s_[0], 9999), (np.s_[:12, 3], -999), (np.s_[[1, 5], [2, 7]], 1e30)]
)
def test_a_code_for_missing_values_does_no_harm(estimator, random, place, value):
    centres = random.normal(size=(3, 10))
    (X, y), test = spheres(random, centres, 200), spheres(random, centres, 300)
    clean = estimator.fit(X, y).score(*test)
    X[place] = value
    assert estimator.fit(X, y).score(*test) > clean - 0.02


def test_heavy_tails_rare_flags_and_a_far_class_are_not_outliers(random):
    X, y = random.lognormal(0, 1.5, (3000, 6)), np.zeros(3000, int)
    X[:, 0] = 1000 * (np.arange(3000) == 50)
    X[:20, 1], y[:20] = 1e6, 1
    X[100, 2] = 1e6
    assert gross_outliers(as_source(X, CPU), torch.tensor(y)).nonzero().tolist() == [[100]]


@pytest.mark.parametrize("unit", [1e-3, 1 / 30])
def test_a_feature_in_small_units_is_used(estimator, random, unit):
    centres, units = np.zeros((2, 20)), np.r_[unit, np.ones(19)]
    centres[1, 0] = 3.6
    (X, y), (T, t) = spheres(random, centres, 400), spheres(random, centres, 1000)
    assert estimator.fit(X * units, y).score(T * units, t) >= 0.94


def test_a_pixel_that_is_rarely_set_is_not_enlarged():
    X, y = load_digits(return_X_y=True)
    assert np.ptp(X[:, 56]) < np.ptp(X) / 10
    assert standardize(as_source(X, CPU), "auto", torch.tensor(y))[0] is None


@pytest.mark.parametrize("options", [{}, {"refits": 2}])
@pytest.mark.parametrize("copies", [10, np.tile([1, 2, 12], 50)], ids=["even", "uneven"])
def test_copied_rows_do_not_flatter_the_ridge_readout(random, options, copies):
    centres = 0.35 * random.normal(size=(3, 30))
    (X, y), (T, t) = spheres(random, centres, 50), spheres(random, centres, 500)
    clean = SlabClassifier(**options).fit(X, y)
    copied = SlabClassifier(**options).fit(X.repeat(copies, axis=0), y.repeat(copies))
    # Uneven copies are weights, which leave fewer rows in effect.
    assert copied.score(T, t) > clean.score(T, t) - (0.02 if np.isscalar(copies) else 0.1)
    assert log_loss(t, copied.predict_proba(T)) < log_loss(t, clean.predict_proba(T)) + 0.2


def test_equal_rows_are_twins_unless_new_rows_would_repeat_them_too(random):
    def twins(X, y):
        return first_duplicates(as_source(X, CPU), torch.tensor(y)).tolist()

    X, y = np.tile(random.normal(size=(50, 4)), (2, 1)), np.zeros(100, int)
    y[99] = 1
    assert twins(X, y) == [*range(50), *range(49), 99]
    flags = random.integers(2, size=(1000, 6))
    assert twins(flags, flags[:, 0]) == list(range(1000))


@pytest.mark.parametrize("readout", ["ridge", "gaussian"])
@pytest.mark.parametrize(("class_weight", "recall"), [(None, 0.4), ("balanced", 0.85)])
def test_a_rare_class_is_recalled(random, readout, class_weight, recall):
    centres = np.array([[0.0], [0.95]]).repeat(10, axis=1)
    train, (T, t) = spheres(random, centres, [5000, 50]), spheres(random, centres, [20_000, 200])
    model = SlabClassifier(readout=readout, class_weight=class_weight).fit(*train)
    common, rare = recall_score(t, model.predict(T), average=None)
    assert rare >= recall
    assert common > (0.9 if class_weight else 0.99)


def test_a_rare_class_gets_its_true_share_of_the_probability(random):
    centres = random.normal(size=(3, 5))
    train, (T, t) = (spheres(random, centres, [20_000, 8000, 150]) for _ in range(2))
    shares = SlabClassifier().fit(*train).predict_proba(T).mean(0)
    np.testing.assert_allclose(shares, np.bincount(t) / len(t), rtol=0.2)


def test_each_fold_has_rows_of_a_rare_class_that_stand_for_all_of_it():
    labels = torch.tensor([0] * 100_000 + [1] * 10)
    parts, multiples = Splitter(labels).sampled_folds(seed=0)
    held = torch.cat(parts)
    assert len(held.unique()) == len(held)
    assert [int(labels[part].sum()) for part in parts] == [2] * 5
    assert labels[held].bincount(multiples[held]).tolist() == pytest.approx([100_000, 10])
