"""What R and Weka write, and test files in another spelling, give what a clean CSV gives."""

import numpy as np
import pandas as pd
import pytest
from tables import content, measurements

from sgai._utils.errors import InputError
from sgai.data.tables.reading import read_table

FRAME = measurements(np.random.default_rng(0), 90, gap=1.5)
FRAME.insert(4, "the finish", ["matt", "high gloss", "it's, 5%"] * 30)
GAPPED = FRAME.assign(width=FRAME.width.mask(FRAME.index % 11 == 5))


def clean(tmp_path, frame, **keys):
    frame.to_csv(tmp_path / "clean.csv", index=False)
    return content(read_table(tmp_path / "clean.csv", **keys))


@pytest.mark.parametrize("sep", [" ", "\t", ",", ";"])
@pytest.mark.parametrize("names", ["{}", "Gene {}", "s{}"])
@pytest.mark.parametrize("quoting", [0, 2])
def test_a_header_without_the_row_names(tmp_path, sep, names, quoting):
    frame = GAPPED.rename(index=lambda i: names.format(i + 1))
    options = {"sep": sep, "quoting": quoting, "decimal": "," if sep == ";" else "."}
    frame.to_csv(tmp_path / "t.txt", index_label=False, na_rep="NA", **options)
    assert content(read_table(tmp_path / "t.txt")) == clean(tmp_path, GAPPED)


def test_a_test_table_of_one_row_may_have_such_a_header_too(tmp_path):
    FRAME[3:4].rename(index=str).to_csv(tmp_path / "t.txt", sep=" ", index_label=False, quoting=2)
    FRAME[3:4].to_csv(tmp_path / "t.csv", index=False)
    expected = clean(tmp_path, FRAME, test_path=tmp_path / "t.csv")
    assert clean(tmp_path, FRAME, test_path=tmp_path / "t.txt") == expected


def test_a_lost_column_name_is_not_taken_for_row_names(tmp_path):
    (tmp_path / "t.csv").write_text(FRAME.to_csv(index=False).removeprefix("length,"))
    with pytest.raises(InputError, match="6 cells for 5 columns; is a column name missing"):
        read_table(tmp_path / "t.csv")


HEAD = """% Made-up parts, in 'mm'
@relation 'parts, by grade'

@attribute length numeric
@attribute width real
@attribute depth numeric % a comment
@attribute mass numeric
@attribute 'the finish' {matt, 'high gloss', 'it\\'s, 5%'}
@attribute grade {low,high}

@data
"""


def arff_rows(sep=","):
    def spell(cell):
        if isinstance(cell, str):
            return "'{}'".format(cell.replace("'", r"\'")) if " " in cell else cell
        return "?" if np.isnan(cell) else str(cell)

    return [sep.join(map(spell, row)) for row in GAPPED.to_numpy()]


def sparse(row):
    cells = enumerate(row.split("\t"))
    return "{" + ", ".join(f"{i} {cell}" for i, cell in cells if cell not in ("matt", "low")) + "}"


PLAIN = HEAD + "\n".join(arff_rows())
ARFFS = {
    "plain.arff": PLAIN,
    "as text.txt": PLAIN,
    "windows.ARFF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "capitals.arff": PLAIN.replace("@attribute ", "@ATTRIBUTE\t").replace("@data", "@DATA"),
    "padded.arff": HEAD + "\n\n% a comment\n".join(arff_rows(" , ")),
    "tabs.arff": HEAD + "\n".join(arff_rows("\t")),
    "spaces.arff": HEAD + "\n".join(arff_rows(" ")),
    "nameless.arff": PLAIN[PLAIN.lower().index("@attribute") :],
    "weighted.arff": HEAD + "".join(f"{row}, {{2}}\n" for row in arff_rows()),
    "sparse.arff": HEAD + "\n".join(map(sparse, arff_rows("\t"))),
}


@pytest.mark.parametrize("name", ARFFS)
def test_arff(tmp_path, name):
    (tmp_path / name).write_bytes(ARFFS[name].encode())
    assert content(read_table(tmp_path / name)) == clean(tmp_path, GAPPED)


def test_arffs_declared_types_hold(tmp_path):
    head = '@relation r\n@attribute zone {1,2,3}\n@attribute on date "dd/MM/yyyy"\n'
    rows = [f"{i % 3 + 1},0{i % 9 + 1}/02/2024,{'ab'[i % 2]}" for i in range(36)]
    (tmp_path / "t.arff").write_text("\n".join([head, "@attribute y {a,b}", "@data", *rows]))
    dataset = read_table(tmp_path / "t.arff")
    assert dataset.feature_names[:4] == ["zone=1", "zone=2", "zone=3", "on:days"]
    assert dataset.train.features[:, 3].max() == 31 + 8


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD.replace("@data", ""), "has no line @data"),
        (PLAIN.replace("real", "relational"), "row 5: .* does not declare"),
        (PLAIN + "\n1,2", "row 102: 2 cells for 6 columns"),
    ],
    ids=["no data", "relational", "cut off"],
)
def test_a_fault_in_an_arff_file_is_named(tmp_path, text, message):
    (tmp_path / "t.arff").write_text(text)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "t.arff")


@pytest.mark.parametrize("spelling", ["high.", "HIGH", " High. ", "hi gh"])
def test_test_labels_in_another_spelling_pair_off(tmp_path, caplog, spelling):
    FRAME.to_csv(path := tmp_path / "t.csv", index=False)
    expected = clean(tmp_path, FRAME, test_path=path)
    FRAME.replace({"high": spelling}).to_csv(path, index=False)
    assert clean(tmp_path, FRAME, test_path=path) == expected
    assert f"{spelling.strip()!r} is 'high'" in caplog.text


def test_spellings_that_do_not_pair_off_are_refused(tmp_path):
    FRAME.replace({"high": "h."}).to_csv(path := tmp_path / "t.csv", index=False)
    twofold = pd.concat([FRAME.replace({"high": "h"}), FRAME.replace({"high": "H"})])
    with pytest.raises(InputError, match=r"class 'h\.' is in .* but not in the training set"):
        clean(tmp_path, twofold, test_path=path)


def test_uci_adults_layout(tmp_path):
    def text(frame):
        return "".join(", ".join(map(str, row)) + "\n" for row in frame.to_numpy()) + "\n"

    frame = FRAME.assign(**{"the finish": ["matt", "gloss", "?"] * 30})
    (tmp_path / "adult.data").write_text(text(frame))
    (tmp_path / "adult.names").write_text("| About the data\n")
    dotted = frame.assign(grade=frame.grade + ".")
    (tmp_path / "adult.test").write_text("|1x3 Cross validator\n" + text(dotted))
    dataset = read_table(tmp_path)
    assert (len(dataset.test), dataset.test.digest) == (90, dataset.train.digest)


@pytest.mark.parametrize("kind", ["test_path", "split"])
def test_a_class_of_one_row_stays_in_training(tmp_path, caplog, kind):
    FRAME.assign(grade=["rare", *FRAME.grade[1:]]).to_csv(path := tmp_path / "t.csv", index=False)
    dataset = read_table(path, test_path=path if kind == "test_path" else None)
    assert (dataset.train.labels == dataset.class_names.index("rare")).sum() == 1
    assert "class 'rare' of column 'grade' has only 1 training row" in caplog.text
