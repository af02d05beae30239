"""Results built by hand, or read from the stored runs, so that no test of wording trains."""

import io

from rich.console import Console

from robot.report import outputs
from robot.results import (
    Audit,
    Check,
    ClassResult,
    Confirmation,
    Evaluation,
    Measurement,
    Round,
)
from robot.results.proofs import Bracket
from robot.results.release import Baseline, Conversion, Difference, Export, Requirement
from tests.helpers import FIXTURES

STORED = {
    "harden": FIXTURES / "release-1/early-harden",
    "compare": FIXTURES / "release-1/early-compare",
    "study": FIXTURES / "release-1/study",
    "evaluate": FIXTURES / "release-2/early-evaluate",
    "certify": FIXTURES / "release-2/certify",
    "harden-proof": FIXTURES / "release-2/harden-proof",
}


def stored(name):
    return outputs.read_result(STORED[name])


def on_console(result, is_terminal=False):
    text = io.StringIO()
    options = {"force_terminal": is_terminal, "color_system": None, "highlight": False}
    outputs.show(Console(file=text, width=120, **options), result)
    return text.getvalue()


def near(share):
    return max(share - 0.03, 0), min(share + 0.03, 1)


def a_class(name, robustness=0.7, clean=0.9):
    figures = {"clean_accuracy": clean, "robustness": robustness, "interval": near(robustness)}
    return ClassResult(name=name, samples=100, **figures)


def measurement(robustness=0.7, **changes):
    return Measurement(
        attack="fgsm+pgd",
        samples=1000,
        clean_accuracy=0.9,
        clean_interval=near(0.9),
        robustness=robustness,
        interval=near(robustness),
        standard_robustness=0.75,
        fgsm_accuracy=0.8,
        pgd_accuracy=0.76,
        checks=(Check(name="random", passed=True, share=0, message="Answers repeat."),),
    ).but(**changes)


def evaluation(**changes):
    return Evaluation(
        **dict(measurement(attack="cascade")),
        verdict="The verdict.",
        status="measured",
        require=None,
        split="test",
        norm="linf",
        eps=0.1,
        understood={"model": "my.keras: 100 weights"},
        provenance={"robot": "1", "weights_sha256": "abc"},
    ).but(**changes)


def requirement(name, passed):
    return Requirement(name=name, demand=f"Demand of {name}", found="Found", passed=passed)


def bracket(proved, broken, unfinished=0):
    return Bracket(
        eps=0.1,
        samples=1000,
        proved=proved,
        broken=broken,
        undecided=round(1 - proved - broken, 9),
        proved_interval=near(proved),
        proved_by={"intervals": 1, "crown": 2, "slopes": 3},
        unfinished=unfinished,
        seconds=1,
    )


def difference(model, other, half=0.02):
    change = model - other
    interval = change - half, change + half
    return Difference(
        model=model, other=other, difference=change, interval=interval, gained=1, lost=2
    )


def _paired(robustness):
    figures = {"clean_accuracy": difference(0.9, 0.9), "robustness": robustness}
    return {
        "name": "old",
        "samples": 1000,
        "classes": (),
        "changed": (),
        "reliable": True,
    } | figures


def baseline(robustness, **changes):
    return Baseline(**_paired(robustness), tolerance=0.01).but(**changes)


def export(model, keras):
    agreement = {"agreement": 0.99, "agreement_under_attack": 0.97, "score_gap": 0}
    conversion = Conversion(**_paired(difference(model, keras)), **agreement)
    file = {"kind": "tflite", "path": "model.tflite", "sha256": "abc"}
    return Export(
        **file, attack="cascade", interval=near(model), reliable=True, conversion=conversion
    )


def audit(robustness):
    return Audit(samples=300, seconds=1, robustness=robustness, interval=near(robustness))


def a_round(number, robustness, **changes):
    return Round(
        round=number,
        clean_accuracy=0.9,
        robustness=robustness,
        fgsm_accuracy=robustness,
        pgd_accuracy=robustness,
        frozen_accuracy=0.5,
        lower_bound=robustness - 0.03,
        beats_constant=True,
        tests_made=100,
        seconds=2,
    ).but(**changes)


def confirmation(passed, **changes):
    figures = {"robustness": 0.65 if passed else 0.5, "lower_bound": 0.61 if passed else 0.45}
    checks = {"reliable": True, "dead_gradients": 0}
    return Confirmation(
        attack="cascade", target=0.6, passed=passed, samples=500, **figures, **checks
    ).but(**changes)
