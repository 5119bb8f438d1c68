import numpy as np
import pytest
import twin
from helpers import blobs, logits
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from sgai import AutoClassifier, AutoRegressor, SlabClassifier, SubspaceClassifier


@pytest.mark.filterwarnings("ignore:Skipping check check_array_api_input")
@pytest.mark.parametrize(
    "estimator",
    [
        pytest.param(AutoClassifier(), marks=pytest.mark.long),
        pytest.param(AutoRegressor(), marks=pytest.mark.long),
        SubspaceClassifier(),
        SlabClassifier(),
        SlabClassifier(readout="gaussian"),
        SlabClassifier(components=2, patches=2, refits=1),
    ],
    ids=repr,
)
def test_passes_scikit_learns_checks(estimator):
    outcomes = check_estimator(estimator, on_fail=None)
    assert len(outcomes) > 40
    failed = {o["check_name"]: o["exception"] for o in outcomes if o["status"] == "failed"}
    # Repeating a row also changes n - 1 in equation 7, and the ridge readout's folds.
    assert not {name: e for name, e in failed.items() if "sample_weight_equivalence" not in name}


@pytest.mark.parametrize("load", [load_digits, load_wine, load_breast_cancer])
def test_the_defaults_reach_95_percent(load):
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    assert cross_val_score(SlabClassifier(), *load(return_X_y=True), cv=folds).mean() >= 0.95


@pytest.mark.parametrize("kind", [SlabClassifier, SubspaceClassifier])
def test_a_data_frame_with_string_labels_goes_through_a_grid_search(kind):
    X, y = load_wine(return_X_y=True, as_frame=True)
    names = y.map({0: "Barolo", 1: "Grignolino", 2: "Barbera"})
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), kind())
    search = GridSearchCV(pipeline, {f"{kind.__name__.lower()}__tau": [0.5, 0.9]}).fit(X, names)
    assert (search.predict(X) == names).mean() > 0.95
    assert list(search.best_estimator_[-1].feature_names_in_) == list(X.columns)


def test_the_subspace_classifier_scores_as_the_twin():
    X, y = blobs()
    scores = SubspaceClassifier(tau=0.8, lam=2).fit(X, y).decision_function(X)
    np.testing.assert_allclose(-scores, twin.distances(twin.spectra(X, y, 0.8), X, 2), rtol=1e-6)


def test_the_network_takes_unstandardised_features():
    X, y = load_wine(return_X_y=True)
    Z = (X - X.mean(0)) / X.std(0, ddof=1)
    expected = SlabClassifier(standardize=False).fit(Z, y).decision_function(Z)
    np.testing.assert_allclose(logits(SlabClassifier().fit(X, y).network_, X), expected, atol=0.01)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_feature_that_separates_but_hardly_varies_within_a_class_is_used(noise):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(1000, 10)), random.integers(2, size=1000)
    X[:, 0] = y + noise * X[:, 0]
    assert SlabClassifier().fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.99


@pytest.mark.parametrize("readout", ["gaussian", "ridge"])
def test_columns_that_are_constant_but_for_rounding_do_no_harm(readout):
    X, y = load_wine(return_X_y=True)
    shares = (X / X.sum(1, keepdims=True)).sum(1)
    X = np.column_stack([X, shares, np.full(len(X), 1700000001.0)])
    assert cross_val_score(SlabClassifier(readout=readout), X, y).mean() > 0.95


def test_a_network_that_float32_cannot_hold_gets_a_warning():
    X, y = load_wine(return_X_y=True)
    with pytest.warns(UserWarning, match="float32 cannot hold this network"):
        SlabClassifier().fit(sparse.csr_array(X + 1e8), y)  # a dense array would lose its offset
