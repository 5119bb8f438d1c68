"""The tables that compare methods: paired differences, best rates and the time to a target."""

from typing import Any

from sgai.reporting import costs, findings
from sgai.reporting.inference import Spread, holm
from sgai.reporting.names import method_name
from sgai.reporting.study import ANY, RATE, TASK_KEYS, Setting, Study, grouped, spell
from sgai.reporting.tables import Table, key_cells, key_columns, percent, scores

TARGET_KEYS = (*TASK_KEYS, "protocol")  # settings that agree in these share a default target


def pair_table(study: Study, reference: str) -> Table:
    pairs = findings.pairs(study.tuned, reference)
    names, leads = key_columns(pair.ours for pair in pairs), [pair.lead for pair in pairs]
    rows = [
        [
            *key_cells(pair.ours, names),
            method_name(pair.baseline.keys["init"]),
            *scores(pair.ours, "test_accuracy"),
            percent(pair.baseline.spread("test_accuracy")),
            lead.text(form="+.2f"),
            p_text(adjusted),
        ]
        for pair, lead, adjusted in zip(pairs, leads, holm([s.p_value for s in leads]), strict=True)
    ]
    ours = method_name(reference)
    numbers = ["seeds", "width", f"{ours} test %", "baseline test %", "lead, points", "p (Holm)"]
    return Table([*names, "baseline"], numbers, rows)


def unpaired_note(study: Study, reference: str) -> str:
    paired = {pair.baseline.keys["init"] for pair in findings.pairs(study.tuned, reference)}
    left = sorted({setting.keys["init"] for setting in study.tuned} - paired - {reference})
    names, ours = "; ".join(map(method_name, left)), method_name(reference)
    note = f"Not compared, as no job of {ours} has the same keys and seed: {names}"
    return note if left else ""


def p_text(p: float | None) -> str:
    return "–" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def difference_rows(study: Study, reference: str) -> list[list[Any]]:
    """differences.csv: the paired differences in test accuracy, unrounded."""
    pairs = findings.pairs(study.tuned, reference)
    names = [name for name in study.swept if name not in ("init", RATE)]
    rows: list[list[Any]] = [
        [*names, "init", "baseline", "seeds", "difference", "low", "high", "p", "p_holm"]
    ]
    for pair, adjusted in zip(pairs, holm([pair.lead.p_value for pair in pairs]), strict=True):
        lead, keys = pair.lead, [None if v is ANY else v for v in pair.ours.pick([*names, "init"])]
        ends = [None if lead.margin is None else lead.mean + s * lead.margin for s in (-1, 1)]
        baseline = pair.baseline.keys["init"]
        rows.append([*keys, baseline, lead.n, lead.mean, *ends, lead.p_value, adjusted])
    return rows


def rate_table(study: Study) -> Table:
    settings = [setting for setting in study.tuned if setting.rates]
    names = key_columns(settings) or ["init"]
    rows = [
        [*key_cells(s, names), rate_text(s), *scores(s, "val_accuracy", "test_accuracy")]
        for s in settings
    ]
    return Table([*names, "best rate"], ["seeds", "width", "validation %", "test %"], rows)


def rate_text(setting: Setting) -> str:
    best = setting.rates[0]
    edges = {min(setting.rates): " (the lowest tried)", max(setting.rates): " (the highest tried)"}
    return spell(best) + edges.get(best, "")


def target_table(study: Study, target: float | None) -> Table:
    trained = [s for s in study.tuned if all(costs.validations(r)[1:] for r in s.runs.values())]
    names, rows = key_columns(trained) or ["init"], []
    for group in grouped(trained, lambda setting: setting.pick(TARGET_KEYS)).values():
        goal = target or costs.default_target(group)
        for setting in group:
            firsts = {seed: costs.first_to_reach(run, goal) for seed, run in setting.runs.items()}
            reached = {seed: entry for seed, entry in firsts.items() if entry}
            cells = ["–"] * 3
            # A mean over only the seeds that got there would flatter the setting.
            if len(reached) == len(firsts):
                starts = [costs.seconds_to_start(setting, study, seed) for seed in reached]
                totals = [s + e["seconds"] for s, e in zip(starts, reached.values(), strict=True)]
                steps = [entry["step"] for entry in reached.values() if "step" in entry]
                cells[0] = Spread.of(steps).text(1, ",.0f") if len(steps) == len(reached) else "–"
                cells[1:] = Spread.of(totals).text(1), f"{Spread.of(starts).mean:.2f}"
            count = f"{len(reached)} of {len(firsts)}"
            rows.append([*key_cells(setting, names), f"{100 * goal:.4g}", count, *cells])
    return Table(names, ["target %", "seeds there", "steps", "seconds", "of them to start"], rows)
