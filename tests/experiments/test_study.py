"""A researcher's sweep, from the command to the report and TensorBoard."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import command, config_of, job, write_extending_examples
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sgai.cli.plan import PlannedJob, distinct_jobs
from sgai.experiments.job_name import job_name
from sgai.experiments.status import mark_unfinished
from sgai.reporting.study import read_study
from sgai.reporting.write import write_report


def test_the_paired_differences_are_scipys(tmp_path):
    keys = (
        "shots=5,20 init=sgai,shuffled,lsuv width=60 readout=ridge protocol=zero_epoch seed=0,1,2"
    )
    done = command(tmp_path, "-m", *keys.split(), "hydra.sweep.dir=.")
    assert done.returncode == 0
    write_report(tmp_path)
    runs = pd.read_csv(tmp_path / "results.csv").set_index(["shots", "init", "seed"]).sort_index()
    found, accuracy = pd.read_csv(tmp_path / "differences.csv"), runs.test_accuracy
    assert len(found) == 4
    for row in found.itertuples():
        test = stats.ttest_rel(accuracy[row.shots, "sgai"], accuracy[row.shots, row.baseline])
        assert (row.low, row.high, row.p) == pytest.approx(
            (*test.confidence_interval(), test.pvalue)
        )
    ordered = found.sort_values("p")
    np.testing.assert_allclose(ordered.p_holm, (ordered.p * [4, 3, 2, 1]).cummax().clip(upper=1))
    values = 100 * accuracy[5, "sgai"]
    margin = stats.t.interval(0.95, 2, 0, stats.sem(values))[1]
    assert f"{values.mean():.2f} ± {margin:.2f}" in done.stdout.split("---\n")[-1].splitlines()[0]


def test_an_outside_initialiser_goes_through_a_sweep_the_diagnostics_and_the_report(tmp_path):
    write_extending_examples(tmp_path)
    keys = "init=sgai,my_init.between_rows rho=1,2 width=40 epochs=1 diagnostics=true val_every=4"
    done = command(tmp_path, "-m", *keys.split(), "hydra.sweep.dir=runs")
    assert (done.returncode, "1 of 4 jobs are left out" in done.stdout) == (0, True)
    runs = sorted(path.parent for path in (tmp_path / "runs").rglob("events.out.*"))
    assert sorted(run.name for run in runs[1:]) == ["rho=1", "rho=2"]
    events = EventAccumulator(str(runs[0])).Reload()
    assert [event.step for event in events.Scalars("saturated/0")] == [0, 4, 8, 11]
    assert all(len(events.Scalars(tag)) > 1 for tag in events.Tags()["scalars"])
    assert "my_init.between_rows" in write_report(tmp_path / "runs")
    assert len(pd.read_csv(tmp_path / "runs/differences.csv")) == 2


def planned(folder, *lines):
    return distinct_jobs(
        PlannedJob(s.split(), {}, config_of(*s.split()), str(folder)) for s in lines
    )


@pytest.mark.parametrize(
    ("shared", "key", "count"),
    [
        ("init=xavier", "rho", 1),
        ("init=pca", "rho", 1),
        ("init=pca", "beta", 2),
        ("init=shuffled", "rho", 2),
        ("init=pca width=30", "tau", 2),
        ("init=sgai width=30", "tau", 1),
        ("protocol=zero_epoch", "optimizer.lr", 1),
        ("protocol=frozen", "optimizer.lr", 2),
    ],
)
def test_jobs_are_merged_just_where_their_scores_are_equal(tmp_path, shared, key, count):
    lines = [f"{shared} epochs=1 {key}={value}" for value in (0.5, 0.8)]
    assert len(planned(tmp_path, *lines)) == count
    results = [job(tmp_path / str(i), *line.split()) for i, line in enumerate(lines)]
    assert len({(result["test_nll"], result["subspace_accuracy"]) for result in results}) == count


def test_the_folder_of_an_earlier_sweep_stands_for_its_equals(tmp_path):
    shared = "init=xavier protocol=zero_epoch"
    earlier = f"{shared} rho=7 optimizer=sgd optimizer.lr=1e-5".split()
    job(folder := tmp_path / job_name(config_of(*earlier)), *earlier)
    listed = config_of(*shared.split(), "rho=1")
    mark_unfinished(tmp_path / job_name(listed), listed)
    (found,) = planned(tmp_path, f"{shared} rho=1", f"{shared} rho=2 optimizer.lr=0.3")
    assert found.folder == folder == tmp_path / job_name(config_of(*found.launch))
    assert [status.state for status, _ in read_study(tmp_path).jobs] == ["finished"]


def test_optuna_searches_on_validation_accuracy(tmp_path):
    search = "hydra/sweeper=optuna hydra.sweeper.direction=maximize hydra.sweeper.n_trials=3"
    keys = f"{search} hydra.sweeper.n_jobs=1 tau=interval(0.5,0.95) protocol=zero_epoch"
    assert command(tmp_path, "-m", *keys.split(), "hydra.sweep.dir=.").returncode == 0
    scores = [json.loads(p.read_text())["val_accuracy"] for p in tmp_path.glob("*/result.json")]
    assert len(scores) == 3
    assert f"best_value: {max(scores)}" in (tmp_path / "optimization_results.yaml").read_text()
