import json
from pathlib import Path

import numpy as np
import pytest

import robot
from tests.helpers import blobs, fragile_model, harden, weights

pytestmark = pytest.mark.usefixtures("_weak_standard_attacks")
SLOWLY = {"eps": 0.05, "learning_rate": 0.01, "confirm": True}


def test_a_run_goes_on_until_the_cascade_confirms_whether_or_not_it_paused():
    early = harden(**SLOWLY | {"confirm": False}, audit=True, max_rounds=1, out="run")
    result = harden(**SLOWLY, audit=True)
    assert (early.status, early.confirmed, early.history[-1].cascade) == ("met", None, None)
    assert early.audit.robustness < 0.6
    assert early.verdict.startswith("Target of 60% met under FGSM+PGD, with no confirmation")
    assert (result.status, result.confirmed, result.judged_by) == ("met", True, "fgsm+pgd")
    checks = [report.cascade.passed for report in result.history[early.rounds :]]
    assert checks == [False] * (result.rounds - early.rounds) + [True]
    assert result.rounds > early.rounds
    assert result.after.attack == "fgsm+pgd"
    assert result.verdict.startswith(
        f"Target of 60% met and confirmed: {result.audit.robustness:.1%} of 120 test images stay "
        "correct under the cascade"
    )
    # The model is linear, so its worst case has a closed form.
    (kernel, bias), data = result.model.get_weights(), blobs()
    pixels, labels = data["x_test"].reshape(120, 1, 36) / 255, data["y_test"]
    normals = kernel.T[None] - kernel.T[labels][:, None]
    worst = (pixels + 0.05 * np.sign(normals)).clip(0, 1) - 0.47
    leads = (worst * normals).sum(axis=2) + bias - bias[labels][:, None]
    assert result.audit.robustness == np.mean(leads.max(axis=1) <= 0) >= 0.6

    # The early run is now asked to confirm, but its budget ends first.
    short = harden(**SLOWLY, out="run", resume=True)
    assert (short.status, short.stop_reason, short.confirmed) == ("not_met", "max_rounds", False)
    assert "not met, since the cascade did not confirm it" in short.verdict
    assert "not surely 60% or more" in short.advice[2]
    assert short.advice[0].endswith("--resume --out run --max-rounds 10")
    assert 'class="verdict bad"' in Path("run/report.html").read_text()
    resumed = harden(**SLOWLY, max_rounds=30, out="run", resume=True)
    assert resumed.confirmed
    np.testing.assert_array_equal(weights(resumed), weights(result))
    events = [json.loads(line) for line in Path("run/events.jsonl").read_text().splitlines()]
    assert [event["cascade"] for event in events] == [
        report["cascade"] for report in resumed.model_dump()["history"]
    ]


def test_going_on_never_loses_the_best_round(monkeypatch):
    monkeypatch.setattr("robot.hardening.stopping.setback", lambda *_: "collapse")
    result = harden(**SLOWLY, max_setbacks=0)
    assert result.history[-1].setback
    assert (result.status, result.confirmed, result.best_round) == ("not_met", False, 0)
    np.testing.assert_array_equal(weights(result)[:108], fragile_model().get_weights()[0].ravel())


def test_a_check_stops_when_time_is_up(monkeypatch):
    left = iter([60.0])  # For the check under FGSM+PGD, and then no more.
    monkeypatch.setattr("robot.hardening.pacing.Clock.utmost", lambda _: next(left, 0.0))
    monkeypatch.setattr("robot.hardening.loop.Loop._minutes", lambda _: 2.0)
    result = harden(eps=0.01, max_minutes=1, confirm=True)
    assert (result.status, result.confirmed, result.rounds) == ("not_met", False, 0)
    assert "time ran out to confirm it" in result.advice[2]


def test_under_attack_cascade_the_cascade_is_the_requirement():
    short = harden(**SLOWLY, attack="cascade", max_rounds=1, out="run")
    assert (short.status, short.confirmed, short.judged_by) == ("not_met", False, "cascade")
    assert any("but the cascade left at most" in line for line in short.advice)
    with pytest.raises(robot.RobotError, match="cannot change attack from cascade to standard"):
        harden(**SLOWLY, attack="standard", out="run", resume=True)
    result = harden(**SLOWLY, max_rounds=30, out="run", resume=True)
    assert (result.status, result.confirmed, result.audit) == ("met", True, None)
    assert not any(report.cascade for report in result.history)  # It is not checked twice.
    assert (result.after.attack, result.after.robustness >= 0.6) == ("cascade", True)
