"""The document of a study, and its lines of progress."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

from robot.base.errors import amount
from robot.experiments.study.analyses import Row, rows_of
from robot.experiments.study.settings import StudySettings
from robot.report import common
from robot.report.document import Document, Node, Sentence, Table, Tone, View
from robot.report.study_charts import column_name, figures, strongest
from robot.report.text import number, percent
from robot.report.verdicts import attack_name
from robot.results.study import Study, StudyCell, StudyCellResult

_SHARES = ("robustness", "clean_accuracy", "frozen_accuracy", "accuracy_on", "audit", "mr")
_ATTACKED = ("clean_accuracy", "robustness", "robustness_area")
_TABLES = {
    "original": ("The original models", "Model"),
    "drtest": ("Retrained on each attack's failures", "Attack"),
    "growth": ("Training sets grown for coverage", "Chosen by"),
    "contest-tests": ("The generators' tests", "Generator"),
    "contest": (
        "Accuracy after retraining, on the original's tests (old) and on new ones",
        "Retrained on",
    ),
    "hardening": ("The last checkpoints", "Model"),
}
_COLUMNS = {
    "original": ("weights", *_ATTACKED, "clever_l2", "lipschitz_log10"),
    "drtest": ("mr", *_ATTACKED, "clever_l2", "kmnc_gain"),
    "growth": ("tests", "kmnc", "nbc", "frozen_accuracy", *_ATTACKED),
    "contest-tests": ("mr", "distance_linf", "distance_l2", "ass"),
    "contest": ("clean_accuracy", "robustness"),
    "hardening": (*_ATTACKED, "audit_standard", "audit_strong", "fol", "zol"),
}


def short_names(models: Iterable[str]) -> dict[str, str]:
    """Shorten each model's path to the name of its file, unless another file has that name."""
    names = {model: Path(model).name or model for model in models}
    shared = {name for name in names.values() if list(names.values()).count(name) > 1}
    return {model: model if name in shared else name for model, name in names.items()}


def describe_grid(study: StudySettings, cells: Sequence[StudyCell]) -> str:
    runs = f"{amount(len(set(study.models)), 'model')} x {amount(study.seeds, 'seed')}"
    designs = ", ".join(study.designs)
    return f"{runs}, each as it is and under {designs}: {amount(len(cells), 'cell')}"


def describe_cell(cell: StudyCell, models: Iterable[str]) -> str:
    model = short_names(models)[cell.model]
    return f"{model}, seed {cell.seed}, {cell.design} {cell.attack}".rstrip()


def cell_line(result: StudyCellResult, models: Iterable[str]) -> str:
    name = describe_cell(result.cell, models)
    if result.error:
        return f"{name} failed: {result.error}"
    last = result.observations[-1].values if result.observations else {}
    if result.cell.design in ("original", "hardening") and last:
        what = f"clean {percent(last['clean_accuracy'])}, robust {percent(last['robustness'])}"
    else:
        what = amount(len(result.observations), "observation")
    return f"{name}: {what} ({result.seconds:.0f} s)"


def document(result: Study) -> Document:
    rows, models = rows_of(result.cells), [cell.cell.model for cell in result.cells]
    failures = [cell_line(cell, models) for cell in result.cells if cell.error]
    body: list[Node] = [Sentence(line, "failed", views=View.PAGE) for line in failures]
    if result.analyses:
        body += [_overview(result), Sentence(_how_to_read(result), "note", views=View.PAGE)]
    for analysis in result.analyses:
        body += figures(analysis, rows)
    body += [*_means(rows, short_names(models)), common.inputs(result)]
    tone: Tone = "bad" if result.status == "incomplete" else "neutral"
    return common.with_verdict(result, "Study of coverage, FOL and robustness", tone, body)


def _overview(result: Study) -> Table:
    rows = []
    for analysis in result.analyses:
        tested = [one for one in analysis.correlations if one.p is not None]
        found = f"{sum(one.is_significant for one in tested)} of {len(tested)}" if tested else "n/a"
        best = "none is defined", ""
        for one in strongest(analysis)[:1]:
            best = f"{column_name(one.x)}, {column_name(one.y)}", f"{one.coefficient:+.2f}"
        rows.append((analysis.name, found, *best))
    heads = "Analysis", "Significant", "Strongest pair", result.correlation.capitalize()
    return Table("Correlations", heads, rows, (), View.ALL, "dense")


def _how_to_read(result: Study) -> str:
    return (
        f"Robustness is the share of {result.samples:,} {result.split} images that withstand "
        f"{attack_name(result.attack)}, run anew, at the radius; its area is the mean over smaller "
        "radii too. A higher CLEVER score, and a lower Lipschitz bound, claim a more robust model. "
        "A change is a retrained model's value less its original's; a gain is the coverage that a "
        f"suite adds to the clean images'. Each map shows {result.correlation.capitalize()}'s "
        "coefficient. A star marks p below 0.05 after Holm's correction over that map, with the "
        'run as the unit; "const." marks a constant column. No star does not mean no relation. In '
        "the scatter plots, each run has its own colour and shape."
    )


def _means(rows: Sequence[Row], names: dict[str, str]) -> Iterator[Table]:
    """Yield a table of means over runs for each design that has one."""
    groups: dict[str, dict[str, list[Row]]] = {part: {} for part in _TABLES}
    for row in rows:
        part = "contest-tests" if (row.design, row.step) == ("contest", 0) else row.design
        label = names[row.model] if part in ("original", "hardening") else row.case
        label += f", step {row.step}" if part == "growth" else ""
        if part in groups and (part != "hardening" or row.is_last):
            groups[part].setdefault(label, []).append(row)
    crossed = dict.fromkeys(k for row in rows for k in row.values if k.startswith("accuracy_on_"))
    for part, (title, head) in _TABLES.items():
        keys = (*_COLUMNS[part], *crossed) if part == "contest" else _COLUMNS[part]
        lines = [(name, *(_mean(own, key) for key in keys)) for name, own in groups[part].items()]
        views = View.DETAILED if part in ("contest-tests", "contest") else View.PAGE
        if lines:
            yield Table(title, (head, *map(column_name, keys)), lines, (), views, "dense")


def _mean(rows: Sequence[Row], key: str) -> str:
    values = [row.values[key] for row in rows if key in row.values]
    if not (defined := [value for value in values if value is not None]):
        return "undefined" if values else ""
    if key in ("weights", "tests"):
        return f"{fmean(defined):,.0f}"
    return percent(fmean(defined)) if key.startswith(_SHARES) else number(fmean(defined))
