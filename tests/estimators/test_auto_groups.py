"""Rows that belong together, or that come in an order."""

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from sklearn.model_selection import GroupKFold, cross_validate

import sgai
from sgai._utils.errors import InputError
from sgai.data.tables.frames import frame_grouping


def patients(n_patients, size):
    random, patient = np.random.default_rng(0), np.arange(n_patients * size) // size
    X = random.normal(size=(n_patients, 8))[patient] + 0.1 * random.normal(size=(len(patient), 8))
    return random, patient, X


def test_it_is_unsure_of_new_patients_if_their_labels_are_random():
    random, patient, X = patients(120, 10)
    labels = random.integers(0, 2, 120)[patient]
    model = sgai.AutoClassifier().fit(X[:600], labels[:600], groups=patient[:600])
    assert model.predict_proba(X[600:]).max(1).mean() < 0.68


def test_intervals_hold_for_new_patients():
    random, patient, X = patients(400, 8)
    y = X[:, 0] + random.normal(size=400)[patient]
    model = sgai.AutoRegressor().fit(X[:800], y[:800], groups=patient[:800])
    low, high = model.predict_interval(X[800:]).T
    assert np.mean((low <= y[800:]) & (y[800:] <= high)) == pytest.approx(0.9, abs=0.06)


def test_under_a_time_the_newest_rows_count():
    """Only the last tenth of the rows has the second shop."""
    random = np.random.default_rng(0)
    X = np.c_[random.normal(size=900), np.arange(900) >= 810]
    y, order = X @ [1, 3] + 0.2 * random.normal(size=900), random.permutation(900)
    days = pd.Series(pd.date_range("2020", periods=900))
    model = sgai.AutoRegressor().fit(X[order], y[order], time=days[order])
    np.testing.assert_allclose(model.predict([[0, 0], [0, 1]]), [0, 3], atol=0.5)


def test_groups_and_time_are_routed(monkeypatch):
    seen, (_, patient, X) = [], patients(8, 5)

    def record(self, method, source, target, weights):
        seen.append(target.grouping)

    monkeypatch.setattr(sgai.AutoRegressor, "_fit", record)
    with sklearn.config_context(enable_metadata_routing=True):
        model = sgai.AutoRegressor().set_fit_request(groups=True, time=True)
        given = {"groups": patient, "time": 10 * patient}
        cross_validate(model, X, X[:, 0], cv=GroupKFold(2), params=given, scoring=lambda *_: 0)
    assert [len(own.groups.unique()) for own in seen] == [4, 4]
    assert torch.cat([own.times for own in seen]).sort().values.tolist() == [*10 * patient]


@pytest.mark.parametrize(
    "time",
    [
        [3, 1.5, 20],
        ["13/02/2024", "1/02/2024", "02/03/2024"],
        np.array(["2024-02-13", "2024-02-01", "2024-03-02"], "M8[D]"),
        pd.Series(pd.to_datetime(["2024-02-13", "2024-02-01", "2024-03-02"], utc=True)),
        pd.Series(pd.to_timedelta([9, 1, 10], "D")),
        ["2024-02-13T12:00+02:00", "2024-02-13T13:00+05:00", "2024-02-13T11:00Z"],
    ],
)
def test_a_time_is_a_number_a_date_or_a_duration(time):
    assert frame_grouping(None, time, np.ones(3, bool)).times.argsort().tolist() == [1, 0, 2]


def test_groups_are_matched_as_categories_are_and_each_gap_is_its_own():
    groups = frame_grouping(["Anna", "anna ", "Ben", None, np.nan], None, np.ones(5, bool)).groups
    assert groups[0] == groups[1]
    assert len(groups.unique()) == 4


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"groups": [1, 2]}, "groups needs a value for each of 40 rows"),
        ({"groups": np.zeros(40)}, "no group can be held out"),
        ({"groups": np.arange(40) // 20}, "each class in two groups"),
        ({"time": np.zeros(40)}, "no period can be held out"),
        ({"time": [np.nan, *range(39)]}, "row 0: .* needs a date or a number"),
        ({"time": ["soon"] * 40}, "'soon', and a split by time"),
    ],
)
def test_what_cannot_be_split_says_why(given, message):
    with pytest.raises(InputError, match=message):
        sgai.AutoClassifier().fit(patients(8, 5)[2], np.arange(40) // 20, **given)
