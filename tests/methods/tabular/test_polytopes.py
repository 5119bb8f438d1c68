"""Polytope gates and the trees that propose them, against the geometry and scikit-learn's tree."""

import numpy as np
import pytest
import torch
from sklearn.tree import DecisionTreeRegressor

from sgai.core.vector_targets import Quantities
from sgai.methods.tabular import trees
from sgai.methods.tabular.polytopes import SHARPNESS, Polytopes
from sgai.methods.tabular.steps import Steps, axis_faces
from sgai.methods.tabular.trees import Boosting, TreeGrower


def table(n_rows=1500):
    """Whole numbers, a rare flag, and a column of many values."""
    random = np.random.default_rng(0)
    X = np.c_[
        random.integers(-6, 7, (n_rows, 2)), random.random(n_rows) < 0.1, random.normal(size=n_rows)
    ]
    return torch.tensor(X).float()


def grower_for(rows, n_fitted=None):
    return TreeGrower(axis_faces(rows.T.sort(1).values), rows, n_fitted or len(rows))


def test_a_polytope_gate_follows_equations_4_and_5():
    faces = Steps(
        torch.tensor([0, 0, 1, 3]), torch.tensor([-2.5, 3.5, 0.5, 0]), torch.tensor([8.0, -8, 8, 1])
    )
    rows, paths = table(), [(0, 1, 2), (1,)]
    found = Polytopes.of(faces, paths)
    assert len(found.faces.cuts) == 3
    gates = (faces.slopes * (rows[:, faces.columns] - faces.cuts)).double().sigmoid()
    for path, values in zip(paths, found.activations(rows), strict=True):
        expected = (SHARPNESS * (gates[:, path].sum(1) - (len(path) - 0.5))).sigmoid()
        np.testing.assert_allclose(values, expected, atol=1e-5)
    is_inside = (rows[:, 0] > -3) & (rows[:, 0] < 4) & (rows[:, 1] > 0)
    np.testing.assert_allclose(found.activations(rows)[0], is_inside, atol=0.002)


def test_a_histogram_sums_the_rows_that_pass_each_face():
    rows, random = table(), np.random.default_rng(1)
    grower = grower_for(rows, 1000)
    values = (random.normal(size=(1000, 3)) + 1j * random.random((1000, 3))).astype(np.complex64)
    passes = (grower.faces.inputs(rows[:1000]) > 0).numpy()
    thinned = grower.histogram.thinned(random)
    assert len(thinned.faces) < len(grower.histogram.faces) / 2
    for histogram in (grower.histogram, thinned):
        np.testing.assert_allclose(
            histogram.sums(values).T, passes[histogram.faces] @ values, atol=2e-3
        )


def test_a_tree_splits_as_scikit_learns_does(monkeypatch):
    for name, value in {
        "N_PASSES": 3,
        "LEAF_PENALTY": 1e-6,
        "MIN_LEAF": 0.5,
        "COLUMN_SHARE": 1,
        "DRAWN_ROOTS": 0,
    }.items():
        monkeypatch.setattr(trees, name, value)
    rows = table()[:, :3]
    y = (rows[:, 0].sin() * rows[:, 1] + rows[:, 0] + 3 * rows[:, 2]).numpy()
    ours = grower_for(rows).grow(np.complex64(y + 1j), np.random.default_rng(0)).leaves
    theirs = DecisionTreeRegressor(max_depth=3).fit(rows, y).apply(rows)
    assert len({*zip(ours, theirs, strict=True)}) == len({*ours}) == len({*theirs}) == 8


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_boosted_polytopes_give_the_scores_of_their_trees_on_all_rows(n_outputs):
    rows = table()
    values = torch.stack([rows[:, 0] * rows[:, 3].sign(), rows[:, 1].abs()], 1)[:, :n_outputs]
    grower, scores = grower_for(rows, 1000), torch.zeros(n_outputs, len(rows))
    target, generator = (
        Quantities(values[:1000], range(n_outputs)),
        torch.Generator().manual_seed(0),
    )
    boosting = Boosting(grower, target, torch.ones(1000), scores, 0.5, generator)
    for _ in range(20):
        boosting.add_tree()
    paths, weight, bias = boosting.polytopes(20)
    passes = grower.faces.inputs(rows) > 0
    inside = torch.stack([passes[list(path)].all(0) for path in paths]).float()
    np.testing.assert_allclose(weight @ inside + bias[:, None], scores, atol=1e-4)
    assert (scores.T - values)[1000:].square().mean() < 0.1 * values.var(0).mean()
