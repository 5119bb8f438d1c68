"""The estimator, the loaded file, the command and ONNX from columns give the same for raw rows."""

import pickle
import subprocess
import sys
from datetime import datetime

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from backbones import TOPICS, save_image_backbone, save_text_backbone, sentences
from helpers import encode_frame, image_tree, job
from onnx import TensorProto, helper

import sgai
from sgai._utils.errors import InputError
from sgai.data.tables.frames import Choices, plan_frame
from sgai.prediction.run import predict_file
from sgai.storage.onnx_columns import encoding_graph
from sgai.storage.onnx_file import write_onnx

pytestmark = pytest.mark.filterwarnings("ignore:.*(filled with|not seen in training|left out)")

# It runs where nothing can import torch or sgai.
WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, sgai=None)
import pickle, numpy, onnxruntime
session = onnxruntime.InferenceSession("model.onnx")
numpy.save("onnx.npy", session.run(None, pickle.load(open("feeds.pickle", "rb")))[-1])
"""


def orders(n, seed):
    """Categories, dates, words and gaps, which all bear on the score."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "id": np.arange(n),
            "amount": random.lognormal(size=n),
            "shop": random.choice(["north", "south", "Süd", None], n),
            "placed": pd.Timestamp("2021") + pd.to_timedelta(random.integers(0, 2**26, n), "s"),
            "note": [
                " ".join(random.choice(["late", "Fine,", "torn", "neat!", "ok", "in"], 4))
                for _ in range(n)
            ],
        }
    )
    score = (
        np.log(X.amount)
        + (X.shop == "north")
        + (X.placed.dt.weekday > 4)
        + X.note.str.count("torn")
    )
    for name in ("amount", "placed"):
        X.loc[random.random(n) < 0.1, name] = None
    return X, score


def feeds(inputs, X):
    """Doubles, strings that are empty for a gap, and seconds."""
    found = {}
    for own in inputs:
        cells, kind = X[own.name], own.type.tensor_type.elem_type
        if kind == TensorProto.INT64:
            found[own.name] = cells.to_numpy("M8[s]").astype(np.int64)
        elif kind == TensorProto.STRING:
            found[own.name] = cells.fillna("").to_numpy(object)
        else:
            found[own.name] = np.array(cells.tolist(), float)
    return found


@pytest.fixture(scope="module", params=["classes", "quantity"])
def shipped(request, tmp_path_factory):
    (X, score), folder = orders(1500, 0), tmp_path_factory.mktemp("shipped")
    if request.param == "classes":
        model = sgai.AutoClassifier().fit(X, (score < 2.4).astype(int))
    else:
        model = sgai.AutoRegressor().fit(X, score)
    new = orders(60, 1)[0].iloc[:, ::-1].copy()
    new.loc[0, ["shop", "note"]], new.loc[1, ["shop", "note"]] = ["east", "TORN"], ["NORTH", ""]
    new.to_csv(folder / "new.csv", index=False)
    return model, sgai.load(sgai.save(model, folder)), new, folder


def test_all_four_ways_agree(shipped):
    model, loaded, new, folder = shipped
    method = "predict_proba" if loaded.class_names else "predict"
    expected = getattr(model, method)(new).reshape(60, -1)
    for rows in new, new.to_dict("records"), new.iloc[:, ::-1].to_numpy():
        np.testing.assert_allclose(
            getattr(loaded, method)(rows).reshape(60, -1), expected, atol=1e-9
        )
    np.testing.assert_array_equal(loaded.predict(new), model.predict(new))
    predict_file(folder, folder / "new.csv", folder / "out.csv")
    written = pd.read_csv(folder / "out.csv").iloc[:, -expected.shape[1] :]
    np.testing.assert_allclose(written, expected, atol=1e-6)

    write_onnx(loaded, folder / "model.onnx", "columns")
    onnx.checker.check_model(graph := onnx.load(folder / "model.onnx"))
    assert [own.name for own in graph.graph.input] == ["amount", "shop", "placed", "note"]
    (folder / "feeds.pickle").write_bytes(pickle.dumps(feeds(graph.graph.input, new)))
    subprocess.run([sys.executable, "-E", "-c", WITHOUT_TORCH], cwd=folder, check=True)
    np.testing.assert_allclose(np.load(folder / "onnx.npy"), expected, atol=1e-4)


def test_one_dictionary_is_a_row_and_a_missing_column_is_named(shipped):
    model, loaded, new, _ = shipped
    row = {"amount": 2, "shop": None, "placed": "2021-05-01 10:00", "note": "torn"}
    same = pd.DataFrame([row | {"placed": datetime(2021, 5, 1, 10)}])
    assert (
        loaded.predict(row)
        == model.predict(same)
        == pickle.loads(pickle.dumps(loaded)).predict([row])
    )
    with pytest.raises(InputError, match="lacks the column 'amount'"):
        loaded.predict([{"shop": "north"}])
    with pytest.raises(InputError, match="row 0: column 'amount' holds 'much'"):
        loaded.predict(row | {"amount": "much"})
    with pytest.raises(InputError, match="this model predicts"):
        (loaded.predict_interval if loaded.class_names else loaded.predict_proba)(new)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"note": ...}, "lacks the column 'note'"), ({"placed": "03/01/2021"}, "may come first")],
)
def test_a_dictionary_that_is_refused_alone_is_refused_beside_others(shipped, change, cause):
    row = {"amount": 2, "shop": None, "placed": "13/01/2021", "note": "torn"}
    faulty = {key: value for key, value in (row | change).items() if value is not ...}
    assert len(shipped[1].predict([row, row | {"other": 1}])) == 2
    for rows in [faulty], [row, faulty]:
        with pytest.raises(InputError, match=cause):
            shipped[1].predict(rows)


def test_contributions_add_up_in_the_callers_columns_and_reach_the_command(shipped):
    model, loaded, new, folder = shipped
    base, contributions = model.explain(new)
    total = model.decision_function(new) if loaded.class_names else model.predict(new)
    np.testing.assert_allclose(base + contributions.sum(1), total, atol=1e-9)
    assert not contributions[:, list(new).index("id")].any()
    np.testing.assert_allclose(loaded.explain(new[7:8])[1], contributions[7:8], atol=1e-4)
    importances = pickle.loads(pickle.dumps(model)).feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert importances[0] == 0 < 0.05 < importances[1:].min()

    predict_file(folder, folder / "new.csv", folder / "why.csv", explain=2)
    why, first = pd.read_csv(folder / "why.csv"), abs(contributions).argmax(1)
    assert why.reason_1.tolist() == new.columns[first].tolist()
    np.testing.assert_allclose(why.contribution_1, contributions[range(60), first], atol=1e-4)


def test_a_threshold_decides_on_the_rare_class(shipped):
    _, loaded, _, folder = shipped
    if not loaded.class_names:
        with pytest.raises(InputError, match="threshold needs a model of two classes"):
            predict_file(folder, folder / "new.csv", folder / "out.csv", threshold=0.1)
        return
    predict_file(folder, folder / "new.csv", folder / "out.csv", threshold=0.1)
    found = pd.read_csv(folder / "out.csv")
    assert loaded.positive_class == 0
    assert found.p_0.between(0.1, 0.5).any()
    assert (found.prediction == 0).tolist() == (found.p_0 >= 0.1).tolist()


def test_explain_recovers_additive_terms_and_gives_an_idle_column_almost_nothing():
    X = np.random.default_rng(0).uniform(-2, 2, (2000, 4))
    terms = np.c_[2 * X[:, 0], np.sin(2 * X[:, 1]), X[:, 2] > 0, 0 * X[:, 3]]
    model = sgai.AutoRegressor().fit(
        X, terms.sum(1) + np.random.default_rng(1).normal(0, 0.1, 2000)
    )
    errors = model.explain(X[:100])[1] - (terms - terms.mean(0))[:100]
    assert (abs(errors).mean(0) < [0.04, 0.04, 0.04, 0.02]).all()
    shares = abs(terms - terms.mean(0)).mean(0)
    np.testing.assert_allclose(model.feature_importances_, shares / shares.sum(), atol=0.03)


def awkward_columns(n, seed):
    random = np.random.default_rng(seed)
    instants = pd.to_datetime(random.integers(-(2**31), 2**32, n), unit="s")
    words = [
        "Straße",
        "ÉTÉ",
        "été",
        "退款",
        "😡",
        "a",
        "x2",
        "İs",
        "Привет",
        "हिन्दी",
        "under_score",
        "#1",
        "l" * 70,
    ]
    X = pd.DataFrame(
        {
            "features": 1.7e9 + random.normal(size=n),
            "born": instants,
            "local": (instants[0] + pd.to_timedelta(random.integers(0, 2**27, n), "s"))
            .map(lambda t: t.replace(year=2020 + t.year % 4 * 4))
            .tz_localize("UTC")
            .tz_convert("Europe/Berlin"),
            "zip": random.choice([10115, 20095, 2**40 + 1, 2**40 + 2], n),
            "grade": random.choice([1.1, 2.5, 3], n),
            "paid": random.random(n) < 0.5,
            "flag": np.where(random.random(n) < 0.5, 1, np.nan),
            "place": [f"P{i}" for i in random.integers(0, 130, n)],
            "text": [
                "".join(
                    w + random.choice([" ", ", ", "", "\n"])
                    for w in random.choice(words, random.integers(0, 9 + 30 * seed))
                )
                for _ in range(n)
            ],
            "vector": random.normal(size=(n, 2)).tolist(),
        }
    )
    for name in ("features", "born", "local", "grade", "place"):
        X.loc[random.random(n) < 0.1, name] = None
    return X


@pytest.mark.parametrize("rows", [slice(None), slice(1)])
def test_onnx_encodes_every_kind_of_column_as_python_does(rows):
    plan = plan_frame(awkward_columns(600, 0), choices=Choices(categorical=["zip", "grade"]))
    graph, inputs = encoding_graph(plan, range(10**4), "encoded")
    output = helper.make_tensor_value_info("encoded", TensorProto.FLOAT, None)
    body = helper.make_graph(graph.nodes, "encoding", inputs, [output], graph.constants)
    model = helper.make_model(body, ir_version=7, opset_imports=graph.opsets())
    new = awkward_columns(200, 1)
    new.loc[0, ["text", "zip", "grade"]] = "", 7, 2.4
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (found,) = session.run(None, feeds(inputs, new[rows]))
    np.testing.assert_allclose(found, encode_frame(new[rows], plan), rtol=1e-6, atol=1e-6)


def test_any_network_on_a_table_takes_columns_and_what_cannot_is_named(tmp_path):
    X, score = orders(200, 0)
    X["code"] = np.random.default_rng(0).choice(["01", "1", "2"], 200)
    X.assign(label=score > 1).to_csv(tmp_path / "t.csv", index=False)
    keys = "data=table", f"data.path={tmp_path / 't.csv'}", "protocol=zero_epoch"
    job(tmp_path / "codes", *keys)
    with pytest.raises(InputError, match=r"cannot encode .* 01 beside 1, counts in 'code'"):
        write_onnx(sgai.load(tmp_path / "codes"), tmp_path / "m.onnx", "columns")
    job(tmp_path / "mlp", *keys, "model=mlp", "data.categorical=code")
    write_onnx(model := sgai.load(tmp_path / "mlp"), tmp_path / "m.onnx", "columns")
    inputs = feeds(onnx.load(tmp_path / "m.onnx").graph.input, X)
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["probabilities"], inputs)[0]
    np.testing.assert_allclose(found, model.predict_proba(X), atol=1e-4)
    assert model.predict(X).dtype == bool


def test_an_arrays_gaps_and_text_labels_survive_the_file(tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 2)) + np.array([0, 5e9])
    model = sgai.SlabClassifier().fit(X, np.where(X[:, 0] > 0, "1", "2"))
    assert sgai.load(sgai.save(model, tmp_path)).predict(X).tolist() == model.predict(X).tolist()
    X[::5, 1] = np.nan
    model = sgai.AutoRegressor().fit(X, X[:, 0])
    np.testing.assert_allclose(sgai.load(sgai.save(model, tmp_path)).predict(X), model.predict(X))


def test_the_head_takes_texts_and_later_more(tmp_path):
    (old, new), backbone = (
        (np.array(sentences(part, 15)).T for part in (list(TOPICS)[1:], list(TOPICS)[:1])),
        save_text_backbone(tmp_path / "b"),
    )
    model = sgai.EmbeddingClassifier(backbone=backbone).fit(list(old[0]), old[1])
    model = pickle.loads(pickle.dumps(model)).partial_fit(pd.Series(new[0]), new[1])
    texts, labels = np.array(sentences(TOPICS, 5, seed=1)).T
    assert model.score(texts, labels) > 0.9
    loaded = sgai.load(sgai.save(model, tmp_path / "model"))
    np.testing.assert_allclose(
        loaded.predict_proba(list(texts)), model.predict_proba(texts), atol=1e-6
    )
    (tmp_path / "new.txt").write_text("\n".join(texts))
    predict_file(tmp_path / "model", tmp_path / "new.txt", tmp_path / "out.csv")
    assert (
        pd.read_csv(tmp_path / "out.csv").prediction[0]
        == loaded.predict(str(texts[0]))[0]
        == labels[0]
    )
    with pytest.raises(InputError, match="must hold texts or the paths"):
        sgai.EmbeddingClassifier(backbone=backbone).fit(np.arange(4.0), [0, 1, 0, 1])


def test_the_head_and_a_jobs_network_take_the_paths_of_images(tmp_path):
    files = sorted(image_tree(tmp_path / "pets"))
    labels, backbone = [file.parent.name for file in files], save_image_backbone(tmp_path / "b")
    model = sgai.EmbeddingClassifier(backbone=backbone).fit(files, labels)
    loaded = sgai.load(sgai.save(model, tmp_path / "head"))
    np.testing.assert_allclose(
        loaded.predict_proba([*map(str, files)]), model.predict_proba(files), atol=1e-6
    )
    job(tmp_path / "pixels", "data=folder", f"data.path={tmp_path / 'pets'}", "protocol=zero_epoch")
    predict_file(tmp_path / "pixels", tmp_path / "pets", tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    found = sgai.load(tmp_path / "pixels").predict_proba(
        [tmp_path / "pets" / f for f in written.file]
    )
    np.testing.assert_allclose(found, written[["p_cat", "p_dog"]], atol=1e-6)
    with pytest.raises(InputError, match=r"gone\.png is not a file"):
        loaded.predict(["gone.png"])
