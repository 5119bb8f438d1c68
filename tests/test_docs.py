import csv
import os
import re
import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from helpers import ROOT, code_blocks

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
