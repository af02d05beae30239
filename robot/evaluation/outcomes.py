"""What became of each image, and the worst failures in the form in which files hold them."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from robot.base.records import Array
from robot.data.dataset import Split
from robot.evaluation.answers import answers_of, keep_worst, worst_first
from robot.evaluation.levels import CASCADE
from robot.evaluation.measure import Measured
from robot.evaluation.suites.suite_images import to_8_bit
from robot.evaluation.trial import Trial

_CLEAR_MARGIN = 1e-3
"""A rounded test must fail by this much, so that another batch size or engine does not mend it."""
_RANDOM_DRAWS = 8
"""A model that is random at inference must fail so many times in a row."""
_REGRESSIONS, _OF_A_UNION = 4, 24


class Failure(NamedTuple):
    row: int
    pixels: Array
    """They are uint8 if the test still fails in 8 bits, and otherwise float32 in [0, 1]."""
    label: int
    margin: float
    threat: str
    """The name of the threat that allows the test."""

    @property
    def test(self) -> Array:
        return self.pixels / np.float32(255 if self.pixels.dtype == np.uint8 else 1)


@dataclass
class Outcomes:
    """The arrays have a row for each attacked image, and those are the first of `split`."""

    split: Split
    clean_answers: Array
    answers: Array
    broken_by: Array
    tested_by: Array
    """The strongest level of attack whose sample held the image."""
    outcome: Sequence[str]
    failures: Sequence[Failure]
    stages: Mapping[str, Trial]
    """The trials that the report compares, which share their images and their attacks."""
    more: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Further columns by name."""

    def evidence(self) -> dict[str, Array]:
        """Return the arrays from which a report shows the failures and the confusions."""
        rows = np.array([one.row for one in self.failures], int)
        arrays = {
            "seeds": self.split.images(rows),
            "tests": np.array([one.test for one in self.failures]),
            "labels": self.split.labels[rows],
            "predictions": self.answers["label"][rows],
            "regressions": np.flatnonzero(self.broken_by[rows] == "clean"),
        }
        if any(trial.each[1:] for trial in self.stages.values()):
            arrays["threats"] = np.array([one.threat for one in self.failures], str)
        for name, trial in self.stages.items():
            columns = trial.split.labels, trial.clean_answers["label"], trial.answers["label"]
            arrays[f"answers_{name}"] = np.array(columns, np.int32)
        return arrays


def outcomes_of(
    split: Split, measured: Measured, before: Trial | None = None, audited: Trial | None = None
) -> Outcomes:
    """Gather the outcomes of `measured`, whose weights the classifier must still hold.

    `before` tried the same images on the original model, and `audited` put the first of them
    through the cascade.
    """
    trial = measured.trial
    answers, broken_by = trial.answers.copy(), trial.broken_by.copy()
    tested_by = np.full(len(answers), measured.figures.attack, object)
    if audited:
        rows = np.flatnonzero(trial.robust[: len(audited.split)] & ~audited.robust)
        answers[rows], broken_by[rows] = audited.answers[rows], audited.broken_by[rows]
        tested_by[: len(audited.split)] = CASCADE.label
        keep_worst(answers, trial.split)
    is_random = any(c.name == "random_outputs" and not c.passed for c in measured.figures.checks)
    lost, failures = measured.regressions[:_REGRESSIONS], list[Failure]()
    tests = {row: trial.split.images(slice(row, row + 1))[0] for row in lost}
    for part, shown in _shown(trial, answers, broken_by, lost):
        tests |= dict(zip(shown, answers["test"][shown], strict=True))
        failures += _as_saved(part, tests, _RANDOM_DRAWS if is_random else 1) if tests else []
        tests = {}
    if trial.each[1:]:  # The threats take turns, so that the gallery opens with one of each.
        turns = {one.threat.name: itertools.count() for one in trial.each}
        failures.sort(key=lambda one: -1 if one.row in lost else next(turns[one.threat]))
    more = {
        f"outcome_{p.threat.name}": _in_words(p.broken_by) for p in trial.each if p is not trial
    }
    for one in failures:  # Rounding moves the margin, and the table describes the file.
        answers["label"][one.row], answers["margin"][one.row] = one.label, one.margin
    return Outcomes(
        split,
        trial.clean_answers,
        answers,
        broken_by,
        tested_by,
        _in_words(broken_by),
        failures,
        stages={"before": before, "after": trial} if before else {"model": trial},
        more=more | ({"outcome_before": _in_words(before.broken_by)} if before else {}),
    )


def _shown(
    trial: Trial, answers: Array, broken_by: Array, lost: Sequence[int]
) -> list[tuple[Trial, list[int]]]:
    """Return the rows of the failures to show, for each threat. No image is shown twice.

    Under a union, a shown image gets the `answers` and the `broken_by` of the test that is shown.
    """
    if not trial.each[1:]:
        return [(trial, worst_first(answers, trial.split.labels).tolist())]
    shown, taken = {}, set(lost)
    for one in sorted(trial.each, key=lambda one: -one.robustness):  # Rare failures choose first.
        rows = [
            row for row in worst_first(one.answers, one.split.labels).tolist() if row not in taken
        ]
        shown[one] = rows = rows[: max(_OF_A_UNION // len(trial.each), 3)]
        answers[rows], broken_by[rows] = (
            one.answers[rows],
            f"{one.threat.name}: " + one.broken_by[rows],
        )
        taken.update(rows)
    return [(one, shown[one]) for one in trial.each]


def _in_words(broken_by: Array) -> list[str]:
    return [{"": "robust", "clean": "wrong"}.get(name, "broken") for name in broken_by]


def _as_saved(trial: Trial, tests: Mapping[int, Array], draws: int) -> list[Failure]:
    """Round each test to 8 bits, unless that mends it or takes it out of the threat."""
    rows, exact = np.array(list(tests)), np.array(list(tests.values()), np.float32)
    seeds, labels = trial.split.images(rows), trial.split.labels[rows]
    predict = trial.classifier.as_deployed().predict_logits

    def best_answers(images: Array) -> Array:
        drawn = np.array([answers_of(predict(images), labels) for _ in range(draws)])
        return np.asarray(drawn[drawn["margin"].argmax(axis=0), np.arange(len(rows))])

    pixels = to_8_bit(exact, seeds, trial.threat)
    of_exact, of_rounded = best_answers(exact), best_answers(rounded := pixels / np.float32(255))
    may_round = (of_rounded["margin"] < -_CLEAR_MARGIN) & ~trial.threat.excludes(rounded, seeds)
    may_round &= exact.shape[3] in (1, 3)
    name = trial.threat.name
    return [
        Failure(row, pixels[at] if may_round[at] else exact[at], one["label"], one["margin"], name)
        for at, (row, one) in enumerate(
            zip(tests, np.where(may_round, of_rounded, of_exact), strict=True)
        )
        if one["label"] != labels[at]
    ]
