"""Files that released versions wrote. They are never written anew."""

import csv
import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, config_of, holds_all_of, job
from leaks import stored_vectors
from networks import Functional
from safetensors.torch import load_file
from sklearn.datasets import load_wine
from sklearn.preprocessing import normalize

import sgai
from sgai.data.builtin import read_digits
from sgai.experiments.job_name import config_hash
from sgai.experiments.results import read_result
from sgai.prediction.run import predict_file
from sgai.prediction.update import update_file
from sgai.reporting.write import write_report

JOB = ROOT / "tests/stored/format-1"
DEEP = ROOT / "tests/stored/format-2"
HEADS = ROOT / "tests/stored/format-3"
SMALL = ROOT / "tests/stored/format-3-small-classes"
ROWLESS = ROOT / "tests/stored/format-4"


def rows_of(path):
    return list(csv.reader(path.read_text().splitlines()))


def test_the_model_predicts_as_it_did(tmp_path):
    predict_file(JOB, JOB / "trees.csv", tmp_path / "now.csv")
    now, then = np.array(rows_of(tmp_path / "now.csv")), np.array(rows_of(JOB / "predictions.csv"))
    assert (list(now[0]), list(now[:, 0])) == (list(then[0]), list(then[:, 0]))
    np.testing.assert_allclose(now[1:, 1:].astype(float), then[1:, 1:].astype(float), atol=1e-4)
    model = sgai.load(JOB)
    assert model.class_names == ["7", "=beech", "ash"]
    assert model.feature_names == ["length", "weight", "colour=grün", "colour=red"]


def test_the_checkpoint_holds_that_model():
    network = sgai.SlabMLP.load_from_checkpoint(JOB / "last.ckpt", weights_only=True).export()
    torch.testing.assert_close(network.state_dict(), sgai.load(JOB).state_dict())


def test_the_result_opens_whole_and_is_reported(tmp_path):
    result = read_result(JOB)
    assert holds_all_of(result, json.loads((JOB / "result.json").read_bytes()))
    shutil.copytree(JOB, tmp_path / "job")
    write_report(tmp_path)
    reported = dict(zip(*rows_of(tmp_path / "results.csv"), strict=True))
    assert float(reported["test_accuracy"]) == pytest.approx(5 / 6)


@pytest.mark.parametrize("name", ["mlp", "convnet", "resnet", "wide_conv"])
def test_a_model_of_format_2_gives_the_logits_that_it_did(name):
    logits = sgai.load(DEEP / name)(read_digits().test.features[:20])
    np.testing.assert_allclose(logits.detach(), np.load(DEEP / "logits.npz")[name], atol=1e-3)
    stored = json.loads((DEEP / name / "result.json").read_bytes())
    assert holds_all_of(read_result(DEEP / name), stored)


def test_a_custom_model_of_format_2_loads():
    logits = sgai.load(DEEP / "custom", model=Functional())(read_digits().test.features[:20])
    np.testing.assert_allclose(logits.detach(), np.load(DEEP / "logits.npz")["custom"], atol=1e-3)


def test_an_unfinished_job_of_format_2_goes_on(tmp_path, caplog):
    shutil.copytree(DEEP / "unfinished", tmp_path, dirs_exist_ok=True)
    job(tmp_path, "model=convnet", "model.widths=[4,6]", "epochs=2", "augment=crop")
    assert "goes on after epoch 1" in caplog.text
    logits = sgai.load(tmp_path)(read_digits().test.features[:20])
    np.testing.assert_allclose(logits.detach(), np.load(DEEP / "logits.npz")["convnet"], atol=0.02)


def test_the_same_command_still_names_the_same_job():
    stored = read_result(JOB)["config"]
    keys = "data=table data.path=trees.csv epochs=2 readout=ridge trainer.accelerator=auto"
    config = config_of(*keys.split())
    config["data"]["path"] = stored["data"]["path"]
    assert config_hash(config) == config_hash(stored)


def test_a_stored_auto_classifier_predicts_as_it_did(tmp_path):
    folder = JOB.parent / "auto"
    expected = np.load(folder / "probabilities.npy")
    estimator = pickle.loads((folder / "estimator.pickle").read_bytes())
    found = estimator.predict_proba(pd.read_csv(folder / "orders.csv"))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    predict_file(folder, folder / "orders.csv", tmp_path / "out.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").iloc[:, 1:], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("folder", "name"), [(HEADS, "embedding"), (HEADS, "auto"), (ROWLESS, "embedding")]
)
def test_a_model_of_format_3_or_4_predicts_and_rejects_as_it_did(tmp_path, folder, name):
    np.save(tmp_path / "wine.npy", load_wine().data)
    predict_file(folder / f"{name}.safetensors", tmp_path / "wine.npy", tmp_path / "o.csv", 0.2)
    found = pd.read_csv(tmp_path / "o.csv").iloc[:, 1:].astype(float)
    np.testing.assert_allclose(found, np.load(folder / "expected.npz")[name], atol=1e-3)


@pytest.mark.parametrize("folder", [HEADS, ROWLESS])
def test_a_stored_head_takes_a_new_class(tmp_path, folder):
    X, y = load_wine(return_X_y=True)
    estimator = pickle.loads((folder / "estimator.pickle").read_bytes())
    expected = np.load(folder / "expected.npz")["embedding"][:, 1:]
    np.testing.assert_allclose(estimator.predict_proba(X), expected, atol=1e-3)
    assert estimator.partial_fit(X[y == 2], y[y == 2]).score(X, y) > 0.9
    np.savez(tmp_path / "new.npz", X=X[y == 2], y=y[y == 2])
    update_file(folder / "embedding.safetensors", tmp_path / "new.npz", tmp_path / "new")
    assert (
        sgai.load(tmp_path / "new")(torch.tensor(X).float()).argmax(1).numpy() == y
    ).mean() > 0.9


@pytest.mark.parametrize("name", ["embedding", "partial"])
def test_an_old_head_predicts_as_it_did_and_is_written_again_without_its_rows(tmp_path, name):
    X, file = load_wine().data, SMALL / "embedding.safetensors"
    rows = normalize(X[1:])  # the first is a class, and so its mean

    def n_rows_in(thing):
        return (abs(rows[:, None] - stored_vectors(thing, 13)).max(2).min(1) < 1e-6).sum()

    assert n_rows_in(load_file(file)) == len(rows)
    estimator = pickle.loads((SMALL / f"{name}.pickle").read_bytes())
    expected = np.load(SMALL / "expected.npz")["embedding"]
    np.testing.assert_allclose(estimator.predict_proba(X), expected, atol=1e-3)
    update_file(file, None, tmp_path / "new.safetensors", ["0"])
    written = tmp_path / "new.safetensors", sgai.save(estimator, tmp_path)
    assert [*map(n_rows_in, [estimator, sgai.load(file), *map(load_file, written)])] == [0] * 4
    assert pickle.loads(pickle.dumps(estimator)).ranks_[3:].tolist() == [0, 0]


def test_an_old_table_model_is_saved_again_without_its_small_classes_means(tmp_path):
    estimator, X = pickle.loads((SMALL / "auto.pickle").read_bytes()), load_wine().data[:, :4]
    expected = np.load(SMALL / "expected.npz")["auto"]
    np.testing.assert_allclose(estimator.predict_proba(X), expected, atol=1e-5)
    tensors = load_file(sgai.save(estimator, tmp_path))
    means = tensors["extra.detector.scores.means"]
    assert len(means) == 3  # of five classes
    assert means.sum(0).abs().max() < 1e-4  # or it would be the sum of the other two
    np.save(tmp_path / "wine.npy", X[np.r_[1:12, 62:74, 130:142]])
    assert predict_file(tmp_path, tmp_path / "wine.npy", tmp_path / "o.csv", 0.1).n_unknown < 5


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("name", ["slab", "subspace", "auto", "embedding"])
def test_a_pickle_of_plain_state_predicts_as_it_did(name):
    content = (ROWLESS / f"plain/{name}.pickle").read_bytes()
    scores = pickle.loads(content).decision_function(load_wine().data[:, :4])
    np.testing.assert_allclose(scores, np.load(ROWLESS / "plain/expected.npz")[name], atol=1e-3)
    # So no move of another module can break it.
    assert pickle.dumps(pickle.loads(content)).count(b"sgai.") == 1


def test_a_job_of_todays_formats_is_found_finished(tmp_path, caplog):
    shutil.copytree(ROWLESS / "job", tmp_path, dirs_exist_ok=True)
    stored = json.loads((tmp_path / "result.json").read_bytes())
    assert holds_all_of(job(tmp_path, "width=20", "epochs=1"), stored)
    assert "already finished" in caplog.text
    test = read_digits().test
    is_right = sgai.load(tmp_path)(test.features).argmax(1) == test.labels
    assert is_right.double().mean() == pytest.approx(stored["test_accuracy"], abs=0.003)


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_a_stored_network_of_polytopes_predicts_as_it_did(tmp_path, name):
    folder = JOB.parent / "format-4/polytopes"
    expected, rows = np.load(folder / "expected.npz")[name], pd.read_csv(folder / "rows.csv")
    model, interval = pickle.loads((folder / f"{name}.pickle").read_bytes()), None
    if name == "classifier":
        found = model.predict_proba(rows)
    else:
        found, interval = np.c_[model.predict(rows), model.predict_interval(rows)], 0.9
    np.testing.assert_allclose(found, expected, atol=1e-4)
    file, output = folder / f"{name}.safetensors", tmp_path / "out.csv"
    predict_file(file, folder / "rows.csv", output, interval=interval)
    np.testing.assert_allclose(
        pd.read_csv(output).iloc[:, -expected.shape[1] :], expected, atol=1e-4
    )


def test_a_stored_model_of_words_predicts_and_explains_as_it_did():
    folder = JOB.parent / "format-4/words"
    expected, rows = np.load(folder / "expected.npz"), pd.read_csv(folder / "rows.csv")
    rows = rows[["kg", "shop", "note"]][:20]
    pickled = pickle.loads((folder / "table.pickle").read_bytes())
    for model in pickled, sgai.load(folder / "table.safetensors"):
        np.testing.assert_allclose(model.predict_proba(rows), expected["table"], atol=1e-4)
        np.testing.assert_allclose(model.explain(rows)[1], expected["contributions"], atol=1e-3)


def test_a_stored_head_of_few_long_embeddings_predicts_and_takes_a_class():
    folder = JOB.parent / "format-4/words"
    rows = (expected := np.load(folder / "expected.npz"))["embeddings"]
    head = pickle.loads((folder / "head.pickle").read_bytes())
    for model in head, sgai.load(folder / "head.safetensors"):
        np.testing.assert_allclose(model.predict_proba(rows), expected["head"], atol=1e-4)
    np.testing.assert_allclose(head.score_samples(rows), expected["distances"], rtol=1e-4)
    assert head.partial_fit(rows - 3, [2] * 6).predict(rows - 3).tolist() == [2] * 6


def test_a_stored_job_with_no_test_set_is_reported(tmp_path):
    shutil.copytree(JOB.parent / "format-4/words/job", tmp_path / "job")
    assert "held-out folds" in write_report(tmp_path / "job")
    assert "threshold" in (tmp_path / "job/report.html").read_text()


def test_a_stored_regression_job_is_reported(tmp_path):
    shutil.copytree(JOB.parent / "format-4/polytopes/job", tmp_path / "job")
    assert "the training mean" in write_report(tmp_path / "job")
    assert (tmp_path / "job/figures/residuals.png").exists()
