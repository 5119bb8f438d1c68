"""The report's sentences and tables for jobs that predict a quantity."""

from collections.abc import Sequence

from sgai.experiments.diagnostics_file import Diagnostics
from sgai.experiments.results import Result, scored_rows
from sgai.reporting.inference import Spread
from sgai.reporting.study import Setting, Study, by_data, describe, varying
from sgai.reporting.tables import Table, key_cells, key_columns

MEASURES = {"rmse": "RMSE", "mae": "MAE", "r2": "R²"}


def number(spread: Spread | float | None) -> str:
    spread = Spread.of([spread]) if isinstance(spread, int | float) else spread
    if spread is None:
        return "–"
    margin = "" if spread.margin is None else f" ± {digits(spread.margin, 2)}"
    return digits(spread.mean, 5) + margin


def cell(field: str, spread: Spread | float | None) -> str:
    """R² and the coverage have no units, and get four decimals."""
    spread = Spread.of([spread]) if isinstance(spread, int | float) else spread
    return (
        spread.text(1, ".4f") if spread and field.endswith(("r2", "coverage")) else number(spread)
    )


def digits(value: float, count: int) -> str:
    """With this many significant digits, or more in place of an exponent."""
    return f"{value:,.0f}" if 10 ** (count - 1) <= abs(value) < 1e15 else f"{value:,.{count}g}"


def score_table(result: Result) -> Table:
    rows = [
        [name, *(cell(measure, result[f"{prefix}_{measure}"]) for measure in MEASURES)]
        for name, prefix in (("the network", "test"), ("the training mean", "baseline"))
    ]
    return Table(["on the test rows"], list(MEASURES.values()), rows)


def interval_text(result: Result) -> str:
    return (
        f"90% intervals hold {result['test_coverage']:.1%} of the {scored_rows(result)}, and are "
        f"{number(result['test_interval_width'])} wide on average"
    )


def settings_table(study: Study) -> Table:
    fields = {
        "val_rmse": "validation RMSE",
        **{f"test_{measure}": f"test {name}" for measure, name in MEASURES.items()},
        "baseline_rmse": "the mean's RMSE",
        "test_coverage": "share in 90% intervals",
    }
    names = key_columns(study.regressions) or ["data"]
    rows = [
        [
            *key_cells(s, names),
            str(len(s.runs)),
            *(cell(field, s.spread(field)) for field in fields),
        ]
        for s in study.regressions
    ]
    return Table(names, ["seeds", *fields.values()], rows)


def headlines(study: Study) -> list[str]:
    return [headline(data, settings) for data, settings in by_data(study.regressions).items()]


def headline(data: str, settings: Sequence[Setting]) -> str:
    best, choice = settings[0], "the network has"
    if len(settings) > 1:
        if not all(setting.spread("val_rmse") for setting in settings):
            return f"On {data}, nothing is chosen: the jobs have no validation rows."
        best = min(settings, key=lambda setting: (-len(setting.runs), setting.mean("val_rmse")))
        keys = describe(best.keys, varying([setting.keys for setting in settings]))
        choice = f"validation RMSE chooses {keys}, with"
    return (
        f"On {data}, {choice} a test RMSE of {number(best.mean('test_rmse'))}. Always predicting "
        f"the mean gives {number(best.mean('baseline_rmse'))}."
    )


def column_table(diagnostics: Diagnostics) -> Table:
    rows = []
    for column in (diagnostics["importance"] or {}).get("columns", []):
        rmse, mae = (Spread.of(column[field]) for field in ("rmse_rises", "mae_rises"))
        rows.append(
            [
                column["name"],
                *(f"{digits(s.mean, 4)} ± {digits(s.deviation or 0, 2)}" for s in (rmse, mae)),
            ]
        )
    return Table(["column"], ["rise in RMSE", "rise in MAE"], rows)
