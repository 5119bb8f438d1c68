"""Letters that a console's encoding, or Matplotlib's own font, does not have."""

import os
import subprocess

import numpy as np
import pytest
from fork_server import warm_python
from helpers import blobs, job
from shortcuts import with_figures

from sgai._utils import drawing
from sgai._utils.class_figures import confusion_grid
from sgai._utils.drawing import figure_bytes
from sgai.experiments.dashboard import render


@pytest.mark.long
def test_each_command_prints_to_a_cp1252_console(tmp_path):
    X, y = blobs(n_features=2)
    np.savez(tmp_path / "猫.npz", X=X, y=np.array(["猫", "犬", "鳥"])[y])
    data = ["data=arrays", f"data.path='{tmp_path}/猫.npz'", "epochs=0"]
    job(tmp_path / "runs/deep", *data, "model=mlp", "model.widths=[4]")
    for tau in (0.5, 0.9):
        job(tmp_path / f"runs/{tau}", *data, f"tau={tau}")
    for arguments in (
        ["sgai.train", "-m", *data, "hydra/launcher=parallel"],
        ["sgai.report", "runs=runs"],
        ["sgai.tropical", "model=runs/deep"],
        ["sgai.predict", "model=runs/deep", "input=猫.npz", "output=犬.csv"],
    ):
        line = [warm_python(), "-m", *arguments]
        with with_figures():  # Matplotlib warns of each letter that it lacks
            variables = os.environ | {"PYTHONIOENCODING": "cp1252"}
            done = subprocess.run(line, cwd=tmp_path, env=variables, capture_output=True)
        assert done.returncode == 0, done.stderr
        assert b"\\u" in done.stdout
        assert b"Glyph" not in done.stderr


@pytest.fixture
def fresh_fonts(monkeypatch):
    monkeypatch.setattr(drawing, "FALLBACKS", [])
    drawing.family_for.cache_clear()
    yield
    drawing.family_for.cache_clear()


def pictures_of(names):
    figure = confusion_grid(names, {(0, 0): 1})()
    assert figure_bytes(figure, "pdf").startswith(b"%PDF")
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    return labels, render(confusion_grid(names, {(0, 0): 1})).encoded_image_string


@pytest.mark.figures
@pytest.mark.usefixtures("fresh_fonts")
@pytest.mark.filterwarnings("error")  # Matplotlib warns of each box that it draws
@pytest.mark.font("NotoSansCJK")
def test_chinese_japanese_and_korean_names_are_drawn_in_an_installed_font():
    labels, picture = pictures_of(["猫ねこ", "é 고양이"])
    assert labels == ["猫ねこ", "é 고양이"]
    assert picture != pictures_of(["犬ねこ", "é 고양이"])[1]


@pytest.mark.figures
@pytest.mark.usefixtures("fresh_fonts")
@pytest.mark.filterwarnings("error")
def test_without_such_a_font_letters_become_codes(monkeypatch, caplog):
    monkeypatch.setattr(drawing, "system_fonts", list)
    drawing.warn_once.cache_clear()
    assert pictures_of(["猫", "éτ"])[0] == ["\\u732b", "éτ"]
    assert caplog.text.count("need a font that is not installed") == 1
