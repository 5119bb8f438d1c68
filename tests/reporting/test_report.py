"""The report, on results whose answers are known."""

import copy
import csv
import itertools
import re
import shutil
import subprocess

import pytest
from helpers import command, job
from playwright.sync_api import sync_playwright

from sgai._utils.errors import InputError
from sgai._utils.files import as_cell
from sgai.experiments.job_name import config_hash
from sgai.experiments.results import write_result
from sgai.experiments.status import mark_unfinished
from sgai.reporting import findings, tables
from sgai.reporting.findings import seconds_to_start
from sgai.reporting.headlines import headlines
from sgai.reporting.inference import Spread
from sgai.reporting.panels import choose_lines
from sgai.reporting.plots import gates_plot, lambda_plot, tau_plot, width_plot
from sgai.reporting.study import read_study, spell
from sgai.reporting.write import PLOTS, write_report

ODD_NAME = "=1+1<img src=x onerror=alert(1)>$a^{$猫"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return job(tmp_path_factory.mktemp("job"), "epochs=2")


@pytest.fixture
def add(template, tmp_path):
    def add(keys, **fields):
        result = copy.deepcopy(template) | fields
        result["config"] |= keys
        result |= {key: keys[key] for key in ("rho", "beta") if key in keys}
        folder = tmp_path / f"{config_hash(result['config'])}{result['data_fingerprint'][:3]}"
        folder.mkdir()
        write_result(folder, result)
        return folder

    return add


@pytest.fixture
def sweep(add, template, tmp_path):
    """Validation prefers τ=0.8 (subspace) and ρ=3 (network); the test scores prefer the others."""
    data = {"name": "folder", "path": f"/data/{ODD_NAME}"}
    for tau, rho, init, seed in itertools.product(
        [0.8, 0.9], [2.0, 3.0], ["sgai", "xavier"], [0, 1]
    ):
        if (init, rho) == ("xavier", 2):  # it has no use for ρ, so a sweep runs it once
            continue
        lead = (0.02 + 0.02 * seed) * (init == "sgai")
        add(
            {"data": data, "tau": tau, "rho": rho, "init": init, "seed": seed},
            width=int(100 * tau),
            subspace_val_accuracy=1.5 - tau,
            subspace_accuracy=tau,
            subspace_accuracy_no_residual=tau / 2,
            val_accuracy=rho / 10 + lead,
            test_accuracy=1 - rho / 10 + seed / 10 + lead,
        )
    config = template["config"] | {"data": data}
    mark_unfinished(tmp_path / "broke", config | {"seed": 7}, "=cmd|<script>alert(1)</script>")
    mark_unfinished(tmp_path / "waits", config | {"seed": 8})
    return tmp_path


def test_choices_follow_validation_and_a_tie_goes_to_the_narrower(sweep):
    study = read_study(sweep)
    assert findings.recommended_tau(study.subspace_settings).keys["tau"] == 0.8
    best = findings.best_setting(study.settings)
    assert best.pick(["init", "rho", "tau"]) == ("sgai", 3, 0.8)
    assert tables.best_table(study).rows[0][2:] == ["2", "80", "33.00 ± 12.71", "78.00 ± 76.24"]


def test_without_validation_rows_nothing_is_chosen(add, template, tmp_path):
    history = [epoch | {"val_accuracy": None} for epoch in template["history"]]
    for tau in (0.8, 0.9):
        add({"tau": tau}, val_accuracy=None, subspace_val_accuracy=None, history=history)
    assert "recommended" not in write_report(tmp_path)
    assert "no validation rows" in (tmp_path / "report.html").read_text()


def test_pairs_take_common_seeds_and_equal_keys(add, tmp_path):
    for seed, accuracy in enumerate([0.9, 0.8, 0.1]):
        add({"seed": seed, "rho": 3.0}, test_accuracy=accuracy)
    for seed, accuracy in enumerate([0.85, 0.65]):
        add({"seed": seed, "init": "xavier"}, test_accuracy=accuracy)
    add({"init": "kaiming", "epochs": 99})
    (row,) = tables.pair_table(read_study(tmp_path), "sgai").rows
    assert row[:2] + row[3:6] == [
        "Xavier",
        "2",
        "85.00 ± 63.53",
        "75.00 ± 127.06",
        "+10.00 ± 63.53",
    ]


def test_copies_count_once_and_changed_data_is_kept_apart(add, tmp_path):
    shutil.copytree(add({}), tmp_path / "older/copy")
    add({"seed": 1}, data_fingerprint="changed")
    study = read_study(tmp_path)
    assert ([len(setting.runs) for setting in study.settings], study.n_repeats) == ([1, 1], 1)


def test_val_fractions_are_ranked_separately_and_missing_seeds_are_flagged(add, tmp_path):
    add({"tau": 0.5, "val_fraction": 0.01}, val_accuracy=1.0)
    add({"tau": 0.8}, val_accuracy=0.9)
    for seed in (0, 1):
        add({"seed": seed}, val_accuracy=0.8)
    assert sorted(row[:2] for row in tables.best_table(read_study(tmp_path)).rows) == [
        ["digits, val_fraction=0.01", "the only one"],
        ["digits, val_fraction=0.1", "tau=0.8 (with only 1 of 2 seeds)"],
    ]


def test_a_result_with_a_part_missing_is_listed_as_failed(add, template, tmp_path):
    add({}, history=[])
    add({}, config={key: value for key, value in template["config"].items() if key != "seed"})
    assert "2 failed" in write_report(tmp_path)


def test_plots_show_the_means(sweep):
    study = read_study(sweep)
    accuracy, width = tau_plot(study).axes
    assert accuracy.lines[0].get_xydata().ravel() == pytest.approx([0.8, 88, 0.9, 88])
    assert list(width.lines[0].get_ydata()) == [80, 90]
    assert gates_plot(study).axes[0].images[0].get_array().ravel().tolist() == pytest.approx(
        [23, 33]
    )


def test_lambda_is_plotted_where_it_was_swept(add, tmp_path):
    add({}, subspace_accuracy=0.8, subspace_accuracy_no_residual=0.4)
    assert lambda_plot(read_study(tmp_path)) is None
    add({"lam": 2.0}, subspace_accuracy=0.7, subspace_accuracy_no_residual=0.4)
    (line,) = lambda_plot(read_study(tmp_path)).axes[0].lines
    assert line.get_ydata() == pytest.approx([40, 80, 70])


def test_fixed_widths_are_plotted_and_take_no_part_in_the_recommended_tau(add, tmp_path):
    add({"tau": 0.8}, subspace_val_accuracy=0.5)
    add({"width": 40}, width=40, test_accuracy=0.7, subspace_val_accuracy=1.0)
    assert width_plot(read_study(tmp_path)) is None
    add({"width": 20}, width=20, test_accuracy=0.6, subspace_val_accuracy=1.0)
    study = read_study(tmp_path)
    (line,) = width_plot(study).axes[0].lines
    assert line.get_xydata().ravel() == pytest.approx([20, 60, 40, 70])
    assert findings.recommended_tau(study.subspace_settings).keys["tau"] == 0.8


def test_too_many_lines_are_held_at_the_best_setting(sweep):
    lines, held = choose_lines(read_study(sweep).settings, ["tau"], max_lines=2)
    assert (held, [(line.init, len(line.settings)) for line in lines]) == (
        "ρ = 3",
        [("sgai", 2), ("xavier", 2)],
    )


def test_a_cached_decomposition_is_charged_in_full_and_random_weights_not_at_all(add, tmp_path):
    add({"init": "xavier"}, seconds={"geometry": 5.0, "total": 6.0})
    add({"init": "sgai"}, seconds={"geometry": 0.1, "total": 1.0})
    study = read_study(tmp_path)
    assert [seconds_to_start(setting, study, 0) for setting in study.settings] == [5, 0]


def test_a_baseline_is_not_charged_for_the_decomposition_that_gives_its_width(add, tmp_path):
    add({"init": "lsuv"}, seconds={"geometry": 5.0, "decomposition": 4.0, "total": 6.0})
    add({"init": "sgai"}, seconds={"geometry": 0.5, "decomposition": 0.25, "total": 1.0})
    study = read_study(tmp_path)
    assert [seconds_to_start(setting, study, 0) for setting in study.settings] == [4.25, 1]


def test_each_method_is_compared_at_the_rate_that_its_validation_rows_choose(
    add, template, tmp_path
):
    for init, lr, seed in itertools.product(["sgai", "pca"], [0.1, 0.2, 0.3], [0, 1]):
        keys = {
            "init": init,
            "seed": seed,
            "optimizer": template["config"]["optimizer"] | {"lr": lr},
        }
        add(keys, val_accuracy=1 - abs(lr - {"sgai": 0.2, "pca": 0.3}[init]), test_accuracy=1 - lr)
    study = read_study(tmp_path)
    rates = [row[:2] for row in tables.rate_table(study).rows]
    assert rates == [["S-GAI", "0.2"], ["PCA", "0.3 (the highest tried)"]]
    (pair,) = findings.pairs(study.tuned, "sgai")
    assert pair.lead.mean == pytest.approx(0.1)
    # A rate with fewer seeds cannot win, so it does not widen the grid.
    add(keys | {"optimizer": keys["optimizer"] | {"lr": 0.4}}, val_accuracy=1.0)
    assert [row[:2] for row in tables.rate_table(read_study(tmp_path)).rows] == rates


@pytest.mark.parametrize(("key", "values"), [("shots", [5, None]), ("label_noise", [0.0, 0.4])])
def test_tau_is_chosen_apart_for_each_scarcity(add, tmp_path, key, values):
    for (i, value), tau in itertools.product(enumerate(values), [0.8, 0.9]):
        accuracy = 0.5 + i / 4 + 0.1 * (tau == [0.8, 0.9][i])
        add({key: value, "tau": tau}, subspace_val_accuracy=accuracy, subspace_accuracy=accuracy)
    assert [(row[1], row[-1]) for row in tables.tau_table(read_study(tmp_path)).rows] == [
        (f"tau=0.8 {key}={spell(values[0])}", "60.00"),
        (f"tau=0.9 {key}={spell(values[1])}", "85.00"),
    ]


def test_equal_differences_get_no_p_value_despite_rounding():
    differences = [(hits + 7) / 359 - hits / 359 for hits in (300, 301, 340, 345)]
    assert len(set(differences)) > 1
    assert Spread.of(differences).p_value is None


def test_a_baselines_row_does_not_show_the_subspace_classifier(add, tmp_path):
    for init in ("sgai", "shuffled"):
        add({"init": init}, subspace_accuracy=0.75)
    table = tables.settings_table(read_study(tmp_path))
    column = (table.text_columns + table.number_columns).index("subspace test %")
    assert [row[column] for row in table.rows] == ["75.00", "–"]


def test_the_time_to_a_target_counts_checks_within_epochs_and_the_start(add, template, tmp_path):
    def entry(step, accuracy):
        return template["history"][0] | {
            "step": step,
            "seconds": step / 10,
            "val_accuracy": accuracy,
        }

    seconds = {"geometry": 2.0, "decomposition": 0.0, "total": 9.0}
    for init, seed in itertools.product(["sgai", "lsuv"], [0, 1]):
        end = 0.5 if (init, seed) == ("lsuv", 1) else 0.9
        curve = {"history": [entry(0, 0.1), entry(30, end)], "checks": [entry(10, end - 0.1)]}
        add({"init": init, "seed": seed}, seconds=seconds, **curve)
    assert tables.target_table(read_study(tmp_path), 0.75).rows == [
        ["S-GAI", "75", "2 of 2", "10 ± 0", "3.00 ± 0.00", "2.00"],
        ["LSUV", "75", "1 of 2", "–", "–", "–"],
    ]


def test_methods_differ_by_colour_and_panels_share_their_scales(add, tmp_path):
    for data, init in itertools.product(["digits", "mnist"], ["sgai", "lsuv", "mine.start"]):
        for width in (20, 40):
            keys = {"data": {"name": data}, "init": init, "width": width}
            add(keys, test_accuracy=width / 100 + 0.5 * (data == "mnist"))
    figure = width_plot(read_study(tmp_path))
    assert [text.get_text() for text in figure.legends[0].texts] == ["S-GAI", "LSUV", "mine.start"]
    colours = [[line.get_color() for line in axes.lines] for axes in figure.axes]
    assert (len(set(colours[0])), colours[0]) == (3, colours[1])
    assert figure.axes[0].get_ylim() == figure.axes[1].get_ylim()


@pytest.mark.program("pdflatex")
def test_the_tables_compile_alone_and_in_a_paper_with_names_as_text(add, tmp_path):
    for name, init in itertools.product(
        [ODD_NAME, "[a_b] & 100% \\input{x} é~#"], ["sgai", "a_b.c"]
    ):
        add({"data": {"name": "folder", "path": f"/{name}"}, "init": init})
    write_report(tmp_path)
    assert (
        r"{[}a\_b] \& 100\% \textbackslash{}input\{x\} \'{e}"
        in (tmp_path / "results.tex").read_text()
    )
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    paper += r"\input{results}\typeout{went on}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    for name in ("results", "paper"):
        line = ["pdflatex", "-halt-on-error", "-interaction=batchmode", name]
        subprocess.run(line, cwd=tmp_path, check=True, timeout=120)
    assert "went on" in (tmp_path / "paper.log").read_text(errors="replace")


@pytest.mark.parametrize("content", ["{", "[]", '{"format_version": 1}', '{"format_version": 9}'])
def test_an_unreadable_result_is_listed_as_failed(tmp_path, content):
    with pytest.raises(InputError, match="holds no jobs"):
        read_study(tmp_path)
    (tmp_path / "result.json").write_text(content)
    assert "1 failed" in write_report(tmp_path)


def test_only_formulas_get_an_apostrophe():
    formulas = ["=1", "+A1", "-1+2", "@SUM(1)", " =1", "\t1"]
    assert [as_cell(text) for text in formulas] == [f"'{text}" for text in formulas]
    plain = ["-1", "+1", "-1.5e3", "a=b", -1.0, None]
    assert [as_cell(value) for value in plain] == plain


@pytest.mark.figures
@pytest.mark.program("chromium")
@pytest.mark.font("NotoSansCJK")
def test_the_command_writes_a_page_that_a_browser_shows_with_no_other_file(sweep):
    done = command(sweep, "runs=.", module="sgai.report")
    assert (done.returncode, done.stderr) == (0, "")
    for name in PLOTS.keys() - {"width", "shots", "label_noise", "lambda"}:
        assert (sweep / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
    with (sweep / "results.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert sorted(row["state"] for row in rows) == ["failed", *["finished"] * 12, "unfinished"]
    assert {row["data"] for row in rows} == {f"'{ODD_NAME}"}
    assert not [cell for row in rows for cell in row.values() if cell.startswith("=")]

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto((sweep / "report.html").as_uri())
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 4
        assert page.locator("#tau td").all_inner_texts()[:2] == [ODD_NAME, "tau=0.8"]
        assert page.locator("#pairs td:nth-last-child(2)").all_inner_texts()[1] == "+3.00 ± 12.71"
        assert "<script>alert(1)</script>" in page.inner_text("#trouble")
        assert (len(requests), complaints) == (1, [])


def test_the_finding_gives_the_leads_and_the_choice(sweep):
    assert headlines(read_study(sweep), "sgai") == [
        "S-GAI is ahead of Xavier in 4 of 4 comparisons. Its lead is +3.00 to +13.00 points of "
        "test accuracy, and never significant.",
        f"On {ODD_NAME}, validation accuracy chooses init=sgai tau=0.8 rho=3: 78.0% on the test "
        "rows, from 79.9% before training.",
    ]


def test_a_loss_is_called_a_loss(add, tmp_path):
    for seed, (ours, theirs) in enumerate([(0.5, 0.6), (0.51, 0.611), (0.52, 0.619)]):
        add({"seed": seed}, test_accuracy=ours)
        add({"seed": seed, "init": "pca"}, test_accuracy=theirs)
    assert headlines(read_study(tmp_path), "sgai")[0] == (
        "S-GAI is behind PCA by 10.00 ± 0.25 points of test accuracy, which is significant "
        "(p: <0.001)."
    )


def test_the_page_opens_with_its_finding_and_shows_only_what_was_swept(add, tmp_path):
    for tau in (0.8, 0.9):
        add({"tau": tau}, warnings=["a <b>poor</b> start"] * (tau == 0.8))
    write_report(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert page.index("validation accuracy chooses") < page.index("<img") < page.index("<table")
    assert "<td>a &lt;b&gt;poor&lt;/b&gt; start</td><td>tau=0.8</td>" in page
    drawn = {path.stem for path in tmp_path.glob("figures/*")}
    assert drawn == {"tau", "learning_curves", "time_to_accuracy"}
    for title, section in re.findall(r"<h2>(.*?)</h2>(.*?)(?=<h2>|</body>)", page, re.DOTALL):
        assert "<td" in section or "<img" in section, title


@pytest.mark.parametrize("ends", [(0.99, 0.9), (0.97, 0.971), (0.2, 0.9)])
def test_bands_stay_inside_their_axes_and_between_0_and_100(add, template, tmp_path, ends):
    for tau, (seed, end) in itertools.product([0.8, 0.9], enumerate(ends)):
        values = zip(template["history"], [0.1 + seed / 10, 0.5, end], strict=True)
        history = [epoch | {"val_accuracy": value} for epoch, value in values]
        add({"tau": tau, "seed": seed}, history=history, test_accuracy=end, width=50)
    study = read_study(tmp_path)
    for name in ("tau", "learning_curves", "time_to_accuracy"):
        for axes in PLOTS[name](study).axes:
            heights = [y for band in axes.collections for _, y in band.get_paths()[0].vertices]
            low, high = axes.get_ylim()
            assert max(low, 0) <= min(heights) <= max(heights) <= min(high, 100), name


def test_a_setting_without_a_pair_is_named_and_so_is_the_pair(add, tmp_path):
    for tau, init in itertools.product([0.8, 0.9], ["sgai", "xavier"]):
        older = {"parametrization": None} if (tau, init) == (0.8, "sgai") else {}
        add({"tau": tau, "init": init} | older)
    study = read_study(tmp_path)
    assert tables.unpaired_note(study, "sgai").endswith(": Xavier at tau=0.8")
    assert "Xavier at tau=0.9 parametrization=scaled" in headlines(study, "sgai")[0]
