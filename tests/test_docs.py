import csv
import os
import re
import runpy
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, code_blocks

import sgai

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page, language):
    return "".join(code_blocks(page, language))


@pytest.mark.filterwarnings("ignore")
def test_the_tables_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_of("tables.md", "python"), {})
    assert (tmp_path / "wine.safetensors").exists()


@pytest.mark.filterwarnings("ignore")
def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_of("python.md", "python"), {})
    assert (tmp_path / "digits.ckpt").exists()


def test_the_initialize_page_prints_what_it_shows(capsys):
    exec(code_of("initialize.md", "python"), {})
    printed = capsys.readouterr().out
    assert printed.startswith("sgai set")
    assert printed in (ROOT / "docs/initialize.md").read_text()


@pytest.mark.parametrize("page", ["regions.md", "tropical.md"])
def test_the_geometry_pages_run_and_name_all_that_is_public(page):
    exec(code_of(page, "python"), {})
    package = f"sgai.{page.removesuffix('.md')}"
    names = [
        *import_module(package).__all__,
        *import_module(package.replace("sgai", "sgai.cli")).KEYS,
    ]
    text = (ROOT / "docs" / page).read_text()
    assert not [name for name in names if not re.search(rf"[`.]{name}\b| {name}\(", text)]


def test_the_walk_from_files_to_predictions_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    exec(code_of("own-data.md", "python"), {})
    subprocess.run(["sh", "-ec", code_of("own-data.md", "sh")], check=True, timeout=300)

    def rows(name):
        return list(csv.DictReader((tmp_path / name).read_text().splitlines()))

    wines = zip(rows("wine-predictions.csv"), rows("wine.csv"), strict=True)
    assert sum(ours["prediction"] == given["cultivar"] for ours, given in wines) >= 0.95 * 178
    scans = rows("scan-predictions.csv")
    assert sum(row["prediction"] == row["file"][0] for row in scans) >= 0.9 * 297
    assert (tmp_path / "scans.onnx").exists()


def run_walk_through(folder, number):
    """The page's commands, with the real backbones."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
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
    exec(code_of("embeddings.md", "python"), {})
    assert len(sgai.load(tmp_path / "head.safetensors").class_names) == 10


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
