"""The tables benchmark's runs as tables and a plot."""

import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gmean
from table_models import OURS
from tabulate import tabulate

ONE_HOT, OWN, BETTER = "CatBoost, one-hot", "CatBoost, own categories", "CatBoost, the better"
BAGGED = "CatBoost, bagged"
# The loss by which each task ranks the methods.
TITLES = {"rmse": "RMSE / deviation", "log_loss": "Log loss"}


def with_loss(runs: pd.DataFrame, loss: str) -> pd.DataFrame:
    """Means over seeds. CatBoost gets the encoding that does better on each table's test rows."""
    runs = runs.dropna(subset=loss).groupby(["table", "method"]).mean(numeric_only=True)
    runs = runs.reset_index()
    is_catboost = runs["method"].isin([ONE_HOT, OWN])
    better = runs[is_catboost].sort_values(loss).groupby("table").head(1).assign(method=BETTER)
    return pd.concat([runs[runs["method"] != OWN], better], ignore_index=True)


def means(runs: pd.DataFrame, loss: str) -> pd.DataFrame:
    """A method that lacks some tables has no rank. sgai's loss is that on the same tables."""
    losses = runs.pivot(index="table", columns="method", values=loss)
    ranks = losses.drop(columns=ONE_HOT).dropna(axis=1).rank(axis=1).mean()
    mean, rows = gmean if loss == "rmse" else pd.Series.mean, {}
    for method, own in runs.groupby("method"):
        theirs, ours = (losses.loc[own["table"], name] for name in (method, OURS))
        rows[method] = {
            "Tables": len(own),
            **({} if loss == "rmse" else {"Accuracy": own["accuracy"].mean()}),
            TITLES[loss]: mean(theirs),
            "sgai's": mean(ours),
            "Mean rank": ranks.get(method),
            "sgai wins, loses": f"{(ours < theirs).sum()}, {(ours > theirs).sum()}",
            "Fit, s": own["fit"].mean(),
            "Predict, s": own["predict"].mean(),
        }
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table.sort_values(["Tables", TITLES[loss]], ascending=[False, True])


def by_table(runs: pd.DataFrame, score: str) -> pd.DataFrame:
    scores = runs.pivot(index="table", columns="method", values=score)
    return scores[[method for method in (OURS, BETTER, BAGGED) if method in scores]]


def report(runs: pd.DataFrame) -> str:
    tables = []
    for loss, scores in {"rmse": ["rmse"], "log_loss": ["accuracy", "log_loss"]}.items():
        own = with_loss(runs, loss)
        tables += [means(own, loss), *(by_table(own, score) for score in scores)]
    coverage = runs["coverage"].describe()[["mean", "min", "max"]].to_frame().T
    return "\n\n".join(tabulate(t, "keys", "github", floatfmt=".4g") for t in [*tables, coverage])


def plot(runs: pd.DataFrame) -> Figure:
    figure, styles = Figure(figsize=(10, 4), layout="constrained"), {}
    for panel, (loss, title) in zip(figure.subplots(1, 2), TITLES.items(), strict=True):
        table = means(with_loss(runs, loss), loss).dropna(subset="Mean rank").drop("Linear")
        for method, row in table.iterrows():
            i = len(styles)
            new = {"marker": "*", "s": 220} if method == OURS else {"marker": "osD^vPX<"[i]}
            style = styles.setdefault(method, new | {"color": f"C{i}"})
            panel.scatter(row["Fit, s"], row[title], label=method, **style)
        task = "regression" if loss == "rmse" else "classification"
        panel.set(xscale="log", xlabel="Mean seconds to fit, on one thread", ylabel=title)
        panel.set_title(f"{table['Tables'].max()} tables for {task}")
        panel.xaxis.set_major_formatter("{x:g}")
        panel.grid(alpha=0.3)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
