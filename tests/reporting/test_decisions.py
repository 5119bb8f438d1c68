"""ROC AUC, average precision and thresholds, and what a table's report opens with."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import job
from sklearn import metrics

import sgai
from sgai.prediction.run import predict_file
from sgai.reporting.console import job_summary
from sgai.reporting.write import write_report
from sgai.training.ranking import ranking_scores


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_scores_are_scikit_learns_even_with_ties(n_classes):
    random = np.random.default_rng(0)
    labels = random.integers(0, n_classes, 300)
    members = np.eye(n_classes)[labels]
    probabilities = torch.tensor((members + random.normal(size=members.shape)).round()).softmax(1)
    found, own = (
        ranking_scores(probabilities, torch.tensor(labels), 1),
        slice(1 * (n_classes == 2), None),
    )
    arguments = members[:, own], probabilities[:, own]
    assert found["test_roc_auc"] == pytest.approx(metrics.roc_auc_score(*arguments))
    assert found["test_average_precision"] == pytest.approx(
        metrics.average_precision_score(*arguments)
    )


def test_a_rare_first_class_gets_its_curves_and_thresholds_after_the_practitioners_questions(
    tmp_path,
):
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"id": range(2000), "x": random.normal(size=2000), "<b>": random.choice(["u", "v"], 2000)}
    )
    X["label"] = np.where(2 * X.x + random.logistic(size=2000) > 3.5, "fraud", "ok")
    X.to_csv(path := tmp_path / "t.csv", index=False)
    result = job(folder := tmp_path / "job", "experiment=auto", "data=table", f"data.path={path}")
    test = X.iloc[pd.read_csv(folder / "test_rows.csv").position - 1]
    is_fraud, probabilities = test.label == "fraud", sgai.load(folder).predict_proba(test)[:, 0]
    expected = metrics.average_precision_score(is_fraud, probabilities)
    assert result["test_average_precision"] == pytest.approx(expected, abs=1e-3)
    assert result["baseline_accuracy"] == pytest.approx(1 - is_fraud.mean())

    precision, recall, *_ = metrics.precision_recall_fscore_support(
        is_fraud, probabilities >= 0.1, average="binary"
    )
    shown = rf"0\.1 .* {100 * precision:.1f} +{100 * recall:.1f} "
    assert re.search(shown, summary := job_summary(result, folder))
    assert "ROC AUC" in summary
    assert re.search(shown, write_report(folder))
    test.to_csv(tmp_path / "test.csv", index=False)
    tally = predict_file(folder, tmp_path / "test.csv", tmp_path / "out.csv", threshold=0.1)
    assert f"precision {precision:.1%}, recall {recall:.1%}" in tally.scores[0]

    page = re.sub(r"base64,[^\"]*", "", (folder / "report.html").read_text())
    opening = page[: page.index("<h2>")]
    for text in (
        "most frequent class gives",
        "400 test rows were drawn at random",
        "left out: an id",
        "&lt;b&gt;",
    ):
        assert text in opening
    assert (folder / "figures/curves.png").exists()
    assert not re.search("τ|λ|tau|lam=", page)
