"""Files that released versions wrote. They are never written anew."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch
from helpers import ROOT, config_of

import sgai
from sgai.experiments.job_name import config_hash
from sgai.experiments.results import read_result
from sgai.prediction.run import predict_file
from sgai.reporting.write import write_report

JOB = ROOT / "tests/stored/format-1"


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
    assert result == json.loads((JOB / "result.json").read_bytes())
    shutil.copytree(JOB, tmp_path / "job")
    write_report(tmp_path)
    reported = dict(zip(*rows_of(tmp_path / "results.csv"), strict=True))
    assert float(reported["test_accuracy"]) == pytest.approx(5 / 6)


def test_the_same_command_still_names_the_same_job():
    stored = read_result(JOB)["config"]
    keys = "data=table data.path=trees.csv epochs=2 readout=ridge trainer.accelerator=auto"
    config = config_of(*keys.split())
    config["data"]["path"] = stored["data"]["path"]
    assert config_hash(config) == config_hash(stored)
