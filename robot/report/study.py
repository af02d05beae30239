"""A study as text: its lines of progress, its tables, and its CSV files."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from robot.base.errors import amount
from robot.experiments.study.analyses import Row, rows_of
from robot.experiments.study.settings import StudySettings
from robot.report.tables import Table, as_csv
from robot.report.text import number, percent
from robot.results.study import (
    Analysis,
    Coefficient,
    Correlation,
    Study,
    StudyCell,
    StudyCellResult,
)

_NAMES = {
    "robustness": "robustness",
    "robustness_area": "robustness area",
    "clean_accuracy": "clean",
    "frozen_accuracy": "frozen-set accuracy",
    "lipschitz_log10": "log Lipschitz",
    "audit_standard": "audit: FGSM+PGD",
    "audit_strong": "audit: strong",
    "distance_linf": "distance Linf",
    "distance_l2": "distance L2",
    "tests": "tests",
    "weights": "weights",
}
_SHARES = ("robustness", "clean_accuracy", "frozen_accuracy", "accuracy_on", "audit", "mr")
_ATTACKED = ("clean_accuracy", "robustness", "robustness_area")


def column_name(key: str) -> str:
    for suffix in ("change", "gain"):
        if key.endswith(f"_{suffix}"):
            return f"{column_name(key.removesuffix(f'_{suffix}'))} {suffix}"
    if key.startswith("accuracy_on_"):
        return key.removeprefix("accuracy_").replace("_", " ", 2)
    return _NAMES.get(key) or key.upper().replace("_", " ").replace("LINF", "Linf")


def short_names(models: Iterable[str]) -> dict[str, str]:
    """A file's name stands for its path, unless another has the same."""
    names = {model: Path(model).name or model for model in models}
    shared = {name for name in names.values() if list(names.values()).count(name) > 1}
    return {model: model if name in shared else name for model, name in names.items()}


def describe_grid(study: StudySettings, cells: Sequence[StudyCell]) -> str:
    models, seeds = len(set(study.models)), study.seeds
    runs = f"{amount(models, 'model')} x {amount(seeds, 'seed')}"
    return (
        f"{runs}, each as it is and under {', '.join(study.designs)}: {amount(len(cells), 'cell')}"
    )


def describe_cell(cell: StudyCell, models: Iterable[str]) -> str:
    return (
        f"{short_names(models)[cell.model]}, seed {cell.seed}, {cell.design} {cell.attack}".rstrip()
    )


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


def strongest(analysis: Analysis) -> list[Correlation]:
    """Those that are significant first, and then by size."""
    defined = [one for one in analysis.correlations if one.coefficient is not None]
    return sorted(defined, key=lambda one: (not one.is_significant, -abs(one.coefficient or 0)))


def describe_pair(pair: Correlation) -> str:
    p = "no test" if pair.corrected_p is None else f"corrected p {pair.corrected_p:.2g}"
    return f"{pair.coefficient:+.2f}, {p}, n {pair.n} from {amount(pair.runs, 'run')}"


def overview(result: Study) -> Table:
    rows = []
    for analysis in result.analyses:
        tested = [one for one in analysis.correlations if one.p is not None]
        found = f"{sum(one.is_significant for one in tested)} of {len(tested)}" if tested else "n/a"
        best = [
            (f"{column_name(one.x)}, {column_name(one.y)}", f"{one.coefficient:+.2f}")
            for one in strongest(analysis)[:1]
        ]
        rows.append((analysis.name, found, *(best[0] if best else ("none is defined", ""))))
    heads = "Analysis", "Significant", "Strongest pair", result.correlation.capitalize()
    return Table("Correlations", heads, rows)


def _shown(key: str, values: Sequence[float | None]) -> str:
    defined = [value for value in values if value is not None]
    if not defined:
        return "undefined" if values else ""
    if key in ("weights", "tests"):
        return f"{fmean(defined):,.0f}"
    return (percent if key.startswith(_SHARES) else number)(fmean(defined))


def _means(
    title: str, head: str, groups: Mapping[str, Sequence[Row]], keys: Sequence[str]
) -> Table:
    rows = [
        (name, *(_shown(key, [r.values[key] for r in own if key in r.values]) for key in keys))
        for name, own in groups.items()
    ]
    return Table(title, (head, *map(column_name, keys)), rows)


def figure_tables(result: Study) -> dict[str, Table]:
    """Means over runs, for the designs that have any."""
    rows, names = rows_of(result.cells), short_names(cell.cell.model for cell in result.cells)
    groups: dict[str, dict[str, list[Row]]] = {}
    for row in rows:
        part = "contest-tests" if (row.design, row.step) == ("contest", 0) else row.design
        label = names[row.model] if part in ("original", "hardening") else row.case
        label += f", step {row.step}" * (part == "growth")
        if part != "hardening" or row.is_last:
            groups.setdefault(part, {}).setdefault(label, []).append(row)
    crossed = [key for row in rows for key in row.values if key.startswith("accuracy_on_")]
    layouts = {
        "original": (
            "The original models", "Model",
            ("weights", *_ATTACKED, "clever_l2", "lipschitz_log10"),
        ),
        "drtest": (
            "Retrained on each attack's failures", "Attack",
            ("mr", *_ATTACKED, "clever_l2", "kmnc_gain"),
        ),
        "growth": (
            "Training sets grown for coverage", "Chosen by",
            ("tests", "kmnc", "nbc", "frozen_accuracy", *_ATTACKED),
        ),
        "contest-tests": (
            "The generators' tests", "Generator", ("mr", "distance_linf", "distance_l2", "ass"),
        ),
        "contest": (
            "Accuracy after retraining, on the original's tests (old) and on new ones",
            "Retrained on", ("clean_accuracy", "robustness", *dict.fromkeys(crossed)),
        ),
        "hardening": (
            "The last checkpoints", "Model",
            (*_ATTACKED, "audit_standard", "audit_strong", "fol", "zol"),
        ),
    }  # fmt: skip
    return {
        part: _means(title, head, groups[part], keys)
        for part, (title, head, keys) in layouts.items()
        if part in groups
    }


def observations_csv(rows: Sequence[Row]) -> str:
    """A row for each value. One that is undefined has its row, with nothing in it."""
    places = ("design", "model", "seed", "case", "step")
    return as_csv(
        [
            {**{key: getattr(row, key) for key in places}, "metric": metric, "value": value}
            for row in rows
            for metric, value in row.values.items()
        ]
    )


def correlations_csv(by_method: Mapping[Coefficient, Sequence[Analysis]]) -> str:
    return as_csv(
        [
            {"analysis": analysis.name, "pooling": analysis.pooling, "method": method}
            | pair.model_dump(exclude={"interval", "note"})
            | dict(zip(("low", "high"), pair.interval or (None, None), strict=True))
            | {"note": pair.note}
            for method, analyses in by_method.items()
            for analysis in analyses
            for pair in analysis.correlations
        ]
    )
