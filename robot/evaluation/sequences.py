"""The sequences of attacks that the levels are made of, and one named attack by itself."""

import time

import numpy as np

from robot.base.errors import amount
from robot.base.randomness import stream
from robot.evaluation.checks import misleading_gradients, randomness_of
from robot.evaluation.portions import chunks
from robot.evaluation.trial import Trial
from robot.methods.attacks.apgd import APGD, TargetedAPGD
from robot.methods.attacks.cascade import Cascade
from robot.methods.attacks.fab import TargetedFAB
from robot.methods.attacks.gradient import FGSM, PGD
from robot.methods.attacks.minimal import MinimalAttack
from robot.methods.attacks.rays import RayS
from robot.methods.attacks.square import Square
from robot.methods.generators import propose
from robot.methods.registry import generator_of
from robot.methods.suite import Candidates, Generator
from robot.results import SingleAttack
from robot.threats.balls import distance
from robot.threats.threat import Search

_USUAL_CASCADE_PASSES = 400
_RANDOM_DRAWS = 20
"""The gradient of a model that is random at inference is averaged over this many passes."""


def run_fgsm_and_pgd(trial: Trial) -> None:
    """Run FGSM and PGD-10 on every correct image. No setting can change them."""
    fgsm = FGSM(random_start=trial.conditions.random_fgsm)
    trial.alone["fgsm"] = trial.clean & ~trial.apply("fgsm", fgsm, 1, trial.clean)
    trial.alone["pgd"] = trial.clean & ~trial.apply("pgd", PGD(), 10, trial.clean)


def run_queries(trial: Trial, queries: int = 500) -> None:
    """Search by the model's answers alone: first by its class, and then by its scores."""
    again, own = " again" if "rays" in trial.seconds else "", trial.classifier.as_deployed()
    trial.apply(f"rays{again}", RayS(flips=queries), queries, through=own)
    square = Square(queries=queries, rescale=True)
    trial.apply(f"square by queries{again}", square, queries, through=own)


def run_search(search: Search, trial: Trial) -> None:
    trial.apply(search.step or search.label, generator_of(search), search.passes)


def run_cascade(trial: Trial) -> None:
    to_spare = max(int(trial.robust.sum()) - trial.give_up_below, 0)
    cascade = Cascade(most_broken=to_spare if trial.give_up_below else None)
    trial.apply("cascade", cascade, _USUAL_CASCADE_PASSES)


def run_where_margins_mislead(trial: Trial) -> None:
    """The cascade steers by margins and gradients, which a model can randomise or distort."""
    if randomness_of(trial):
        run_autoattack(trial)
    elif trial.robust.sum() >= trial.give_up_below:
        trial.apply("square", Square(), Square().queries, misleading_gradients(trial))


def run_autoattack(trial: Trial, short: bool = False) -> None:
    """Run AutoAttack's standard suite, or a `short` form of it, on the robust images."""
    steps, targets, queries = (50, 3, 600) if short else (100, 9, 5000)
    classes = trial.classifier.predict_logits(trial.split.images(slice(1))).shape[1]
    targets = min(targets, classes - 1)
    averaged = trial.classifier.averaged(_RANDOM_DRAWS) if randomness_of(trial) else None
    trial.apply("apgd-ce", APGD(iterations=steps), steps, through=averaged)
    if averaged:  # FAB needs a boundary that holds still, and each target would cost 20 times more.
        trial.apply("apgd-dlr", APGD(iterations=steps, loss="dlr"), steps, through=averaged)
    else:
        trial.apply("apgd-t", TargetedAPGD(iterations=steps, targets=targets), steps * targets)
        steps, targets = (20, 1) if short else (steps, targets)
        trial.apply("fab-t", TargetedFAB(iterations=steps, targets=targets), steps * targets)
    trial.apply("square", Square(queries=queries, rescale=short), queries)


def run_single(trial: Trial, name: str, attack: Generator) -> SingleAttack:
    """Run one attack on every correct image, for its own figures. It also lowers the robustness."""
    began, split, rows = time.perf_counter(), trial.split, np.flatnonzero(trial.clean)
    trial.announce(f"{name} on {amount(len(rows), 'image')}", None)
    assert trial.threat.ball
    norm = attack.norm if isinstance(attack, MinimalAttack) else trial.threat.ball.norm
    if isinstance(attack, MinimalAttack) and isinstance(attack.target, int):
        rows = rows[split.labels[rows] != attack.target]  # These are in the target class already.
    broken, nearest = np.zeros(len(split), bool), np.full(len(split), np.inf)
    for chunk in chunks(split, rows):
        task = trial.classifier, split.images(chunk), split.labels[chunk]
        rng = stream(trial.conditions.seed, name)
        if isinstance(attack, MinimalAttack):  # Its distances count beyond the radius too.
            tests, succeeded = attack.attack(*task, rng)
            broken[trial.judge(Candidates.one_per_seed(tests), chunk, trial.robust)[0]] = True
            origins, tests = chunk[succeeded], tests[succeeded]
        else:
            proposed = propose(attack, *task, trial.threat, rng)
            origins, tests = trial.judge(proposed, chunk, trial.robust)
            broken[origins] = True
        np.minimum.at(nearest, origins, distance(tests, split.images(origins), norm))
    seconds, reached = time.perf_counter() - began, nearest[np.isfinite(nearest)]
    trial.remove(f"{name} again" if name in trial.seconds else name, broken, seconds)
    return SingleAttack(
        attack=name,
        attacked=len(rows),
        success_rate=len(reached) / len(rows) if len(rows) else None,
        median_distance=float(np.median(reached)) if len(reached) else None,
        norm=norm,
        accuracy=float(np.mean(trial.clean & ~broken)),
        seconds=round(seconds, 2),
    )
