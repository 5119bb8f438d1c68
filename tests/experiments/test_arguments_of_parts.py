"""+init_args.KEY= and +readout_args.KEY=."""

import pytest
import torch
from helpers import command, config_of, job

import sgai
from sgai._utils.errors import InputError
from sgai.experiments.job_name import job_name
from sgai.reporting import tables
from sgai.reporting.study import read_study

PARTS = """
def start(layer, inputs, labels, std=1.0, name="x"):
    layer.weight.normal_(std=std)
    layer.bias.data.fill_(len(name))

def head(layer, inputs, labels, *, bias):
    layer.bias.fill_(bias)
"""


@pytest.fixture(autouse=True)
def parts(tmp_path, monkeypatch):
    (tmp_path / "parts_with_args.py").write_text(PARTS)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.parametrize("model", ["width=200", "model=mlp model.widths=[200]"])
def test_the_functions_get_their_arguments(tmp_path, model):
    keys = "init=parts_with_args.start +init_args.std=3 +init_args.name=four protocol=zero_epoch "
    keys += f"readout=parts_with_args.head +readout_args.bias=7 {model}"
    job(tmp_path / "job", *keys.split())
    first, last = (
        m for m in sgai.load(tmp_path / "job").modules() if isinstance(m, torch.nn.Linear)
    )
    assert float(first.weight.detach().std()) == pytest.approx(3, rel=0.05)
    assert last.bias.tolist() == pytest.approx([7] * 10, abs=1e-4)


def test_a_sweep_runs_a_built_in_start_once_and_compares_the_best(tmp_path):
    keys = "init=xavier,parts_with_args.start +init_args.std=1,1000 width=50 epochs=2"
    done = command(tmp_path, "-m", *keys.split(), "hydra.sweep.dir=runs")
    assert "1 of 4 jobs are left out" in done.stdout, done.stderr
    study = read_study(tmp_path / "runs")
    assert len(study.settings) == 3
    assert ["Xavier", "–"] in [row[:2] for row in tables.settings_table(study).rows]
    ((best, *_),) = tables.rate_table(study).rows[:1]
    assert best == "parts_with_args.start"
    own = [setting for setting in study.settings if setting.keys["init"] == best]
    chosen = max(own, key=lambda setting: setting.mean("val_accuracy")).keys["init_args.std"]
    assert float(tables.rate_table(study).rows[0][1].split()[0]) == chosen
    assert len(tables.pair_table(study, "parts_with_args.start").rows) == 1


@pytest.mark.parametrize("init", ["xavier", "sgai", "parts_with_args.start"])
def test_scale_multiplies_any_hidden_layer(tmp_path, init):
    for scale in (1, 3):
        job(
            tmp_path / str(scale),
            f"init={init}",
            f"+init_args.scale={scale}",
            "protocol=zero_epoch",
        )
    usual, scaled = (sgai.load(tmp_path / name)[0].state_dict() for name in "13")
    torch.testing.assert_close(scaled, {name: 3 * value for name, value in usual.items()})


def test_arguments_are_a_part_of_the_jobs_name():
    lines = ["", "+init_args.std=1", "+init_args.std=2"]
    names = {job_name(config_of("init=parts_with_args.start", *line.split())) for line in lines}
    assert len(names) == 3


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("init=parts_with_args.start +init_args.sd=2", "unexpected keyword argument 'sd'"),
        ("+init_args.scale=0", "init_args.scale must be a number above 0"),
        ("init=parts_with_args.start +init_args.std=inf", "cannot be inf"),
        ("init_args=3", "init_args must be keys and values"),
    ],
)
def test_a_wrong_argument_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        config_of(*keys.split())


@pytest.mark.parametrize(
    "keys", ["+init_args.std=2", "-m +readout_args.c=1,2", "model=mlp +init_args.scale=2"]
)
def test_an_argument_that_no_job_takes_is_refused(tmp_path, keys):
    done = command(tmp_path, *keys.split())
    assert done.returncode != 0
    assert "has no effect on" in done.stderr
