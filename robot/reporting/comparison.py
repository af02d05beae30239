"""A comparison as text: its lines of progress, its tables, and its CSV files."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from robot.base.errors import amount
from robot.config.schema import Config
from robot.experiments import plan
from robot.hardening.protocols import PROTOCOLS
from robot.reporting.tables import Table, as_csv
from robot.reporting.text import percent, plain
from robot.results import CellResult, Comparison, Row
from robot.results.comparison import Method

OUTSIDE, UNRELIABLE, INCOMPLETE = "*", "!", "?"


def describe_grid(config: Config, cells: int) -> str:
    methods, seeds = plan.methods(config), config.compare.seeds
    budgets = " or ".join(dict.fromkeys(method.describe_budget() for method in methods))
    what = "fuzzing" if config.rules.keeps_all_tests else "fuzzing and training"
    each = f", each with {budgets} of {what}" if budgets else ""
    grid = f"{amount(len(methods), 'method')} x {amount(seeds, 'seed')}"
    return f"{grid} = {amount(cells, 'cell')}{each}"


def describe_control(config: Config) -> dict[str, str]:
    in_use = any(method.generator == "pgd" for method in plan.methods(config))
    steps = config.generators.get("pgd", {}).get("steps")
    return {"pgd": f"{steps} steps"} if steps and in_use else {}


def label(method: Method, among: Sequence[Method]) -> str:
    """With the share kept and the budget, where those differ among the methods."""
    shares = {other.keep for other in among if other.selector != "all"}
    words = [f"{method.generator}/{method.selector}"]
    if len(shares) > 1 and method.selector != "all":
        words.append(f"{100 * method.keep:g}%")
    if len({other.describe_budget() for other in among}) > 1:
        words.append(method.describe_budget())
    return " ".join(words)


def cell_line(result: CellResult, among: Sequence[Method]) -> str:
    name = f"{label(result.cell, among)}, seed {result.cell.seed}"
    if not (figures := result.figures):
        return f"{name} failed: {result.error}"
    return (
        f"{name}: robust {percent(figures.robustness)}, frozen "
        f"{percent(figures.frozen_accuracy)}, clean {percent(figures.clean_accuracy)}"
    )


def marked(row: Row, among: Sequence[Row]) -> str:
    marks = (
        OUTSIDE * row.leaves_ball + UNRELIABLE * (not row.reliable) + INCOMPLETE * bool(row.failed)
    )
    return f"{label(row, among)} {marks}".strip()


def _estimate(row: Row, key: str, scale: int, form: str) -> str:
    if (mean := getattr(row, key)) is None:
        return "n/a"
    span = row.intervals[key]
    # An interval is cut at 0 and 100%, and the longer side shows what it was before that.
    half = f"±{scale * max(mean - span[0], span[1] - mean):{form}}" if span else ""
    return f"{scale * mean:{form}}{half}"


def main_table(result: Comparison) -> Table:
    before, rows = result.before, result.rows
    keys = ("robustness", "frozen_accuracy", "clean_accuracy")
    start = [percent(getattr(before, key)).rstrip("%") for key in keys]
    lines = [
        [
            marked(row, rows),
            *(_estimate(row, key, 100, ".1f") for key in keys),
            *(_estimate(row, key, 1, ".0f") for key in ("tests_per_second", "seeds_broken")),
        ]
        for row in rows
    ]
    heads = ("Method", "Robust %", "Frozen %", "Clean %", "Tests/s", "Broken")
    return Table("Results", heads, [["no retraining", *start, "", ""], *lines])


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
    if names := list(result.before.replay):
        replays = [[label(r, rows), *(percent(r.replay.get(name)) for name in names)] for r in rows]
        found.append(Table("Accuracy on other generators' tests", ("Method", *names), replays))
    return found


def legend(result: Comparison) -> list[str]:
    seeds = max(row.seeds + row.failed for row in result.rows)
    spread = f"Means of {seeds} seeds ± their 95% interval" if seeds > 1 else "One seed"
    lines = [
        f"{spread}, on {result.before.samples:,} {result.split} images. Robust: under new "
        "attacks. Frozen: on attacks made against the original. Broken: distinct training images "
        "with a failing test."
    ]
    if steps := result.understood.get("pgd"):
        plain_training = "; pgd/all is plain PGD training" * (
            not PROTOCOLS[result.protocol].keeps_all_tests
        )
        lines.append(f"The generator pgd takes {steps}{plain_training}.")
    outside: dict[str, list[float]] = {}
    for row in result.rows:
        if row.leaves_ball and row.outside_ball is not None:
            outside.setdefault(row.generator, []).append(row.outside_ball)
    if outside:
        shares = ", ".join(f"{name} {percent(fmean(own))}" for name, own in outside.items())
        lines.append(f"{OUTSIDE} Trains on tests that may leave the ball. Outside it: {shares}.")
    if not all(row.reliable for row in result.rows):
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
        records.append(record | {"model": cell.model, "error": cell.error})
    return as_csv(records)


def _prefixed(prefix: str, values: Mapping[str, float]) -> dict[str, float]:
    return {f"{prefix}_{plain(name)}": value for name, value in values.items()}
