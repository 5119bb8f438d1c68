"""python -m sgai.train, as typed."""

import itertools
import json
import math
import re

import pytest
from helpers import command, config_of
from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.types import RunMode
from omegaconf import OmegaConf

import sgai
from sgai.cli.plan import combinations
from sgai.cli.sweep_loader import SweepLoader
from sgai.experiments.config import checked_config
from sgai.experiments.job_name import RUN_LABEL, job_name
from sgai.training.options import OPTIMIZER_DEFAULTS


def test_a_sweep_leaves_a_folder_for_each_job_and_ends_in_a_table(tmp_path):
    done = command(tmp_path, "-m", "tau=0.8,0.9", "epochs=1", "hydra.sweep.dir=runs")
    assert (done.returncode, done.stderr) == (0, "")
    folders = sorted((tmp_path / "runs").glob("digits-*"))
    assert len(folders) == 2
    for tau, folder in zip(("0.8", "0.9"), folders, strict=True):
        assert re.fullmatch(rf"digits-sgai-full-tau{tau}-seed0-\w{{10}}", folder.name)
        result = json.loads((folder / "result.json").read_text())
        row = rf"^ *{tau} +{result['width']} .* {100 * result['test_accuracy']:.2f} "
        assert re.search(row, done.stdout, re.MULTILINE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tau=90", "tau must be a number between 0 and 1"),
        ("beta=0", "beta must be a number above 0"),
        ("protocol=warm", "protocol must be one of full, frozen, zero_epoch"),
        ("data=nope", "data must be one of"),
        ("data=folder", "data.path must"),
        ("components=2", "components=2 needs readout=ridge"),
        ("readout=gaussian init=xavier", "readout=gaussian needs init=sgai"),
        ("experiment=nope", "experiment must be one of ablation"),
        ("init=xaviar", "init must be one of sgai, xavier"),
        ("-m init=sgai,nowhere.start", "init=nowhere.start cannot be imported"),
        ("readout=math.sqrt", "readout=math.sqrt must take (layer, inputs, labels)"),
        ("data=custom", "data._target_ must be an import path"),
        ("data=custom data._target_=nowhere.Rows", "data._target_=nowhere.Rows cannot be"),
        ("data=custom data.noise=1", "data.noise is not in the config: write +data.noise"),
        ("data.size=8", "data.size needs data=folder"),
        ("trainer.max_steps=1", "trainer.max_steps is not in the config: write +trainer"),
        ("tau=(", "cannot read 'tau=(' as key=value"),
        ("tua=0.9", "tua is not a key"),
        ("optimizer.lr=-1", "optimizer.lr must be"),
        ("optimizer.momentum=0.5", "optimizer.momentum needs optimizer=sgd"),
        ("experiment=null", "data, model, optimizer and experiment each take a name"),
        ("-m tau=0.8,0.9 hydra.sweep.subdir=a", "hydra.sweep.subdir cannot be set"),
        ("tau=0.8,0.9", "tau=0.8,0.9 gives several values: add -m"),
        ("-m tau=0.8,90", "tau must be"),
        ("hydra/launcher=slurm", "hydra/launcher=slurm needs -m"),
        pytest.param(
            "-m hydra/launcher=slurm hydra.launcher.nodes=2",
            "nodes and tasks follow from",
            marks=pytest.mark.program("sbatch"),
        ),
        ("-m hydra/launcher=parallel hydra.launcher.n_jobs=0", "hydra.launcher.n_jobs must be"),
    ],
)
def test_a_wrong_value_gets_one_line_before_any_work(tmp_path, arguments, message):
    done = command(tmp_path, *arguments.split())
    assert done.returncode != 0
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"error: {message}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("keys", ["model=mlp epochs=1", "model=embedding", "experiment=auto"])
def test_one_job_of_each_other_method_runs(tmp_path, keys):
    done = command(tmp_path, "shots=10", *keys.split())
    assert done.returncode == 0, done.stderr
    (path,) = tmp_path.glob("outputs/*/*/result.json")
    assert json.loads(path.read_text())["test_accuracy"] > 0.7


def test_a_failed_job_says_why_on_the_screen_and_in_its_log(tmp_path):
    done = command(tmp_path, "data=folder", "data.path=nowhere")
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "nowhere" in line
    (log,) = tmp_path.glob("outputs/*/*/train.log")
    assert line in log.read_text()


def test_a_sweep_over_widths_gives_each_init_exactly_those(tmp_path):
    done = command(tmp_path, "-m", "width=100,256", "init=sgai,xavier", "protocol=zero_epoch")
    assert done.returncode == 0
    (warning,) = done.stderr.splitlines()  # for S-GAI at width 100
    assert "readout=mean needs many directions" in warning
    for init, width in itertools.product(["sgai", "xavier"], [100, 256]):
        (folder,) = tmp_path.glob(f"outputs/*/digits-{init}-zero_epoch-width{width}-*")
        assert sgai.load(folder)[0].out_features == width
        assert re.search(rf"^ *{width} +{init} +{width} ", done.stdout, re.MULTILINE)


def test_the_defaults_in_the_help_can_be_typed_and_are_the_real_ones(tmp_path):
    text = command(tmp_path, "--help").stdout.partition("Lightning and Hydra")[0]
    main, *models = [
        dict(re.findall(r"^  ([\w.]+)=(\S*)", section, re.MULTILINE))
        for section in text.split("With model=")
    ]

    def typed(shown):
        return [f"{key}={value}" for key, value in shown.items() if value]

    assert {key.partition(".")[0] for key in main} >= config_of().keys()
    assert config_of(*typed(main)) == config_of("trainer.accelerator=auto")
    for name, shown in zip(re.findall(r"With (model=\w+)", text), models, strict=True):
        if name != "model=custom":
            assert config_of(name, *typed(shown)) == config_of(name)


@pytest.mark.parametrize("name", OPTIMIZER_DEFAULTS)
def test_an_optimizer_has_the_same_defaults_as_in_python(name):
    assert config_of(f"optimizer={name}")["optimizer"] == {"name": name, **OPTIMIZER_DEFAULTS[name]}


def test_a_folder_name_changes_only_with_what_affects_the_result():
    def name(*overrides):
        return job_name(config_of(*overrides))

    assert name() == name(
        "lam=1", "data_dir=elsewhere", "cache_gb=0", "trainer.enable_progress_bar=false"
    )
    changes = ("lam=2", "rho=3", "optimizer.lr=0.01", "val_fraction=0", "epochs=3", "seed=1")
    assert len({name(change)[-10:] for change in ("seed=0", *changes)}) == 1 + len(changes)


@pytest.mark.parametrize(
    "overrides",
    [
        "rank=null experiment=no_gradient protocol='full' tau=8e-1",
        "standardize=true optimizer=sgd optimizer.lr=0.5 beta=${rho} rho=3 +trainer.max_steps=2",
    ],
)
def test_a_sweep_composes_a_job_as_hydra_does(overrides):
    keys = ["trainer.accelerator=cpu", *overrides.split()]
    with initialize_config_module("sgai.conf", version_base="1.3"):
        sweep = compose("train", ["hydra.job.chdir=true"], return_hydra_config=True)
        own = GlobalHydra.instance().config_loader()
        loader = SweepLoader(own.get_search_path())
        loader.load_sweep_config(sweep, [*keys, "seed=7"])  # leaves nothing in the next job
        labelled = [*keys, f"+hydra.job.env_set.{RUN_LABEL}='rho=3'"]
        ours, hydras = (each.load_sweep_config(sweep, labelled) for each in (loader, own))
    assert OmegaConf.to_yaml(ours) == OmegaConf.to_yaml(hydras)
    assert checked_config(ours) == config_of(*overrides.split())


def test_folder_names_stay_so_that_a_later_release_finds_finished_jobs():
    assert job_name(
        config_of("trainer.accelerator=auto", "epochs=2", "parametrization=plain")
    ).endswith("-78a9dfa4ad")


@pytest.mark.parametrize(
    ("experiment", "expected"),
    [
        ("paper", {"data": 3, "init": 2, "protocol": 3, "tau": 3, "seed": 3}),
        ("ablation", {"tau": 4, "lam": 4, "rho": 3, "beta": 3}),
    ],
)
def test_an_experiment_sweeps_its_keys_with_no_flag(experiment, expected):
    with initialize_config_module("sgai.conf", version_base="1.3"):
        overrides = [f"experiment={experiment}", "cifar10_folder=/copy"]
        sweep = compose("train", overrides, return_hydra_config=True)
        loader = SweepLoader(GlobalHydra.instance().config_loader().get_search_path())
        configs = (loader.load_sweep_config(sweep, keys) for keys, _ in combinations(sweep))
        jobs = [checked_config(config) for config in configs]
    assert sweep.hydra.mode is RunMode.MULTIRUN
    assert {key: len({str(job[key]) for job in jobs}) for key in expected} == expected
    assert len({job_name(job) for job in jobs}) == math.prod(expected.values())
    assert ({"name": "folder", "path": "/copy"} in [j["data"] for j in jobs]) == (
        "data" in expected
    )
