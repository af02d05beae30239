"""The closing lines of `fuzz`, `select`, `retrain`, `coverage`, `compare` and `study`."""

import shlex
from collections.abc import Sequence

from rich.console import Console

from robot.base.errors import amount
from robot.hardening.protocols import PROTOCOLS
from robot.report import comparison, study
from robot.report.closing import (
    conclude,
    figure_rows,
    print_changes,
    print_paths,
    print_warnings,
    table,
)
from robot.report.console import say
from robot.report.tables import Table
from robot.report.testing import testing_legend, testing_tables
from robot.report.text import percent
from robot.results import Comparison, Coverage, Fuzzing, Retraining, Selection, Study
from robot.results.steps import Surprise


def _failures(result: Fuzzing | Selection) -> list[tuple[str, str]]:
    rows = [("Failures", f"{result.failures:,}")]
    if result.failures_before_rounding is not None:
        rows.append(("  before rounding to 8 bits", f"{result.failures_before_rounding:,}"))
    if result.seeds_broken is not None:
        rows.append(("Seeds broken", f"{result.seeds_broken:,}"))
    return rows


def print_fuzzing(console: Console, result: Fuzzing) -> None:
    rows = [
        ("Tests", f"{result.tests:,}"),
        *_failures(result),
        ("  already wrong when clean", f"{result.seeds_already_wrong:,}"),
        ("Tests outside the ball", percent(result.outside_ball)),
        ("Tests a second", f"{result.tests_per_second:,.0f}"),
    ]
    table(console, (f"{result.generator} on {amount(result.seeds, 'seed')}", ""), rows)
    print_paths(console, result.paths)


def print_selection(console: Console, result: Selection) -> None:
    heads = f"{result.selector} on {amount(result.available, 'test')}", ""
    table(console, heads, [("Kept", f"{result.tests:,}"), *_failures(result)])
    print_paths(console, result.paths)


def print_retraining(console: Console, result: Retraining) -> None:
    before, after = result.before, result.after
    pairs = zip(figure_rows(before), figure_rows(after), strict=True)
    rows = [
        *((name, old, new) for (name, old), (_, new) in pairs),
        ("Frozen-set accuracy", percent(before.frozen_accuracy), percent(after.frozen_accuracy)),
        (
            "Accuracy on the suite itself",
            percent(result.suite_before.accuracy),
            percent(result.suite_after.accuracy),
        ),
    ]
    table(console, (f"{after.samples:,} test images (95% interval)", "Before", "After"), rows)
    print_changes(console, result.changes)
    conclude(console, result, after)


def print_coverage(console: Console, result: Coverage) -> None:
    options = result.options
    meanings = {
        "nc": f"neurons above {options['threshold']:g}",
        "kmnc": f"sections of their range, {options['sections']:,} each",
        "nbc": "ends of their range passed",
        "snac": "upper ends passed",
        "tknc": f"neurons in their layer's top {options['top_k']}",
        "tknp": "patterns of those",
        "lsc": f"buckets of LSA, {options['lsa_floor']:g} to {options['lsa_bound']:g}",
        "dsc": f"buckets of DSA, 0 to {options['dsa_bound']:g}",
    }
    columns = [result.coverage, *filter(None, [result.seed_coverage])]
    rows = [
        (
            key.upper(),
            text,
            *(f"{c[key]:,.0f}" if key == "tknp" else percent(c[key]) for c in columns),
        )
        for key, text in meanings.items()
    ]
    heads = "Criterion", "Counts", f"{result.samples:,} {result.source}", "Their seeds"
    table(console, heads[: 2 + len(columns)], rows)
    console.print()
    say(console, f"{result.neurons:,} in {len(result.layers)} layers", label="Neurons   ")
    for name, surprise in (("LSA", result.lsa), ("DSA", result.dsa)):
        say(console, _surprise(surprise, result.surprise_layer), label=f"{name:<10}")


def _surprise(surprise: Surprise, layer: str) -> str:
    median = "undefined" if surprise.median is None else f"{surprise.median:.3g}"
    parts = [f"median {median} in the layer {layer}"]
    if surprise.out_of_range:
        parts.append(f"{surprise.out_of_range:,} outside the buckets")
    if surprise.undefined:
        parts.append(f"undefined for {surprise.undefined:,}")
    return "; ".join(parts)


def print_comparison(console: Console, result: Comparison) -> None:
    """The main table comes last, beside the verdict that rests on it."""
    details = comparison.detail_tables(result)[not PROTOCOLS[result.protocol].keeps_all_tests :]
    _print_tables(console, [comparison.work_table(result), *details])
    if result.testing:
        _print_tables(console, testing_tables(result.testing), testing_legend(result.testing))
    _print_tables(console, [comparison.main_table(result)], comparison.legend(result))
    _close_grid(console, result)


def _print_tables(console: Console, tables: Sequence[Table], legend: Sequence[str] = ()) -> None:
    for title, heads, rows in tables:
        console.print()
        say(console, title, "bold")
        table(console, heads, rows, narrow=True)
    if legend:
        console.print()
    for line in legend:
        say(console, line)


def print_study(console: Console, result: Study) -> None:
    figures = study.figure_tables(result)
    shown = [figures[part] for part in ("contest-tests", "contest") if part in figures]
    _print_tables(console, [*shown, *[study.overview(result)] * bool(result.analyses)])
    _close_grid(console, result)


def _close_grid(console: Console, result: Comparison | Study) -> None:
    console.print()
    print_warnings(console, result)
    say(console, result.verdict, "bold")
    for line in result.advice:
        say(console, line)
    print_paths(console, result.paths)
    folder = shlex.quote(result.paths["tensorboard"])
    say(console, f"tensorboard --logdir {folder}", label="Curves    ")
