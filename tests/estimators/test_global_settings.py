"""What a user's program has set for torch or scikit-learn does not reach a fit."""

import pickle
from contextlib import contextmanager

import numpy as np
import sklearn
import torch
from helpers import blobs

import sgai
from sgai.prediction.update import update_file

X, Y = blobs(n_features=6)


@contextmanager
def unusual_settings():
    torch.set_default_dtype(torch.float64)
    try:
        with (
            sklearn.config_context(transform_output="pandas"),
            torch.inference_mode(),
            torch.autocast("cpu"),
        ):
            yield
    finally:
        torch.set_default_dtype(torch.float32)


def outcomes(folder):
    head = sgai.EmbeddingClassifier().fit(X[:99], Y[:99]).partial_fit(X[99:], Y[99:])
    copied = pickle.loads(pickle.dumps(head))
    update_file(sgai.save(head, folder), None, folder / "new", ["0"])
    return [
        copied.predict_proba(X),
        head.score_samples(X),
        sgai.load(folder / "new").scores.means.detach(),
        sgai.SlabClassifier(components=2).fit(X, Y).predict_proba(X),
        sgai.SubspaceClassifier().fit(X, Y).decision_function(X),
        sgai.fit_geometry(X, Y).spectra[0].scales,
    ]


def test_the_results_are_the_same_under_other_global_settings(tmp_path):
    with unusual_settings():
        found = outcomes(tmp_path / "unusual")
    for own, expected in zip(found, outcomes(tmp_path / "usual"), strict=True):
        np.testing.assert_array_equal(own, expected, strict=True)
