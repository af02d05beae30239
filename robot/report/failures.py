"""The parts of a report that show what fails: the shares, the classes and the images."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from robot.base.records import Array
from robot.report.document import Bars, Cell, Exhibit, Gallery, Rows, Table
from robot.report.drawing import difference
from robot.report.text import bounded, class_name, number, percent
from robot.report.verdicts import attack_name
from robot.results import Certification, ClassResult, Evaluation, Hardening, Measurement

CLASS_HEADS = "Class", "Images", "Clean", "Robustness"
_LISTED_CLASSES, _UNSCROLLED_CLASSES, _MATRIX_CLASSES = 2000, 15, 10
_STAGES = {"model": "", "before": "Before retraining: ", "after": "After retraining: "}
_Result = Evaluation | Certification | Hardening


def shares(result: _Result, measured: Measurement) -> Bars:
    """Divide the images by what became of them. Each bar names its own attack and sample."""
    stages = {"The model": measured}
    if isinstance(result, Hardening):
        stages = {"Before": result.before, "After": measured}
    if measured.proof:
        proofs = [(name, one.proof) for name, one in stages.items() if one.proof]
        if isinstance(result, Certification):
            proofs = [(f"Radius {number(one.eps)}", one) for one in result.brackets]
        return Bars(
            {"Proved": "good", "Undecided": "neutral", "Broken": "bad"},
            [(f"{n}, {p.samples:,} images", (p.proved, p.undecided, p.broken)) for n, p in proofs],
            "These are the shares of proved, undecided and broken images. True robustness is at "
            "least the proved share, and at most that and the undecided share together.",
        )

    def bar(name: str, one: Measurement, **changes: object) -> tuple[str, Sequence[float]]:
        one = one.but(**changes)
        clean, label = one.clean_accuracy, f"{one.samples:,} images under {attack_name(one.attack)}"
        return f"{name}: {label}", (one.robustness, clean - one.robustness, 1 - clean)

    rows = [bar(*stage) for stage in stages.items()]
    if isinstance(result, Hardening) and (audit := result.audit) and audit.robustness is not None:
        figures = audit.model_dump(include={"samples", "robustness"})
        rows.append(bar("After, going by a stronger test", measured, attack="cascade", **figures))
    if isinstance(result, Evaluation) and (old := result.baseline):
        figures = {"clean_accuracy": old.clean_accuracy.other, "robustness": old.robustness.other}
        rows.append(bar("The baseline", measured, **figures))
    return Bars(
        {"Stay correct": "good", "Fall to an attack": "bad", "Wrong anyway": "neutral"}, rows
    )


def worst_first(measured: Measurement) -> list[ClassResult]:
    return sorted(measured.classes, key=lambda one: (one.robustness, one.clean_accuracy))


def class_row(one: ClassResult) -> list[str | Cell]:
    robustness = Cell(bounded(one.robustness, one.interval), "", one.robustness)
    return [Cell(one.name), str(one.samples), percent(one.clean_accuracy), robustness]


def classes(
    result: _Result, measured: Measurement, evidence: Mapping[str, Array], names: Sequence[str]
) -> Table:
    columns: dict[str, dict[str, str]] = {}
    if isinstance(result, Hardening):
        if (audit := result.audit) and audit.classes:
            audited = {c.name: f"{percent(c.robustness)} of {c.samples:,}" for c in audit.classes}
            columns["Under the cascade"] = audited
        columns["Before"] = {one.name: percent(one.robustness) for one in result.before.classes}
    if (answers := evidence.get("answers_after", evidence.get("answers_model"))) is not None:
        taken_for = columns["Most often taken for"] = {}
        for (label, answer), count in _mistakes(answers).most_common():
            taken_for.setdefault(names[label], f"{class_name(names, answer)} ({count:,})")
    rows: Rows = [
        [*class_row(one), *(column.get(one.name, "") for column in columns.values())]
        for one in worst_first(measured)[:_LISTED_CLASSES]
    ]
    note = f"Robustness is under {attack_name(measured.attack)}, with 95% intervals."
    if len(measured.classes) > len(rows):
        note += f" These are the worst {len(rows):,} of {len(measured.classes):,} classes."
    table = Table("Classes from worst to best", (*CLASS_HEADS, *columns), rows, [note])
    return table._replace(layout="long") if len(rows) > _UNSCROLLED_CLASSES else table


def _mistakes(answers: Array) -> Counter[tuple[int, int]]:
    """Count each pair of a true class and a wrong answer under attack."""
    labels, _, attacked = answers[:, answers[0] != answers[2]].tolist()
    return Counter(zip(labels, attacked, strict=True))


def confusions(
    measured: Measurement, evidence: Mapping[str, Array], names: Sequence[str]
) -> Iterator[Table]:
    """Yield a matrix for clean images and one under attack, before and after any retraining."""
    stages = {
        title: evidence[key]
        for one, title in _STAGES.items()
        if (key := f"answers_{one}") in evidence
    }
    if not stages:
        return
    shown = list(range(len(names)))
    note = "A row is a true class and a column an answer. Cells count images."
    if len(names) > _MATRIX_CLASSES + 2:
        last = list(stages.values())[-1]
        confused = [one for pair, _ in _mistakes(last).most_common() for one in pair]
        in_order = dict.fromkeys([*confused, *last[0].tolist()])
        shown = [one for one in in_order if 0 <= one < len(names)][:_MATRIX_CLASSES]
        note += f" Of {len(names):,} classes, these have the commonest confusions."
    attack = f"under {attack_name(measured.attack)}"
    caveat = "An image that fell counts with the answer that broke it."
    for title, (labels, clean, attacked) in stages.items():
        for kind, answers, said in (("on clean images", clean, note), (attack, attacked, caveat)):
            heading = f"{title}answers {kind}" if title else f"Answers {kind}"
            yield Table(heading, *_matrix(labels, answers, shown, names), [said], layout="matrix")


def _matrix(
    labels: Array, answers: Array, shown: Sequence[int], names: Sequence[str]
) -> tuple[list[str], Rows]:
    heads, rows = ["", *(names[one] for one in shown)], Rows()
    has_others = len(shown) < len(names) or not np.isin(answers, shown).all()
    for at, label in enumerate(shown):
        given = answers[labels == label]
        counts = [int(np.sum(given == one)) for one in shown]
        counts += [len(given) - sum(counts)] if has_others else []
        # The root lets a rare mistake show beside a common one.
        cells = (
            Cell(str(n or ""), "right" if to == at else "wrong", (n / max(len(given), 1)) ** 0.5)
            for to, n in enumerate(counts)
        )
        rows.append([Cell(names[label]), *cells])
    return [*heads, "any other"] if has_others else heads, rows


def gallery(evidence: Mapping[str, Array], names: Sequence[str]) -> Gallery:
    exhibits, regressions = [], evidence.get("regressions", ())
    for at, (seed, test) in enumerate(
        zip(evidence.get("seeds", ()), evidence.get("tests", ()), strict=True)
    ):
        label, answer = (class_name(names, evidence[key][at]) for key in ("labels", "predictions"))
        images, remark = {"Original": seed}, "without any change"
        if at in regressions:  # Its test differs from it by rounding at most.
            remark += "; the baseline gets it right"
        elif (seed != test).any():
            images, remark = images | {"Change": difference(seed, test), "Test": test}, ""
        source = (
            f"{evidence['files'][at]}, from {evidence['places'][at]}" if "files" in evidence else ""
        )
        caption, group = {"true": label, "predicted": answer}, label
        if "threats" in evidence and at not in regressions:
            caption["under"] = group = str(evidence["threats"][at])
        exhibits.append(Exhibit(images, caption, remark, group, source))
    note = (
        "Each shows the image as it is, the change alone with its contrast raised, and the test "
        "that the model gets wrong."
    )
    if "files" in evidence:
        note = (
            f"Of the mistakes that were found, the model is surest of these, class by class. "
            f"{note} The exact tests are in failures/, and images.csv lists "
            "every outcome."
        )
    if len(regressions):
        note = f"First come unchanged images that only the baseline gets right. {note}"
    shown = Gallery(
        "Worst failures", note if exhibits else "There is no failure to show.", exhibits
    )
    return shown._replace(all_groups="All threats") if "threats" in evidence else shown
