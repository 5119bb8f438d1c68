"""No training row can be read from a model file or a pickle."""

import copy
import pickle

import numpy as np
import pytest
import torch
from helpers import spheres
from leaks import stored_arrays, stored_vectors
from safetensors.numpy import load_file
from sklearn.preprocessing import normalize

import sgai
from sgai._utils.devices import CPU
from sgai.core.source import RowSource
from sgai.methods.embedding.layers import fit_prepare, restore_head
from sgai.methods.embedding.unknown import table_detector
from sgai.methods.tabular.steps import SHARPNESS, axis_steps

pytestmark = pytest.mark.filterwarnings("ignore:class .* has only 1 training row")


def rows_of(sizes, n_features=64):
    random = np.random.default_rng(0)
    return spheres(random, 0.5 * random.normal(size=(len(sizes), n_features)), sizes)


def alignment(vectors, stored):
    """The greatest cosine, up to its sign."""
    return abs(normalize(vectors) @ normalize(stored).T).max()


def test_a_head_is_stored_without_rows_at_any_time(tmp_path):
    X, y = rows_of([100] * 3)
    fitted = sgai.EmbeddingClassifier().fit(X, y)
    unused = sgai.EmbeddingClassifier().partial_fit(X, y)
    continued = copy.deepcopy(fitted).partial_fit(X[:30] + 0.01, y[:30])
    for head in fitted, unused, continued:
        for thing in head, load_file(sgai.save(head, tmp_path)), sgai.load(tmp_path):
            assert alignment(X, stored_vectors(thing, 64)) < 0.8
        copied = copy.deepcopy(head)
        assert alignment(X, stored_vectors(vars(copied._state), 64)) < 0.8
        np.testing.assert_array_equal(copied.predict_proba(X), head.predict_proba(X))


def spans(tensors, k):
    """Where class k's differences could lie: its factors, and the scatter that none holds."""
    factors = tensors["extra.factors"].astype(float)
    flat = factors.reshape(-1, factors.shape[2])
    values, vectors = np.linalg.eigh(tensors["extra.scatter"] - flat.T @ flat)
    return np.vstack([factors[k], vectors.T[values > values[-1] / 100][-4:]])


@pytest.mark.parametrize(("size", "copies"), [(2, 1), (3, 1), (4, 1), (2, 10)])
def test_a_small_class_keeps_no_directions_that_would_give_its_rows(tmp_path, size, copies):
    X, y = rows_of([20, 20, size])
    own = normalize(X[y == 2])
    X, y = np.r_[X, own.repeat(copies - 1, 0)], np.r_[y, [2] * size * (copies - 1)].astype(int)
    head = sgai.EmbeddingClassifier().fit(X, y)
    assert alignment(own[1:] - own[0], spans(load_file(sgai.save(head, tmp_path)), 2)) < 0.5
    assert head.ranks_[2] == 0 < head.ranks_[0]
    assert (head.predict(own) == 2).all()


def test_many_small_classes_still_share_their_covariance():
    random = np.random.default_rng(0)
    centres, spread = 0.1 * random.normal(size=(40, 24)) + 3, np.r_[[1.0] * 4, [0.05] * 20]
    train, test = (spheres(random, centres, [size] * 40, spread) for size in (3, 20))
    assert sgai.EmbeddingClassifier().fit(*train).score(*test) > 0.9


def test_a_class_that_gains_a_row_at_a_time_gets_directions_but_shows_no_row(tmp_path):
    X, y = rows_of([20, 7])
    head = sgai.EmbeddingClassifier().fit(np.r_[X[y == 0], X[y == 1][:1]], [0] * 20 + [1])
    for row in X[y == 1][1:]:
        head = pickle.loads(pickle.dumps(head.partial_fit([row], [1])))
        tensors = load_file(sgai.save(head, tmp_path))
        assert alignment(normalize([row]) - tensors["extra.means"][1], spans(tensors, 1)) < 0.95
    assert head.ranks_[1] >= 4


@pytest.mark.parametrize(("size", "copies"), [(1, 1), (2, 1), (4, 1), (1, 8)])
def test_a_tables_head_for_reject_knows_nothing_of_a_tiny_class(size, copies):
    X, y = rows_of([60, 60], 6)
    tiny = 5 + np.random.default_rng(1).normal(size=(size, 6)).repeat(copies, 0)
    rows, labels = torch.tensor(np.r_[X, tiny]), torch.tensor(np.r_[y, [2] * len(tiny)])
    moved = torch.cat([rows[:120], 7 * rows[120:]])
    first, second = (
        table_detector(RowSource(r, CPU), labels, 0, torch.arange(6)) for r in (rows, moved)
    )
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_many_tiny_classes_of_a_table_share_one_group():
    X, y = rows_of([3] * 20, 6)
    tensors = table_detector(RowSource(torch.tensor(X), CPU), torch.tensor(y), 0, torch.arange(6))
    head = restore_head({k.removeprefix("detector."): v for k, v in tensors.items()}, 6)
    assert head.scores.discounts.tolist() == pytest.approx([60 / 61])


def test_the_scaling_of_other_columns_holds_no_cell():
    rows = torch.randn(101, 3, generator=torch.Generator().manual_seed(0)) * 1000 + 50_000
    rows[:, 2] = 0
    rows[7, 2] = 1234.5
    held = np.concatenate(stored_arrays(fit_prepare(RowSource(rows, CPU), 0)))
    assert not np.isin(held[held != 0], rows).any()


def test_a_step_does_not_give_the_cells_beside_it():
    values = torch.randn(1, 200, generator=torch.Generator().manual_seed(0)).sort().values
    _, cuts, slopes = axis_steps(values)
    knots = torch.cat([cuts - SHARPNESS / slopes, cuts + SHARPNESS / slopes])
    assert (knots[:, None] - values).abs().min() > 1e-5


@pytest.mark.parametrize("size", [1, 2])
def test_the_subspace_classifier_keeps_only_a_blurred_mean_of_a_tiny_class(size):
    X, y = rows_of([60, 60, size], 16)
    model = pickle.loads(pickle.dumps(sgai.SubspaceClassifier(standardize=True).fit(X, y)))
    shift, scale = (tensor.numpy() for tensor in model._scaling)
    means = np.stack([spectrum["mean"] for spectrum in model._spectra]) * scale + shift
    by_subtraction = (len(X) * shift - 60 * means[:2].sum(0)) / size
    for guess in means[2], by_subtraction:
        assert 0.25 < (guess - X[y == 2].mean(0)).std() < 1
    np.testing.assert_allclose(means[0], X[y == 0].mean(0), atol=1e-9)


def test_the_gates_of_a_class_of_one_row_are_not_centred_on_it():
    X, y = rows_of([60, 60, 1], 8)
    hidden = sgai.SlabClassifier(readout="gaussian", rank=8).fit(X, y).network_[0]
    weight, bias = (tensor.detach().numpy() for tensor in hidden.parameters())

    def centre(k):  # where the two gates of each of the class's pairs are equal
        first, second = slice(16 * k, 16 * k + 16, 2), slice(16 * k + 1, 16 * k + 16, 2)
        return np.linalg.solve(weight[first] - weight[second], bias[second] - bias[first])

    np.testing.assert_allclose(centre(0), X[y == 0].mean(0), atol=1e-3)
    assert (centre(2) - X[y == 2]).std() > 0.2


@pytest.mark.parametrize(
    "fit",
    [
        sgai.AutoClassifier().fit,
        sgai.SlabClassifier(components=2).fit,
        sgai.SubspaceClassifier().fit,
        sgai.SubspaceClassifier(solver="svd", standardize=False).fit,
        sgai.fit_geometry,
    ],
    ids=["auto", "slab", "subspace", "svd", "geometry"],
)
def test_no_pickle_holds_a_cell_through_a_view_or_a_closure(fit):
    X, y = rows_of([25, 30, 6], 5)
    X = X.astype(np.float32)
    assert np.isin(X, np.concatenate(stored_arrays(torch.tensor(X)[:1]))).all()
    assert not np.isin(X, np.concatenate(stored_arrays(fit(X, y)))).any()
