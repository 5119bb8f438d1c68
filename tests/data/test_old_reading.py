"""Jobs of the first release, on files that are now read differently."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, config_of

import sgai
from sgai._utils.errors import InputError
from sgai.experiments.job_name import config_hash
from sgai.experiments.run import run_job
from sgai.prediction.run import predict_file

pytestmark = pytest.mark.usefixtures("blank_pictures")

CHANGES = {
    "columns.csv": "column 'column 1' is left out (an index), 'part_id' is left out (an id), "
    "'batch' is left out (constant), 'made' is read as dates",
    "index.parquet": "column 'made' is read as dates, 'wait' is read as duration, "
    "'__index_level_0__' is left out (an index)",
    "parts.arff": "its header gives the columns other names or types",
    "scans": "palette images that are grey have one channel",
}


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/stored/format-1-readings", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def config_for(name, *keys):
    kind = "table" if "." in name else "folder"
    config = config_of(f"data={kind}", f"data.path={name}", "readout=ridge", "epochs=4", *keys)
    config["data"]["path"] = name  # relative, as in the stored jobs' names
    return config


def folder_of(name):
    return Path("jobs", Path(name).stem)


def new_job(name, *keys):
    Path("new").mkdir(exist_ok=True)
    return run_job(config_for(name, *keys), Path("new"))


@pytest.mark.parametrize("name", CHANGES)
def test_a_finished_job_is_kept_and_the_change_is_told(name, caplog):
    folder = folder_of(name)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert run_job(config_for(name), folder) == json.loads(before[folder / "result.json"])
    assert all(path.read_bytes() == content for path, content in before.items())
    assert f"{name} is now read differently: {CHANGES[name]}" in caplog.text
    assert "data.reading=1" in caplog.text


@pytest.mark.parametrize("name", CHANGES)
def test_the_key_gives_the_old_reading(name):
    old = json.loads((folder_of(name) / "result.json").read_bytes())
    assert new_job(name, "data.reading=1")["data_fingerprint"] == old["data_fingerprint"]
    assert config_hash(config_for(name, "data.reading=1")) == config_hash(old["config"])
    assert config_hash(config_for(name, "data.reading=2")) != config_hash(old["config"])


@pytest.mark.parametrize("name", CHANGES)
def test_an_old_model_predicts_as_it_did(name):
    predict_file(folder_of(name), Path(name), Path("now.csv"))
    then = pd.read_csv(folder_of(name) / "predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), then, atol=1e-5)


@pytest.mark.parametrize("name", ["unfinished", "columns"])
def test_an_unfinished_job_or_a_lost_model_ends_as_it_would_have(name, caplog):
    expected = sgai.load("jobs/columns")
    Path("jobs/columns/model.safetensors").unlink()
    run_job(config_for("columns.csv"), folder_of(name))
    assert ("goes on after epoch 2" in caplog.text) == (name == "unfinished")
    X = torch.tensor(np.random.default_rng(0).random((9, len(expected.feature_names)), "f4"))
    torch.testing.assert_close(sgai.load(folder_of(name))(X), expected(X), atol=0.02, rtol=0.02)


def test_a_changed_file_is_not_taken_for_a_changed_reading():
    Path("columns.csv").write_text(Path("columns.csv").read_text().replace("matt", "satin"))
    with pytest.raises(InputError, match="holds a result for other data"):
        run_job(config_for("columns.csv"), Path("jobs/columns"))


def test_a_result_of_the_new_reading_does_not_pass_for_one_of_the_old():
    new_job("columns.csv")
    assert "part_id" not in sgai.load("new").feature_names
    with pytest.raises(InputError, match=r"or data\.reading: choose another output folder"):
        new_job("columns.csv", "data.reading=1")


def test_a_finished_job_is_kept_although_its_columns_are_now_encoded_otherwise(caplog):
    shutil.copytree(ROOT / "tests/stored/format-3-reading", ".", dirs_exist_ok=True)
    stored = json.loads(Path("job/result.json").read_bytes())
    config = config_for("parts.csv", "protocol=zero_epoch", "rank=2", "epochs=10")
    assert run_job(config, Path("job")) == stored
    assert "'label_text' is left out (the label under another name)" in caplog.text
    predict_file(Path("job"), Path("parts.csv"), Path("now.csv"))
    then = pd.read_csv("job/predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), then, atol=1e-5)
    Path("parts.csv").write_text(Path("parts.csv").read_text().replace("matt", "gloss", 1))
    with pytest.raises(InputError, match="holds a result for other data"):
        run_job(config, Path("job"))
