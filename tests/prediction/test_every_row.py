"""Each input row gets one output row, the estimator's, and no data is overwritten."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import measurements, save_xlsx

import sgai
from sgai._utils.errors import InputError
from sgai.prediction.run import predict_file

pytestmark = pytest.mark.filterwarnings("ignore:.*(are filled|a category not seen|are left out)")

RANDOM = np.random.default_rng(0)
FRAME = measurements(RANDOM, 150, gap=1.0)
COLOURS = ["red", "deep, blue", 'say "hi"', "l'été", "two\nlines", "50%", "a\\b"]
X = FRAME[["length"]].assign(
    count=(FRAME.width * 3).round().astype("Int64"),
    meter=1.7e9 + FRAME.depth,
    colour=RANDOM.choice(COLOURS, 150),
    seen=pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(10**7, size=150), "s"),
    is_new=pd.array(FRAME.mass > 5.5, "boolean"),
)


def saved(folder, model, columns):
    return model.fit(X[columns], FRAME.grade), sgai.save(model, folder)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """By their columns. A file of one column has no separator to show an empty row."""
    choices = tuple(X), ("length",), ("colour",)
    return {c: saved(tmp_path_factory.mktemp("m"), sgai.AutoClassifier(), [*c]) for c in choices}


def write_arff(frame, path):
    def cell(value):
        if pd.isna(value):
            return "?"
        text = str(value).replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n")
        return (
            "'" + text.replace("\t", "\\t") + "'" if isinstance(value, str | pd.Timestamp) else text
        )

    kinds = {"M": 'date "yyyy-MM-dd HH:mm:ss"', "b": "{True,False}", "O": "string"}
    lines = [f"@attribute {name} {kinds.get(frame[name].dtype.kind, 'real')}" for name in frame]
    rows = [",".join(map(cell, row)) for row in frame.astype(object).to_numpy()]
    path.write_text("\n".join(["@relation r", *lines, "@data", *rows]), encoding="utf-8")


WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "polars.csv": lambda frame, path: pl.from_pandas(frame).write_csv(path),
    "t.tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "t.arff": write_arff,
    "t.parquet": lambda frame, path: frame.to_parquet(path),
}
TEXTS = st.text(st.sampled_from("ab1 ,;\"'\n\t%\\{}é猫-."), max_size=8)
CELLS = {
    "length": (st.floats(-1e6, 1e6), "float64"),
    "count": (st.integers(-(10**6), 10**6), "Int64"),
    "meter": (st.floats(1.7e9 - 100, 1.7e9 + 100), "float64"),
    "colour": (st.sampled_from([*COLOURS, "RED", "NA"]) | TEXTS, "string"),
    "seen": (st.integers(0, 4 * 10**9).map(lambda s: pd.Timestamp(s, unit="s")), "datetime64[s]"),
    "is_new": (st.booleans(), "boolean"),
    "remark": (TEXTS, "string"),
}


@st.composite
def frames(draw, columns):
    names = draw(st.permutations([*columns, *["remark"] * draw(st.integers(0, 1))]))
    row = st.tuples(*(st.none() | CELLS[name][0] for name in names))
    rows = draw(st.lists(row | st.just((None,) * len(names)), min_size=1, max_size=8))
    cells = zip(names, zip(*rows, strict=True), strict=True)
    return pd.DataFrame({name: pd.Series(values, dtype=CELLS[name][1]) for name, values in cells})


@pytest.mark.parametrize("name", WRITERS)
@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(data=st.data())
def test_any_frame_in_any_format_gives_the_estimators_predictions(models, name, data):
    columns = data.draw(st.sampled_from(list(models)))
    frame, (model, file) = data.draw(frames(columns)), models[columns]
    WRITERS[name](frame, path := file.with_name(name))
    predict_file(file, path, output := file.with_name("p.csv"))
    found = pd.read_csv(output).iloc[:, 1:]
    np.testing.assert_allclose(found, model.predict_proba(frame), atol=2e-3)


def predicted(file, frame, folder, **keys):
    frame.to_csv(folder / "new.csv", index=False)
    predict_file(file, folder / "new.csv", folder / "p.csv", **keys)
    return pd.read_csv(folder / "p.csv")


def test_a_model_that_cannot_fill_gaps_leaves_an_empty_row_empty(tmp_path):
    model, file = saved(tmp_path, sgai.SlabClassifier(), ["length", "count"])
    rows = X[["length", "count"]][:5].copy()
    expected = pd.Series(model.predict(rows)).mask([False, True, False, False, True])
    rows.iloc[[1, 4]] = np.nan
    assert predicted(file, rows, tmp_path).prediction.fillna("").equals(expected.fillna(""))


def test_reject_flags_new_categories_and_rows_of_gaps(models, tmp_path):
    rows = pd.concat([X[:20], X[:20].assign(colour="green")])
    flags = predicted(models[tuple(X)][1], rows, tmp_path, reject=0.05).unknown
    assert (flags[:20].sum() < 4, flags[20:].all()) == (True, True)
    gap = pd.DataFrame({"length": [X.length.median(), None]})
    flags = predicted(models["length",][1], gap, tmp_path, reject=0.05).unknown
    assert flags.tolist() == [False, True]


def test_hidden_labels_are_not_scored(models, tmp_path):
    X.assign(grade=[*FRAME.grade[:50], *[-1, "?"] * 50]).to_csv(tmp_path / "new.csv", index=False)
    tally = predict_file(models[tuple(X)][1], tmp_path / "new.csv", tmp_path / "p.csv")
    assert (tally.n_rows, tally.columns.labelled.total()) == (150, 50)


def test_a_model_with_no_names_reads_arff(tmp_path):
    rows = (
        X[["length", "colour"]]
        .replace("two\nlines", "red")
        .set_axis(["column 1", "column 2"], axis=1)
    )
    model = sgai.AutoClassifier().fit(rows, FRAME.grade)
    write_arff(rows.set_axis(["length", "colour"], axis=1), tmp_path / "t.arff")
    predict_file(sgai.save(model, tmp_path), tmp_path / "t.arff", tmp_path / "p.csv")
    assert list(pd.read_csv(tmp_path / "p.csv").prediction) == list(model.predict(rows))


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("new", "new/test.csv"),
        ("new", "link.csv"),
        ("new", "new/notes.csv"),
        ("new/test.csv", "new/../new/test.csv"),
        ("new/test.csv", "train.csv"),
        ("new/test.csv", "book.xlsx"),
        ("new/test.csv", "sheets.xlsx"),
        ("new/test.csv", "japanese.csv"),
    ],
)
def test_predictions_overwrite_no_data(models, tmp_path, source, output):
    (tmp_path / "new").mkdir()
    for name in ("new/test.csv", "train.csv"):
        X.to_csv(tmp_path / name, index=False)
    X[:5].to_excel(tmp_path / "book.xlsx")
    save_xlsx(tmp_path / "sheets.xlsx", predictions=[["prediction", "p_low"]], notes=[["mine"]])
    (tmp_path / "japanese.csv").write_text("長さ、幅,色\n1,2\n", "shift_jis")
    (tmp_path / "new/notes.csv").write_text("who,what\nme,this\n")
    (tmp_path / "link.csv").hardlink_to(tmp_path / "new/test.csv")
    before = (tmp_path / output).read_bytes()
    with pytest.raises(InputError, match="would overwrite"):
        predict_file(models[tuple(X)][1], tmp_path / source, tmp_path / output)
    assert (tmp_path / output).read_bytes() == before


@pytest.mark.parametrize("output", ["p.csv", "p.xlsx"])
def test_earlier_predictions_are_replaced(models, tmp_path, output):
    for n_rows in (5, 3):
        X[:n_rows].to_csv(tmp_path / "test.csv", index=False)
        predict_file(models[tuple(X)][1], tmp_path, tmp_path / output, keep=["length"])
    assert len((pd.read_csv if output == "p.csv" else pd.read_excel)(tmp_path / output)) == 3


def test_totals_are_found_by_a_caption_in_an_unused_column(models, tmp_path):
    rows = X[["length"]][:20].assign(ref=[f"r{i}" for i in range(20)])
    last = pd.DataFrame({"length": [rows.length.sum()], "ref": "Total"})
    assert len(predicted(models["length",][1], pd.concat([rows, last]), tmp_path)) == 20
