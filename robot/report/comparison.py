"""The document of a comparison, and its lines of progress."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from robot.base.errors import amount
from robot.evaluation.levels import CASCADE, STANDARD
from robot.experiments.compare import summary
from robot.experiments.compare.plan import Plan
from robot.experiments.compare.summary import label
from robot.report import common, testing
from robot.report.comparison_charts import figures
from robot.report.document import Document, Node, Sentence, Table, Tone, View
from robot.report.testing import OUTSIDE
from robot.report.text import estimate, percent
from robot.report.verdicts import opening_name, threat_of
from robot.results import CellResult, Comparison, Row
from robot.results.comparison import Method, Standing
from robot.results.testing import TestingCellResult

_UNRELIABLE, _INCOMPLETE = "!", "?"


def describe_grid(plan: Plan) -> str:
    methods, seeds = plan.methods(), plan.grid.seeds
    budgets = " or ".join(dict.fromkeys(method.describe_budget() for method in methods))
    what = "fuzzing" if plan.recipe.follows_paper else "fuzzing and training"
    each = f", each with {budgets} of {what}" if budgets else ""
    if minutes := plan.grid.max_minutes:
        return f"{amount(len(methods), 'method')} for up to {minutes:g} minutes, in cells{each}"
    grid = f"{amount(len(methods), 'method')} x {amount(seeds, 'seed')}"
    return f"{grid} = {amount(len(plan.cells()), 'cell')}{each}"


def describe_control(plan: Plan, generators: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Say how many steps each PGD control takes, and where they start."""
    described, corpus = {}, plan.recipe.corpus
    for name in sorted({"pgd", "pgd@plain"} & {method.generator for method in plan.methods()}):
        if steps := (options := generators.get(name, {})).get("steps"):
            if plan.recipe.follows_paper:
                start = ""
            elif corpus.seeds and corpus.visits > 1 and (options["resume"] or not corpus.feedback):
                start = " from each seed's last test"
            else:
                start = ", as plain PGD training does"
            described[name] = amount(steps, "step") + start
    return described


def cell_line(result: CellResult, among: Sequence[Method]) -> str:
    name = f"{label(result.cell, among)}, seed {result.cell.seed}"
    if not (found := result.figures):
        return f"{name} failed: {result.error}"
    shown: dict[str, float | None] = {"robust": found.robustness}
    if (strongest := result.strongest) and strongest.attack == CASCADE.label:
        shown = {STANDARD.title: strongest.standard_robustness, "cascade": strongest.robustness}
    shown |= {"frozen": found.frozen_accuracy, "clean": found.clean_accuracy}
    return f"{name}: {', '.join(f'{what} {percent(share)}' for what, share in shown.items())}"


def testing_line(result: TestingCellResult) -> str:
    cell = result.cell
    return f"{cell.name} on the {cell.model} model, seed {cell.seed} failed: {result.error}"


def document(result: Comparison) -> Document:
    main, tested = _main_table(result), result.testing
    # Beside the tables of a paper there is no verdict, so the main table's caption gives it.
    captioned = main._replace(notes=[*main.notes, result.verdict, *result.advice])
    failures = [cell_line(cell, result.rows) for cell in result.cells if cell.error]
    if tested:
        failures += [testing_line(cell) for cell in tested.cells if cell.error]
    body: list[Node] = [main, captioned._replace(views=View.SUMMARY)]
    body += [Sentence(line, "failed", views=View.PAGE) for line in failures]
    body += _standings(result)
    body += figures(result, _robustness_columns(result))
    if tested:
        body += [*testing.tables(tested), *testing.figures(tested)]
    body += [*_detail_tables(result), common.inputs(result)]
    tone: Tone = "bad" if result.status == "incomplete" else "good" if result.winner else "neutral"
    return common.with_verdict(result, "Comparison of methods", tone, body)


def _robustness_columns(result: Comparison) -> dict[str, str]:
    """Map each key of a row's robustness to the name of its attack. The strongest comes last."""
    if threat_of(result).searches:
        return {"standard_robustness": opening_name(result.attack), "robustness": "Full search"}
    strongest, standard = result.strongest_before, {"standard_robustness": STANDARD.title}
    if not strongest or strongest.attack == STANDARD.label:
        return {"robustness": STANDARD.title if result.attack == STANDARD.label else "Robust"}
    if strongest.attack == CASCADE.label:
        return standard | {"cascade_robustness": "Cascade"}
    return standard | {"robustness": "Strong"}


def _main_table(result: Comparison) -> Table:
    columns = _robustness_columns(result) | {"frozen_accuracy": "Frozen", "clean_accuracy": "Clean"}
    before = summary.shares_of(result.before, result.strongest_before)
    lines = [["no retraining", *(estimate(before[key], None) for key in columns), ""]]
    cells, marks_used = summary.by_method(result.cells), ""
    for row in result.rows:
        marks = OUTSIDE if row.leaves_ball else ""
        marks += "" if summary.is_reliable(cells[Method.of(row)]) else _UNRELIABLE
        marks += _INCOMPLETE if row.failed else ""
        marks_used += marks
        name = f"{label(row, result.rows)} {marks}".strip()
        lines.append([name, *(_mean(row, key) for key in columns), _p_value(result, row)])
    heads = ["Method", *(f"{name} %" for name in columns.values()), "p"]
    if result.margin:
        heads[-1] = "Seeds"
        for line, row in zip(lines[1:], result.rows, strict=True):
            line[-1] = str(row.seeds)
    elif all(contrast.p is None for contrast in result.contrasts):
        heads, *lines = (line[:-1] for line in (heads, *lines))
    legend = list(_legend(result, marks_used))
    return Table("Results", heads, lines, legend, ~View.SUMMARY, "dense")


def _standings(result: Comparison) -> Iterator[Table]:
    """Set each row against the first, and on a page also against every other."""

    def line(pair: Standing) -> tuple[str, ...]:
        low, high = (f"{100 * end:+.1f}" for end in pair.interval)
        bounds = "too few seeds" if pair.interval == (-1, 1) else f"{low} to {high}"
        gap = f"{100 * pair.difference:+.1f} ({bounds})"
        names = (label(one, result.rows) for one in (pair.first, pair.second))
        return *names, str(pair.seeds), gap, pair.relation

    note = (
        "Leads are in points, over shared seeds. Their intervals hold together, for all pairs of "
        "rows and wherever the race stopped, 19 times in 20."
    )
    heads = "Row", "Against", "Seeds", "Its lead", "It is"
    own = [line(pair) for pair in result.standings if pair.first == Method.of(result.rows[0])]
    if own:
        yield Table(
            f"How {own[0][0]} stands", heads[1:], [one[1:] for one in own], [note], View.ALL
        )
    if len(own) < len(result.standings):
        yield Table("Every pair", heads, list(map(line, result.standings)), layout="long")


def _mean(row: Row, key: str) -> str:
    return estimate(getattr(row, key), row.intervals.get(key), is_share=key in summary.SHARES)


def _p_value(result: Comparison, row: Row) -> str:
    for contrast in result.contrasts:
        if contrast.rival == Method.of(row) and (p := contrast.corrected_p) is not None:
            return "<0.001" if p < 0.001 else f"{p:.3f}"
    gaps = [one.difference for one in result.contrasts if one.leader == Method.of(row)]
    return "" if not gaps else "leads" if min(gaps) > 1e-9 else "level"


def _legend(result: Comparison, marks: str) -> Iterator[str]:
    seeds = max(row.seeds + row.failed for row in result.rows)
    spread = f"Means of {seeds} seeds ± their 95% interval" if seeds > 1 else "One seed"
    strongest, images = result.strongest_before, f"{result.before.samples:,} {result.split} images"
    if result.margin and (blocks := [cell.strongest for cell in result.cells if cell.strongest]):
        spread = "Means over each row's seeds ± their 95% interval"
        images = f"{blocks[0].samples:,} of {blocks[0].among:,} {result.split} images for each seed"
    elif strongest and strongest.samples < result.before.samples:
        images += f", of which the attacks' columns have the first {strongest.samples:,}"
    yield f"{spread}, on {images}. Frozen: on attacks made against the original model."
    if any(contrast.p is not None for contrast in result.contrasts):
        yield (
            "p: against the highest row, by paired tests over seeds and over images, with "
            "Holm's correction for all pairs of rows."
        )
    for name in ("pgd", "pgd@plain"):
        if name in result.understood:
            yield f"The generator {name} takes {result.understood[name]}."
    outside: dict[str, list[float]] = {}
    for row in result.rows:
        if row.leaves_ball and row.outside_ball is not None:
            outside.setdefault(row.generator, []).append(row.outside_ball)
    if outside:
        shares = ", ".join(f"{name} {percent(fmean(own))}" for name, own in outside.items())
        yield f"{OUTSIDE} Trains on tests that may leave the ball. Outside it: {shares}."
    if _UNRELIABLE in marks:
        yield f"{_UNRELIABLE} A model fails the self-checks, so its robustness is too high."
    if _INCOMPLETE in marks:
        yield f"{_INCOMPLETE} Some of its cells failed, and are left out."


def _detail_tables(result: Comparison) -> Iterator[Table]:
    rows = [(label(row, result.rows), row) for row in result.rows]
    work = {"tests_per_second": "Tests/s", "seeds_broken": "Broken"}
    if any(row.dropped_by_feedback is not None for row in result.rows):
        work["dropped_by_feedback"] = "Dropped by feedback %"
    lines = [[name, *(_mean(row, key) for key in work)] for name, row in rows]
    yield Table("While retraining", ("Method", *work.values()), lines, (), View.DETAILED, "dense")

    original = {attack: values[len(values) // 2] for attack, values in result.before.fol.items()}
    lines = [["no retraining", "", "", "", *_median_fol(original)]]
    for name, row in rows:
        counts = ("n/a" if n is None else f"{n:,.0f}" for n in (row.tests_made, row.tests_kept))
        lines.append([name, *counts, percent(row.outside_ball), *_median_fol(row.median_fol)])
    title = "Tests, and the median FOL of new attacks"
    heads = ["Method", "Tests", "Kept", "Outside", "FOL FGSM", "FOL PGD"]
    if not threat_of(result).ball:  # No test can lie outside it, and neither FGSM nor PGD applies.
        title, heads, lines = "Tests", heads[:3], [line[:3] for line in lines[1:]]
    views = View.DETAILED if result.protocol == "paper" else View.PAGE
    yield Table(title, heads, lines, (), views, "dense")

    if others := list(result.before.replay):
        lines = [[name, *map(percent, map(row.replay.get, others))] for name, row in rows]
        title = "Accuracy on other generators' tests"
        yield Table(title, ("Method", *others), lines, (), View.DETAILED, "dense")


def _median_fol(medians: Mapping[str, float]) -> list[str]:
    return [f"{medians[name]:.3g}" if name in medians else "n/a" for name in ("fgsm", "pgd")]
