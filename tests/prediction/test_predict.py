"""From a job on a user's files to predictions."""

import csv
import json
import shutil
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import openpyxl
import pandas as pd
import pyarrow
import pytest
import torch
from helpers import blobs, image_tree, job
from PIL import Image
from sklearn.datasets import load_digits
from tables import HEADER, as_csv, sample, save_csv, save_xlsx

import sgai
from sgai._utils.errors import InputError
from sgai.data.tables.opening import open_table
from sgai.prediction.run import predict_file
from sgai.storage.onnx_file import write_onnx

RIDGE = ("readout=ridge", "protocol=zero_epoch")
ROWS = sample(6000)


def lines(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    job(folder, "data=table", f"data.path={save_csv(folder / 't.csv', [HEADER, *ROWS])}", *RIDGE)
    return folder


def test_a_tables_test_rows_give_the_jobs_accuracy(model, tmp_path):
    rows = [ROWS[int(position) - 1] for position, _ in lines(model / "test_rows.csv")[1:]]
    pd.DataFrame(rows, columns=HEADER).to_parquet(tmp_path / "t.parquet", row_group_size=700)
    result = json.loads((model / "result.json").read_text())
    tally = predict_file(model, tmp_path / "t.parquet", tmp_path / "p.csv")
    assert tally.columns.accuracy == result["test_accuracy"]
    assert 0.5 < tally.columns.accuracy < 0.9
    assert f"balanced {result['test_balanced_accuracy']:.2%}" in tally.scores[0]


def test_predictions_are_the_loaded_networks_in_the_inputs_order(model, tmp_path):
    network = sgai.load(model)
    assert network.feature_names == [*HEADER[:2], "colour=deep, blue", "colour=red"]
    features = torch.tensor([[a, b, c != "red", c == "red"] for a, b, c, _ in ROWS])
    expected = network(features).softmax(1).detach()
    shuffled = [["COLOUR ", "note", *HEADER[1::-1]], *([c, "x", b, a] for a, b, c, _ in ROWS)]
    predict_file(model, save_csv(tmp_path / "a.csv", shuffled), tmp_path / "p.csv")
    header, *rows = lines(tmp_path / "p.csv")
    assert header == ["prediction", "p_007", "p_=1+1", "p_café"]
    np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float), expected, atol=1e-3)
    names = ["007", "'=1+1", "café"]
    assert [row[0] for row in rows] == [names[np.argmax(np.float64(row[1:]))] for row in rows]
    assert {row[0] for row in rows} == set(names)

    save_csv(tmp_path / "b.csv", [row[:3] for row in ROWS])
    np.save(tmp_path / "c.npy", features)
    for name in ("b.csv", "c.npy"):
        predict_file(model, tmp_path / name, tmp_path / "q.csv")
        assert lines(tmp_path / "q.csv") == [header, *rows]


def test_the_separator_and_encoding_can_be_given(model, tmp_path):
    path, output = tmp_path / "a.csv", tmp_path / "p.csv"
    expected = predict_file(model, save_csv(path, [HEADER, *ROWS[:60]]), output)
    path.write_bytes(as_csv([HEADER, *ROWS[:60]], ":").encode("cp850"))
    assert predict_file(model, path, output, sep=":", encoding="cp850").scores == expected.scores
    with pytest.raises(InputError, match="set sep"):
        predict_file(model, path, output, encoding="cp850")
    with pytest.raises(InputError, match="set encoding"):
        predict_file(model, path, output, sep=":", encoding="utf-8")


def test_a_sheet_holds_labels_as_text(model, tmp_path):
    predict_file(model, save_xlsx(tmp_path / "a.xlsx", a=[HEADER, *ROWS[:60]]), tmp_path / "p.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "p.xlsx").active["A"][1:]
    assert {(c.value, c.data_type) for c in cells} == {("007", "s"), ("=1+1", "s"), ("café", "s")}


def test_one_row_with_a_gap_and_a_new_category_is_told(model, tmp_path, caplog):
    path = save_csv(tmp_path / "a.csv", [HEADER[:3], [0.5, "", "green"]])
    assert predict_file(model, path, tmp_path / "p.csv").n_rows == 1
    assert "row 2: column 'colour' holds 'green'" in caplog.text
    assert "1 in 'net weight'" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([row[1:] for row in [HEADER, *ROWS[:9]]], "lacks the column 'größe'"),
        ([row[:2] for row in ROWS[:9]], "2 columns, and no names"),
        ([HEADER, *ROWS, ["big", 1, "red", ""]], "row 6002: column 'größe' holds 'big'"),
        ([HEADER], "no rows"),
    ],
)
def test_a_refusal_leaves_the_earlier_output(model, tmp_path, rows, message):
    (output := tmp_path / "p.csv").write_text("earlier")
    with pytest.raises(InputError, match=message):
        predict_file(model, save_csv(tmp_path / "a.csv", rows), output)
    with pytest.raises(InputError, match="would overwrite the input"):
        predict_file(model, output, output)
    assert output.read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2


def test_rows_are_not_all_held_at_once(model, tmp_path):
    peaks = []
    for repeats in (1, 1, 6):  # the first run fills caches
        path = save_csv(tmp_path / "a.csv", [HEADER, *ROWS * repeats])
        tracemalloc.start()
        predict_file(model, path, tmp_path / "p.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 4e6  # the rows alone would take over 10 MB


def test_a_parquet_file_is_not_held_at_once(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400_000, 5)), columns=list("abcde"))
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=20_000)
    before = pyarrow.total_allocated_bytes()
    blocks = open_table(tmp_path / "t.parquet").blocks(list("abcde"))
    assert max(pyarrow.total_allocated_bytes() for _ in blocks) - before < 6e6  # of 16 MB


def table_model(folder, rows, *overrides, **options):
    path = save_csv(folder / "t.csv", rows, **options)
    return job(folder, "data=table", f"data.path={path}", *RIDGE, *overrides)


def test_the_decimal_mark_of_training_is_remembered(tmp_path):
    rows = [[f"7.{i + 101}", "dear"] if i % 2 else [900 + i, "cheap"] for i in range(60)]
    table_model(tmp_path, [["price", "label"], *rows], "data.decimal=comma", separator="\t")
    new = save_csv(tmp_path / "a.csv", [["price", "label"], *rows[1::2]], separator="\t")
    assert predict_file(tmp_path, new, tmp_path / "p.csv").columns.accuracy == 1


def test_no_row_is_lost_to_a_header(tmp_path):
    rows = [["xb"[i % 2], "sy"[i % 3 % 2], "nw"[i % 5 % 2], "ep"[i % 2]] for i in range(60)]
    table_model(tmp_path, rows)
    for n in (1, 2, 3):
        new = save_csv(tmp_path / "a.csv", [row[:3] for row in rows[:n]])
        assert predict_file(tmp_path, new, tmp_path / "p.csv").n_rows == n


def test_columns_that_fit_in_two_orders_are_refused(tmp_path):
    table_model(tmp_path, [HEADER, *ROWS[:60]], "data.ignore=1")
    with pytest.raises(InputError, match="could lack the labels or an ignored column"):
        predict_file(tmp_path, save_csv(tmp_path / "a.csv", [ROWS[0][1:]]), tmp_path / "p.csv")


def test_another_programs_spelling_of_a_value_matches(tmp_path):
    rows = [[float(i % 2), i % 7, i % 2 == 1] for i in range(60)]
    table_model(tmp_path, [list("abc"), *rows], "data.categorical=a")
    new = save_xlsx(tmp_path / "a.xlsx", a=[list("abc"), *rows])  # 1 for 1.0, and TRUE for True
    assert predict_file(tmp_path, new, tmp_path / "p.csv").columns.accuracy == 1


def test_images_give_the_jobs_accuracy(tmp_path):
    pixels = image_tree(tmp_path / "pets", counts=[("train", 12), ("test", 5)])
    Image.new("L", (50, 9), 200).save(tmp_path / "pets/test/cat/odd.JPG")
    result = job(tmp_path / "job", "data=folder", f"data.path={tmp_path}/pets", *RIDGE)
    output = tmp_path / "p.csv"
    tally = predict_file(tmp_path / "job", tmp_path / "pets/test", output)
    assert tally.columns.accuracy == result["test_accuracy"] < 1
    by_file = {row[-1]: row[:-1] for row in lines(output)}

    np.savez(tmp_path / "a.npz", images=pixels[tmp_path / "pets/test/dog/3.png"][None])
    for source in ("pets/test/dog/3.png", "a.npz"):
        predict_file(tmp_path / "job", tmp_path / source, output)
        name, *probabilities = lines(output)[1][:3]
        assert name == by_file["dog/3.png"][0]
        np.testing.assert_allclose(
            np.float64(probabilities), np.float64(by_file["dog/3.png"][1:]), atol=1e-4
        )


def test_arrays_give_the_jobs_accuracy_after_training(tmp_path, model):
    X, y = blobs(sizes=(900, 900), n_features=2)
    test = {"X_test": np.asfortranarray(X[300:]), "kind_test": y[300:], "y_test": 1 - y[300:]}
    np.savez(tmp_path / "a.npz", X_train=X[:300], kind_train=y[:300], **test)
    keys = "data=arrays", f"data.path={tmp_path}/a.npz", "data.label=kind", "epochs=2"
    result = job(tmp_path / "job", *keys)
    tally = predict_file(tmp_path / "job", tmp_path / "a.npz", tmp_path / "p.csv")
    assert (tally.n_rows, tally.columns.accuracy) == (1500, result["test_accuracy"])
    with pytest.raises(InputError, match=r"shape \(2,\); the model takes \(4,\)"):
        predict_file(model, tmp_path / "a.npz", tmp_path / "p.csv")


def test_pixels_on_another_scale_are_refused(tmp_path):
    job(tmp_path, *RIDGE)
    digits = load_digits()
    np.savez(tmp_path / "a.npz", X=digits.images.astype(int), y=digits.target)
    assert predict_file(tmp_path, tmp_path / "a.npz", tmp_path / "p.csv").columns.accuracy > 0.95
    np.save(tmp_path / "b.npy", digits.data)
    with pytest.raises(InputError, match="integers from 0 to 16"):
        predict_file(tmp_path, tmp_path / "b.npy", tmp_path / "p.csv")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9], "damaged"),
        (lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:], "checksum"),
        (lambda content: content.replace(b"007", b"008"), "checksum"),
        (lambda content: content.replace(b'version\\": 4', b'version\\": 9'), "format 9: upgrade"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(model, tmp_path, damage, message):
    path = shutil.copy(model / "model.safetensors", tmp_path / "m.safetensors")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        sgai.load(path)


def test_onnxruntime_agrees(model, tmp_path):
    network = sgai.load(model)
    write_onnx(network, tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    features = np.float32([[a, b, c != "red", c == "red"] for a, b, c, _ in ROWS])
    logits, probabilities = session.run(None, {"features": features})
    expected = network(torch.from_numpy(features)).detach()
    np.testing.assert_allclose(logits, expected, atol=2e-3)
    np.testing.assert_allclose(probabilities, expected.softmax(1), atol=1e-3)
    assert (
        json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
        == network.class_names
    )
