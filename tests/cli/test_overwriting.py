"""Jobs, reports and figures replace no file of the user's, and no work of another job."""

import json
import sys
import threading
from pathlib import Path

import pytest
from helpers import job
from matplotlib.figure import Figure
from PIL import Image

from sgai._utils.cache import SUFFIX, evict
from sgai._utils.errors import InputError
from sgai._utils.files import partial_file
from sgai.cli import regions, tropical
from sgai.cli.arguments import exit_on_usage_error
from sgai.reporting.own_files import MANIFEST, replace_report, require_free_figure
from sgai.reporting.write import write_report


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def own_file(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("mine")
    return Path(name)


@pytest.mark.parametrize(
    "name",
    [
        *("model.safetensors", "test_rows.csv", "diagnostics.json", "result.json"),
        *("unfinished.json", "checkpoints/last.ckpt", "checkpoints/best.ckpt"),
    ],
)
def test_a_job_leaves_a_users_file_in_its_folder_alone(name):
    path = own_file(name)
    with pytest.raises(InputError, match=name):
        job(Path(), "protocol=zero_epoch")
    assert path.read_text() == "mine"


def test_a_job_without_its_result_runs_again_and_a_differing_result_is_kept():
    result = job(Path(), "protocol=zero_epoch")
    Path("result.json").unlink()
    with pytest.raises(InputError, match="would overwrite"):
        job(Path(), "protocol=zero_epoch", "tau=0.5")
    assert job(Path(), "protocol=zero_epoch")["test_nll"] == result["test_nll"]
    Path("model.safetensors").unlink()
    Path("result.json").write_text(earlier := json.dumps(result | {"test_nll": 0.125}))
    assert job(Path(), "protocol=zero_epoch")["test_nll"] == result["test_nll"]
    assert Path("result-1.json").read_text() == earlier


@pytest.mark.figures
def test_a_report_replaces_only_its_own_files():
    job(Path("job"), "protocol=zero_epoch")
    Path("job/diagnostics.json").unlink()  # fewer figures
    unused = own_file("figures/width.png")
    write_report(Path())
    Path(MANIFEST).unlink()  # as after an earlier release
    write_report(Path())
    assert unused.read_text() == "mine"
    page = Path("report.html").read_bytes()
    with Path("results.tex").open("a") as file:
        file.write("% my edit")
    with pytest.raises(InputError, match=r"results\.tex is not as a report wrote it"):
        write_report(Path())
    assert Path("results.tex").read_text().endswith("% my edit")
    assert Path("report.html").read_bytes() == page


@pytest.mark.parametrize(
    "name", ["results.csv", "differences.csv", "results.tex", "report.html", "figures/tau.pdf"]
)
def test_a_first_report_writes_nothing_if_a_name_is_taken(name):
    path = own_file(name)
    with pytest.raises(InputError, match="would be overwritten"):
        replace_report(Path(), {"figures/width.png": b"new", name: b"new"})
    assert path.read_text() == "mine"
    assert not Path("figures/width.png").exists()


def test_reports_at_once_leave_one_whole_report():
    names, errors = ["report.html", "results.csv", "results.tex"], []

    def report(content):
        try:
            replace_report(Path(), dict.fromkeys(names, content))
        except InputError as error:
            errors.append(error)

    threads = [threading.Thread(target=report, args=[bytes([i])]) for i in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert not errors
    assert len({Path(name).read_bytes() for name in names}) == 1


@pytest.mark.parametrize("kind", ["png", "pdf", "svg"])
def test_a_figure_may_replace_a_plot_but_not_an_input(kind):
    Figure().savefig(path := Path(f"plot.{kind}"))
    require_free_figure(path, [None, Path("missing")])
    Path("link").symlink_to(path)
    with pytest.raises(InputError, match="would overwrite an input"):
        require_free_figure(path, [Path("link")])


def refusal(monkeypatch, command, *arguments):
    monkeypatch.setattr(sys, "argv", ["sgai", *arguments])
    with pytest.raises(SystemExit) as stop:
        command.main()
    return stop.value.code


@pytest.mark.parametrize("command", [regions, tropical])
@pytest.mark.parametrize("name", ["photo.png", "scan.pdf"])
def test_a_figure_replaces_no_photograph_or_document(monkeypatch, command, name):
    Image.new("RGB", (4, 4)).save(name)
    before = Path(name).read_bytes()
    assert "exists and is not a plot" in refusal(monkeypatch, command, f"output={name}")
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        (regions, "shape=point.wkt radius=1e308", "must lie within"),
        (tropical, "bounds=[[-1e308,1e308],[0,1]]", "must lie within"),
        (tropical, "widths=[3000,3000]", "at most"),
    ],
)
def test_a_size_past_a_limit_is_refused_in_one_line(monkeypatch, command, arguments, message):
    Path("point.wkt").write_text("POINT(0 0)")
    assert message in refusal(monkeypatch, command, *arguments.split())


def test_a_layer_that_cannot_be_allocated_is_refused_in_one_line():
    with pytest.raises(SystemExit, match="not enough memory"), exit_on_usage_error():
        job(Path(), "model=mlp", f"model.widths=[{2**50}]")


def test_the_cache_evicts_killed_writers_files_and_none_of_the_users():
    with partial_file(Path(f"{'a' * 64}{SUFFIX}")) as name:
        pass
    abandoned, kept = own_file(name), [own_file(f"notes{SUFFIX}.txt"), own_file(".notes.partial")]
    evict(Path(), 0)
    assert [path.exists() for path in (abandoned, *kept)] == [False, True, True]
