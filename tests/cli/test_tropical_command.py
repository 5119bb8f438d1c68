"""python -m sgai.tropical, and the files of weights that it reads."""

import re
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, command
from PIL import Image
from relu_networks import generic, outputs
from safetensors.torch import save_file
from torch import nn

from sgai.cli import tropical as tropical_command
from sgai.tropical import activation_regions, growth
from sgai.tropical.examples import random_network
from sgai.tropical.weight_files import read_network


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sgai.tropical", *arguments])
        tropical_command.main()
        assert Image.open(tmp_path / "outputs/tropical.png").width > 1000
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run


def test_with_no_arguments(tmp_path):
    done = command(tmp_path, module="sgai.tropical")
    assert float(re.search(r"moons: (.*)% on test", done.stdout)[1]) > 95, done.stderr
    assert re.search("bound for a plane +1,369", done.stdout)
    assert (tmp_path / "outputs/tropical.png").exists()


def test_saved_weights_on_a_plane(run):
    net, samples = generic((5, 7, 7, 3)), np.random.default_rng(0).normal(size=(3, 5))
    torch.save(net.state_dict(), "m.pt")
    np.save("s.npy", samples)
    count = len(activation_regions(net, through=samples))
    text = run("model=m.pt", "through=s.npy")
    assert re.search(f"activation regions +{count}\n", text)
    assert "N(f)" in text
    assert "left out" in run("model=m.pt", "through=s.npy", "budget=10")


def test_three_digits(run):
    assert "64-6-10" in run("data=digits", "widths=6")


def test_growth(run, monkeypatch):
    monkeypatch.setattr(growth, "SERIES", {"depth": {2: [4, 4]}, "width": {20: [20]}})
    rows = re.findall(r"(\d+) +(\d+) +(\d+)\n\n", run("growth=true"))
    assert [bound for _, _, bound in rows] == ["121", "211"]
    counts = [len(activation_regions(random_network([2, 20, 1], seed))) for seed in range(5)]
    assert rows[1][:2] == (str(min(counts)), str(max(counts)))


SAVERS = {
    "m.pt": torch.save,
    "m.ckpt": lambda state, path: torch.save({"epoch": 3, "state_dict": state}, path),
    "m.safetensors": save_file,
    "m.npz": lambda state, path: np.savez(path, **state),
}


@pytest.mark.parametrize("name", SAVERS)
def test_each_format_loads_and_a_truncated_file_is_reported(tmp_path, name):
    net, path, points = generic([2, *[5] * 6, 1]), tmp_path / name, np.eye(2)
    SAVERS[name](net.state_dict(), path)
    np.testing.assert_array_equal(outputs(read_network(path)[0], points), outputs(net, points))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=f"{name} is not a readable"):
        read_network(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (nn.Linear(2, 2), "could run code"),
        (nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).state_dict(), "'1.weight' is not"),
        (nn.Sequential(nn.Linear(2, 3), nn.Linear(4, 1)).state_dict(), "takes 4 inputs"),
        (torch.ones(3), "not a state dict"),
    ],
)
def test_other_content_is_refused(tmp_path, content, message):
    torch.save(content, tmp_path / "m.pt")
    with pytest.raises(ValueError, match=message):
        read_network(tmp_path / "m.pt")


@pytest.mark.parametrize("name", ["model.safetensors", "last.ckpt"])
def test_a_sigmoid_model_is_not_taken_for_a_relu_one(name):
    with pytest.raises(ValueError, match="sigmoid gates"):
        read_network(ROOT / "tests/stored/format-1" / name)
