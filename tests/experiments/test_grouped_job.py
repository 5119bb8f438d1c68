"""data.group, data.time, keys that recur, and jobs with no test set."""

import json

import numpy as np
import pandas as pd
import pytest
from backbones import TOPICS, save_text_backbone, sentences
from helpers import config_of, job

import sgai
from sgai._utils.errors import InputError
from sgai.data.tables.reading import read_table
from sgai.experiments.results import read_result
from sgai.reporting.console import job_summary
from sgai.reporting.write import write_report


@pytest.fixture
def visits(tmp_path):
    """200 patients with random labels, each of whom comes 8 times in a few weeks."""
    random, patient = np.random.default_rng(0), np.arange(1600) // 8
    frame = pd.DataFrame(
        random.normal(size=(200, 4))[patient] + 0.02 * random.normal(size=(1600, 4))
    ).add_prefix("x")
    days = 3 * patient + random.integers(0, 30, 1600)
    frame["patient"] = [f"p{i}" for i in patient]
    frame["seen"] = (pd.Timestamp("2020") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y")
    frame["label"] = random.choice(["ill", "well"], 200)[patient]
    frame.to_csv(tmp_path / "visits.csv", index=False)
    return tmp_path / "visits.csv", frame.assign(day=days)


def auto_job(path, *keys):
    return job(path.parent / "job", "experiment=auto", "data=table", f"data.path={path}", *keys)


@pytest.mark.parametrize("keys", ["group", "time", "group time"])
def test_the_test_set_has_other_groups_and_later_rows(visits, keys):
    path, frame = visits
    named = {k: v for k, v in {"group": "patient", "time": "seen"}.items() if k in keys}
    data = read_table(path, **named)
    train, test = (frame.iloc[rows.places] for rows in (data.train, data.test))
    assert len(test) == pytest.approx(320, abs=10)
    lost = frame.drop([*train.index, *test.index])
    assert len(lost) == 0 or (
        keys == "group time" and len(lost) < 40 and lost.patient.isin(test.patient).all()
    )
    assert ("group" in keys) == set(train.patient).isdisjoint(test.patient)
    assert ("group" in keys) != any(name.startswith("patient") for name in data.feature_names)
    assert ("time" in keys) == (train.day.max() < test.day.min())


def test_a_job_with_a_group_reports_what_new_groups_get(visits):
    result = auto_job(visits[0], "data.group=patient")
    assert max(result["cv_accuracy"], result["test_accuracy"]) < 0.68
    assert result["unseen_keys"] is None
    assert result["columns"]["patient"] == "not used"
    assert "split by group 'patient'" in job_summary(result, visits[0])


def test_without_one_it_also_scores_unseen_keys_and_names_the_key_to_set(visits):
    result = auto_job(visits[0], "data.ignore=[patient,seen]")
    assert result["test_accuracy"] > 0.9
    assert result["unseen_keys"]["column"] == "patient"
    assert result["unseen_keys"]["accuracy"] < 0.65
    assert any("data.group" in warning for warning in result["warnings"])
    assert "unseen values of 'patient'" in job_summary(result, visits[0])


@pytest.mark.parametrize(
    ("keys", "rows", "field"),
    [
        ("experiment=auto data.label=x0 data.group=patient", "held-out folds", "test_rmse"),
        (
            "readout=ridge protocol=zero_epoch val_fraction=0 data.time=seen",
            "held-out folds",
            "test_accuracy",
        ),
        ("epochs=1 data.group=patient", "validation rows", "test_accuracy"),
    ],
)
def test_with_no_test_set_other_rows_stand_in_and_are_named(visits, keys, rows, field):
    path, folder = visits[0], visits[0].parent / "job"
    assert len(read_table(path, test_fraction=0).train) == 1600
    result = job(folder, "data=table", f"data.path={path}", "data.test_fraction=0", *keys.split())
    own = field.replace("test", "val" if rows == "validation rows" else "cv")
    assert result[field] is None
    assert result["in_place_of_test"]["scores"][field] == result[own] > 0
    assert read_result(folder) == result
    assert not (folder / "test_rows.csv").exists()
    assert f"on {rows}" in job_summary(result, folder)
    assert rows in write_report(folder)


def test_a_text_beside_strong_columns_leaves_them_their_gates(tmp_path):
    random = np.random.default_rng(0)
    a, b = random.uniform(-1, 1, (2, 1500))
    notes = random.choice(["call back", "left a message", "no answer", "sent a letter"], 1500)
    frame = pd.DataFrame({"a": a, "b": b, "note": notes, "label": (a * 3 // 1 + b * 3 // 1) % 2})
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    backbone = save_text_backbone(tmp_path / "backbone")
    assert auto_job(path, "data.text=note", f"backbone={backbone}")["test_accuracy"] > 0.85


def test_the_head_for_a_text_alone_is_calibrated_across_groups(tmp_path):
    """An author repeats one text with small changes, and has a random label."""
    random, texts = np.random.default_rng(0), [text for text, _ in sentences(TOPICS, 15)]
    labels = random.choice(["yes", "no"], len(texts))
    rows = [
        (f"{text} {'the ' * i}", k, labels[k]) for k, text in enumerate(texts) for i in range(6)
    ]
    pd.DataFrame(rows, columns=["query", "author", "label"]).to_csv(tmp_path / "t.csv", index=False)
    backbone = save_text_backbone(tmp_path / "backbone")
    result = auto_job(
        tmp_path / "t.csv", "data.text=query", "data.group=author", f"backbone={backbone}"
    )
    assert sgai.load(tmp_path / "job").architecture == {"name": "embedding"}
    assert result["test_nll"] < 0.85


def test_keys_that_cannot_split_are_refused(visits, tmp_path):
    path, frame = visits
    with pytest.raises(InputError, match="cannot both split the rows"):
        read_table(path, group="label", label="label")
    with pytest.raises(InputError, match="no rows to score the training on"):
        config_of("data=table", "data.path=t", "data.test_fraction=0", "val_fraction=0")
    frame.loc[read_table(path, time="seen").test.places.tolist(), "label"] = "late"
    frame.to_csv(path, index=False)
    with pytest.raises(InputError, match="'late' has no row before the test set"):
        read_table(path, time="seen")


def test_a_class_that_only_the_latest_rows_have_is_fitted(visits, caplog):
    path, frame = visits
    frame.loc[frame.day.idxmax(), "label"] = "new"
    frame.to_csv(path, index=False)
    data = read_table(path, time="seen")
    assert data.train.labels.unique().tolist() == [0, 1, 2]
    assert len(data.train) + len(data.test) == 1600
    assert "'new' has no row before the test set begins" in caplog.text


def test_thresholds_count_each_row_once_though_a_small_table_is_cross_validated_twice(visits):
    path, frame = visits
    frame[:200].to_csv(path, index=False)
    keys = "experiment=auto data=table data.test_fraction=0 data.ignore=[patient]"
    job(path.parent / "job", f"data.path={path}", *keys.split())
    curve = json.loads((path.parent / "job/diagnostics.json").read_text())["decisions"]["curve"]
    assert sum(curve[-1]) == 200
