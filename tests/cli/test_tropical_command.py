"""python -m sgai.tropical, and the files of weights that it reads."""

import json
import re
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, blobs, command, job
from PIL import Image
from relu_networks import generic, outputs
from safetensors.torch import save_file
from torch import nn

from sgai.cli import tropical as tropical_command
from sgai.data.builtin import read_digits
from sgai.storage.model_file import load, save
from sgai.tropical import activation_regions, examples
from sgai.tropical.examples import random_network
from sgai.tropical.weight_files import read_network
from sgai.tropical.windows import spanning_rows

ADVICE = "model=mlp model.activation=relu"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, request):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sgai.tropical", *arguments])
        tropical_command.main()
        if request.node.get_closest_marker("figures"):
            assert Image.open(tmp_path / "outputs/tropical.png").width > 1000
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.figures
def test_with_no_arguments(tmp_path):
    done = command(tmp_path, module="sgai.tropical")
    assert float(re.search(r"moons: (.*)% on test", done.stdout)[1]) > 95, done.stderr
    assert re.search("bound for a plane +1,369", done.stdout)
    assert Image.open(tmp_path / "outputs/tropical.png").width > 1000


@pytest.mark.figures
def test_saved_weights_on_a_plane(run):
    net, samples = generic((5, 7, 7, 3)), np.random.default_rng(0).normal(size=(3, 5))
    torch.save(net.state_dict(), "m.pt")
    np.save("s.npy", samples)
    count = len(activation_regions(net, through=samples))
    text = run("model=m.pt", "through=s.npy")
    assert re.search(f"activation regions +{count}\n", text)
    assert "N(f)" in text
    assert "left out" in run("model=m.pt", "through=s.npy", "budget=10")


@pytest.mark.figures
def test_three_digits(run):
    assert "64-6-10" in run("data=digits", "widths=6")


@pytest.mark.figures
def test_growth(run, monkeypatch):
    monkeypatch.setattr(examples, "SERIES", {"depth": {2: [4, 4]}, "width": {20: [20]}})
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


@pytest.mark.parametrize("name", ["", "model.safetensors", "last.ckpt"])
def test_a_sigmoid_model_is_not_taken_for_a_relu_one(run, name):
    with pytest.raises(SystemExit, match=ADVICE):
        run(f"model={ROOT / 'tests/stored/format-1' / name}")


def mlp_job(folder, *overrides, activation="relu"):
    job(
        folder,
        "model=mlp",
        "model.widths=[5,4]",
        f"model.activation={activation}",
        "epochs=1",
        *overrides,
    )
    return load(folder)


def arrays(folder, X, y):
    np.savez(folder / "data.npz", X=X, y=y)
    return "data=arrays", f"data.path={folder / 'data.npz'}"


def n_regions(text):
    return int(re.search(r"activation regions +(\d+)", text)[1])


def test_a_job_is_drawn_through_three_of_its_test_samples(run, tmp_path):
    net = mlp_job(tmp_path / "out/job", "model.batch_norm=true", activation="leaky_relu")
    test = read_digits().test
    a, b, c = rows = [test.labels.tolist().index(k) for k in range(3)]
    text = run("model=out/job")
    assert f"samples {a + 1} (class 0), {b + 1} (class 1) and {c + 1} (class 2)\n" in text
    assert re.search("widths +64-5-4-10\n", text)
    assert re.search("bound for a plane +176\n", text)
    assert n_regions(text) == len(activation_regions(net, through=test.features[rows])) > 1
    assert run("model=out") == run("model=out/job/model.safetensors") == text


def test_a_job_on_two_features_is_drawn_around_its_data(run, tmp_path):
    X, y = blobs(n_features=2)
    X = X * [1, 30] + [100, -500]
    mlp_job(tmp_path / "job", *arrays(tmp_path, X, np.array(["ant", "bee", "cat"])[y]))
    text = run("model=job")
    window = np.array(re.search(r"\[(.*), (.*)\] × \[(.*), (.*)\]", text).groups(), float)
    assert (window[::2] < X.min(0)).all()
    assert (window[1::2] > X.max(0)).all()
    assert (window[1::2] - window[::2] < 1.5 * np.ptp(X, axis=0)).all()
    assert re.search("of class (ant|bee|cat)", text)

    (tmp_path / "data.npz").unlink()
    with pytest.raises(SystemExit, match=r"data cannot be read .*: give bounds="):
        run("model=job")
    assert "[90, 110] × [-600, -400]" in run("model=job", "bounds=[[90,110],[-600,-400]]")


def test_a_job_without_its_data_asks_for_three_samples(run, tmp_path, monkeypatch):
    X, y = blobs(sizes=(40, 40), n_features=4)
    net = mlp_job(tmp_path / "job", *arrays(tmp_path, X, y))
    assert re.findall(r"\(class (.)\)", run("model=job")) == ["0", "1", "0"]

    arrays(tmp_path, X + 1, y)
    with pytest.raises(SystemExit, match=r"has changed .*: give through="):
        run("model=job")

    path = tmp_path / "job/result.json"
    result = json.loads(path.read_text())
    result["config"]["data"] = {"name": "custom", "_target_": "stored_name.Data", "arguments": {}}
    path.write_text(json.dumps(result))
    (tmp_path / "stored_name.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SystemExit, match=r"data=custom.*: give through="):
        run("model=job")
    assert "stored_name" not in sys.modules

    path.unlink()
    with pytest.raises(SystemExit, match=r"no result.json .*: give through="):
        run("model=job")
    np.save("s.npy", X[:3])
    text = run("model=job", "through=s.npy")
    assert n_regions(text) == len(activation_regions(net, through=X[:3]))


def test_a_job_with_a_smooth_activation_is_told_what_to_train(run, tmp_path):
    mlp_job(tmp_path / "job", activation="gelu")
    with pytest.raises(SystemExit, match=f"MLP with GELU.*{ADVICE}"):
        run("model=job")


def test_a_custom_model_is_told_what_to_train(run, tmp_path):
    architecture = {"name": "custom", "_target_": "mine.Net", "arguments": {}}
    save(generic((2, 3, 2)), tmp_path, ["a", "b"], [2], architecture=architecture)
    with pytest.raises(SystemExit, match=f"has model=custom.*{ADVICE}"):
        run("model=.")


def test_samples_that_span_no_plane_are_skipped():
    features = torch.tensor([[0.0, 0, 0], [0, 0, 0], [1, 1, 1], [2, 2, 2], [5, 0, 0], [0, 1, 0]])
    assert spanning_rows(features, torch.tensor([0, 1, 1, 2, 0, 2])) == [0, 2, 5]
    with pytest.raises(ValueError, match="lie on one line"):
        spanning_rows(features[:4], torch.tensor([0, 1, 1, 2]))
