"""One job's report, from a table to the page."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch
from helpers import ROOT, blobs, job
from matplotlib import colormaps
from playwright.sync_api import sync_playwright
from scipy.stats import binomtest
from sklearn.dummy import DummyClassifier
from sklearn.inspection import permutation_importance
from sklearn.metrics import confusion_matrix, log_loss, precision_recall_fscore_support
from tables import save_csv

import sgai
from sgai._utils.class_figures import confusion_grid
from sgai.experiments.diagnostics_file import FILE_NAME, read_diagnostics
from sgai.experiments.results import GEOMETRY_FIELDS, read_result, write_result
from sgai.reporting import job_report
from sgai.reporting.console import job_summary
from sgai.reporting.job_report import confusion_plot, importance_plot, reliability_plot
from sgai.reporting.study import read_study
from sgai.reporting.write import job_content, write_report

CLASSES = ["$a^{$", "<b>bold</b>", "=1+1"]
COLUMNS = ["<img src=x onerror=alert(1)>", "$\\size$", "noise"]
COLOURS = ["blue", "green", "red"]
QUICK = "readout=ridge", "protocol=zero_epoch"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A job's folder, and its test rows as (colour's number, size, noise) with their labels."""
    folder, random = tmp_path_factory.mktemp("table"), np.random.default_rng(0)
    y = random.choice(3, 3000, p=[0.5, 0.3, 0.2])
    colour = np.where(random.random(3000) < 0.6, y, random.integers(3, size=3000))
    X = np.c_[colour, (y == 0) + random.normal(size=3000), random.normal(size=3000)].round(3)
    rows = [[COLOURS[int(c)], *x, CLASSES[k]] for (c, *x), k in zip(X.tolist(), y, strict=True)]
    path = save_csv(folder / "t.csv", [[*COLUMNS, "label"], *rows])
    job(folder / "job", "data=table", f"data.path={path}", *QUICK)
    path.unlink()
    held_out = csv.DictReader((folder / "job/test_rows.csv").read_text().splitlines())
    places = [int(row["position"]) - 1 for row in held_out]
    return folder / "job", X[places], y[places]


@pytest.fixture
def stored(finished, tmp_path):
    """That job with neither its data nor its model."""
    for name in ("result.json", FILE_NAME):
        shutil.copy(finished[0] / name, tmp_path)
    return tmp_path


def probabilities(network, X):
    features = np.c_[np.eye(3)[X[:, 0].astype(int)], X[:, 1:]]
    return network(torch.tensor(features).float()).detach().double().softmax(1).numpy()


def page_of(folder):
    write_report(folder)
    return (folder / "report.html").read_text()


def test_the_confusion_matrix_and_the_scores_by_class_are_scikit_learns(finished):
    folder, X, y = finished
    diagnostics, predicted = read_diagnostics(folder), probabilities(sgai.load(folder), X).argmax(1)
    (drawn,) = confusion_plot(diagnostics).axes[0].artists
    assert drawn.counts.tolist() == confusion_matrix(y, predicted).tolist()
    found = [(c.precision, c.recall, c.f1, c.rows) for c in job_report.class_scores(diagnostics)]
    np.testing.assert_allclose(np.transpose(found), precision_recall_fscore_support(y, predicted))


def test_a_class_that_is_absent_or_never_predicted_has_a_dash_and_the_means_are_scikit_learns():
    y, predicted = [0, 0, 0, 1, 2], [0, 0, 3, 0, 2]
    cells = [[0, 0, 2], [0, 3, 1], [1, 0, 1], [2, 2, 1]]
    classes = job_report.class_scores({"class_names": list("abcde"), "confusion": cells})
    assert [row[3:] for row in job_report.class_table(classes).rows[1::2]] == [
        ["–", "0.00", "0.00"],
        ["0.00", "–", "0.00"],
    ]
    options = {"average": "macro", "zero_division": 0}
    expected = precision_recall_fscore_support(y, predicted, **options)[:3]
    assert list(job_report.class_means(classes).values()) == [f"{100 * v:.2f}" for v in expected]


def test_never_predicting_the_rare_class_halves_the_mean_precision(stored):
    changed = {"class_names": ["usual", "rare"], "confusion": [[0, 0, 98], [1, 0, 2]]}
    diagnostics = json.loads((stored / FILE_NAME).read_text()) | changed
    (stored / FILE_NAME).write_text(json.dumps(diagnostics))
    assert "precision 49.00%, recall 50.00%, F1 49.49%" in page_of(stored)
    scores = job_content(read_study(stored))["scores"]
    assert (
        dict(zip(scores.number_columns, *scores.rows, strict=True))["majority class %"] == "98.00"
    )


def test_a_column_of_categories_is_shuffled_whole_as_scikit_learn_does_before_encoding(finished):
    folder, X, y = finished
    network, diagnostics = sgai.load(folder), read_diagnostics(folder)
    expected = permutation_importance(
        DummyClassifier(),
        X,
        y,
        scoring=lambda _, X, y: -log_loss(y, probabilities(network, X)),
        n_repeats=30,
        random_state=0,
    )
    axes = importance_plot(diagnostics).axes[0]
    assert [column["name"] for column in diagnostics["importance"]["columns"]] == COLUMNS
    bars = np.array([bar.get_width() for bar in axes.patches])
    # Three standard errors of a mean of five shuffles.
    assert (abs(bars - expected.importances_mean) < 3 * expected.importances_std / 5**0.5).all()


def test_the_reliability_plot_shows_each_bin_with_wilsons_interval():
    bins = [
        {"rows": 40, "events": 0, "probability": 0.02},
        {"rows": 8, "events": 6, "probability": 0.9},
    ]
    top, bottom = reliability_plot({"class_names": ["no", "yes"], "reliability": bins}).axes
    assert top.lines[0].get_xydata().tolist() == [[2, 0], [90, 75]]
    for segment, part in zip(top.collections[0].get_segments(), bins, strict=True):
        interval = binomtest(part["events"], part["rows"]).proportion_ci(method="wilson")
        np.testing.assert_allclose(segment[:, 1] / 100, interval, atol=1e-6)
    assert [(bar.get_center()[0], bar.get_height()) for bar in bottom.patches] == [(5, 40), (85, 8)]
    assert "yes" in bottom.get_xlabel()


def test_of_hundreds_of_classes_the_most_confused_and_the_weakest_are_shown():
    names = [f"class {k}" for k in range(400)]
    cells = {(k, k): 10 for k in range(400)} | {(k, k + 1): 1 for k in range(100)}
    cells |= {(399, 250): 7, (250, 399): 3, (250, 300): 1}
    axes = confusion_grid(names, cells)().axes[0]
    labels = [label.get_text() for label in axes.get_xticklabels()]
    assert (len(labels), labels[-3:]) == (31, ["class 250", "class 399", "(others)"])
    assert axes.artists[0].counts[-2, -3:].tolist() == [10, 3, 1]
    shades = colormaps["Blues"](np.array([10, 3, 1]) / 14, bytes=True)
    np.testing.assert_array_equal(axes.images[0].get_array()[-2, -3:], shades)
    confusion = [[*cell, count] for cell, count in cells.items()]
    classes = job_report.class_scores({"class_names": names, "confusion": confusion})
    weakest = [scores.name for scores in job_report.weakest_classes(classes)]
    assert (len(weakest), weakest[:2]) == (30, ["class 250", "class 399"])


@pytest.mark.figures
@pytest.mark.program("chromium")
def test_the_page_needs_neither_data_nor_model_and_names_stay_text(stored):
    write_report(stored)
    for name in ("confusion", "reliability", "importance"):
        assert (stored / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((stored / "report.html").as_uri())
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 3
        assert page.locator("#classes td:first-child").all_text_contents() == CLASSES
        assert page.locator("#columns td:first-child").all_text_contents() == COLUMNS


def test_a_second_job_turns_the_page_into_a_sweeps(stored):
    assert 'id="classes"' in page_of(stored)
    result = read_result(stored)
    (stored / "other").mkdir()
    write_result(stored / "other", result | {"config": result["config"] | {"seed": 1}})
    assert "report on that folder" in page_of(stored)
    assert not list(stored.glob("figures/confusion.*"))


def test_a_network_of_one_layer_with_no_class_geometry_is_reported(stored):
    result = read_result(stored) | dict.fromkeys(GEOMETRY_FIELDS) | {"format_version": 2}
    write_result(stored, result)
    page = page_of(stored)
    assert ('id="columns"' in page, "subspace" in page) == (True, False)
    assert "subspace" not in job_summary(result, stored)


def test_a_job_of_format_1_says_what_it_lacks(tmp_path):
    shutil.copy(ROOT / "tests/stored/format-1/result.json", tmp_path)
    for text in (write_report(tmp_path), (tmp_path / "report.html").read_text()):
        assert "no confusion matrix" in text
        assert "earlier releases did not write" in text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 9}, "newer format"),
        ({"confusion": [[0, 7, 1]]}, "not readable"),
        ({"importance": {"rows": 3}}, "not readable"),
        (None, "not readable"),
    ],
)
def test_unreadable_diagnostics_leave_the_rest_of_the_report(stored, change, message):
    text = (stored / FILE_NAME).read_text()
    (stored / FILE_NAME).write_text(json.dumps(json.loads(text) | change) if change else text[:50])
    page = page_of(stored)
    assert message in page
    assert f"{100 * read_result(stored)['test_accuracy']:.2f}" in page


def test_a_date_is_one_column(tmp_path):
    hours = np.random.default_rng(0).integers(24 * 400, size=300)
    times = np.datetime64("2024-01-01T00:00") + hours.astype("m8[h]")
    rows = [[hour % 7, str(time), hour % 24 < 12] for hour, time in zip(hours, times, strict=True)]
    path = save_csv(tmp_path / "t.csv", [["noise", "when", "label"], *rows])
    job(tmp_path, "data=table", f"data.path={path}", *QUICK)
    assert len(sgai.load(tmp_path).feature_names) > 4
    when, noise = read_diagnostics(tmp_path)["importance"]["columns"]
    assert (when["name"], noise["name"]) == ("when", "noise")
    assert min(when["accuracy_falls"]) > 0.25


def test_images_have_no_columns(tmp_path):
    job(tmp_path, "protocol=zero_epoch")
    assert read_diagnostics(tmp_path)["why_no_importance"] == "the samples are images"
    assert "importance" not in page_of(tmp_path)


@pytest.mark.parametrize(
    "keys",
    [
        "readout=ridge",
        "model=mlp model.batch_norm=true standardize=true",
        "model=custom model._target_=torch.nn.Linear +model.in_features=6 +model.out_features=2",
    ],
)
def test_any_model_finds_the_column_of_an_array_that_decides(tmp_path, keys):
    X, _ = blobs(sizes=(400,), n_features=6, decay=1)
    np.savez(tmp_path / "rows.npz", X=X, y=X[:, 4] > np.median(X[:, 4]))
    job(tmp_path, "data=arrays", f"data.path={tmp_path}/rows.npz", *QUICK, *keys.split())
    first, *others = read_diagnostics(tmp_path)["importance"]["columns"]
    assert first["name"] == "X[:, 4]"
    assert min(first["accuracy_falls"]) > 0.25 > max(max(c["accuracy_falls"]) for c in others)
