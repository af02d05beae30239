"""A comparison as text: its lines of progress, its tables, and its CSV files."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from robot.base.errors import amount
from robot.evaluation.levels import CASCADE, STANDARD
from robot.experiments import summary
from robot.experiments.plan import Plan
from robot.report.tables import Table, as_csv, estimate
from robot.report.testing import OUTSIDE
from robot.report.text import percent, plain
from robot.results import CellResult, Comparison, Row
from robot.results.comparison import Method
from robot.results.testing import TestingCellResult

UNRELIABLE, INCOMPLETE = "!", "?"


def describe_grid(plan: Plan) -> str:
    methods, seeds = plan.methods(), plan.grid.seeds
    budgets = " or ".join(dict.fromkeys(method.describe_budget() for method in methods))
    what = "fuzzing" if plan.recipe.rules.keeps_all_tests else "fuzzing and training"
    each = f", each with {budgets} of {what}" if budgets else ""
    grid = f"{amount(len(methods), 'method')} x {amount(seeds, 'seed')}"
    return f"{grid} = {amount(len(plan.cells()), 'cell')}{each}"


def describe_control(plan: Plan, generators: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    described, corpus = {}, plan.recipe.corpus
    for name in {"pgd", "pgd@plain"} & {method.generator for method in plan.methods()}:
        if steps := (options := generators.get(name, {})).get("steps"):
            goes_on = (
                corpus.seeds and corpus.visits > 1 and (options["resume"] or not corpus.feedback)
            )
            start = " from each seed's last test" if goes_on else ", as plain PGD training does"
            described[name] = amount(steps, "step") + start * (
                not plan.recipe.rules.keeps_all_tests
            )
    return dict(sorted(described.items()))


def label(method: Method, among: Sequence[Method]) -> str:
    """With the share kept and the budget, where those differ among the methods."""
    shares = {other.keep for other in among if other.selector != "all"}
    words = [method.name]
    if len(shares) > 1 and method.selector != "all":
        words.append(f"{100 * method.keep:g}%")
    if len({other.describe_budget() for other in among}) > 1:
        words.append(method.describe_budget())
    return " ".join(words)


def cell_line(result: CellResult, among: Sequence[Method]) -> str:
    name = f"{label(result.cell, among)}, seed {result.cell.seed}"
    if not (figures := result.figures):
        return f"{name} failed: {result.error}"
    shown: dict[str, float | None] = {"robust": figures.robustness}
    if (strongest := result.strongest) and strongest.attack == CASCADE.label:
        shown = {STANDARD.title: strongest.standard_robustness, "cascade": strongest.robustness}
    shown |= {"frozen": figures.frozen_accuracy, "clean": figures.clean_accuracy}
    return f"{name}: {', '.join(f'{what} {percent(share)}' for what, share in shown.items())}"


def testing_line(result: TestingCellResult) -> str:
    cell = result.cell
    return f"{cell.name} on the {cell.model} model, seed {cell.seed} failed: {result.error}"


def failure_lines(result: Comparison) -> list[str]:
    tested = result.testing.cells if result.testing else ()
    lines = [cell_line(cell, result.rows) for cell in result.cells if cell.error]
    return lines + [testing_line(cell) for cell in tested if cell.error]


def _is_unreliable(result: Comparison, row: Row) -> bool:
    return not summary.is_reliable(summary.by_method(result.cells)[Method.of(row)])


def marked(result: Comparison, row: Row) -> str:
    marks = OUTSIDE * row.leaves_ball + UNRELIABLE * _is_unreliable(result, row)
    return f"{label(row, result.rows)} {marks}{INCOMPLETE * bool(row.failed)}".strip()


def _estimate(row: Row, key: str, scale: int = 100, form: str = ".1f") -> str:
    return estimate(getattr(row, key), row.intervals.get(key), scale, form)


def robustness_columns(result: Comparison) -> dict[str, str]:
    """From a row's key to the attack that it is under, with the strongest last."""
    if result.threat:
        return {"standard_robustness": "Coarse grid", "robustness": "Refined grid"}
    strongest, standard = result.strongest_before, {"standard_robustness": STANDARD.title}
    if not strongest or strongest.attack == STANDARD.label:
        return {"robustness": STANDARD.title if result.attack == STANDARD.label else "Robust"}
    if strongest.attack == CASCADE.label:
        return standard | {"cascade_robustness": "Cascade"}
    return standard | {"robustness": "Strong"}


def _p_value(result: Comparison, row: Row) -> str:
    for contrast in result.contrasts:
        if contrast.rival == Method.of(row) and (p := contrast.corrected_p) is not None:
            return "<0.001" if p < 0.001 else f"{p:.3f}"
    gaps = [one.difference for one in result.contrasts if one.leader == Method.of(row)]
    return "" if not gaps else "leads" if min(gaps) > 1e-9 else "level"


def main_table(result: Comparison) -> Table:
    columns = robustness_columns(result) | {"frozen_accuracy": "Frozen", "clean_accuracy": "Clean"}
    before = summary.shares_of(result.before, result.strongest_before)
    start = ["no retraining", *(estimate(before[key], None, 100, ".1f") for key in columns), ""]
    lines = [
        [marked(result, row), *(_estimate(row, key) for key in columns), _p_value(result, row)]
        for row in result.rows
    ]
    heads = ("Method", *(f"{name} %" for name in columns.values()), "p")
    width = len(heads) - all(one.p is None for one in result.contrasts)
    return Table("Results", heads[:width], [line[:width] for line in (start, *lines)])


def work_table(result: Comparison) -> Table:
    lines = [
        [
            label(row, result.rows),
            *(_estimate(row, key, 1, ".0f") for key in ("tests_per_second", "seeds_broken")),
            _estimate(row, "dropped_by_feedback"),
        ]
        for row in result.rows
    ]
    heads = ("Method", "Tests/s", "Broken", "Dropped by feedback %")
    width = len(heads) - all(row.dropped_by_feedback is None for row in result.rows)
    return Table("While retraining", heads[:width], [line[:width] for line in lines])


def detail_tables(result: Comparison) -> list[Table]:
    rows, attacks = result.rows, ("fgsm", "pgd")

    def fol(medians: Mapping[str, float]) -> list[str]:
        return [f"{medians[name]:.3g}" if name in medians else "n/a" for name in attacks]

    def count(value: float | None) -> str:
        return "n/a" if value is None else f"{value:,.0f}"

    original = fol({name: values[len(values) // 2] for name, values in result.before.fol.items()})
    heads = ("Method", "Tests", "Kept", "Outside", "FOL FGSM", "FOL PGD")
    lines = [
        [
            label(r, rows),
            count(r.tests_made),
            count(r.tests_kept),
            percent(r.outside_ball),
            *fol(r.median_fol),
        ]
        for r in rows
    ]
    found = [
        Table(
            "Tests, and the median FOL of new attacks",
            heads,
            [["no retraining", "", "", "", *original], *lines],
        )
    ]
    if result.threat:  # No test can lie outside it, and neither FGSM nor PGD applies.
        found = [Table("Tests", heads[:3], [line[:3] for line in lines])]
    if names := list(result.before.replay):
        replays = [[label(r, rows), *(percent(r.replay.get(name)) for name in names)] for r in rows]
        found.append(Table("Accuracy on other generators' tests", ("Method", *names), replays))
    return found


def legend(result: Comparison) -> list[str]:
    seeds = max(row.seeds + row.failed for row in result.rows)
    spread = f"Means of {seeds} seeds ± their 95% interval" if seeds > 1 else "One seed"
    strongest, images = result.strongest_before, f"{result.before.samples:,} {result.split} images"
    if strongest and strongest.samples < result.before.samples:
        images += f", of which the attacks' columns have the first {strongest.samples:,}"
    lines = [f"{spread}, on {images}. Frozen: on attacks made against the original model."]
    if any(contrast.p is not None for contrast in result.contrasts):
        lines.append(
            "p: against the highest row, by paired tests over seeds and over images, with "
            "Holm's correction for all pairs of rows."
        )
    lines += [
        f"The generator {name} takes {result.understood[name]}."
        for name in ("pgd", "pgd@plain")
        if name in result.understood
    ]
    outside: dict[str, list[float]] = {}
    for row in result.rows:
        if row.leaves_ball and row.outside_ball is not None:
            outside.setdefault(row.generator, []).append(row.outside_ball)
    if outside:
        shares = ", ".join(f"{name} {percent(fmean(own))}" for name, own in outside.items())
        lines.append(f"{OUTSIDE} Trains on tests that may leave the ball. Outside it: {shares}.")
    if any(_is_unreliable(result, row) for row in result.rows):
        lines.append(f"{UNRELIABLE} A model fails the self-checks, so its robustness is too high.")
    if any(row.failed for row in result.rows):
        lines.append(f"{INCOMPLETE} Some of its cells failed, and are left out.")
    return lines


def rows_csv(result: Comparison) -> str:
    records = []
    for row in result.rows:
        record = row.model_dump(exclude={"intervals", "replay", "median_fol"})
        for key, span in row.intervals.items():
            record |= dict(zip((f"{key}_low", f"{key}_high"), span or (None, None), strict=True))
        records.append(
            record | _prefixed("median_fol", row.median_fol) | _prefixed("replay", row.replay)
        )
    return as_csv(records)


def cells_csv(result: Comparison) -> str:
    records = []
    for cell in result.cells:
        record = cell.cell.model_dump()
        if cell.figures and cell.work:
            record |= cell.figures.model_dump(exclude={"fol", "replay"}) | cell.work.model_dump()
            record |= _prefixed("replay", cell.figures.replay)
            known = summary.figures_of(cell)
            record |= {key: known.get(key) for key in summary.SHARES if key not in record}
        records.append(record | {"model": cell.model, "error": cell.error})
    return as_csv(records)


def _prefixed(prefix: str, values: Mapping[str, float]) -> dict[str, float]:
    return {f"{prefix}_{plain(name)}": value for name, value in values.items()}
