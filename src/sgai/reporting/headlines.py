"""A report's opening: what its jobs show, in a few sentences."""

from sgai.experiments.results import scored_rows
from sgai.reporting import findings
from sgai.reporting.findings import Pair
from sgai.reporting.names import method_name
from sgai.reporting.study import SCARCITY_KEYS, Setting, Study, by_task, describe, grouped
from sgai.reporting.tables import lacking_seeds, p_text

LEVEL = 0.05


def headlines(study: Study, reference: str) -> list[str]:
    tested = findings.tested_pairs(study.tuned, reference)
    names = [name for name in study.swept if name != "init"]
    by_baseline = grouped(tested, lambda item: item[0].baseline.keys["init"])
    return [
        *(
            comparison(method_name(reference), method_name(k), v, names)
            for k, v in by_baseline.items()
        ),
        *(choice(*task) for task in by_task(study.settings)),
    ]


def comparison(
    ours: str, theirs: str, tested: list[tuple[Pair, float | None]], swept: list[str]
) -> str:
    leads = [(pair.lead, p) for pair, p in tested]
    if len(leads) == 1:
        ((lead, p),) = leads
        place = "ahead of" if lead.mean > 0 else "behind" if lead.mean < 0 else "level with"
        gap = lead._replace(mean=abs(lead.mean)).text()
        text = f"{ours} is {place} {theirs}" + f" by {gap} points of test accuracy" * bool(
            lead.mean
        )
        if keys := describe(tested[0][0].ours.keys, swept):
            text += f" at {keys}"
        if p is None:
            return text + (", with only one seed." if lead.n == 1 else ".")
        return f"{text}, which is {'' if p < LEVEL else 'not '}significant (p: {p_text(p)})."
    means = [100 * lead.mean for lead, _ in leads]
    text = (
        f"{ours} is ahead of {theirs} in {sum(mean > 0 for mean in means)} of {len(means)} "
        f"comparisons. Its lead is {min(means):+.2f} to {max(means):+.2f} points of test accuracy"
    )
    if all(lead.n == 1 for lead, _ in leads):
        return f"{text}, with only one seed."
    clear = [lead.mean for lead, p in leads if p is not None and p < LEVEL]
    if not clear:
        return f"{text}, and never significant."
    wins = sum(mean > 0 for mean in clear)
    return f"{text}. Significant: {wins} for {ours}, and {len(clear) - wins} for {theirs}."


def choice(data: str, swept: list[str], settings: list[Setting]) -> str:
    """The setting that validation accuracy chooses for one task, and its scores."""
    task = describe(settings[0].keys, [name for name in swept if name in SCARCITY_KEYS])
    place = f"On {data}" + f" at {task}" * bool(task)
    best = settings[0] if len(settings) == 1 else findings.best_setting(settings)
    if best is None:
        return f"{place}, nothing is chosen: the jobs have no validation rows."
    rows = scored_rows(next(iter(best.runs.values())))
    score = f"{100 * best.mean('test_accuracy'):.1f}% on the {rows}"
    if any(len(run["history"]) > 1 for run in best.runs.values()):
        score += f", from {100 * best.mean('initial_test_accuracy'):.1f}% before training"
    keys = describe(best.keys, [name for name in swept if name not in ("lam", *SCARCITY_KEYS)])
    if len(settings) == 1 or not keys:
        if not (baseline := best.spread("baseline_accuracy")):
            return f"{place}, the network has {score}."
        always = f"Always predicting the most frequent class gives {100 * baseline.mean:.1f}%"
        return f"{place}, the network has {score}. {always}."
    return f"{place}, validation accuracy chooses {keys}{lacking_seeds(best, settings)}: {score}."
