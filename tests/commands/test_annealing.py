import numpy as np
import pytest

from robot.hardening import stopping
from robot.hardening.recipe import Recipe
from tests.hardening.test_stopping import PASSED, history
from tests.helpers import harden, weights

pytestmark = pytest.mark.usefixtures("_no_short_searches")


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


def test_a_model_that_annealing_spoils_is_kept_and_meets_its_target():
    sturdy = harden(target=0.8)
    result = harden(
        sturdy.model,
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
    np.testing.assert_array_equal(weights(result), weights(sturdy))


def test_a_resumed_run_finishes_a_schedule_that_was_cut_short():
    settings = {"target": 0.4, "learning_rate": 0.2, "anneal_rounds": 6}
    cut = harden(**settings, max_rounds=4, out="run")
    assert cut.status == "met"
    assert cut.advice[0].endswith(
        "6 rounds. To finish it: robot harden --resume --out run --max-rounds 6"
    )
    finished = harden(**settings, max_rounds=6, out="run", resume=True)
    assert (finished.rounds, finished.advice) == (6, ())
    np.testing.assert_array_equal(weights(finished), weights(harden(**settings, max_rounds=6)))


def test_a_miss_after_annealing_advises_a_longer_schedule_and_says_what_was_saved():
    result = harden(anneal_rounds=1, max_rounds=1, learning_rate=1e-7)
    assert "Start again with --set anneal_rounds=2" in result.advice[0]
    assert result.advice[-1].endswith("saved unchanged.")
