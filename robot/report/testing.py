"""The testing part of a comparison, as tables."""

from robot.metrics.criteria import CRITERIA
from robot.report.tables import Table, as_csv, estimate
from robot.results.testing import STEPS, Role, Testing, TestingRow

MEASURES: dict[str, str] = {
    "seeds_broken": "Seeds broken",
    "class_pairs": "Class pairs",
    **{str(name): f"Coverage, {name.upper()}" for name in CRITERIA},
    "failures_found": "Failures found",
}
"""The curves, by their keys."""
OUTSIDE = "*"


def describe_budget(testing: Testing) -> str:
    return f"{testing.seconds:g} s" if testing.seconds else f"{testing.passes:,} passes"


def rows_of(testing: Testing, role: Role) -> dict[str, list[TestingRow]]:
    """By the model that they tested."""
    found: dict[str, list[TestingRow]] = {}
    for row in (row for row in testing.rows if row.role == role):
        found.setdefault(row.model, []).append(row)
    return found


def is_share(key: str) -> bool:
    return key not in ("seeds_broken", "class_pairs", "tknp")


def _cell(row: TestingRow, key: str) -> str:
    scale, form = (100, ".1f") if is_share(key) else (1, ".0f")
    return estimate(row.figures.get(key), row.intervals.get(key), scale, form)


def _name(row: TestingRow) -> str:
    return f"{row.name} {OUTSIDE}" if row.figures.get("outside_ball") else row.name


def testing_tables(testing: Testing) -> list[Table]:
    tables = []
    for model, rows in rows_of(testing, "generator").items():
        keys = list(dict.fromkeys(key for row in rows for key in row.curves))
        heads = [
            f"{key.upper()}{' %' * is_share(key)}" if key in CRITERIA else MEASURES[key]
            for key in keys
        ]
        seeds = max(row.figures.get("seeds", 0) for row in rows)
        title = f"Testing the {model} model: {seeds:,.0f} images, {describe_budget(testing)}"
        lines = [[_name(row), *(_cell(row, key) for key in keys)] for row in rows]
        tables.append(Table(title, ("Generator", *heads), lines))
    if by_model := rows_of(testing, "selector"):
        lines = [
            [rows[0].name, *(_cell(row, "apfd") for row in rows)]
            for rows in zip(*by_model.values(), strict=True)
        ]
        lines.append(["(tests that fail, %)", *map(_failing, by_model.values())])
        heads = [f"{model.capitalize()} model" for model in by_model]
        tables.append(
            Table("How early selectors rank failures: APFD %", ("Selector", *heads), lines)
        )
    return tables


def _failing(rows: list[TestingRow]) -> str:
    shares = [row.figures["failures"] / row.figures["tests"] for row in rows if row.seeds]
    return estimate(shares[0] if shares else None, None, 100, ".1f")


def testing_legend(testing: Testing) -> list[str]:
    lines = [
        "Seeds broken: of the held-out images that the model gets right. Class pairs: distinct "
        "(true, wrong) classes among the failures. APFD is 50% for a random order, and higher if "
        "failures come first; a selector by FOL or loss knows each test's label."
    ]
    if testing.hardened_by:
        lines.append(f"The hardened model is that of {testing.hardened_by}.")
    if any(row.figures.get("outside_ball") for row in testing.rows):
        lines.append(f"{OUTSIDE} Its figures include tests outside the ball.")
    return lines


def testing_csv(testing: Testing) -> str:
    """A line for each point of each cell's curves."""
    return as_csv(
        [
            {**cell.cell.model_dump(exclude={"made_by"}), "share": at / STEPS}
            | {key: curve[at] for key, curve in cell.curves.items()}
            | ({"apfd": cell.figures.get("apfd"), "error": cell.error} if at == STEPS else {})
            for cell in testing.cells
            for at in range(STEPS + 1)
        ]
    )
