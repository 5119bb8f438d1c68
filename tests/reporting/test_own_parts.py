"""Fixed widths and users' own parts in the report."""

import copy
import itertools
import json

import pytest
from helpers import job

from sgai._utils.errors import InputError
from sgai.experiments.job_name import job_name
from sgai.experiments.results import write_result
from sgai.reporting import tables
from sgai.reporting.plots import tau_plot, width_plot
from sgai.reporting.study import read_study
from sgai.reporting.write import write_report


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return job(tmp_path_factory.mktemp("job"), "protocol=zero_epoch")


def add(folder, template, keys, **fields):
    result = copy.deepcopy(template) | fields
    result["config"] |= keys
    (folder / job_name(result["config"])).mkdir()
    write_result(folder / job_name(result["config"]), result)


def test_a_sweep_over_widths_names_each_initialiser_and_recommends_no_tau(template, tmp_path):
    inits = ["sgai", "mine.first", "mine.second"]
    for width, init in itertools.product([40, 80], inits):
        accuracy = width / 100 - inits.index(init) / 10
        add(tmp_path, template, {"width": width, "init": init}, width=width, test_accuracy=accuracy)
    study = read_study(tmp_path)
    figure = width_plot(study)
    assert [text.get_text() for text in figure.legends[0].texts] == ["S-GAI", *inits[1:]]
    for line, expected in zip(figure.axes[0].lines, ([40, 80], [30, 70], [20, 60]), strict=True):
        assert list(line.get_ydata()) == pytest.approx(expected)
    assert (tau_plot(study), tables.tau_table(study).rows) == (None, [])
    pairs = tables.pair_table(study, "sgai")
    assert [row[-2] for row in pairs.rows] == ["+10.00", "+20.00"] * 2
    for table in (pairs, tables.settings_table(study)):
        columns = table.text_columns + table.number_columns
        assert columns.count("width") == 1


def test_any_init_can_be_the_reference(template, tmp_path):
    for init, accuracy in {"sgai": 0.9, "mine.first": 0.8, "xavier": 0.5}.items():
        add(tmp_path, template, {"init": init}, test_accuracy=accuracy)
    printed = write_report(tmp_path, reference="mine.first")
    assert "-10.00" in printed
    assert "+30.00" in printed
    with pytest.raises(InputError, match=r"\(mine.first, sgai, xavier\); got pca"):
        write_report(tmp_path, reference="pca")


def test_watching_does_not_part_a_pair_and_a_method_without_one_is_named(template, tmp_path):
    logger = {"csv": {"_target_": "lightning.pytorch.loggers.CSVLogger", "arguments": {}}}
    add(tmp_path, template, {"protocol": "full", "diagnostics": True, "val_every": 4})
    add(tmp_path, template, {"protocol": "full", "init": "mine.first", "logger": logger})
    add(tmp_path, template, {"protocol": "full", "init": "pca", "epochs": 7})
    study = read_study(tmp_path)
    assert [row[0] for row in tables.pair_table(study, "sgai").rows] == ["mine.first"]
    assert tables.unpaired_note(study, "sgai").endswith(": PCA")


def test_a_job_from_before_a_key_existed_joins_the_same_setting(template, tmp_path):
    add(tmp_path, template, {"seed": 0})
    (path,) = tmp_path.glob("*/result.json")
    earlier = json.loads(path.read_text())
    del earlier["config"]["width"]
    path.write_text(json.dumps(earlier))
    add(tmp_path, template, {"seed": 1})
    assert [list(setting.runs) for setting in read_study(tmp_path).settings] == [[0, 1]]


def test_a_datamodules_arguments_tell_settings_apart(template, tmp_path):
    for name in ("a", "b"):
        data = {"name": "custom", "_target_": "mine.Moons", "arguments": {"name": name}}
        add(tmp_path, template, {"data": data})
    settings = read_study(tmp_path).settings
    assert [s.pick(["data", "data.name"]) for s in settings] == [("Moons", "a"), ("Moons", "b")]
