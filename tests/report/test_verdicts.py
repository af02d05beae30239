"""The wording of verdicts, requirements and advice, on records built by hand."""

from pathlib import Path

import pytest

from robot.evaluation.gate import Gate
from robot.hardening.closing import Findings
from robot.hardening.hardener import LoopResult
from robot.hardening.recipe import Recipe
from robot.report import advice, proofs, requirements
from robot.report.ending import Ending
from robot.results import Forecast, Point
from robot.results.proofs import ProvedRadius
from tests.report import records
from tests.report.records import a_class, a_round, confirmation, difference, measurement

RESUME = "robot harden --resume --out run"
CONFIRMED = a_round(1, 0.7, confirmation=confirmation(True), cascade=confirmation(True))


def ended(reason, last=CONFIRMED, *, settings=None, next_steps=None, **changes):
    """Return the worded end of a run with a target of 60%, whose one round is `last`."""
    outcome = LoopResult(reason, False, (a_round(0, 0.1), last), saved=1, forecast=None)
    findings = Findings(measurement(), measurement(), None, (), None, {}, None)
    outcome, findings = (
        one._replace(**{key: changes[key] for key in changes.keys() & one._fields})
        for one in (outcome, findings)
    )
    steps = {"trust_flag": "", "is_from_python": False, "audit_seconds": 30, "frozen_weights": 0}
    steps |= {"folder": Path("run"), "class_names": ["cat", "dog"], **(next_steps or {})}
    return Ending(Recipe(eps=0.1, **settings or {}), outcome, findings, **steps).worded()


def test_a_confirmed_target_gives_the_strongest_figure_first():
    worded = ended("met", audit=records.audit(0.65))
    assert worded["verdict"] == (
        "Target of 60% met and confirmed: 65.0% of the test images, going by 300 of them, stay "
        "correct under the cascade at L-infinity radius 0.1 (25.5/255), and 70.0% of 1,000 under "
        "FGSM+PGD."
    )
    assert (worded["status"], worded["confirmed"], worded["advice"]) == ("met", True, ())
    assert [(one.name, one.passed) for one in worded["requirements"]] == [
        ("robustness", True),
        ("clean accuracy", True),
        ("confirmation", True),
        ("the model on test images", True),
    ]


@pytest.mark.parametrize(
    ("reason", "changes", "said"),
    [
        ("met", {"audit": records.audit(0.58)}, "met and confirmed on the validation split: 58.0%"),
        ("met", {"audit": records.audit(0.5)}, "not met, since the test images refute"),
        ("met", {"exports": [records.export(0.5, 0.7)]}, "not met, since the test images refute"),
        ("met", {"exports": [records.export(0.6, 0.7)]}, "The tflite file keeps 60.0% of 1,000"),
        (
            "met",
            {"audit": records.audit(0.5), "settings": {"confirm": False}},
            "met under FGSM+PGD, with no confirmation sought",
        ),
        ("met", {"by_frozen_set": True}, "met by frozen-set accuracy, which is not robustness"),
        ("met", {"after": measurement(reliable=False)}, "cannot search this model"),
        ("met", {"after": measurement(samples=20)}, "too few images to go by"),
        ("met", {"after": measurement(classes=(a_class("8", 0.19),))}, "the class '8' (19%)."),
        ("few_images", {}, "not met, since there are too few validation images"),
        ("plateau", {"last": a_round(1, 0.7, cascade=confirmation(False))}, "did not confirm it"),
        ("max_rounds", {"last": a_round(1, 0.55)}, "not met on the validation split: 70.0%"),
        (
            "met",
            {
                "after": measurement(proof=records.bracket(0.65, 0.3)),
                "settings": {"attack": "proof"},
            },
            "met: 65.0% of 1,000 test images are proved correct",
        ),
    ],
)
def test_the_verdict_of_a_hardening_names_what_it_holds_under(reason, changes, said):
    worded = ended(reason, **changes)
    assert said in worded["verdict"]
    assert (worded["status"] == "met") == ("not met" not in worded["verdict"])


@pytest.mark.parametrize(
    ("reason", "changes", "said"),
    [
        ("max_rounds", {}, f"To go on: {RESUME} --max-rounds 60"),
        ("max_minutes", {"settings": {"max_minutes": 4}}, f"{RESUME} --max-minutes 8"),
        ("max_rounds", {"settings": {"anneal_rounds": 1}}, "--set anneal_rounds=2"),
        ("met", {"settings": {"anneal_rounds": 40}}, f"To finish it: {RESUME} --max-rounds 40"),
        ("plateau", {}, f"{RESUME} --set patience=18"),
        ("unstable", {}, "Try a smaller --eps, or --generator pgd"),
        ("callback", {}, "A callback stopped the run after round 1."),
        ("few_images", {}, f"{RESUME} --no-confirm"),
        ("useless_gradients", {}, f"To judge by stronger ones: {RESUME} --attack strong"),
        ("max_rounds", {"last": a_round(1, 0.7, cascade=confirmation(False))}, "at most 50.0%"),
        ("max_rounds", {"last": a_round(1, 0.7, confirmation=confirmation(True))}, "time ran out"),
        ("max_rounds", {"last": a_round(1, 0.7, clean_accuracy=0.805)}, "--max-accuracy-drop 0.1"),
        ("max_rounds", {"last": a_round(1, 0.61)}, "its lower bound, 58.0%, is what must reach"),
        ("max_rounds", {"last": a_round(1, 0.1, tests_made=0)}, "made no tests at all"),
        ("max_rounds", {"settings": {"target": 0.95}}, "cannot exceed clean accuracy"),
        ("met", {"settings": {"find_eps": True}}, f"still grow. To go on: {RESUME} --max-rounds 6"),
        ("max_rounds", {"saved": 0}, "No round beat the original"),
        ("max_rounds", {"forecast": Forecast(round=1)}, "out of reach at this radius"),
        ("max_rounds", {"next_steps": {"frozen_weights": 1000}}, "1,000 weights are frozen"),
        ("max_rounds", {"next_steps": {"is_from_python": True}}, "with resume=True"),
        ("met", {"exports": [records.export(0.6, 0.7)]}, "changed robustness by -10.0 (-12.0"),
        ("met", {"audit": records.audit(0.5).but(robustness=None, interval=None)}, "seconds=300"),
        (
            "met",
            {"audit": records.audit(0.5), "settings": {"confirm": False}},
            f"To meet it under the strong attacks: {RESUME} --attack strong",
        ),
    ],
)
def test_the_advice_names_the_obstacle_and_the_flag(reason, changes, said):
    assert said in " ".join(ended(reason, **changes)["advice"])


def test_a_class_over_its_limit_is_named_and_misses_its_requirement():
    history = [a_round(0, 0.1, class_accuracy=(0.9, 0.9)), a_round(1, 0.7, class_accuracy=(1, 0.7))]
    worded = ended("max_rounds", history=history, settings={"max_class_drop": 0.1})
    assert (
        "20.0 points of clean accuracy on class 'dog', over the limit of 10" in worded["advice"][1]
    )
    [each] = [one for one in worded["requirements"] if one.name == "each class"]
    assert (each.found, each.passed) == ("The largest is 20.0 points", False)


def test_a_class_that_was_given_up_is_named():
    before = measurement(classes=(a_class("shirt", clean=0.7), a_class("bag", clean=0.99)))
    after = measurement(classes=(a_class("shirt", clean=0.17), a_class("bag", clean=0.8)))
    assert list(advice.sacrificed_classes(before, after)) == [
        "Clean accuracy on class 'shirt' fell from 70.0% to 17.0% of its 100 test images."
    ]
    assert len(list(advice.sacrificed_classes(before, after, 0.15))) == 2


def test_a_forecast_gives_ranges_and_a_smaller_radius_where_one_was_found():
    assert "out of reach at this range" in advice.of_forecast(Forecast(round=4, attack="grid"))
    figures = {"robustness": (0.3, 0.36), "accuracy_drop": (-0.01, 0.04), "radius": 0.05}
    assert advice.of_forecast(Forecast(round=4, soonest=120, latest=600, **figures)) == (
        "The goal is 2 minutes to 10 minutes away. When the budget ends, expect 30% to 36% under "
        "FGSM+PGD, at a loss of 0 to 4 points of accuracy. At --eps 0.05, the trained rounds have "
        "the target's robustness under FGSM+PGD already, whatever their accuracy."
    )
    assert advice.of_forecast(Forecast(round=4, soonest=120, **figures), is_last=True).startswith(
        "The goal is at least 2 minutes away, and may be out of reach. At --eps"
    )


def test_a_missed_target_offers_the_best_point_within_the_limit_and_the_best_of_all():
    def point(number, clean, robustness, **more):
        return Point.of(number, a_round(0, 0.1), clean, robustness, 500).but(**more)

    front = point(0, 0.9, 0.1), point(1, 0.86, 0.3, blend=0.4), point(1, 0.83, 0.45)
    said = ended("max_rounds", front=front)["advice"][-1]
    assert "30% for a loss of 4.0 points of accuracy; 45% for a loss of 7.0 points" in said
    assert said.endswith("robot export run --round 1")
    checked = front[0], front[1].but(audited=0.24), front[2].but(audited=0.41)
    said = ended("max_rounds", front=checked)["advice"][-1]
    assert "the cascade, the run can offer a robustness of 24% for a loss of 4.0 points" in said
    worded = ended("max_rounds", front=front, blend=front[1], saved=0)
    assert "The saved model is blend 0.4 of the original and round 1" in worded["advice"][1]
    assert worded["requirements"][1].found.startswith("From 90.0% to 86.0%")
    assert "offer" not in " ".join(ended("max_rounds", front=front[:1])["advice"])


@pytest.mark.parametrize(
    ("measured", "gate", "baseline", "verdict"),
    [
        (measurement(), Gate(), None, "Figure."),
        (measurement(), Gate(0.6), None, "Requirement of 60% met: Figure."),
        (measurement(), Gate(0.69, confirms=False), None, "Requirement of 69% met: Figure."),
        (measurement(), Gate(0.69), None, "Requirement of 69% not met: Figure, but so many images"),
        (measurement(samples=20), Gate(0.1), None, "Requirement of 10% not met: Figure, but fewer"),
        (measurement(reliable=False), Gate(), None, "Unreliable: Figure, but the self-checks"),
        (measurement(reliable=False), Gate(0.1), None, "Requirement of 10% not met: Figure, but"),
        (measurement(), Gate(), difference(0.7, 0.7), "Passed. Figure. It is not shown to be"),
        (measurement(), Gate(0.6), difference(0.7, 0.8), "Failed. It is worse than the baseline"),
        (measurement(), Gate(), difference(0.7, 0.7, 0.2), "Failed. There are too few images"),
        (
            measurement(classes=(a_class("cat"),)),
            Gate(require_class=0.5),
            None,
            "Failed. The floor of 50% for every class is not met in class 'dog'. Figure.",
        ),
    ],
)
def test_an_evaluation_leads_with_what_it_missed(measured, gate, baseline, verdict):
    baseline = baseline and records.baseline(baseline)
    listed = requirements.of_evaluation(measured, gate, baseline, ["cat", "dog"])
    assert requirements.verdict(measured, "Figure", gate, listed, baseline).startswith(verdict)


@pytest.mark.parametrize(
    ("require", "radius", "said"),
    [
        (None, None, "50.0% of 1,000 test images are proved correct at L-infinity radius 0.1"),
        (0.4, 0.1, "Requirement of 40% met: 50.0%"),
        (0.49, None, "not confirmed: it holds for 50.0% of 1,000 images, but so many images"),
        (0.6, 0.05, "A share of 60% is proved up to L-infinity radius 0.05"),
        (0.6, None, "That share was proved at no radius."),
        (0.95, None, "No radius meets it: clean accuracy is 90.0%."),
    ],
)
def test_a_proof_is_judged_by_the_proved_share_alone(require, radius, said):
    bracket, gate = records.bracket(0.5, 0.3), Gate(require)
    listed = proofs.requirements(bracket, gate)
    task = measurement(proof=bracket), Recipe(eps=0.1).threat, "test", listed, gate
    assert said in proofs.verdict(*task, ProvedRadius(eps=radius, is_finished=True))
    assert [one.passed for one in listed] == ([] if require is None else [require == 0.4])


def test_many_undecided_images_are_explained():
    assert list(proofs.advice([records.bracket(0.6, 0.3)], None, 10, None)) == []
    hurried, wide = proofs.advice([records.bracket(0.1, 0.3, unfinished=5)], None, 10, 0.5)
    assert "--proof-seconds 40" in hurried
    assert "Undecided is not broken" in wide
