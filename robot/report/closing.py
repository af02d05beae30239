"""The closing lines of each command."""

import shlex
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from robot.base.errors import amount
from robot.evaluation.levels import level_of
from robot.report import release_tables, tables
from robot.report.console import say
from robot.report.text import number, percent, plain
from robot.report.verdicts import attack_name, changes_in_words, span
from robot.results import (
    Certification,
    Evaluation,
    Hardening,
    Interval,
    Measurement,
    Result,
    Training,
)
from robot.results.metrics import LABELS, Changes

_CLASSES_SHOWN = 10
_PATH_LABELS = {
    "model": "Model",
    "keras2_model": "Keras 2",
    "saved_model": "Export",
    "tflite": "TFLite",
    "tflite-int8": "Int8",
    "onnx": "ONNX",
    "most_robust_model": "Also",
    "suite": "Suite",
    "images": "Images",
    "rows": "Table",
    "latex": "LaTeX",
    "figures": "Figures",
    "changed": "Changed",
    "outcomes": "Images",
    "junit": "JUnit",
    "markdown": "Markdown",
    "report": "Report",
}


def table(
    console: Console,
    heads: Sequence[str],
    rows: Iterable[Sequence[object]],
    narrow: bool = False,
    spaced: bool = True,
) -> None:
    drawn = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=narrow)
    for head in heads:
        drawn.add_column(Text(plain(head)), overflow="fold")
    for row in rows:
        drawn.add_row(*(Text(plain(cell)) for cell in row))
    console.line(int(spaced))
    console.print(drawn)


def _bounded(share: float, interval: Interval) -> str:
    return f"{percent(share)} ({span(interval)})"


def figure_rows(measured: Measurement) -> list[tuple[str, str]]:
    robustness = _bounded(measured.robustness, measured.interval)
    rows = [
        ("Clean accuracy", _bounded(measured.clean_accuracy, measured.clean_interval)),
        (f"Robustness, {attack_name(measured.attack)}", robustness),
    ]
    if proof := measured.proof:
        rows.insert(1, ("Proved correct", _bounded(proof.proved, proof.proved_interval)))
    if measured.attack != (opening := level_of(measured.attack).opening).label:
        rows.append((f"  under {opening.title} alone", percent(measured.standard_robustness)))
    singly = {"FGSM": measured.fgsm_accuracy, "PGD": measured.pgd_accuracy}
    return rows + [(f"  under {n} alone", percent(v)) for n, v in singly.items() if v is not None]


def evaluation_rows(result: Evaluation | Certification) -> list[tuple[str, str]]:
    rows = figure_rows(result)
    if isinstance(result, Evaluation) and (suite := result.suite):
        details = {
            "failures": suite.failures,
            "failures before rounding to 8 bits": suite.failures_before_rounding,
            "seeds broken": suite.seeds_broken,
        }
        rows.append(
            (f"Accuracy on the suite's {amount(suite.tests, 'test')}", percent(suite.accuracy))
        )
        rows += [(f"  {name}", f"{n:,}") for name, n in details.items() if n is not None]
        if suite.outside_ball:
            rows.append(("  tests outside the ball", percent(suite.outside_ball)))
    return rows


def comparison_rows(result: Hardening) -> list[tuple[str, str, str]]:
    before, after = result.before, result.after
    pairs = zip(figure_rows(before), figure_rows(after), strict=True)
    rows = [(name, old, new) for (name, old), (_, new) in pairs]
    frozen = percent(before.frozen_accuracy), percent(after.frozen_accuracy)
    if before.proof and after.proof and before.proof.unfinished + after.proof.unfinished:
        old, new = (amount(one.unfinished, "image") for one in (before.proof, after.proof))
        rows.insert(2, ("  unfinished for lack of time", old, new))
    rows.append(("Frozen-set accuracy", *frozen))
    if (audit := result.audit) and audit.robustness is not None and audit.interval:
        audited = _bounded(audit.robustness, audit.interval)
        rows.insert(1, (f"Robustness, the cascade on {audit.samples:,}", "", audited))
    return rows


def metric_rows(values: Mapping[str, float | None]) -> list[tuple[str, str]]:
    return [(LABELS[name], number(value)) for name, value in values.items()]


def metric_notes(result: Evaluation) -> list[str]:
    notes = [
        f"{LABELS.get(name, name.capitalize())}. {note}"
        for name, note in result.metric_notes.items()
    ]
    if any(name.startswith("clever") for name in result.metrics):
        notes.append("CLEVER estimates the distance to another class. An attack can come nearer.")
    return notes


def print_changes(console: Console, changes: Changes | None) -> None:
    if changes:
        console.print()
        say(console, changes_in_words(changes))


def _print_titled(console: Console, titled: Iterable[tables.Table]) -> None:
    for one in titled:
        console.print()
        say(console, one.title, "bold")
        table(console, one.heads, one.rows, spaced=False)


def print_hardening(console: Console, result: Hardening) -> None:
    heads = f"{result.after.samples:,} test images (95% interval)", "Before", "After"
    table(console, heads, comparison_rows(result))
    _print_titled(console, release_tables.beside_others(result))
    print_changes(console, result.changes)
    conclude(console, result, result.after)
    folder = shlex.quote(result.paths["tensorboard"])
    say(console, f"tensorboard --logdir {folder}", label="Progress  ")


def print_evaluation(console: Console, result: Evaluation) -> None:
    rows = evaluation_rows(result)
    if single := result.single:
        median = "n/a" if single.median_distance is None else f"{single.median_distance:.4g}"
        rows += [
            (f"  under {single.attack} alone", percent(single.accuracy)),
            (f"Success rate of {single.attack}", percent(single.success_rate)),
            (f"Median {single.norm.capitalize()} distance of a success", median),
        ]
    table(console, (f"{result.samples:,} {result.split} images", "Share (95% interval)"), rows)
    if result.attack != "fgsm+pgd":
        steps = [
            (
                s.attack,
                s.attacked,
                s.removed,
                _bounded(s.robustness, s.interval),
                f"{s.seconds:.0f}",
            )
            for s in result.steps
        ]
        table(console, ("Attack", "Attacked", "Removed", "Left", "Seconds"), steps)
    if result.curve:
        first = result.curve[0]
        points = [(f"{p.eps:.4g}", _bounded(p.robustness, p.interval)) for p in result.curve]
        table(
            console,
            (
                "Share of the range" if result.threat else "Radius",
                f"Under {attack_name(first.attack)}, {first.samples:,} images",
            ),
            points,
        )
    weakest = sorted(result.classes, key=lambda one: one.robustness)[:_CLASSES_SHOWN]
    classes = [
        (c.name, c.samples, percent(c.clean_accuracy), _bounded(c.robustness, c.interval))
        for c in weakest
    ]
    table(console, ("Class, weakest first", "Images", "Clean", "Robustness"), classes)
    if result.metrics:
        table(console, ("Metric", "Value"), metric_rows(result.metrics))
        console.print()
        for note in metric_notes(result):
            say(console, note)
    _print_titled(console, release_tables.beside_others(result))
    if len(result.requirements) > 1:
        table(console, *release_tables.requirements(result)[1:])
    conclude(console, result, result)


def print_certification(console: Console, result: Certification) -> None:
    heads = f"{result.samples:,} {result.split} images", "Share (95% interval)"
    table(console, heads, figure_rows(result)[:3])
    _print_titled(console, release_tables.beside_others(result))
    conclude(console, result, result)


def conclude(console: Console, result: Result, measured: Measurement) -> None:
    failed = [check for check in measured.checks if not check.passed]
    console.print()
    for check in failed:
        say(console, check.message, "yellow", "Check     ")
    if not failed:
        signs = "hidden gradients or " * (measured.pgd_accuracy is not None) + "random outputs"
        say(console, f"No sign of {signs}.", label="Checks    ")
    print_warnings(console, result)
    is_good = getattr(result, "status", None) != "not_met"
    is_good &= measured.reliable or bool(measured.proof)  # A proof rests on no attack.
    colour = "red" if not is_good else "yellow" if result.calls_for_caution else "green"
    say(console, result.verdict, f"bold {colour}")
    for line in result.advice:
        say(console, line)
    print_paths(console, result.paths)


def print_warnings(console: Console, result: Result) -> None:
    """Again, beside the verdict: the opening lines have long scrolled away."""
    for warning in result.warnings:
        say(console, warning, "yellow", "Warning   ")


def print_paths(console: Console, paths: Mapping[str, str]) -> None:
    if shown := [key for key in _PATH_LABELS if key in paths]:
        console.print()
    for key in shown:
        say(console, paths[key], label=f"{_PATH_LABELS[key]:<10}")


def print_training(console: Console, result: Training) -> None:
    say(
        console,
        f"Clean accuracy {percent(result.clean_accuracy)} on {result.samples:,} test images.",
    )
    say(console, result.paths["model"], label="Model     ")
