import csv
import json
import os
import re
import runpy
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from fork_server import warm_python
from helpers import ROOT, code_blocks, command, logits, same_weights, write_extending_examples
from PIL import Image
from scipy.special import softmax

import sgai

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page, language):
    return "".join(code_blocks(page, language))


def assert_same_probabilities(network, rows, expected):
    np.testing.assert_allclose(softmax(logits(network, np.asarray(rows)), 1), expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore")
def test_the_tables_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_of("tables.md", "python"), page := {})
    model, X = page["model"], page["X"]
    assert model.score(X, page["y"]) > 0.97
    saved = sgai.load("wine.safetensors")
    assert "colour=light" in saved.feature_names
    assert_same_probabilities(saved, model.encode(X), model.predict_proba(X))
    assert page["progress"][350:].between(page["lower"], page["upper"]).mean() > 0.8


@pytest.mark.filterwarnings("ignore")
def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_of("python.md", "python"), page := {})
    classifier, X, y = page["classifier"], page["X"], page["y"]
    assert list(page["geometry"].classes) == list(range(10))
    assert min(page["search"].best_score_, classifier.score(X, y)) > 0.93
    assert_same_probabilities(sgai.load("digits.safetensors"), X, classifier.predict_proba(X))
    assert same_weights(page["model"].export(), page["network"])  # from the checkpoint
    assert (logits(page["network"], X / 16).argmax(1) == y).mean() > 0.9


def test_the_initialize_page_prints_what_it_shows(capsys):
    exec(code_blocks("initialize.md", "python")[1], {})
    printed = capsys.readouterr().out
    assert printed.startswith("sgai set")
    assert printed in (ROOT / "docs/initialize.md").read_text()


@pytest.mark.real_data
@pytest.mark.filterwarnings("ignore")
def test_the_trainer_example_ends_with_a_model_that_knows_new_texts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_blocks("initialize.md", "python")[0], page := {})
    texts = ["When will the card arrive?", "What rate do I get for pounds?"]
    batch = page["tokenizer"](texts, padding=True, return_tensors="pt").to(page["model"].device)
    scores = page["model"].eval()(**batch).logits
    assert scores.argmax(1).tolist() == [0, 1]
    assert page["model"].classifier.weight.norm(dim=1).min() > 1  # the random head's is 0.4


def test_the_regions_page_gives_what_its_comments_say():
    first, second = code_blocks("regions.md", "python")
    exec(first, page := {})
    assert f"# {page['inside'].tolist()}" in first
    exec(second, page)
    points = torch.tensor([[0.3, 0.3], [2, 1.5], [5, 5]])  # the second is in the frame's hole
    for name in ("network", "cloud"):
        assert (page[name](points) > 0).flatten().tolist() == [True, False, False]


def test_the_tropical_page_gives_what_its_comments_say(capsys):
    torch.manual_seed(0)
    exec(code := code_of("tropical.md", "python"), page := {})
    assert f"print(f)  # {capsys.readouterr().out}" in code
    assert page["f"]([[0.5, 3.0]]).tolist() == [7]
    points = torch.rand(5, 2)
    expected = page["net"](points).detach().numpy()
    np.testing.assert_allclose(page["form"](points), expected, atol=1e-5)
    assert len(page["regions"]) >= len(page["regions"].linear_regions()) > 1
    count = page["tropical"].count_regions(page["wide"])
    assert f"activation={count.activation}, linear={count.linear}" in code


@pytest.mark.parametrize("page", ["regions.md", "tropical.md"])
def test_the_geometry_pages_name_all_that_is_public(page):
    package = f"sgai.{page.removesuffix('.md')}"
    names = [
        *import_module(package).__all__,
        *import_module(package.replace("sgai", "sgai.cli")).KEYS,
    ]
    text = (ROOT / "docs" / page).read_text()
    assert not [name for name in names if not re.search(rf"[`.]{name}\b| {name}\(", text)]


def test_the_walk_from_files_to_predictions_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(warm_python()).parent), prepend=os.pathsep)
    exec(code_of("own-data.md", "python"), {})
    subprocess.run(["sh", "-ec", code_of("own-data.md", "sh")], check=True, timeout=300)

    def rows(name):
        return list(csv.DictReader((tmp_path / name).read_text().splitlines()))

    wines = zip(rows("wine-predictions.csv"), rows("wine.csv"), strict=True)
    assert sum(ours["prediction"] == given["cultivar"] for ours, given in wines) >= 0.95 * 178
    scans = rows("scan-predictions.csv")
    assert sum(row["prediction"] == row["file"][0] for row in scans) >= 0.9 * 297
    session = onnxruntime.InferenceSession("scans.onnx")
    pixels = np.float32([np.ravel(Image.open(f"new-scans/{row['file']}")) for row in scans]) / 255
    outputs = session.run(None, {session.get_inputs()[0].name: pixels})[0]
    assert outputs.argmax(1).tolist() == [int(row["prediction"]) for row in scans]


def run_walk_through(folder, number):
    """The page's commands, with the real backbones."""
    path = os.pathsep.join([str(Path(warm_python()).parent), os.environ["PATH"]])
    commands, env = code_blocks("embeddings.md", "sh")[number], os.environ | {"PATH": path}
    subprocess.run(["sh", "-ec", commands], check=True, timeout=900, cwd=folder, env=env)
    return pd.read_csv(folder / "predictions.csv")


@pytest.mark.real_data
def test_the_walk_through_for_photographs_runs(tmp_path):
    grocery = Path(os.environ["SGAI_DATA_DIR"], "photos/grocery")
    folders = {"photos": ["Banana", "Leek", "Arla-Standard-Milk"], "more-photos": ["Lemon"]}
    for folder, names in [*folders.items(), ("new-photos", folders["photos"])]:
        for name in names:
            (tmp_path / folder / name).mkdir(parents=True)
            split, count = ("test", 4) if folder == "new-photos" else ("train", 10)
            for file in sorted((grocery / split / name).iterdir())[:count]:
                shutil.copy(file, tmp_path / folder / name)
    found = run_walk_through(tmp_path, 0)
    assert (found.prediction == found.file.str.split("/").str[0]).sum() >= 10
    assert "Lemon" in sgai.load(tmp_path / "photo-model-2").class_names


@pytest.mark.real_data
def test_the_walk_through_for_texts_runs(tmp_path):
    table = pd.read_csv(Path(os.environ["SGAI_DATA_DIR"], "text/clinc150/train.csv"))
    table = table.set_axis(["query", "intent"], axis=1).groupby("intent").sample(25, random_state=0)
    table[table.intent.isin(["translate", "timer", "weather"])].to_csv(tmp_path / "queries.csv")
    table[table.intent == "recipe"][:5].to_csv(tmp_path / "more-queries.csv")
    (tmp_path / "new.txt").write_text(
        "How do I say cat, or dog, in French?\nWho won the World Cup?"
    )
    found = run_walk_through(tmp_path, 1)
    assert (found.prediction[0], found.unknown[1]) == ("translate", True)
    assert sgai.load(tmp_path / "query-model-2").class_names == ["translate", "weather", "recipe"]


def test_the_embeddings_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_of("embeddings.md", "python"), page := {})
    head, X, y = page["head"], page["X"], page["y"]
    assert min(head.score(X, y), head.score(X[y == 9], y[y == 9])) > 0.95
    assert_same_probabilities(sgai.load("head.safetensors"), X, head.predict_proba(X))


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
    for target, anchor in links:
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_tables_of_keys_are_those_that_the_declarations_give():
    script = runpy.run_path(ROOT / "scripts/update_docs.py")
    text = "\n".join(page.read_text() for page in PAGES)
    assert script["updated"](text) == text, "run scripts/update_docs.py"
    shown = set(re.findall(r"<!-- keys: (\S+) -->\n\|", text))
    assert shown == {name for name, keys in script["TABLES"].items() if keys}


def test_the_reference_is_what_the_docstrings_give():
    page = runpy.run_path(ROOT / "scripts/reference.py")["page"]()
    assert page == (ROOT / "docs/reference.md").read_text(), "run scripts/update_docs.py"
    assert all(f"### {name}\n" in page for name in sgai.__all__)


@pytest.mark.parametrize("line", code_blocks("extending.md", "sh"), ids=["init", "readout", "data"])
def test_the_examples_of_extending_run(tmp_path, line):
    write_extending_examples(tmp_path)
    _, _, module, *arguments = line.split()
    done = command(tmp_path, *arguments, module=module)
    assert done.returncode == 0, done.stderr
    results = [json.loads(path.read_text()) for path in tmp_path.glob("outputs/*/*/result.json")]
    assert any("my_" in str(result["config"]) for result in results)
    assert all(result["test_accuracy"] > 0.95 for result in results)
