"""The document of a measured model: the result of `evaluate`, `certify`, `harden` or `retrain`."""

from collections.abc import Iterator, Mapping

from robot.base.errors import amount
from robot.base.records import Array
from robot.evaluation.levels import STANDARD, level_of
from robot.report import charts, common, failures, plain_words, release_tables
from robot.report.document import (
    Case,
    Cell,
    Document,
    Gallery,
    Node,
    Rows,
    Sentence,
    Table,
    Tone,
    View,
)
from robot.report.text import bounded, number, percent
from robot.report.verdicts import changes_in_words, flag_for, threat_of
from robot.results import Certification, Evaluation, Hardening, Measurement, Retraining
from robot.results.metrics import GROUPS, LABELS
from robot.runs.rundir import RunFolder

_WEAKEST_CLASSES = 10
_HEADLINES = {"met": "passed", "not_met": "FAILED", "measured": "measured"}
_Signed = Evaluation | Certification | Hardening


def document(result: _Signed, run: RunFolder | None) -> Document:
    """Describe a result for sign-off. The failing images and their FOL come from its `run`."""
    measured = result.after if isinstance(result, Hardening) else result
    class_names, evidence = run.load_evidence() if run else ([], {})
    gallery = failures.gallery(evidence, class_names)
    body: list[Node] = [release_tables.requirements(result)] if result.requirements else []
    if measured.threats:
        body.append(charts.by_threat(_stages(result, measured)))
    if isinstance(result, Hardening) and len(result.front) > 1:
        body += [charts.front(result), _front(result)]
    body.append(failures.classes(result, measured, evidence, class_names))
    body += failures.confusions(measured, evidence, class_names)
    body += [gallery] if run else []
    body += [*_findings(result, measured, evidence), *_sign_off(result)]
    picture: list[Node] = [failures.shares(result, measured)]
    if gallery.exhibits:
        picture.append(Gallery("", "", [gallery.exhibits[0]._replace(source="")]))
    cases = [
        Case(one.name, f"{one.demand}: {one.found}", "passed" if one.passed else "failure")
        for one in result.requirements
    ]
    skipped = Case("robustness", f"No requirement was set. {result.verdict}", "skipped")
    tone = _tone(result, measured)
    return common.with_verdict(result, "Robustness report", tone, body, measured)._replace(
        opening=plain_words.opening(result, measured),
        picture=picture,
        command=result.command,
        headline=f"Robustness: {_HEADLINES[result.status]}",
        cases=cases or [skipped],
        properties=result.provenance,
        seconds=sum(step.seconds for step in measured.steps),
    )


def of_retraining(result: Retraining) -> Document:
    tone = _tone(result, result.after)
    return common.with_verdict(result, "", tone, [_before_and_after(result)], result.after)


def _tone(result: _Signed | Retraining, measured: Measurement) -> Tone:
    status = getattr(result, "status", None)
    if status == "not_met" or not (measured.reliable or measured.proof):  # A proof needs no attack.
        return "bad"
    if result.rests_on_a_guess or (isinstance(result, Hardening) and result.is_doubtful):
        return "doubt"
    return "good" if status == "met" else "neutral"


def _sign_off(result: _Signed) -> Iterator[Node]:
    yield common.inputs(result)
    if result.repeat:
        views = View.SUMMARY | View.PAGE
        yield Sentence("To repeat this:", "note", command=result.repeat, views=views)
    yield Table("", ("Reviewed by", "Decision and signature", "Date"), [], layout="signature")


def _stages(result: _Signed, measured: Measurement) -> dict[str, Measurement]:
    return (
        {"Before": result.before, "After": measured}
        if isinstance(result, Hardening)
        else {"Model": measured}
    )


def _findings(
    result: _Signed, measured: Measurement, evidence: Mapping[str, Array]
) -> Iterator[Node]:
    stages = _stages(result, measured)
    meaning = (
        "Robustness is the share of images classified correctly when clean and under every attack, "
        "each run anew against the model. A stronger attack can lower it"
    )
    meaning += ", but not below the proved share." if measured.proof else "."
    if isinstance(result, Hardening):
        meaning += (
            " Frozen-set accuracy replays attacks on the original model and says nothing about a "
            "new attack."
        )
        yield _before_and_after(result)
    else:
        heads = f"{result.samples:,} {result.split} images", "Share (95% interval)"
        yield Table("Figures", heads, _figure_rows(result), views=View.ALL)
    yield Sentence(meaning, "note", views=View.PAGE)
    yield from release_tables.beside_others(result)

    if isinstance(result, Hardening):
        yield charts.reaches(result) if result.history[0].reach else charts.rounds(result)
    if measured.curve and not isinstance(result, Certification):  # Its bars show the curve.
        yield (curve := charts.radius_curves(stages, result.eps))
        if isinstance(result, Evaluation) and not result.threats:
            heads = "Radius" if threat_of(result).ball else "Share of the range", "Robustness"
            rows = [(number(p.eps), bounded(p.robustness, p.interval)) for p in measured.curve]
            yield Table(curve.title, heads, rows, [curve.note], View.TERMINAL)
    fol = {name: evidence[key] for name in stages if (key := f"fol_{name.lower()}") in evidence}
    if fol:
        first = threat_of(result).parts[0]
        under = f" ({first.name})" if measured.threats else ""
        yield charts.fol_distributions(fol, first.usual_attack.title + under)
    yield (steps := _steps(result, measured))
    if isinstance(result, Evaluation) and result.attack != STANDARD.label and not result.threats:
        pairs = zip(steps.rows, result.steps, strict=True)
        timed = [(*row, f"{step.seconds:.0f}") for row, step in pairs]
        yield Table(steps.title, (*steps.heads, "Seconds"), timed, views=View.TERMINAL)
    if isinstance(result, Evaluation) and not result.threats:
        yield _weakest_classes(measured)
    yield from _metrics(result)
    checks = [[Cell(one.message, "name" if one.passed else "failed")] for one in measured.checks]
    yield Table("Self-checks", (), checks, layout="half")


def _figure_rows(measured: Measurement) -> Rows:
    level = level_of(measured.attack)
    rows: Rows = [("Clean accuracy", bounded(measured.clean_accuracy, measured.clean_interval))]
    if proof := measured.proof:
        rows.append(("Proved correct", bounded(proof.proved, proof.proved_interval)))
    title = "under every threat" if measured.threats else level.title
    rows.append((f"Robustness, {title}", bounded(measured.robustness, measured.interval)))
    for one in measured.threats:
        rows.append(
            (Cell(f"under {one.threat} alone", "part"), bounded(one.robustness, one.interval))
        )
    alone = [("FGSM", measured.fgsm_accuracy), ("PGD", measured.pgd_accuracy)]
    if measured.attack != level.opening.label and not measured.threats:
        alone.insert(0, (level.opening.title, measured.standard_robustness))
    for name, share in alone:
        if share is not None:
            rows.append((Cell(f"under {name} alone", "part"), percent(share)))
    return [*rows, *_further_rows(measured)] if isinstance(measured, Evaluation) else rows


def _further_rows(result: Evaluation) -> Iterator[tuple[str | Cell, str]]:
    if single := result.single:
        median = "n/a" if single.median_distance is None else number(single.median_distance)
        yield Cell(f"under {single.attack} alone", "part"), percent(single.accuracy)
        yield f"Success rate of {single.attack}", percent(single.success_rate)
        yield f"Median {single.norm.capitalize()} distance of a success", median
    if suite := result.suite:
        yield f"Accuracy on the suite's {amount(suite.tests, 'test')}", percent(suite.accuracy)
        counts = {
            "failures": suite.failures,
            "failures before rounding to 8 bits": suite.failures_before_rounding,
            "seeds broken": suite.seeds_broken,
        }
        yield from ((Cell(name, "part"), f"{n:,}") for name, n in counts.items() if n is not None)
        if suite.outside_ball:
            yield Cell("tests outside the ball", "part"), percent(suite.outside_ball)


def _before_and_after(result: Hardening | Retraining) -> Table:
    before, after = result.before, result.after
    pairs = zip(_figure_rows(before), _figure_rows(after), strict=True)
    rows: Rows = [(name, old, new) for (name, old), (_, new) in pairs]
    if before.proof and after.proof and before.proof.unfinished + after.proof.unfinished:
        unfinished = (amount(one.unfinished, "image") for one in (before.proof, after.proof))
        rows.insert(2, (Cell("unfinished for lack of time", "part"), *unfinished))
    rows.append(("Frozen-set accuracy", *(percent(one.frozen_accuracy) for one in (before, after))))
    if isinstance(result, Retraining):
        replays = result.suite_before, result.suite_after
        rows.append(("Accuracy on the suite itself", *(percent(one.accuracy) for one in replays)))
    elif (audit := result.audit) and audit.robustness is not None and audit.interval:
        audited = bounded(audit.robustness, audit.interval)
        rows.insert(1, (f"Robustness, the cascade on {audit.samples:,}", "", audited))
    heads = f"{after.samples:,} test images (95% interval)", "Before", "After"
    notes = [changes_in_words(result.changes)] if result.changes else []
    return Table("Before and after", heads, rows, notes, View.ALL)


def _front(result: Hardening) -> Table:
    rows = [
        (flag_for(one), f"{100 * one.accuracy_drop:.1f}", bounded(one.robustness, one.interval))
        for one in result.front
    ]
    note = "Round 0 is the original."
    if blend := next((one for one in result.front if one.blend), None):
        note += (
            f" A blend lies that share of the way from its weights to those of round {blend.round}."
            f" Its figure rests on {blend.samples:,} images, and is scaled to match the rounds'."
        )
    heads = "robot export takes", "Points lost", "Robustness"
    return Table("The choices", heads, rows, [note], layout="half")


def _weakest_classes(measured: Measurement) -> Table:
    rows = [failures.class_row(one) for one in failures.worst_first(measured)[:_WEAKEST_CLASSES]]
    return Table("Weakest classes", failures.CLASS_HEADS, rows, views=View.TERMINAL)


def _steps(result: _Signed, measured: Measurement) -> Table:
    steps, note = measured.steps, "Each attack counts on the images that those above it left."
    if isinstance(result, Hardening) and (audit := result.audit) and audit.steps:
        steps, note = audit.steps, f"The cascade had {audit.samples} of the test images. {note}"
    rows = [
        (one.attack, str(one.attacked), str(one.removed), bounded(one.robustness, one.interval))
        for one in steps
        if one.removed or not measured.threats  # A union has dozens of attacks.
    ]
    heads = "Attack", "Attacked", "Removed", "Left (95% interval)"
    return Table("What each attack removed", heads, rows, [note], layout="half")


def _metrics(result: _Signed) -> Iterator[Table]:
    if isinstance(result, Hardening) and (changes := result.changes):
        rows = [(text, number(getattr(changes, key))) for key, text in GROUPS["retraining"].items()]
        yield Table("What changed on clean images", (), rows, layout="half")
    if isinstance(result, Evaluation) and result.metrics:
        rows = [(LABELS[key], number(value)) for key, value in result.metrics.items()]
        notes = [f"{LABELS.get(k, k.capitalize())}. {v}" for k, v in result.metric_notes.items()]
        if result.metrics.keys() & GROUPS["clever"]:
            notes += ["CLEVER estimates the distance to another class. An attack can come nearer."]
        yield Table("Metrics", ("Metric", "Value"), rows, notes, View.DETAILED, "half")
