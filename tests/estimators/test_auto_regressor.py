"""AutoRegressor on made-up data whose true mean and noise are known."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import same_weights
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeCV

import sgai
from sgai import AutoClassifier, AutoRegressor
from sgai._utils.errors import InputError
from sgai.core.quantity import QuantityHead
from sgai.methods.tabular import fit as tabular


def curved(n_rows, seed=0):
    """Rows, their values, the true mean, and the noise's deviation, which column 4 sets."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 6))
    mean = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 2 * (X[:, 2] > 0) * (X[:, 3] < 0.5)
    noise = np.where(X[:, 4] > 0, 0.6, 0.15)
    return X, mean + noise * random.normal(size=n_rows), mean, noise


X, Y, MEAN, _ = curved(2500)
T, T_VALUES, T_MEAN, T_NOISE = curved(4000, seed=1)


def rmse(predicted, true=T_MEAN):
    return np.sqrt(np.mean((predicted - true) ** 2))


def covered(intervals, true=T_VALUES):
    return (intervals[:, 0] <= true) & (true <= intervals[:, 1])


@pytest.fixture(scope="module")
def fitted():
    return AutoRegressor().fit(X, Y)


def test_it_comes_closer_to_the_true_mean_than_boosting(fitted):
    peer = HistGradientBoostingRegressor(random_state=0).fit(X, Y)
    assert rmse(fitted.predict(T)) < min(rmse(peer.predict(T)), 0.2)


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.98])
def test_intervals_hold_their_share(fitted, coverage):
    intervals = fitted.predict_interval(T, coverage)
    assert (
        abs(covered(intervals).mean() - coverage) < 0.09 * np.sqrt(coverage * (1 - coverage)) + 0.01
    )
    assert covered(intervals, fitted.predict(T)).all()


def test_intervals_are_wider_where_it_errs_more(fitted):
    intervals, is_noisy = fitted.predict_interval(T), T_NOISE > 0.5
    widths = np.diff(intervals)[:, 0]
    assert widths[is_noisy].mean() > 2 * widths[~is_noisy].mean()
    assert covered(intervals)[is_noisy].mean() > 0.84  # one width for all rows would give 0.80


def test_the_conformal_ranks_are_those_of_the_textbook():
    head = QuantityHead(torch.tensor([0, 1, 0, -99, 99, 0, 0, 0, 0, *range(-19, 20)]))
    assert head.error_range(0.9) == (-18, 18)  # the 2nd and the 38th of 39
    assert head.error_range(0.95) == (-19, 19)
    with pytest.warns(UserWarning, match="a coverage of at most 0.95"):
        assert head.error_range(0.99) == (-19, 19)


@pytest.mark.parametrize("coverage", [0, 1, 90, "wide"])
def test_a_coverage_must_be_a_share(fitted, coverage):
    with pytest.raises(InputError, match="coverage must be"):
        fitted.predict_interval(T, coverage)


def test_the_network_the_pickle_and_the_file_agree(fitted, tmp_path):
    expected, features = fitted.predict(T[:300]), torch.tensor(fitted.encode(T[:300])).float()
    content = pickle.dumps(fitted)
    assert b"sgai.methods" not in content
    assert (
        pickle.loads(content).predict_interval(T[:300]) == fitted.predict_interval(T[:300])
    ).all()
    for network in (fitted.network_, sgai.load(sgai.save(fitted, tmp_path))):
        np.testing.assert_allclose(network(features).detach()[:, 0], expected, atol=1e-4)


def test_a_rows_prediction_does_not_depend_on_the_rows_beside_it(fitted):
    together = fitted.predict(T[:1500])
    assert (fitted.predict(T[:1500][::-1])[::-1] == together).all()
    assert [fitted.predict(T[[i]])[0] for i in (0, 77, 1499)] == together[[0, 77, 1499]].tolist()
    assert np.isfinite(fitted.predict_interval([[1e30, -1e30] * 3])).all()


def test_the_seed_alone_sets_the_network():
    state = torch.get_rng_state()
    first, again, other = (AutoRegressor(random_state=s).fit(X[:150], Y[:150]) for s in (1, 1, 2))
    assert same_weights(first.network_, again.network_)
    assert not same_weights(first.network_, other.network_)
    assert state.equal(torch.get_rng_state())


@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-20), (0, -1e20), (1.7e12, 1)])
@pytest.mark.long
def test_the_targets_units_do_not_matter(fitted, shift, scale):
    model = AutoRegressor().fit(X, shift + scale * Y)
    assert rmse((model.predict(T) - shift) / scale) < 1.2 * rmse(fitted.predict(T))
    assert 0.87 < covered(model.predict_interval(T), shift + scale * T_VALUES).mean() < 0.94


def skewed(mean, random):
    return np.exp(mean + 0.7 * random.normal(size=len(mean))), np.exp(mean + 0.7**2 / 2)


def heavy_tailed(mean, random):
    return mean + random.standard_t(2, len(mean)), mean


def mostly_zero(mean, random):
    chance, size = 0.5 * (mean > 1), 100 * np.exp(mean / 2)
    return (random.random(len(mean)) < chance) * size * random.exponential(
        size=len(mean)
    ), chance * size


@pytest.mark.parametrize("draw", [skewed, heavy_tailed, mostly_zero])
@pytest.mark.long
def test_awkward_targets_get_their_mean_and_their_intervals(draw):
    random = np.random.default_rng(0)
    (y, _), (values, mean) = draw(MEAN, random), draw(T_MEAN, random)
    model, peer = AutoRegressor().fit(X, y), HistGradientBoostingRegressor(random_state=0).fit(X, y)
    predicted, intervals = model.predict(T), model.predict_interval(T)
    assert rmse(predicted, mean) < 0.9 * rmse(peer.predict(T), mean)
    assert abs(predicted.mean() / mean.mean() - 1) < 0.15
    assert 0.87 < covered(intervals, values).mean() < 0.96
    assert (intervals.min() >= 0) == (y.min() >= 0)


@pytest.mark.parametrize("seed", [0, 3])
def test_rare_large_claims_get_their_mean(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(4000, 3))
    y = (random.random(4000) < 0.05 * np.exp(0.7 * X[:, 0])) * random.lognormal(7, 1.2, 4000)
    model = AutoRegressor().fit(X, y)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=1e-3)
    assert covered(model.predict_interval(X), y).mean() > 0.9


def test_a_straight_trend_is_exact_and_goes_on():
    weights = np.arange(1, 7)
    model = AutoRegressor().fit(X[:300], X[:300] @ weights)
    assert rmse(model.predict(T), T @ weights) < 0.005 * (T @ weights).std()
    assert model.predict(np.full((1, 6), 5))[0] == pytest.approx(5 * weights.sum(), rel=0.03)


def test_a_model_that_finds_nothing_does_not_hold_its_targets():
    y = np.random.default_rng(1).normal(60_000, 9000, 200).round()
    model = AutoRegressor().fit(np.ones((200, 1)), y)
    ends = [model.predict_interval([[1]], share)[0] for share in np.linspace(0.02, 0.98, 97)]
    assert np.ptp(ends) > 30_000
    assert np.isin(y, np.round(ends)).sum() < 10


def test_ten_rows_cannot_promise_90_percent():
    with pytest.warns(UserWarning, match="a coverage of at most 0.8182"):
        AutoRegressor().fit(X[:10], Y[:10]).predict_interval(T)


def test_predictions_keep_to_a_floor_and_a_cap_that_many_rows_share():
    model = AutoRegressor().fit(X[:1000], MEAN[:1000].clip(0.5, 2))
    predicted = model.predict(np.r_[T, 50 * T[:100]])
    assert (predicted.min(), predicted.max()) == (0.5, 2)
    assert rmse(predicted[: len(T)], T_MEAN.clip(0.5, 2)) < 0.15


def test_a_few_gross_targets_are_left_out_but_a_group_of_them_is_learnt():
    y = Y[:600].copy()
    y[:2] = 999_999
    with pytest.warns(UserWarning, match="without 2 of 600 training rows.* such as 999999"):
        assert rmse(AutoRegressor().fit(X[:600], y).predict(T)) < 0.4
    is_far = X[:600, 5] > 1.9
    assert 10 < is_far.sum() < 30
    model = AutoRegressor().fit(X[:600], Y[:600] + 1000 * is_far)
    assert model.predict([[0, 0, 0, 0, 0, 2.6]]) > 700
    is_marked = np.arange(600) < 8
    model = AutoRegressor().fit(np.c_[X[:600], is_marked], Y[:600] + 1000 * is_marked)
    assert model.predict([[0, 0, 0, 0, 0, 0, 1]]) > 700


def test_weights_decide_between_rows_that_disagree_and_a_weight_of_0_has_no_effect():
    y, weights = np.r_[Y[:500], -Y[500:1000]], np.repeat([1, 0.01], 500)
    assert rmse(AutoRegressor().fit(X[:1000], y, weights).predict(T)) < 0.4
    without, alone = AutoRegressor().fit(X[:200], y[:200], np.arange(200) < 150), AutoRegressor()
    assert same_weights(without.network_, alone.fit(X[:150], y[:150]).network_)


def test_copied_rows_do_not_narrow_the_intervals():
    model = AutoRegressor().fit(X[:300].repeat(5, 0), Y[:300].repeat(5))
    assert covered(model.predict_interval(T)).mean() > 0.85


@pytest.mark.parametrize(
    ("X", "y", "expected"),
    [
        ([[1.0]], [7], [7]),
        (np.arange(30.0)[:, None], [0.1] * 30, [0.1] * 30),
        (np.ones((30, 3)), [0, 2] * 15, [1] * 30),
        (np.zeros((30, 900)), [0, 2] * 15, [1] * 30),
        ([[0.0], [1]] * 10, [3, 5] * 10, [3, 5] * 10),
    ],
)
def test_the_least_data_gives_the_evident_answer(X, y, expected):
    np.testing.assert_allclose(AutoRegressor().fit(X, y).predict(X), expected, rtol=0.05)


@pytest.mark.long
def test_wide_sparse_data_is_fitted_as_well_as_by_ridge():
    random = np.random.default_rng(0)
    X = sparse.random_array((1500, 2000), density=0.02, format="csr", rng=random)
    y = X @ (random.normal(size=2000) * (random.random(2000) < 0.1)) + 0.1 * random.normal(
        size=1500
    )
    peer = RidgeCV().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
    assert AutoRegressor().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > peer - 0.02


@pytest.mark.long
def test_rows_beyond_those_of_the_search_are_fitted_too(monkeypatch):
    monkeypatch.setattr(tabular, "search_size", lambda *_: 400)
    errors = []
    for scores in (400, 10**6):
        monkeypatch.setattr(tabular, "REFIT_SCORES", scores)
        errors.append(rmse(AutoRegressor().fit(X, Y).predict(T)))
    assert errors[1] < 0.9 * errors[0]


def test_a_frame_keeps_its_categories_and_gaps_and_loses_copies_of_the_target():
    frame = pd.DataFrame({"size": X[:400, 0], "shop": np.array(["a", "b", "c", "d"] * 100)})
    y = pd.Series(np.exp(frame["size"]) + 10 * (frame["shop"] == "b"), name="price")
    frame.loc[::40, "size"] = np.nan
    with pytest.warns(UserWarning, match="left out: 'log_price', 'total'"):
        model = AutoRegressor().fit(frame.assign(log_price=np.log(y), total=y), y)
    new = pd.DataFrame({"shop": ["b", "c"], "size": [0.0, 0.0]})
    np.testing.assert_allclose(model.predict(new), [11, 1], atol=0.3)
    with pytest.warns(UserWarning, match="'size' ranks rows as the target does"):
        AutoRegressor().fit(frame[1:40], 2 * frame["size"][1:40].rename("price"))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", "b", "c"], "y must be an array of numbers"),
        ([1, np.nan, 2], "NaN"),
        ([1, 2, 1e31], "beyond ±1e30"),
        (np.array([1, 2, 3], "M8[D]"), "convert it to a number"),
        (np.ones((3, 2)), "1d array"),
    ],
)
def test_a_target_that_is_no_quantity_is_refused(y, message):
    model = AutoRegressor()
    with pytest.raises(ValueError, match=message):
        model.fit(X[:3], y)
    with pytest.raises(NotFittedError):
        model.predict_interval(X)


def test_the_classifier_points_here():
    with pytest.raises(InputError, match="Use AutoRegressor"):
        AutoClassifier().fit(X, Y)
