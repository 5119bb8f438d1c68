"""The guides and the examples run, and give what they say."""

import json
import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from fork_server import warm_python
from helpers import (
    ROOT,
    code_blocks,
    guide_as_script,
    logits,
    same_weights,
    write_extending_examples,
)

import sgai

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def run_guide(tmp_path, monkeypatch):
    """Runs a page in an empty folder, and returns its variables."""
    (command := tmp_path / "bin/sgai").parent.mkdir()
    command.write_text(f'#!/bin/sh\nname=$1; shift\nexec {warm_python()} -m "sgai.$name" "$@"\n')
    command.chmod(0o700)
    monkeypatch.setenv("PATH", str(command.parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    write_extending_examples(tmp_path)

    def run(page):
        exec(guide_as_script(page), variables := {})
        return variables

    return run


@pytest.mark.long
def test_the_guide_to_studies_runs(run_guide):
    page = run_guide("studies.md")
    assert len(pd.read_csv("study/differences.csv")) == 2
    files = [*Path().glob("outputs/*/*/result.json"), *Path().glob("moons/*/result.json")]
    results = [json.loads(file.read_text()) for file in files]
    assert [result["test_accuracy"] > 0.9 for result in results] == 4 * [True]
    X, y = page["X"], page["y"]
    assert np.mean(sgai.load("digits.safetensors").predict(X) == y) > 0.93
    assert same_weights(page["model"].export(), page["network"])  # from the checkpoint
    assert (logits(page["network"], X / 16).argmax(1) == y).mean() > 0.9


@pytest.mark.long
def test_the_guide_to_tables_and_its_example_run(run_guide):
    page = run_guide("tables.md")
    found = pd.read_csv("predictions.csv").merge(page["orders"], on="order_id")
    assert (found.prediction == found.late).sum() >= 85
    assert set(found.reason_1) == {"shop", "weight"}
    assert page["probabilities"].argmax(1).tolist() == [1, 0]
    assert page["progress"][350:].between(page["lower"], page["upper"]).mean() > 0.8
    scores = run_example("table_to_onnx.py", "orders.csv", "late")
    assert scores["onnx"] == scores["estimator"] > 0.88


def test_the_guide_to_initialize_prints_what_it_shows(capsys):
    exec(code_blocks("initialize.md", "python")[1], {})
    printed = capsys.readouterr().out
    assert printed.startswith("sgai set")
    assert printed in (ROOT / "docs/initialize.md").read_text()


@pytest.mark.real_data
def test_the_trainer_example_ends_with_a_model_that_knows_new_texts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_blocks("initialize.md", "python")[0], page := {})
    texts = ["When will the card arrive?", "What rate do I get for pounds?"]
    batch = page["tokenizer"](texts, padding=True, return_tensors="pt").to(page["model"].device)
    scores = page["model"].eval()(**batch).logits
    assert scores.argmax(1).tolist() == [0, 1]
    assert page["model"].classifier.weight.norm(dim=1).min() > 1  # the random head's is 0.4


@pytest.mark.real_data
def test_the_guide_to_embeddings_runs(run_guide):
    assert run_guide("embeddings.md")["answers"].tolist() == ["rate", "pin"]
    found = pd.read_csv("predictions.csv")
    assert found.prediction.tolist() == found.file.str.split("/").str[0].tolist()
    assert sgai.load("photo-model-2").class_names == ["flower", "temple", "grey"]


def test_the_geometry_on_the_method_page_gives_what_its_comments_say(capsys):
    exec(code := "".join(code_blocks("method.md", "python")), page := {})
    assert f"# {page['inside'].tolist()}" in code
    assert f"print(f)  # {capsys.readouterr().out}" in code
    points = torch.tensor([[0.3, 0.3], [2, 1.5], [5, 5]])  # the second is in the frame's hole
    assert (page["frame"](points) > 0).flatten().tolist() == [True, False, False]
    np.testing.assert_allclose(page["form"](points), page["net"](points).detach(), atol=1e-5)


def run_example(name, *arguments):
    """In the current folder. Returns the scores that it prints."""
    shutil.copy(ROOT / "examples" / name, name)
    line = [warm_python(), "-m", Path(name).stem, *arguments]
    printed = subprocess.check_output(line, text=True, timeout=300)
    return {name: float(score) for name, score in re.findall(r"(\w+): (\d\.\d+)\n", printed)}


def test_the_example_of_fine_tuning_gains_by_its_one_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scores = run_example("fine_tune.py")
    assert scores["sgai"] > max(0.85, scores["plain"])


@pytest.mark.long
def test_the_example_of_a_study_compares_its_initialiser_with_two_others(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_example("own_initializer.py")
    assert len(pd.read_csv("study/differences.csv")) == 2
    assert "toward_rows" in Path("study/report.html").read_text()


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_to_files_and_headings():
    links = [
        (page.parent / (file or page.name), anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links
    assert not [target for target, _ in links if not target.exists()]
    assert not [anchor for target, anchor in links if anchor and anchor not in anchors(target)]


def test_the_reference_is_what_the_code_gives():
    page = runpy.run_path(ROOT / "scripts/update_docs.py")["page"]()
    assert page == (ROOT / "docs/reference.md").read_text(), "run scripts/update_docs.py"
    assert all(f"### {name}\n" in page for name in sgai.__all__)
