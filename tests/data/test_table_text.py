"""A text table's encoding and separator, detected or given."""

import tracemalloc

import pytest
from tables import HEADER, as_csv, sample, save_csv, save_xlsx

from sgai._utils.errors import InputError
from sgai.data.tables import csv_file as detection
from sgai.data.tables.csv_file import TextRows
from sgai.data.tables.reading import read_table
from sgai.experiments.data_keys import checked_data

TABLE = [HEADER, *sample()]
UTF_FORMS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
WESTERN = ["é", "año", "µ", "°", "m²", "€", "“q”", "½±§", "#$%&*é", "encoding=cp1252 é"]
OTHER = ["日本語", "한국어", "Привет", "😀🎉", "→≤∑√", "encoding=latin1 ж"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.csv"


def decoded(path, content, encoding=None):
    path.write_bytes(content)
    return "".join(TextRows(path, None, encoding).lines())


@pytest.mark.parametrize("word", WESTERN + OTHER)
def test_the_encoding_of_a_short_file_is_detected(path, word):
    for text in (f"a,{word}\n1,p\n", f"a,{word}\n1,p", "a,b\n" + f"{word},{word}\n" * 99):
        for form in UTF_FORMS:
            if "32" not in form:  # no program saves UTF-32 without its mark
                assert decoded(path, text.encode(form)) == text
            assert decoded(path, f"\ufeff{text}".encode(form)) == text
        if word in WESTERN:
            assert decoded(path, text.encode("cp1252")) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_after_megabytes_of_ascii(path, encoding, caplog):
    text = "1234567,abcdefg\n" * 200_000 + "1,é\n"
    assert decoded(path, text.encode(encoding)) == text
    assert ("data.encoding" in caplog.text) == (encoding == "cp1252")


@pytest.mark.parametrize("form", ["utf-8", "utf-16", "utf-32"])
def test_the_sample_may_end_anywhere(path, monkeypatch, form):
    text = "name,number\n" + "😀é日😀,1234567890\n" * 30
    for size in range(480, 600, 4):
        monkeypatch.setattr(detection, "SAMPLED_BYTES", size)
        assert decoded(path, text.encode(form)) == text


def test_detection_does_not_load_the_whole_file(path):
    path.write_bytes("1234567,abcdefé\n".encode() * 4_000_000)
    tracemalloc.start()
    detection.detect_encoding(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6  # of 68 MB


UNDECODABLE = {
    "in no known encoding": (b"a,b\n1,\x81\n", None),
    "cut off": ("a,b\n1,2\n".encode("utf-16")[:-1], None),
    "past the sample": (("1,é" + "x" * 99 + "\n").encode() * 90_000 + b"1,\xe9\n", None),
    "not as given": (b"a,b\n1,\xe9\n", "utf-8"),
    "UTF-16 given as UTF-8": ("a,b\n1,2\n".encode("utf-16-le"), "utf-8"),
    "an unknown name": (b"a,b\n", "utf-9"),
    "a codec that is not for text": (b"a,b\n", "hex"),
}


@pytest.mark.parametrize("name", UNDECODABLE)
def test_undecodable_bytes_name_the_key(path, name):
    with pytest.raises(InputError, match=r"^.*set encoding \(data.encoding in training\).*$"):
        decoded(path, *UNDECODABLE[name])


@pytest.mark.parametrize("form", UTF_FORMS)
def test_a_given_encoding_drops_the_byte_order_mark(path, form):
    assert decoded(path, "\ufeffa,b\n".encode(form), form) == "a,b\n"


SEPARATORS = {"tab": "\t", r"\t": "\t", "comma": ",", "semicolon": ";", "space": " ", "bar": "|"}


@pytest.mark.parametrize(("sep", "character"), [*SEPARATORS.items(), ("pipe", "|"), (":", ":")])
def test_given_keys_apply_to_both_tables(path, sep, character):
    expected = read_table(save_csv(path, TABLE), test_path=path)
    path.write_bytes(as_csv(TABLE, character).encode("cp850"))
    keys = checked_data({"name": "table", "path": "t.csv", "sep": sep, "encoding": 850}, None)
    dataset = read_table(path, test_path=path, sep=keys["sep"], encoding=keys["encoding"])
    assert dataset.preprocessing == expected.preprocessing | {"separator": character}
    assert dataset.test.features.equal(expected.test.features)


@pytest.mark.parametrize("sep", ["", ";;", "tabs", '"', "\n", 1])
def test_an_invalid_separator_is_refused(sep):
    with pytest.raises(InputError, match=r"data\.sep must be one character"):
        checked_data({"name": "table", "path": "t.csv", "sep": sep}, None)


def test_a_given_separator_overrides_the_files_own_hint(path):
    path.write_bytes(("sep=;\n" + as_csv(TABLE)).encode())
    assert read_table(path, sep=",").preprocessing["file_columns"] == HEADER


def test_a_workbook_ignores_both_keys(tmp_path):
    path = save_xlsx(tmp_path / "t.xlsx", data=TABLE)
    assert read_table(path, sep=":", encoding="ascii").feature_names[0] == HEADER[0]


@pytest.mark.parametrize(
    "text",
    [
        as_csv(TABLE, ":"),
        as_csv(TABLE, ":").replace(",", ""),
        as_csv(TABLE, ":", lambda number: str(number).replace(".", ",")).replace("deep, ", ""),
        as_csv(TABLE, ":", quoting=1),
    ],
    ids=["a comma in some rows", "one column", "decimal commas", "quoted"],
)
def test_a_misjudged_separator_names_the_key(path, text):
    path.write_bytes(text.encode())
    with pytest.raises(InputError, match=r"data\.sep"):
        read_table(path, label="kind")
    with pytest.raises(InputError, match=r"data\.sep"):
        read_table(path)
