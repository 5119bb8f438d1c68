"""A value keeps its meaning from fit to predict, and no cell of one row is kept."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from helpers import encode_frame
from tables import content, features_in_order, measurements

import sgai
from sgai._utils.errors import InputError
from sgai.data.arrays import read_arrays
from sgai.data.tables.columns import feature_names
from sgai.data.tables.frames import plan_frame
from sgai.data.tables.reading import read_table
from sgai.prediction.run import predict_file
from sgai.storage.onnx_file import write_onnx

RANDOM = np.random.default_rng(0)
FRAME = measurements(RANDOM, 121, gap=1.5)
X, Y = FRAME.drop(columns="grade"), FRAME.grade
IS_HIGH = (Y == "high").to_numpy()


def encoded(train, new):
    return encode_frame(pd.DataFrame({"x": new}), plan_frame(pd.DataFrame({"x": train})))


def read(path, frame, **keys):
    frame.to_csv(path / "t.csv", index=False)
    return read_table(path / "t.csv", **keys)


def test_no_cell_of_one_row_is_in_a_saved_model(tmp_path):
    desks = RANDOM.choice(["desk-a", "desk-b"], 120)
    days = pd.Timestamp("1951-03-07") + pd.to_timedelta(RANDOM.permutation(9000)[:121], "D")
    frame = X.assign(
        contact=["only-once", *desks],
        declared=pd.Categorical(["only-here", *desks], ["only-here", "never-used", *set(desks)]),
        remark=["only-note", *[None] * 120],
        salary=RANDOM.uniform(1e4, 1e5, 121).round(2),
        born=days,
    )
    model = sgai.AutoClassifier().fit(frame, Y)
    loaded = sgai.load(file := sgai.save(model, tmp_path / "m.safetensors"))
    write_onnx(loaded, tmp_path / "m.onnx")
    for saved in (file.read_bytes(), pickle.dumps(model), (tmp_path / "m.onnx").read_bytes()):
        assert b"desk-a" in saved
        assert not [text for text in (b"only-", b"never-") if text in saved]
    columns = {column["name"]: column for column in loaded.preprocessing["columns"]}
    assert columns["salary"]["fill"] not in set(frame.salary)
    assert columns["salary"]["fill"] == pytest.approx(frame.salary.median(), rel=0.05)
    born = columns["born"]
    kept = {born["first_day"], born["first_day"] + born["fills"][0]}
    assert kept.isdisjoint((days - pd.Timestamp("1970-01-01")).days)


@pytest.mark.parametrize(
    ("train", "new"),
    [
        (["dark red", "blue"], ["Dark  Red", "BLUE"]),
        (["straße", "é"], ["STRASSE", "E\u0301"]),
        (["a", "A"], ["a", "A"]),
        ([None, "red"], ["?", "red"]),
        (pd.Categorical(["01", "20"]), [1, 20]),
    ],
)
def test_a_category_in_another_spelling_is_the_same(train, new):
    train = pd.concat([pd.Series(train)] * 5)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*not seen in training")
        found = encoded(train, new)
    np.testing.assert_array_equal(found, encoded(train, train[:2]))
    assert found.sum(0).tolist() == found.sum(1).tolist() == [1, 1]


@pytest.mark.filterwarnings("ignore:.*not seen in training")
@pytest.mark.parametrize(
    ("categories", "is_gap"),
    [(["NA", "red", "blue"], True), (["NA", "EU", "AS"], False), (["-", "+", "."], False)],
)
def test_a_gap_is_only_a_category_that_stands_for_one(categories, is_gap):
    assert encoded(categories * 5, [None]).sum() == is_gap


def test_each_name_is_judged_alone_for_its_spellings(tmp_path):
    labels = np.resize(["K_Scratch", "k_scratch", "A", "a", "Bumps", "bumps", "Bumps"], 121)
    assert read(tmp_path, X.assign(grade=labels)).class_names == ["A", "Bumps", "K_Scratch", "a"]


def test_numbers_that_two_programs_wrote_are_no_codes():
    cells = [form.format(i / 10) for i in range(1, 30) for form in ("{}", "{:.2f}")]
    assert encoded(cells * 5, cells).shape[1] == 1


@pytest.mark.parametrize("placeholder", ["1900-01-01", "9999-12-31"])
def test_a_placeholder_date_does_not_move_the_century(placeholder):
    days = [*pd.date_range("2020", "2023", 30).strftime("%Y-%m-%d"), placeholder]
    np.testing.assert_array_equal(encoded(days, ["05-Mar-22"]), encoded(days, ["2022-03-05"]))


def test_spellings_in_training_are_one_category_or_class_unless_they_are_codes(tmp_path):
    colours, genes = ["red", "red", "Red", "blue", "RED"], ["AaBb", "AABB", "aabb"]
    frame = X.assign(colour=np.resize(colours, 121), genes=np.resize(genes, 121), grade=Y)
    dataset = read(tmp_path, frame.assign(grade=[*Y[:-9], *Y[-9:].str.title()]))
    assert content(dataset) == content(
        read(tmp_path, frame.assign(colour=frame.colour.str.lower()))
    )
    assert sum(name.startswith("genes=") for name in dataset.feature_names) == 3
    assert read(tmp_path, FRAME.replace({"high": "A", "low": "a"})).class_names == ["A", "a"]


def test_python_tells_what_the_command_tells():
    frame = X.assign(colour=np.resize(["red", "blue"], 121), batch=7)
    with pytest.warns(UserWarning, match="'batch' .constant.|'odd' of y has only 1") as caught:
        model = sgai.AutoClassifier().fit(frame, [*Y[:-1], "odd"])
    assert [warning.filename for warning in caught] == [__file__] * 2
    with pytest.warns(UserWarning, match="'colour' holds 'green', a category not seen"):
        model.predict(frame.assign(colour="green"))
    with pytest.warns(UserWarning, match="training median: 121 in 'mass'"):
        model.predict(frame.assign(mass=None))


@pytest.mark.parametrize(
    "codes", [["01", "1", "001"], ["250.1", "250.10", "250.2"], ["1e3", "1000"]]
)
def test_codes_that_spell_one_number_stay_apart(codes):
    assert len(np.unique(encoded(codes * 10, codes), axis=0)) == len(codes)


def test_usual_spellings_of_one_number_stay_one_feature():
    cells = ["3", "3.0", "0.0", "-0.0", "true", "TRUE", "2.5"]
    assert encoded(cells * 10, cells).tolist() == [[3], [3], [0], [0], [1], [1], [2.5]]


def test_an_amount_that_training_never_had_is_still_a_number():
    assert encoded([f"${i}" for i in range(20)] * 10, ["$7.50", "$30"]).tolist() == [[7.5], [30]]


def test_text_with_one_value_like_a_number_is_categories():
    plan = plan_frame(
        pd.DataFrame({"x": ["1,5", "both", "neither"] * 9, "y": ["0.5", "2"] * 13 + ["1"]})
    )
    assert feature_names(plan["columns"]) == ["x=1,5", "x=both", "x=neither", "y"]


@pytest.mark.parametrize("years", [(1940, 1999), (1931, 1965), (1962, 2021), (2015, 2045)])
@pytest.mark.parametrize("training_form", ["%m/%d/%y", "%Y-%m-%d"])
def test_years_of_two_digits_lie_in_their_own_century(years, training_form):
    days = pd.date_range(*map(str, years), periods=200).normalize()
    found = encoded(days.strftime(training_form), days.strftime("%m/%d/%y"))
    np.testing.assert_array_equal(found, encoded(days, days))


def far_from_zero():
    z = np.random.default_rng(0).normal(size=300)
    return pd.DataFrame({"meter": 1.7e9 + 30 * z, "noise": np.resize(X.mass, 300)}), z > 0


@pytest.mark.filterwarnings("ignore:some features lie too far")
@pytest.mark.parametrize("kind", [sgai.AutoClassifier, sgai.SlabClassifier])
@pytest.mark.parametrize("is_frame", [True, False])
def test_a_column_far_from_zero_keeps_its_signal(tmp_path, kind, is_frame):
    frame, y = far_from_zero()
    rows = frame if is_frame else frame.to_numpy()
    model = kind().fit(rows[:200], y[:200])
    assert model.score(rows[200:], y[200:]) > 0.95
    frame.to_csv(tmp_path / "new.csv", index=False)
    np.save(tmp_path / "new.npy", model.encode(rows) if is_frame else rows)
    for name in ("new.csv", "new.npy"):
        predict_file(sgai.save(model, tmp_path), tmp_path / name, tmp_path / "p.csv")
        found = pd.read_csv(tmp_path / "p.csv").iloc[:, 1:]
        np.testing.assert_allclose(found, model.predict_proba(rows), atol=1e-3)


def test_files_far_from_zero_keep_their_signal(tmp_path):
    frame, y = far_from_zero()
    amounts = frame.meter.map("${:,.4f}".format)
    table = features_in_order(read(tmp_path, frame.assign(cost=amounts, label=y)))
    for name in ("meter-1700000000", "cost-1700000000"):
        np.testing.assert_allclose(table[name], frame.meter - 1.7e9, atol=1e-3)
    np.savez(tmp_path / "a.npz", X=frame, y=y)
    np.save(tmp_path / "X.npy", frame)
    np.save(tmp_path / "y.npy", y)
    for name in ("a.npz", "X.npy"):
        found = features_in_order(read_arrays(tmp_path / name))[0]
        np.testing.assert_allclose(found, frame.meter - 1.7e9, atol=1e-3)


@pytest.mark.filterwarnings("ignore:missing numbers")
@pytest.mark.parametrize("is_frame", [True, False])
def test_rows_of_weight_zero_have_no_effect(is_frame):
    junk = pd.DataFrame(9e9, range(200), X.columns).assign(mass="oops" if is_frame else np.nan)
    padded = pd.concat([junk, X])
    rows, plain = (padded, X) if is_frame else (padded.to_numpy(), X.to_numpy())
    model = sgai.AutoClassifier().fit(rows, ["low"] * 200 + [*Y], [0] * 200 + [1] * 121)
    clean, gaps = sgai.AutoClassifier().fit(plain, Y), plain * np.nan
    for new in (plain, gaps):
        np.testing.assert_array_equal(model.predict_proba(new), clean.predict_proba(new))


RENAMED = {
    "words": np.where(IS_HIGH, "good", "bad"),
    "numbers": IS_HIGH * 7,
    "capitals": np.where(IS_HIGH, np.resize(["good", "Good"], 121), "bad"),
    "a mark": np.where(IS_HIGH, 1, np.nan),
    "with gaps": pd.Series(np.where(IS_HIGH, "good", "bad")).mask(np.arange(121) % 9 == 0),
}


@pytest.mark.parametrize("kind", RENAMED)
def test_a_column_that_renames_the_label_is_left_out(tmp_path, caplog, kind):
    frame = X.assign(verdict=RENAMED[kind], grade=Y)
    assert content(read(tmp_path, frame)) == content(read(tmp_path, FRAME))
    assert "'verdict' (the label under another name)" in caplog.text
    assert len(read(tmp_path, frame, include=["verdict"]).feature_names) > 4


def test_a_column_that_only_predicts_the_label_stays(tmp_path):
    nearly = np.r_[~IS_HIGH[:5], IS_HIGH[5:]]
    frame = X.assign(nearly=nearly, finer=IS_HIGH * 2 + np.arange(121) % 2, grade=Y)
    assert read(tmp_path, frame).feature_names[4:] == ["nearly", "finer"]


def test_the_estimator_leaves_out_a_copy_of_the_label_and_tells_of_a_possible_one():
    frame = X.assign(copy=Y, grade_id=IS_HIGH, label_text=RENAMED["words"], hue=RENAMED["words"])
    with pytest.warns(UserWarning, match="'hue' has one value for each class|are left out"):
        model = sgai.AutoClassifier().fit(frame, Y)
    assert list(model._plan["left_out"]) == ["copy", "grade_id", "label_text"]


def test_a_target_that_is_a_number_or_has_too_many_classes_is_refused(tmp_path):
    counts = np.random.default_rng(0).geometric(0.01, 121)
    with pytest.raises(InputError, match="the target is a number"):
        sgai.AutoClassifier().fit(X, counts)
    with pytest.raises(InputError, match="the target is a number"):
        read(tmp_path, FRAME.assign(grade=counts))
    for labels in (np.arange(10_002) // 2, (np.arange(10_002) // 2).astype(str)):
        with pytest.raises(InputError, match="5,001 classes, and sgai takes at most 5,000"):
            sgai.AutoClassifier().fit(np.zeros((10_002, 1)), labels)


@pytest.mark.parametrize(
    "kind",
    [sgai.AutoClassifier, lambda: sgai.SlabClassifier(components=2), sgai.EmbeddingClassifier],
)
def test_global_settings_change_nothing_and_stay_as_they_were(tmp_path, kind):
    expected = kind().fit(X, Y).predict_proba(X)
    torch.set_default_dtype(torch.float64)
    try:
        with sklearn.config_context(transform_output="pandas"), torch.inference_mode():
            found = (model := kind().fit(X, Y)).predict_proba(X)
            sgai.save(model, tmp_path)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(found, expected)
    assert next(iter(sgai.load(tmp_path).state_dict().values())).dtype == torch.float32
