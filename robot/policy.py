"""The loop's decisions, as pure functions of the rounds so far. `history[0]` is the original."""

from collections.abc import Sequence
from typing import Literal

from robot.recipe import Recipe
from robot.results import Confirmation, Round, StopReason

_PROGRESS = 0.005
_MAX_CLEAN_RATIO = 4.0


def judged(report: Round, recipe: Recipe) -> float:
    """The figure that the protocol judges by."""
    if recipe.protocol == "paper" and report.frozen_accuracy is not None:
        return report.frozen_accuracy
    return report.robustness


def excess_drop(report: Round, original: Round, recipe: Recipe) -> float:
    """How far clean accuracy has fallen beyond what is allowed."""
    drop = original.clean_accuracy - report.clean_accuracy
    return max(round(drop - recipe.max_accuracy_drop, 9), 0.0)


def acceptable(report: Round, original: Round, recipe: Recipe) -> bool:
    return (
        not report.setback and report.beats_constant and not excess_drop(report, original, recipe)
    )


def _passes(report: Round, original: Round, recipe: Recipe) -> bool:
    """Whether a round meets the requirement under the cheap check."""
    return acceptable(report, original, recipe) and report.lower_bound >= recipe.target


def _second_look(report: Round, recipe: Recipe) -> Confirmation | None:
    """None if it was taken under another attack or target, before the run was resumed."""
    earlier = report.confirmation
    is_current = earlier and (earlier.attack, earlier.target) == (recipe.attack, recipe.target)
    return earlier if is_current else None


def candidate(history: Sequence[Round], recipe: Recipe) -> Round:
    """The round that may meet the requirement: the last, unless annealing ran past a better one."""
    original, last, best = history[0], history[-1], history[best_round(history, recipe)]
    verdict = _second_look(best, recipe)
    if not recipe.anneal_rounds or (verdict and not verdict.passed):
        return last
    is_better = not _passes(last, original, recipe) or best.lower_bound > last.robustness
    return best if is_better and _passes(best, original, recipe) else last


def needs_confirming(history: Sequence[Round], recipe: Recipe) -> bool:
    report = candidate(history, recipe)
    return _passes(report, history[0], recipe) and not _second_look(report, recipe)


def best_round(history: Sequence[Round], recipe: Recipe, within_limit: bool = True) -> int:
    """The most robust healthy round, or the earliest of equals."""
    rounds = [
        report
        for report in history[1:]
        if (acceptable(report, history[0], recipe) if within_limit else not report.setback)
    ]
    return max([history[0], *rounds], key=lambda report: judged(report, recipe)).round


def setback(
    report: Round, history: Sequence[Round], majority_share: float, recipe: Recipe
) -> Literal["collapse", "pgd_fall"] | None:
    """What went wrong in the round `report`, which follows `history`."""
    lead = max(history[0].clean_accuracy - majority_share, 0)
    is_worse = report.clean_accuracy < history[0].clean_accuracy
    if is_worse and report.clean_accuracy <= majority_share + 0.1 * lead:
        return "collapse"
    peak = max(earlier.pgd_accuracy for earlier in history if not earlier.setback)
    fell = report.pgd_accuracy < min(peak / 2, peak - 0.1)
    return "pgd_fall" if fell and recipe.protocol == "fresh" else None


def next_clean_ratio(history: Sequence[Round], ratio: float, recipe: Recipe) -> float:
    """More clean images, when accuracy stays below its limit and is not on its way back."""
    recent = [report for report in history[1:][-2:] if not report.setback]
    excess = [excess_drop(report, history[0], recipe) for report in recent]
    if len(excess) == 2 and excess[0] and excess[1] > 0.6 * excess[0]:
        return max(min(2 * ratio, _MAX_CLEAN_RATIO), ratio)
    return ratio


def is_annealing(history: Sequence[Round], minutes: float, recipe: Recipe) -> bool:
    """Whether the learning rate has yet to fall, and the budget lets it."""
    has_time = not recipe.max_minutes or minutes < recipe.max_minutes
    return has_time and history[-1].round < min(recipe.anneal_rounds, recipe.max_rounds)


def range_of_progress(history: Sequence[Round], recipe: Recipe) -> tuple[float, float]:
    """A robustness surely within this is the best yet and short of the target: go on."""
    return max(report.robustness for report in history) + _PROGRESS, recipe.target


def stop_reason(history: Sequence[Round], minutes: float, recipe: Recipe) -> StopReason | None:
    """Why to stop after the last round. The `candidate` has been confirmed if it needed that."""
    last, chosen = history[-1], candidate(history, recipe)
    verdict = None if is_annealing(history, minutes, recipe) else chosen.confirmation
    if verdict and _passes(chosen, history[0], recipe):
        if verdict.passed:
            return "met"
        # Retraining may cure misleading gradients that it caused, but not those of the design.
        by_design = chosen.round == 0 or verdict.dead_gradients > 0.5
        if by_design and not verdict.reliable:
            return "useless_gradients"
    if sum(bool(report.setback) for report in history) > recipe.max_setbacks:
        return "unstable"
    if last.round >= recipe.max_rounds:
        return "max_rounds"
    if recipe.max_minutes and minutes >= recipe.max_minutes:
        return "max_minutes"
    return "plateau" if _on_plateau(history, recipe) else None


def _on_plateau(history: Sequence[Round], recipe: Recipe) -> bool:
    restart = max(report.round for report in history if report.setback or not report.round)
    rounds = history[restart + 1 :]
    if len(rounds) <= recipe.patience or history[-1].round < recipe.anneal_rounds:
        return False
    scores = [judged(r, recipe) - 2 * excess_drop(r, history[0], recipe) for r in rounds]
    return max(scores[-recipe.patience :]) < max(scores[: -recipe.patience]) + _PROGRESS
