"""Columns that decide the label: words, many-valued categories, keys, amounts and months."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from backbones import TOPICS, save_text_backbone, sentences
from helpers import encode_frame
from sklearn.feature_extraction.text import TfidfVectorizer

import sgai
from sgai._utils.devices import CPU
from sgai._utils.errors import InputError
from sgai.core.source import RowSource
from sgai.core.splitter import Grouping
from sgai.core.target import Target
from sgai.data.tables.columns import bags_of
from sgai.data.tables.frames import Choices, plan_frame
from sgai.data.tables.words import terms_of, words_in
from sgai.methods.tabular.basis import draw_folds
from sgai.methods.tabular.gates import Gates
from sgai.methods.tabular.keys import likely_keys
from sgai.methods.tabular.linear_model import Block, LinearModel, Tuned
from sgai.methods.tabular.stack import Bag
from sgai.methods.tabular.stacking import cross_fitted
from sgai.prediction.run import predict_file
from sgai.storage.onnx_file import write_onnx

pytestmark = pytest.mark.filterwarnings("ignore:.*(left out|not seen in training)")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fitted(rng, columns, labels, convert=lambda rows: rows, **options):
    """The model, and its accuracy on the last quarter of the rows."""
    rows = convert(pd.DataFrame(columns | {"noise": rng.normal(size=len(labels))}))
    cut = len(labels) * 3 // 4
    model = sgai.AutoClassifier(**options).fit(rows[:cut], labels[:cut])
    return model, model.score(rows[cut:], labels[cut:])


def remarks(rng, labels):
    words = np.array([["torn", "late", "cracked"], ["neat", "early", "intact"]])
    return [f"parcel {i} came {rng.choice(words[k])}" for i, k in enumerate(labels)]


def auto_plan(columns, labels=(), **choices):
    return plan_frame(pd.DataFrame(columns), labels, "label", None, Choices(**choices))


def test_all_of_2000_postcodes_count(rng):
    place = rng.integers(0, 2000, 24_000)
    labels = rng.integers(0, 2, 2000)[place]
    assert fitted(rng, {"postcode": [f"P{i}" for i in place]}, labels)[1] > 0.98


def test_postcodes_that_say_nothing_cost_nothing(rng):
    signal = rng.normal(size=4000)
    columns = {"signal": signal, "postcode": [f"P{i}" for i in rng.integers(0, 1500, 4000)]}
    model, score = fitted(rng, columns, signal + rng.normal(size=4000) > 0)
    assert score > 0.72
    assert model.columns_["postcode"].endswith("did not help on held-out rows")


@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray])
def test_a_key_that_recurs_is_a_category_too(rng, convert):
    store = rng.integers(0, 150, 3000)
    model, score = fitted(rng, {"store_id": 1000 + store}, rng.integers(0, 2, 150)[store], convert)
    assert score > 0.97
    assert list(model.columns_.values()) == ["numbers and as categories", "numbers"]


def test_a_measurement_named_like_an_id_is_a_quantity(rng):
    diameter = rng.integers(100, 400, 1200)
    model, score = fitted(rng, {"ID_mm": diameter}, diameter > 250)
    assert score > 0.97
    assert model.columns_["ID_mm"] == "numbers"


def test_only_whole_numbers_with_unrelated_neighbours_may_be_keys(rng):
    X = rng.integers(0, 80, (3000, 4))
    scores = rng.normal(size=80)[X[:, 0]] + np.sin(X[:, 1] / 9) + (X[:, 2] > 30)
    target = Target.of(scores + rng.logistic(size=3000) > 0, 3000)
    X = torch.tensor(X).float()
    X[:300, 0] = 39.5  # gaps that were filled
    assert likely_keys(RowSource(X, CPU), target) == [0]


def test_free_text_is_read_as_words(rng):
    labels = rng.integers(0, 2, 1200)
    assert fitted(rng, {"remark": remarks(rng, labels)}, labels)[1] > 0.97


def test_amounts_in_thousands_and_millions(rng):
    amount = 10 ** rng.uniform(4, 8.5, 800)
    takings = [f"${a / 1e6:.3g}M" if a >= 1e6 else f"${a / 1e3:.3g}K" for a in amount]
    assert fitted(rng, {"takings": takings}, amount > 2e6)[1] > 0.95


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$56.7M", "$456K", "$1e+03K", "-$2.5 bn", "$950"], [56.7e6, 456e3, 1e6, -2.5e9, 950]),
        (["£3m", "£1.5 million"], [3e6, 1.5e6]),
        (["1.2K", "3M", "450"], [1200, 3e6, 450]),
        (["273K", "300K"], [273, 300]),
        (["12 m", "7 m"], [12, 7]),
    ],
)
def test_a_letter_is_a_multiple_beside_a_currency_or_another_multiple(cells, values):
    column = {
        "x": [
            *cells,
            *(cells[0].replace(cells[0].lstrip("$£")[0], str(i), 1) for i in range(10, 22)),
        ]
    }
    found = encode_frame(pd.DataFrame(column), auto_plan(column))[: len(cells), 0]
    np.testing.assert_allclose(found, values, rtol=1e-6)


def test_months_as_a_spreadsheet_writes_them(rng):
    """The last rows are later than any in training."""
    months = pd.Series(np.sort(rng.choice(pd.date_range("2010-01", periods=108, freq="MS"), 2000)))
    labels = months.dt.month.between(4, 9).to_numpy()
    assert fitted(rng, {"issued": months.dt.strftime("%b-%y")}, labels)[1] > 0.97


def test_an_array_of_objects(rng):
    kind = rng.choice(["u", "v", "w"], 600)
    model, score = fitted(rng, {"kind": kind}, kind == "u", pd.DataFrame.to_numpy)
    assert score == 1
    assert model.columns_ == {0: "3 categories", 1: "numbers"}
    assert model.predict([["u", 0.5], ["w", None]]).tolist() == [True, False]


def test_distances_and_trees_leave_out_the_scores_of_many_classes(rng):
    X = rng.normal(size=(200, 5)).astype(np.float32)
    target = Target.of(X[:, 2:].argmax(1), 200)
    fold = draw_folds(target, torch.ones(200), torch.Generator().manual_seed(0))[0]
    for n_plain, columns in (2, [0, 1]), (0, [0, 1, 2, 3, 4]):
        gates = Gates(fold, X, torch.arange(5), 500, n_plain)
        assert gates.tree_faces.columns.unique().tolist() == columns
        assert gates.is_plain.nonzero()[:, 0].tolist() == columns


def test_a_bag_is_scikit_learns_tf_idf():
    texts = [text for text, _ in sentences(TOPICS, 60)]
    plan = auto_plan({"t": texts})
    features = torch.from_numpy(encode_frame(pd.DataFrame({"t": texts}), plan))
    source = RowSource(features, CPU)
    ours = Bag.of(bags_of(plan)[-1], source, 2, padding=0).inputs(source)
    peer = TfidfVectorizer(
        analyzer=lambda text: terms_of(words_in([text])[0], with_letters=True),
        vocabulary=plan["columns"][0]["terms"],
        binary=True,
    )
    np.testing.assert_allclose(ours.toarray(), peer.fit_transform(texts).toarray(), atol=1e-6)


def test_no_score_depends_on_its_own_rows_label_or_on_a_held_out_one(rng):
    """Without groups or times, the folds would follow the labels."""
    codes, fitted = rng.integers(0, 100, 1000), torch.arange(800)
    blocks = [
        Block(np.ones((1000, 1), np.float32), 1),
        Block(np.eye(100, dtype=np.float32)[codes], 1),
    ]

    def scores(flipped):
        labels = torch.tensor(codes % 2)
        labels[flipped] = 1 - labels[flipped]
        target = Target(labels, [0, 1], grouping=Grouping(times=torch.arange(1000)))
        model, penalty = LinearModel(blocks, target, torch.ones(1000)), torch.ones(1)
        linear = Tuned(model, penalty, model.fit(fitted, penalty), torch.ones(2), None)
        return cross_fitted(linear, fitted, linear.fits[0], torch.Generator(), lambda: None)

    before = scores([])
    assert (before.argmax(1).numpy() == codes % 2).mean() > 0.98
    assert scores(slice(800, None)).equal(before)
    after = scores([5])
    assert after[5].equal(before[5])
    assert not after.equal(before)


def test_ids_and_file_names_that_would_leak_the_label_stay_out():
    labels = ["cat"] * 150 + ["dog"] * 150
    columns = {
        "invoice": [f"INV-{i:05}" for i in range(300)],
        "label_file": [f"{name}{i}.jpg" for i, name in enumerate(labels)],
        "path": [f"train/{name}/{i * 7919:x}.png" for i, name in enumerate(labels)],
        "order_id": np.arange(300) // 2,  # each row is there twice
        "size": np.arange(300) // 2 % 7,
    }
    assert list(auto_plan(columns, labels)["left_out"]) == ["invoice", "label_file", "path"]
    copies = {name: columns[name] for name in ("order_id", "size")}
    assert auto_plan(copies, labels)["left_out"] == {"order_id": "an id"}
    note = [
        f"x.org/{10000 + i}/{'late' if i % 3 else 'early'}{chr(97 + i % 26)}" for i in range(300)
    ]
    (plan,) = auto_plan({"note": note})["columns"]
    assert "#lat" in plan["terms"]
    assert not any(map(str.isdigit, "".join(plan["terms"])))


def test_signs_without_spaces_and_emoji_are_words():
    (plan,) = auto_plan({"t": ["我要退款了😡", "退款请😡", "很好"]}, text="t")["columns"]
    assert set(plan["terms"]) == {"退", "款", "退 款", "😡"}


def test_keys_that_float32_would_merge_stay_apart():
    X = pd.DataFrame({"n": np.tile(np.r_[10**9 + np.arange(50), 2 * 10**9 + np.arange(50)], 3)})
    assert len(np.unique(encode_frame(X, auto_plan(X)), axis=0)) == 100


def test_the_estimators_take_the_commands_choices():
    columns = {
        "zip": [1, 2, 3] * 10,
        "id": range(30),
        "x": np.arange(30) % 4,
        "tag": ["a b", "b c"] * 15,
    }
    plan = auto_plan(columns, categorical="zip", include=["ID"], ignore=2, text="tag")
    assert [next(iter(c.keys() & {"categories", "fill", "terms"})) for c in plan["columns"]] == [
        "categories",
        "fill",
        "terms",
    ]
    for choices, message in [
        ({"ignore": "nope"}, "ignore: .* no column 'nope'"),
        ({"backbone": "a/b"}, "text must name one column"),
        ({"ignore": "x", "include": "x"}, "both in ignore"),
    ]:
        with pytest.raises(InputError, match=message):
            auto_plan(columns, **choices)


def assert_all_ways_agree(model, X, folder):
    expected = model.predict_proba(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), expected)
    X.to_csv(folder / "new.csv", index=False)
    predict_file(file := sgai.save(model, folder), folder / "new.csv", folder / "out.csv", 0.05)
    np.testing.assert_allclose(pd.read_csv(folder / "out.csv").iloc[:, 2:], expected, atol=1e-4)
    write_onnx(sgai.load(file), folder / "m.onnx")
    session = onnxruntime.InferenceSession(folder / "m.onnx")
    found = session.run(["probabilities"], {"features": model.encode(X)})[0]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    return file


def test_words_and_keys_are_saved_and_exported_without_a_cell_that_one_row_has(rng, tmp_path):
    first, store = rng.integers(0, 2, 1600), rng.integers(0, 40, 1600)
    X = pd.DataFrame({"remark": remarks(rng, first), "store": store, "x": rng.normal(size=1600)})
    X.loc[7, "remark"] = "Quetzalcoatl came late"
    model = sgai.AutoClassifier().fit(X, first + rng.integers(0, 2, 40)[store])
    assert model.columns_["store"] == "numbers and as categories"
    new = pd.concat([X[:40], pd.DataFrame({"remark": ["", "NEAT!"], "store": [77, None], "x": 0})])
    with pytest.warns(UserWarning, match="missing numbers"):
        file = assert_all_ways_agree(model, new, tmp_path)
    assert b"uetz" not in file.read_bytes()


def test_a_backbones_head_is_one_more_candidate(rng, tmp_path):
    X = pd.DataFrame(sentences(list(TOPICS)[:3], 60), columns=["query", "topic"])
    y, X["x"] = X.pop("topic"), rng.normal(size=len(X))
    backbone = save_text_backbone(tmp_path / "backbone")
    model = sgai.AutoClassifier(text="query", backbone=backbone).fit(X, y)
    assert model.network_.stack.head is not None
    assert model.columns_["query"].startswith("an embedding and as")
    assert model.score(X, y) > 0.95
    assert_all_ways_agree(model, X[:30], tmp_path)
