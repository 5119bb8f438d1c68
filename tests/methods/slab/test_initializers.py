import numpy as np
import pytest
import torch
import twin
from helpers import blobs, build, logits, same_weights
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA
from torch import nn

from sgai.core.scaling import has_mixed_scales


@pytest.mark.parametrize(("rho", "beta"), [(2, 2), (1, 0.5), (3, 4)])
def test_logits_are_the_mean_of_each_class_gates(rho, beta):
    X, y = blobs()
    network, classes = build(X, y, rho=rho, beta=beta), twin.spectra(X, y, 0.9)
    assert [type(layer) for layer in network] == [nn.Linear, nn.Sigmoid, nn.Linear]
    assert network[0].out_features == 2 * sum(len(spectrum.sigma) for spectrum in classes)
    expected = twin.mean_of_gates(classes, X, rho, beta)
    np.testing.assert_allclose(logits(network, X), expected, atol=1e-5)


def test_standardising_is_folded_into_the_first_layer():
    X, y = load_wine(return_X_y=True)
    scaled = (X - X.mean(0)) / X.std(0, ddof=1)
    expected = twin.mean_of_gates(twin.spectra(scaled, y, 0.9), scaled, 2, 2)
    np.testing.assert_allclose(logits(build(X, y, standardize=True), X), expected, atol=1e-4)


def test_auto_standardises_a_table_but_not_pixels():
    assert has_mixed_scales(torch.tensor(load_wine().data))
    assert not has_mixed_scales(torch.tensor(load_digits().data))


@pytest.mark.parametrize("init", ["xavier", "kaiming", "pca", "lsuv"])
def test_a_baseline_has_the_same_width_and_follows_its_seed(init):
    X, y = blobs()
    baseline = build(X, y, init=init)
    assert baseline[0].weight.shape == build(X, y)[0].weight.shape
    assert same_weights(baseline, build(X, y, init=init))
    assert not same_weights(baseline, build(X, y, init=init, seed=1))


def test_random_baselines_have_their_published_scales():
    X, y = load_digits(return_X_y=True)
    xavier, kaiming, lsuv = (build(X, y, init=init) for init in ("xavier", "kaiming", "lsuv"))
    assert 0.99 < xavier[0].weight.abs().max() / (6 / sum(xavier[0].weight.shape)) ** 0.5 <= 1
    assert kaiming[0].weight.var().item() == pytest.approx(2 / 64, rel=0.05)
    assert logits(lsuv[0], X).var() == pytest.approx(1, rel=0.01)
    assert logits(lsuv, X).var() == pytest.approx(1, rel=0.01)


def test_pca_reuses_the_global_directions_at_staggered_offsets():
    X, y = blobs()
    pca = PCA(0.9).fit(X)
    count, inputs = pca.n_components_, logits(build(X, y, init="pca", beta=1)[0], X)
    z = pca.transform(X) / pca.explained_variance_**0.5
    centred = inputs - inputs.mean(0)
    assert inputs.shape[1] > 2 * count
    np.testing.assert_allclose(
        abs(centred), abs(z[:, np.arange(inputs.shape[1]) % count]), atol=1e-4
    )
    assert (np.diff(inputs.mean(0)[::count]) < -0.1).all()
