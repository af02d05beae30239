import numpy as np
import pytest

import robot
from robot.hardening import stopping
from robot.hardening.recipe import Recipe
from tests.hardening.test_stopping import PASSED, history
from tests.helpers import blobs, harden, weights


@pytest.mark.parametrize(
    ("middle", "last", "chosen"), [(0.7, 0.69, 2), (0.7, 0.65, 1), (0.625, 0.61, 1), (0.6, 0.3, 2)]
)
def test_the_last_round_stands_unless_it_misses_or_is_clearly_worse(middle, last, chosen):
    rounds = history((0.97, middle), (0.97, last))
    assert stopping.candidate(rounds, Recipe(anneal_rounds=2)).round == chosen
    assert stopping.candidate(rounds, Recipe()).round == 2


def test_the_last_round_gets_its_turn_when_the_best_is_refuted():
    rounds, recipe = history((0.97, 0.8), (0.97, 0.7)), Recipe(anneal_rounds=2)
    rounds[1] = rounds[1].but(confirmation=PASSED.but(passed=False))
    assert stopping.candidate(rounds, recipe).round == 2
    assert stopping.due_check(rounds, recipe)


def test_a_model_that_annealing_spoils_is_kept_and_meets_its_target(met):
    result = harden(
        "run/model.keras",
        target=0.8,
        anneal_rounds=1,
        learning_rate=30,
        selector="be-st",
        batch_size=32,
        class_floor=0,
        fine_tuning={"warmup": 0},
        loss_power=0,
    )
    assert result.history[-1].robustness < 0.8
    assert (result.status, result.rounds, result.best_round) == ("met", 1, 0)
    np.testing.assert_array_equal(weights(result), weights(met))


def test_annealing_runs_to_its_end_though_the_target_is_met_sooner_or_the_budget_cuts_it():
    settings = {"target": 0.4, "learning_rate": 0.2, "anneal_rounds": 4, "patience": 1}
    whole = harden(**settings)
    assert (whole.status, whole.rounds) == ("met", 4)
    rates = [report.learning_rate for report in whole.history[1:]]
    assert rates == pytest.approx([0.1710, 0.101, 0.0310, 0.002], abs=1e-4)
    cut = harden(**settings, max_rounds=3, out="run")
    assert (cut.status, cut.rounds) == ("met", 3)
    assert cut.advice[0].endswith(
        "4 rounds. To finish it: robot harden --resume --out run --max-rounds 4"
    )
    finished = harden(**settings, max_rounds=4, out="run", resume=True)
    assert (finished.rounds, finished.advice) == (4, ())
    np.testing.assert_array_equal(weights(finished), weights(whole))


def test_a_miss_after_annealing_at_a_wider_radius_is_measured_at_eps():
    result = harden(eps=0.04, radius_factor=1.5, anneal_rounds=1, max_rounds=1, learning_rate=1e-7)
    assert "Start again with --set anneal_rounds=2" in result.advice[0]
    assert (result.eps, result.history[-1].radius) == (0.04, pytest.approx(0.06))
    assert "1.5 times the radius" in result.understood["method"]
    again = robot.evaluate(result.model, blobs(), eps=0.04, attack="standard")
    assert again.robustness == result.after.robustness > 0
