import pytest

from robot.hardening import stopping
from robot.hardening.recipe import Recipe
from robot.results import Confirmation, Round

RECIPE = Recipe(patience=2, confirm=False)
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
    assert stopping.stop_reason(rounds, 0, RECIPE) == reason


def test_budgets():
    rounds = history((0.95, 0.3))
    assert stopping.stop_reason(rounds, 0, RECIPE.but(max_rounds=1)) == "max_rounds"
    assert stopping.stop_reason(rounds, 2, RECIPE.but(max_minutes=2)) == "max_minutes"


def test_the_best_round_respects_the_limit_on_clean_accuracy():
    rounds = history((0.95, 0.3), (0.8, 0.5), (0.95, 0.9), setback="nan_loss")
    assert stopping.best_round(rounds, RECIPE) == 1
    assert stopping.best_round(rounds, RECIPE, within_limit=False) == 2


@pytest.mark.parametrize(
    ("figures", "setback"),
    [((0.11, 0.11), "collapse"), ((0.97, 0.1), "pgd_fall"), ((0.9, 0.4), None)],
)
def test_setbacks(figures, setback):
    *earlier, last = history((0.95, 0.5), figures)
    assert stopping.setback(last, earlier, 0.1, RECIPE) == setback


def test_more_clean_images_only_when_accuracy_is_not_recovering():
    assert stopping.next_clean_ratio(history((0.85, 0.3), (0.85, 0.4)), 0.25, RECIPE) == 0.5
    assert stopping.next_clean_ratio(history((0.85, 0.3), (0.92, 0.4)), 0.25, RECIPE) == 0.25


CASCADE = PASSED.but(attack="cascade")


@pytest.mark.parametrize(
    ("cascade", "is_due", "reason"),
    [
        (None, True, None),
        (CASCADE.but(passed=False), False, None),
        (CASCADE.but(target=0.5), True, None),
        (CASCADE, False, "met"),
    ],
)
def test_a_met_target_ends_the_run_only_once_the_cascade_confirms_it(cascade, is_due, reason):
    rounds, recipe = history((0.95, 0.7), confirmation=PASSED, cascade=cascade), Recipe()
    assert bool(stopping.due_check(rounds, recipe)) == is_due
    assert stopping.stop_reason(rounds, 0, recipe) == reason
    for other in (recipe.but(confirm=False), recipe.but(protocol="paper")):
        assert stopping.stop_reason(rounds, 0, other) == "met"


@pytest.mark.parametrize(("limit", "reason"), [(None, "met"), (0.3, "met"), (0.29, None)])
def test_a_limit_on_each_class_joins_the_requirement(limit, reason):
    rounds = history((0.95, 0.7), confirmation=PASSED, class_accuracy=(1.0, None, 0.5))
    rounds[0] = rounds[0].but(class_accuracy=(0.9, None, 0.8))
    assert stopping.stop_reason(rounds, 0, RECIPE.but(max_class_drop=limit)) == reason


@pytest.mark.parametrize(("last", "reason"), [(0.3, "plateau"), (0.4, None)])
def test_a_rising_figure_under_the_cascade_is_progress(last, reason):
    original, *rounds = history(*[(0.95, 0.9)] * 3)
    rounds = [
        report.but(confirmation=PASSED, cascade=CASCADE.but(passed=False, robustness=figure))
        for report, figure in zip(rounds, (0.3, 0.29, last), strict=True)
    ]
    assert stopping.stop_reason([original, *rounds], 0, Recipe(patience=2)) == reason


@pytest.mark.parametrize(
    ("clean", "proved", "factor"),
    [
        (0.95, 0.0, 2.5 * 1.1**2),
        (0.95, 0.1, 2.5 * 1.1),
        (0.95, 0.5, 1.1**3),
        (0.95, 0.7, 1),
        (0.9, 0.1, 1),
        (0.9, 0.7, 1.1**-4),
    ],
)
def test_bounds_trade_accuracy_for_proofs_in_both_directions(clean, proved, factor):
    rounds = [report.but(proved=proved) for report in history(*[(clean, 0.8)] * 4)]
    share = stopping.next_bound_share(rounds, RECIPE.but(attack="proof"))
    assert share == pytest.approx(0.1 * factor)


def test_while_nothing_is_proved_the_attacks_choose_the_best_round():
    rounds = [report.but(proved=0.0) for report in history((0.95, 0.7), (0.95, 0.5))]
    assert stopping.best_round(rounds, RECIPE.but(attack="proof")) == 1


@pytest.mark.parametrize(("budget", "reason"), [(6, None), (1.5, "plateau")])
def test_a_plateau_ends_a_timed_run_only_once_it_has_outlasted_the_time_left(budget, reason):
    flat = [one.but(seconds=20) for one in history((0.95, 0.3), (0.95, 0.302), (0.95, 0.29))]
    assert stopping.stop_reason(flat, 1, RECIPE.but(max_minutes=budget)) == reason


def test_clean_images_come_while_accuracy_is_short_and_go_when_it_has_room():
    recipe = RECIPE.but(clean_ratio=0)
    assert stopping.next_clean_ratio(history((0.8, 0.3), (0.83, 0.4)), 0, recipe) == 0
    short, ample = history((0.9, 0.3), (0.9, 0.4)), history((0.9, 0.3), (0.96, 0.4))
    assert [stopping.next_clean_ratio(short, r, recipe) for r in (0, 0.25, 4)] == [0.25, 0.5, 4]
    assert [stopping.next_clean_ratio(ample, r, recipe) for r in (0, 0.25, 4)] == [0, 0, 2]


def test_later_rounds_grow_up_to_a_limit():
    growth = [Recipe(round_growth=2).growth_of_round(number) for number in (1, 3, 4, 5, 5000)]
    assert growth == [1, 1, 2, 4, 32]
