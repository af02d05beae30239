import pytest

from robot import policy
from robot.recipe import Recipe
from robot.results import Confirmation, Round

RECIPE = Recipe(patience=2)
PASSED = Confirmation(
    attack="standard", target=0.6, passed=True, robustness=0.7, lower_bound=0.65, samples=500,
    reliable=True, dead_gradients=0,
)  # fmt: skip


def history(*figures, **last):
    """From (clean accuracy, robustness) of each round after the original."""
    rounds = [
        Round(
            round=number, clean_accuracy=clean, robustness=robust, fgsm_accuracy=robust,
            pgd_accuracy=robust, frozen_accuracy=0.9 * bool(number), lower_bound=robust - 0.02,
            beats_constant=clean > 0.2,
        )
        for number, (clean, robust) in enumerate([(0.98, 0.0), *figures])
    ]  # fmt: skip
    return [*rounds[:-1], rounds[-1].but(**last)]


@pytest.mark.parametrize(
    ("rounds", "reason"),
    [
        (history((0.93, 0.63), confirmation=PASSED), "met"),
        (history((0.95, 0.61), confirmation=PASSED), None),
        (history((0.92, 0.9), confirmation=PASSED), None),
        (history((0.95, 0.9), confirmation=PASSED, beats_constant=False), None),
        (history((0.95, 0.9), confirmation=PASSED.but(passed=False)), None),
        (
            history(
                (0.95, 0.9), confirmation=PASSED.but(passed=False, reliable=False, dead_gradients=1)
            ),
            "useless_gradients",
        ),
        (history((0.95, 0.3), (0.95, 0.302), (0.95, 0.29)), "plateau"),
        (history((0.95, 0.3), (0.95, 0.29), (0.95, 0.32)), None),
        (history((0.8, 0.7), (0.85, 0.7), (0.9, 0.7)), None),
    ],
)
def test_stopping(rounds, reason):
    assert policy.stop_reason(rounds, 0, RECIPE) == reason


def test_budgets():
    rounds = history((0.95, 0.3))
    assert policy.stop_reason(rounds, 0, RECIPE.but(max_rounds=1)) == "max_rounds"
    assert policy.stop_reason(rounds, 2, RECIPE.but(max_minutes=2)) == "max_minutes"


def test_the_best_round_respects_the_limit_on_clean_accuracy():
    rounds = history((0.95, 0.3), (0.8, 0.5), (0.95, 0.9), setback="nan_loss")
    assert policy.best_round(rounds, RECIPE) == 1
    assert policy.best_round(rounds, RECIPE, within_limit=False) == 2


@pytest.mark.parametrize(
    ("figures", "setback"),
    [((0.11, 0.11), "collapse"), ((0.97, 0.1), "pgd_fall"), ((0.9, 0.4), None)],
)
def test_setbacks(figures, setback):
    *earlier, last = history((0.95, 0.5), figures)
    assert policy.setback(last, earlier, 0.1, RECIPE) == setback


def test_more_clean_images_only_when_accuracy_is_not_recovering():
    assert policy.next_clean_ratio(history((0.85, 0.3), (0.85, 0.4)), 0.25, RECIPE) == 0.5
    assert policy.next_clean_ratio(history((0.85, 0.3), (0.92, 0.4)), 0.25, RECIPE) == 0.25
