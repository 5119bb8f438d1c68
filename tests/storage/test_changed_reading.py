"""Jobs and models of earlier releases, on files that are now read differently."""

import json
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, config_of, holds_all_of

import sgai
from sgai._utils.errors import InputError
from sgai.data.tables.matching import MatchedTable
from sgai.experiments.run import run_job
from sgai.prediction.run import predict_file
from sgai.storage.migrations import migrate_plan

FIRST, THIRD = ROOT / "tests/stored/format-1-readings", ROOT / "tests/stored/format-3-reading"
MODELS = {
    FIRST / name: FIRST / "jobs" / name.partition(".")[0]
    for name in ("columns.csv", "index.parquet", "parts.arff", "scans")
} | {THIRD / "parts.csv": THIRD / "job"}
VALUES = [[i + 0.5, 10 * i + 0.25] for i in range(8)]
ROWS = [f"{a},{b},{'low' if a < 4 else 'high'}" for a, b in VALUES]
ATTRIBUTES = "@relation r\n@attribute a numeric\n@attribute b numeric\n@attribute y {low,high}"


@pytest.mark.parametrize("source", MODELS, ids=lambda path: path.name)
def test_an_old_model_predicts_as_it_did(tmp_path, source):
    predict_file(MODELS[source], source, tmp_path / "now.csv")
    then = pd.read_csv(MODELS[source] / "predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "now.csv"), then, atol=1e-5)


@pytest.fixture
def copied(tmp_path, monkeypatch):
    for folder in (FIRST, THIRD):
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)
    monkeypatch.chdir(tmp_path)


def rerun(name, folder):
    kind = "table" if "." in name else "folder"
    keys = ["protocol=zero_epoch", "rank=2"] if name == "parts.csv" else ["epochs=4"]
    config = config_of(f"data={kind}", f"data.path={name}", "readout=ridge", *keys)
    config["data"]["path"] = name  # relative, as in the stored jobs
    return run_job(config, Path(folder))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


@pytest.mark.usefixtures("copied")
@pytest.mark.parametrize("source", MODELS, ids=lambda path: path.name)
def test_a_finished_job_keeps_its_result_and_model_and_says_so(source, caplog):
    before = contents(folder := MODELS[source].relative_to(source.parent))
    assert holds_all_of(rerun(source.name, folder), json.loads(before[folder / "result.json"]))
    assert contents(folder) == before
    assert "is now read differently" in caplog.text


@pytest.mark.usefixtures("copied")
def test_data_that_was_edited_after_the_job_is_not_taken_for_a_changed_reading():
    Path("columns.csv").write_text(Path("columns.csv").read_text().replace("matt", "satin"))
    os.utime("columns.csv", (time.time() + 3600,) * 2)
    before = contents("jobs/columns")
    with pytest.raises(InputError, match="holds a result for other data"):
        rerun("columns.csv", "jobs/columns")
    assert before.items() <= contents("jobs/columns").items()


@pytest.mark.usefixtures("copied")
def test_an_unfinished_job_starts_anew_and_leaves_its_checkpoint_in_place(caplog):
    before = contents("jobs/unfinished/checkpoints")
    result = rerun("columns.csv", "jobs/unfinished")
    assert "starting again, as the data has changed or is now read differently" in caplog.text
    assert contents("jobs/unfinished/checkpoints") == before
    assert (len(result["history"]), result["checkpoint"]) == (5, "checkpoints-1/last.ckpt")
    assert "part_id" not in sgai.load("jobs/unfinished").feature_names


@pytest.mark.usefixtures("copied")
def test_a_lost_model_is_built_again_and_the_old_result_is_kept():
    old = Path("jobs/columns/result.json").read_bytes()
    Path("jobs/columns/model.safetensors").unlink()
    rerun("columns.csv", "jobs/columns")
    assert "part_id" not in sgai.load("jobs/columns").feature_names
    assert Path("jobs/columns/result-1.json").read_bytes() == old


def encoded(path, lines, names, used):
    """The features under a plan that has these column names, and the last for its label."""
    path.write_text("\n".join(lines))
    columns = [{"name": name, "fill": 0.0} for name in used]
    plan = {"kind": "table", "label": names[-1], "file_columns": names, "columns": columns}
    table = MatchedTable(path, migrate_plan(plan))
    return np.concatenate([features for _, features in table.encoded()]).tolist()


def test_a_short_header_whose_names_were_shifted(tmp_path):
    lines = ["a,b,y,", *(f"row{i},{row}," for i, row in enumerate(ROWS))]
    assert encoded(tmp_path / "t.csv", lines, ["a", "b", "y", "column 4"], ["b", "y"]) == VALUES


def test_an_arff_comment_that_was_taken_for_the_header(tmp_path):
    lines = [ATTRIBUTES, "@data", "% one,two,class", *ROWS]
    names = ["% one", "two", "class"]
    assert encoded(tmp_path / "t.arff", lines, names, names[:2]) == VALUES


@pytest.mark.parametrize(
    ("names", "lines"),
    [
        (["a", "b", "column 3"], ["a,b,", *ROWS]),
        (["%b", "%a", "y"], ["%a,%b,y", *ROWS]),
        (["%b", "a", "y"], [ATTRIBUTES.replace(" b ", " '%b' "), "@data", *ROWS]),
    ],
    ids=["an unnamed label", "per cent in a CSV", "per cent in ARFF"],
)
def test_names_that_only_look_misread_are_matched_by_name(tmp_path, names, lines):
    used = sorted(names[:2], key=lambda name: name[-1])
    assert encoded(tmp_path / "t.csv", lines, names, used) == VALUES
