"""The loop's decisions, as pure functions of the rounds so far. `history[0]` is the original."""

import math
from collections.abc import Sequence
from typing import Literal

from robot.base.intervals import FEWEST_IMAGES
from robot.evaluation.levels import CASCADE, Level, level_named
from robot.hardening.recipe import Recipe
from robot.results import Confirmation, Round, StopReason

_PROGRESS = 0.005
_SURE_REACH = 0.87
"""The cascade confirms about this share of a reach that FGSM and PGD have found."""
_LEAST_CLEAN_RATIO, _MAX_CLEAN_RATIO, _ROOM_TO_SPARE = 0.25, 4.0, 0.015
_STILL_FAR = 0.9
"""Accuracy needs help if this share of its shortfall is still there a round later."""
_FAR_BEHIND, _WELL_BEHIND, _CAUGHT_UP = 0.25, 0.75, 0.85
"""Each is the share that is proved, of the images that withstand the attacks."""
_CATCHING_UP = 0.05
"""Proofs are catching up by themselves if that share rises this much in a round."""
_NUDGE, _LEAP = 1.1, 1.6
"""The bounds' share of the margin changes by these factors. It leaps if proofs are far behind."""
_LEAP_UP_TO = 0.25
"""Bounds take some rounds to become tight, so leaps beyond this share would only cost accuracy."""


def judged(report: Round, recipe: Recipe) -> float:
    """Return the figure that the protocol judges by."""
    if recipe.follows_paper and report.frozen_accuracy is not None:
        return report.frozen_accuracy
    return _proved_or_robust(report)


def merit(report: Round, recipe: Recipe) -> float:
    """Return the figure by which rounds are ranked.

    A quick check and a proved share count with their lower bounds, since their few images may be
    easy ones. While the radius is sought, 4% more of it counts as much as a point of robustness.
    """
    if report.reach:
        return math.log(report.reach * (1 if report.misleads else _SURE_REACH)) / 4
    return report.lower_bound if report.is_quick or recipe.proves else judged(report, recipe)


def _proved_or_robust(report: Round) -> float:
    return report.robustness if report.proved is None else report.proved


def excess_drop(report: Round, original: Round, recipe: Recipe) -> float:
    """Return how far clean accuracy has fallen beyond what is allowed."""
    drop = original.clean_accuracy - report.clean_accuracy
    return max(round(drop - recipe.max_accuracy_drop, 9), 0.0)


def class_drops(report: Round, original: Round) -> list[float]:
    """Return how far each class's clean accuracy has fallen."""
    pairs = zip(original.class_accuracy, report.class_accuracy, strict=False)
    return [round((old or 0) - (new or 0), 9) for old, new in pairs]


def class_excess(report: Round, original: Round, recipe: Recipe) -> list[float]:
    """Return how far each class has fallen beyond what is allowed."""
    limit = 1.0 if recipe.max_class_drop is None else recipe.max_class_drop
    return [max(drop - limit, 0.0) for drop in class_drops(report, original)]


def _worst_excess(report: Round, original: Round, recipe: Recipe) -> float:
    return max([excess_drop(report, original, recipe), *class_excess(report, original, recipe)])


def keeps_accuracy(report: Round, original: Round, recipe: Recipe) -> bool:
    is_healthy = not report.setback and report.beats_constant
    return is_healthy and not _worst_excess(report, original, recipe)


def _reaches_target(report: Round, original: Round, recipe: Recipe) -> bool:
    """Whether a round meets the requirement under the cheap check."""
    return keeps_accuracy(report, original, recipe) and report.lower_bound >= recipe.target


def _current_confirmation(report: Round, recipe: Recipe) -> Confirmation | None:
    """A check that was made for another attack or target, before a resume, does not count."""
    check = report.confirmation
    is_current = check and (check.attack, check.target) == (recipe.level.name, recipe.target)
    return check if is_current else None


def cascade_check(report: Round, recipe: Recipe) -> Confirmation | None:
    """Return the round's check by the cascade, if one is wanted and was made for this target."""
    check = report.cascade if recipe.confirms_by_cascade else None
    return check if check and check.target == recipe.target else None


def candidate(history: Sequence[Round], recipe: Recipe) -> Round:
    """Return the round to confirm. It is the last, unless the run went past a better one."""
    original, last, best = history[0], history[-1], history[best_round(history, recipe)]
    if recipe.find_eps:
        return best
    checks = _current_confirmation(best, recipe), cascade_check(best, recipe)
    if not recipe.anneal_rounds or any(check and not check.passed for check in checks):
        return last
    is_better = best.lower_bound > _proved_or_robust(last)
    is_better |= not _reaches_target(last, original, recipe)
    return best if is_better and _reaches_target(best, original, recipe) else last


def due_check(history: Sequence[Round], recipe: Recipe) -> Level | None:
    """Return the level that must confirm the `candidate` next, if there is one."""
    report = candidate(history, recipe)
    if not _reaches_target(report, history[0], recipe):
        return None
    if not (check := _current_confirmation(report, recipe)):
        return recipe.level
    is_due = check.passed and recipe.confirms_by_cascade and not cascade_check(report, recipe)
    return CASCADE if is_due else None


def best_round(history: Sequence[Round], recipe: Recipe, within_limit: bool = True) -> int:
    """Return the most robust healthy round. Of equals the latest wins, unless they are at 0."""
    rounds = [
        report
        for report in history[1:]
        if (keeps_accuracy(report, history[0], recipe) if within_limit else not report.setback)
    ]

    def rank(report: Round) -> tuple[float, float, int]:
        """Before anything is proved, the attacks tell the rounds apart."""
        latest = report.round if report.robustness else 0
        return merit(report, recipe), report.robustness * recipe.proves, latest

    return max([history[0], *rounds], key=rank).round


def setback(
    report: Round, history: Sequence[Round], majority_share: float, recipe: Recipe
) -> Literal["collapse", "pgd_fall"] | None:
    """Return what went wrong in the round `report`, which follows `history`."""
    lead = max(history[0].clean_accuracy - majority_share, 0)
    is_worse = report.clean_accuracy < history[0].clean_accuracy
    if is_worse and report.clean_accuracy <= majority_share + 0.1 * lead:
        return "collapse"
    *earlier, latest = (
        one.robustness if one.pgd_accuracy is None else one.pgd_accuracy
        for one in (*(past for past in history if not past.setback), report)
    )
    fell = latest < min(max(earlier) / 2, max(earlier) - 0.1)
    is_judged_otherwise = recipe.follows_paper or recipe.proves
    return "pgd_fall" if fell and not is_judged_otherwise else None


def next_clean_ratio(history: Sequence[Round], ratio: float, recipe: Recipe) -> float:
    """Raise the ratio while accuracy stays below its limit, and lower it once there is room."""
    if recipe.find_eps:  # The radius gives way instead.
        return ratio
    recent = [report for report in history[1:][-2:] if not report.setback]
    excess = [excess_drop(report, history[0], recipe) for report in recent]
    if len(excess) == 2 and excess[0] and excess[1] > _STILL_FAR * excess[0]:
        return max(min(2 * ratio, _MAX_CLEAN_RATIO), ratio, _LEAST_CLEAN_RATIO)
    drop = history[0].clean_accuracy - history[-1].clean_accuracy
    if ratio > recipe.clean_ratio and drop < recipe.max_accuracy_drop - _ROOM_TO_SPARE:
        return max(ratio / 2 if ratio > _LEAST_CLEAN_RATIO else 0, recipe.clean_ratio)
    return ratio


def proofs_lag(report: Round) -> bool:
    """Whether the bounds prove few of the images that withstand the round's attacks."""
    return report.proved is not None and report.proved < _FAR_BEHIND * report.robustness


def next_bound_share(history: Sequence[Round], recipe: Recipe) -> float:
    """Return the share of the margin that bounds may take, which trades accuracy for proofs.

    It rises while accuracy allows, and proofs lag behind the attacks without catching up. It falls
    while accuracy is too low and the proofs can spare it. The best share differs by network.
    """
    share, earlier = recipe.share_for_bounds or 0.0, 0.0
    for report in history[1:]:
        if report.proved is None or report.setback:
            continue
        reached = report.proved / (report.robustness or 1)
        if not keeps_accuracy(report, history[0], recipe):
            share /= _NUDGE if reached > _WELL_BEHIND else 1
        elif reached < min(_CAUGHT_UP, earlier + _CATCHING_UP):
            leap = min(_LEAP * share, _LEAP_UP_TO) if proofs_lag(report) else 0
            share = max(leap, _NUDGE * share)
        earlier = reached
    return min(share, 1.0)


def is_annealing(history: Sequence[Round], minutes: float, recipe: Recipe) -> bool:
    """Whether the learning rate has yet to fall, and the budget lets it."""
    has_time = not recipe.max_minutes or minutes < recipe.max_minutes
    return has_time and history[-1].round < min(recipe.anneal_rounds, recipe.max_rounds)


def range_for_quick_check(history: Sequence[Round], recipe: Recipe) -> tuple[float, float]:
    """A few images may show that a round beats all earlier ones and falls short of the target.

    They may be easier than the rest, so they are compared only with figures on the same few.
    """
    if not all(report.is_quick for report in history[1:]):
        return 0, 0
    return max(report.robustness for report in history) + _PROGRESS, recipe.target


def stop_reason(history: Sequence[Round], minutes: float, recipe: Recipe) -> StopReason | None:
    """Return why the run stops after the last round, if it does. No check may be due."""
    chosen = candidate(history, recipe)
    verdict = None if is_annealing(history, minutes, recipe) else chosen.confirmation
    if verdict and _reaches_target(chosen, history[0], recipe):
        cascade = cascade_check(chosen, recipe)
        if verdict.passed and (not recipe.confirms_by_cascade or (cascade and cascade.passed)):
            is_ample = (cascade or verdict).samples >= FEWEST_IMAGES
            return "met" if is_ample or not recipe.is_strict else "few_images"
        # Retraining may cure misleading gradients that it caused, but not those of the design.
        by_design = chosen.round == 0 or verdict.dead_gradients > 0.5
        if by_design and not verdict.reliable:
            return "useless_gradients"
    return exhaustion(history, minutes, recipe)


def exhaustion(history: Sequence[Round], minutes: float, recipe: Recipe) -> StopReason | None:
    """Return why no more rounds can follow, if none can."""
    if sum(bool(report.setback) for report in history) > recipe.max_setbacks:
        return "unstable"
    if history[-1].round >= recipe.max_rounds:
        return "max_rounds"
    if recipe.max_minutes and minutes >= recipe.max_minutes:
        return "max_minutes"
    # Within a budget of time, a stall ends the run only once it has outlasted the time left.
    stalled = sum(report.seconds for report in history[-recipe.patience :]) / 60
    if recipe.max_minutes and stalled < recipe.max_minutes - minutes:
        return None
    return "plateau" if _on_plateau(history, recipe) else None


def since_restart(history: Sequence[Round]) -> Sequence[Round]:
    """Return the rounds after the last setback."""
    return history[max(one.round for one in history if one.setback or not one.round) + 1 :]


def _on_plateau(history: Sequence[Round], recipe: Recipe) -> bool:
    rounds = since_restart(history)
    if len(rounds) <= recipe.patience or history[-1].round < recipe.anneal_rounds:
        return False
    scores = [merit(r, recipe) - 2 * _worst_excess(r, history[0], recipe) for r in rounds]
    # FGSM and PGD may have nothing left to find while the cascade's figure still rises.
    checks = [report.cascade or report.confirmation for report in rounds]
    name = level_named(CASCADE.name, recipe.threat).name
    by_cascade = [one.robustness if one and one.attack == name else 0.0 for one in checks]
    return all(
        max(figures[-recipe.patience :]) < max(figures[: -recipe.patience]) + _PROGRESS
        for figures in (scores, by_cascade)
    )
