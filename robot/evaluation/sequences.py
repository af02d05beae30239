"""Sequences of attacks on a trial, and one named attack alone."""

import time

import numpy as np

from robot.base.errors import amount
from robot.base.randomness import stream
from robot.evaluation.checks import misleading_gradients, randomness_of
from robot.evaluation.trial import Trial, chunks
from robot.methods.attacks.apgd import APGD, TargetedAPGD
from robot.methods.attacks.cascade import Cascade
from robot.methods.attacks.fab import TargetedFAB
from robot.methods.attacks.gradient import FGSM, PGD
from robot.methods.attacks.minimal import MinimalAttack
from robot.methods.attacks.natural import GridSearch
from robot.methods.attacks.rays import RayS
from robot.methods.attacks.square import Square
from robot.methods.generators import propose
from robot.methods.suite import Candidates, Generator
from robot.results import SingleAttack
from robot.results.events import Stage
from robot.threats.balls import Threat, distance

_USUAL_CASCADE_STEPS = 400
"""Steps and queries for an average image, for the progress bar alone."""
_FLIPS, _QUERIES = 500, 500
RANDOM_DRAWS = 20
"""Passes over which the gradient of a model that is random at inference is averaged."""


def run_fgsm_and_pgd(trial: Trial, random_fgsm: bool = False) -> None:
    """FGSM and PGD-10, whose settings nothing may change."""
    trial.apply("fgsm", FGSM(random_start=random_fgsm), 1, alone=True)
    trial.apply("pgd", PGD(), 10, alone=True)


def run_queries(trial: Trial, give_up_below: int = 0, effort: int = 1) -> None:
    """Searches that read nothing but the model's own answers: its class, and then its scores."""
    again, own = " again" * ("rays" in trial.tallies), trial.classifier.as_deployed()
    flips, queries = effort * _FLIPS, effort * _QUERIES
    for name, attack, passes in (
        ("rays", RayS(flips=flips), flips),
        ("square by queries", Square(queries=queries, rescale=True), queries),
    ):
        if trial.robust.sum() >= give_up_below:
            trial.apply(name + again, attack, passes, through=own)


def run_grid(name: str, search: GridSearch, trial: Trial, give_up_below: int = 0) -> None:
    if trial.robust.sum() >= give_up_below:
        trial.apply(name, search, search.points + search.starts * search.steps)


def run_cascade(trial: Trial, give_up_below: int) -> None:
    if (to_spare := int(trial.robust.sum()) - give_up_below) >= 0:
        cascade = Cascade(most_broken=to_spare if give_up_below else None)
        trial.apply("cascade", cascade, _USUAL_CASCADE_STEPS)


def run_where_margins_mislead(trial: Trial, give_up_below: int) -> None:
    """The cascade steers by margins and gradients, which a model can randomise or distort."""
    if randomness_of(trial):
        run_autoattack(trial, give_up_below)
    elif trial.robust.sum() >= give_up_below:
        trial.apply("square", Square(), Square().queries, only=misleading_gradients(trial))


def run_autoattack(trial: Trial, give_up_below: int = 0, short: bool = False) -> None:
    """AutoAttack's standard suite, or a `short` form of it, on the images that are still robust."""
    steps, targets, queries = (50, 3, 600) if short else (100, 9, 5000)
    image = trial.split.images(slice(1))
    targets = min(targets, trial.classifier.predict_logits(image).shape[1] - 1)
    suite: list[tuple[str, Generator, int]] = [("apgd-ce", APGD(iterations=steps), steps)]
    averaged = None
    if randomness_of(trial):
        # FAB needs a boundary that holds still, and one target costs as much as 20.
        averaged = trial.classifier.averaged(RANDOM_DRAWS)
        suite.append(("apgd-dlr", APGD(iterations=steps, loss="dlr"), steps))
    else:
        fab_steps, fab_targets = (20, 1) if short else (steps, targets)
        suite += [
            ("apgd-t", TargetedAPGD(iterations=steps, targets=targets), steps * targets),
            (
                "fab-t",
                TargetedFAB(iterations=fab_steps, targets=fab_targets),
                fab_steps * fab_targets,
            ),
        ]
    suite.append(("square", Square(queries=queries, rescale=short), queries))
    for name, attack, passes in suite:
        if trial.robust.sum() >= give_up_below:
            trial.apply(name, attack, passes, through=None if name == "square" else averaged)


def run_single(trial: Trial, name: str, attack: Generator) -> SingleAttack:
    """One attack on every correct image, for its own figures; it also lowers the robustness."""
    began, rows = time.perf_counter(), np.flatnonzero(trial.clean)
    trial.emit(Stage(f"{trial.title}: {name} on {amount(len(rows), 'image')}"))
    assert isinstance(trial.threat, Threat)  # Distances need a norm.
    norm = attack.norm if isinstance(attack, MinimalAttack) else trial.threat.norm
    survived, nearest = trial.clean.copy(), np.full(len(trial.split), np.inf)
    classifier, threat = trial.classifier, trial.threat
    # An image of the target class has nowhere to be moved to.
    aim = attack.target if isinstance(attack, MinimalAttack) else None
    rows = rows[trial.split.labels[rows] != aim] if isinstance(aim, int) else rows
    for chunk in chunks(trial.split, rows):
        seeds, labels = trial.split.images(chunk), trial.split.labels[chunk]
        rng = stream(trial.seed, name)
        if isinstance(attack, MinimalAttack):
            tests, succeeded = attack.attack(classifier, seeds, labels, rng)
            proposed = Candidates.one_per_seed(tests)
        else:
            proposed = propose(attack, classifier, seeds, labels, threat, rng)
            if not len(proposed.images):
                continue
            seeds, labels = seeds[proposed.seed_indices], labels[proposed.seed_indices]
            tests, predicted = classifier.judge(proposed.images, seeds, threat)
            succeeded = predicted != labels
        origins = chunk[proposed.seed_indices]
        np.minimum.at(nearest, origins[succeeded], distance(tests, seeds, norm)[succeeded])
        survived[trial.broken_by(proposed, chunk)] = False
    seconds, reached = time.perf_counter() - began, nearest[np.isfinite(nearest)]
    trial.remove(f"{name} again" if name in trial.tallies else name, survived, seconds)
    return SingleAttack(
        attack=name,
        attacked=len(rows),
        success_rate=len(reached) / len(rows) if len(rows) else None,
        median_distance=float(np.median(reached)) if len(reached) else None,
        norm=norm,
        accuracy=float(survived.mean()),
        seconds=round(seconds, 2),
    )
