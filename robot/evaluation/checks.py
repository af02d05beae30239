"""Self-checks: the signs that a figure is too good."""

from typing import NamedTuple

import numpy as np

from robot import engine
from robot.base.randomness import stream
from robot.base.records import Array, Tensor
from robot.engine import ops
from robot.evaluation.trial import Tally, Trial, chunks
from robot.methods.attacks.apgd import TargetedAPGD
from robot.methods.attacks.gradient import PGD
from robot.methods.attacks.square import Square
from robot.metrics.loss import log_odds_gradient, margin
from robot.models.adapter import Classifier
from robot.results import Check
from robot.threats.balls import PIXEL_AXES, Threat, finite, random_start
from robot.threats.natural import NaturalChanges
from robot.threats.protocol import ThreatModel

_PROBE_QUERIES = 250
PROBE_PASSES = _PROBE_QUERIES + 64
"""Of the short searches, for each image."""
_SHORT_STEP, _SLOPE_ERROR = 0.02, 4
"""Over this share of the radius, a true gradient predicts the margin to within this factor."""
_FLAT_POINTS = 8
_NOTABLE = 0.002
"""A share of all images that is worth a warning: AutoAttack's threshold for Square."""
_BLIND_SURVIVORS = 0.1
"""The share of robust-looking images that an attack may be blind on before it is distrusted."""
_NOTABLY_HIGH, FAR_TOO_HIGH = 0.08, 0.25
"""By how much a short search may lower the figure before a warning, and before distrust."""


class Findings(NamedTuple):
    checks: tuple[Check, ...]
    reliable: bool
    dead_gradients: float


def self_check(trial: Trial, after_strong: bool, probe: bool = True) -> Findings:
    """Run after the attacks. Unless those were strong ones, short searches `probe` survivors."""
    if trial.by_queries or isinstance(trial.threat, NaturalChanges):
        return _without_gradients(trial)
    gradient_checks, dead = _gradients(trial)
    flat = _flat(trial, dead & trial.robust)
    randomness, lead = randomness_of(trial), _lead_of_one_step(trial)
    survivors, is_a_ball = int(trial.robust.sum()), isinstance(trial.threat, Threat)

    def many(images: Array) -> bool:
        return bool((images & trial.robust).sum() >= max(_BLIND_SURVIVORS * survivors, 2))

    if after_strong:
        searches, reliable = [_full_square(trial)], not many(flat)
    else:
        searches, refuted = (
            _short_searches(trial) if probe and is_a_ball and trial.probe_images else ([], False)
        )
        # Survivors of a random model are largely luck, which a second look would not repeat.
        reliable = not (refuted or many(dead) or (randomness and survivors))
    checks = (
        *gradient_checks,
        _check(
            "flat_scores",
            float(flat.sum() / max(survivors, 1)),
            many(flat),
            "The model's scores give a search something to follow.",
            f"Around {flat.sum():,} of {survivors:,} robust-looking images the scores hardly "
            "ever change, so no attack here can search. Pass the model without any final rounding.",
        ),
        _check(
            "random_outputs",
            randomness,
            randomness > 0,
            "The model gives the same output on every pass.",
            "The model is random at inference. FGSM and PGD see one draw at a time and understate "
            "what an attacker can do; the strong attacks average its gradients.",
        ),
        _check(
            "one_step_beats_many",
            lead,
            lead > max(0.02, 2 / len(trial.split)),
            "One step of FGSM does not beat ten of PGD.",
            f"One step of FGSM beats ten of PGD by {100 * lead:.1f} points, a sign of misleading "
            "gradients.",
        ),
        *searches,
    )
    return Findings(checks, reliable, float(dead.sum() / max(trial.clean.sum(), 1)))


def _without_gradients(trial: Trial) -> Findings:
    """A grid, and RayS under L-infinity, can search where the scores are flat."""
    randomness, survivors = randomness_of(trial), int(trial.robust.sum())
    checks = [
        _check(
            "random_outputs",
            randomness,
            randomness > 0,
            "The model gives the same output on every pass.",
            "The model is random at inference. A search of many tries finds its unlucky draws, so "
            "the figure errs low.",
        )
    ]
    is_blind = False
    if isinstance(trial.threat, Threat) and trial.threat.norm == "l2":
        flat = int(_flat(trial, trial.robust).sum())
        is_blind = flat >= max(_BLIND_SURVIVORS * survivors, 2)
        fault = (
            f"Around {flat:,} of {survivors:,} robust-looking images the scores hardly ever change,"
            " and under L2 a search by the class alone is weak. Pass the Keras model as --source."
        )
        fine = "The model's scores give a search something to follow."
        checks.append(_check("flat_scores", flat / max(survivors, 1), is_blind, fine, fault))
    return Findings(tuple(checks), not is_blind, 0.0)


def _check(name: str, share: float, failed: bool, fine: str, fault: str) -> Check:
    return Check(name=name, passed=not failed, share=share, message=fault if failed else fine)


def _lead_of_one_step(trial: Trial) -> float:
    """The share of images by which FGSM breaks more than PGD."""
    fgsm, pgd = trial.alone["fgsm"], trial.alone["pgd"]
    if pgd.sum() <= fgsm.sum():
        return 0.0
    # Ten short steps cannot always cross the ball from a random start; that is no fault.
    stubborn = trial.survivors("pgd from the image", PGD(random_start=False), pgd & ~fgsm, 10)
    return max(float(stubborn.mean() - (fgsm & ~pgd).mean()), 0.0)


def randomness_of(trial: Trial) -> float:
    """The share of some images whose logits differ between passes."""
    images = trial.split.images(slice(32))
    passes = np.stack([trial.classifier.predict_logits(images) for _ in range(5)])
    spread = np.ptp(passes, axis=0).max(axis=1)
    return float(np.mean(spread > 1e-4 * np.abs(passes).max(axis=(0, 2))))


def misleading_gradients(trial: Trial) -> Array:
    """The robust images where a short step does not change the margin as the gradient predicts."""
    misled = np.zeros(len(trial.split), bool)
    short = trial.threat.with_size(trial.threat.eps * _SHORT_STEP)
    for rows in chunks(trial.split, np.flatnonzero(trial.robust)) if short.eps else ():
        # Not the image itself, whose flat regions put it on a kink of the model.
        points = random_start(trial.threat, trial.split.images(rows), stream(trial.seed, "slope"))
        predicted, found = trial.classifier.run(_rises, short, points, trial.split.labels[rows])
        misled[rows] = ~((predicted / _SLOPE_ERROR < found) & (found < predicted * _SLOPE_ERROR))
    return misled


def _rises(
    classifier: Classifier, threat: ThreatModel, points: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """The margin's rise from a step down to a step up: by the gradient, and as measured."""

    def margins(at: Tensor) -> Tensor:
        return margin(classifier.logits(at), labels)

    _, gradient, _ = engine.input_gradient(lambda at: (margins(at), ()), points)
    step = threat.eps * threat.direction(gradient)
    up, down = threat.project(points + step, points), threat.project(points - step, points)
    return ops.sum((up - down) * finite(gradient), axis=PIXEL_AXES), margins(up) - margins(down)


def _gradient_faults(classifier: Classifier, images: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    _, gradient, _ = log_odds_gradient(classifier, images, labels, required=True)
    zero = ops.all(ops.equal(gradient, 0), axis=PIXEL_AXES)
    return zero, ops.logical_not(ops.all(ops.isfinite(gradient), axis=PIXEL_AXES))


def _gradients(trial: Trial) -> tuple[list[Check], Array]:
    zero, nan, missing = (np.zeros(len(trial.split), bool) for _ in range(3))
    try:
        for rows in chunks(trial.split, np.flatnonzero(trial.clean)):
            images, labels = trial.split.images(rows), trial.split.labels[rows]
            zero[rows], nan[rows] = trial.classifier.run(_gradient_faults, images, labels)
    except engine.NoGradientError:
        missing = trial.clean
    checks = []
    for kind, faulty in (("missing", missing), ("zero", zero), ("NaN", nan)):
        share = float(faulty.sum() / max(trial.clean.sum(), 1))
        checks.append(
            _check(
                f"{kind.lower()}_gradients",
                share,
                share > _NOTABLE,
                f"{kind[0].upper()}{kind[1:]} gradients: {share:.1%} of the correct images.",
                f"The gradient is {kind} for {share:.1%} of the correct images, so gradient "
                "attacks cannot search around them.",
            )
        )
    return checks, zero | nan | missing


def _flat(trial: Trial, among: Array) -> Array:
    """The images whose logits repeat at random points of their ball, as rounded scores do."""
    flat, predict = among.copy(), trial.classifier.predict_logits
    for rows in chunks(trial.split, np.flatnonzero(among)):
        images, rng = trial.split.images(rows), stream(trial.seed, "flat")
        seen = [predict(random_start(trial.threat, images, rng)) for _ in range(_FLAT_POINTS)]
        distinct = [len(np.unique(logits, axis=0)) for logits in np.stack(seen, axis=1)]
        flat[rows] = np.array(distinct) <= _FLAT_POINTS // 2
    return flat & bool(trial.threat.eps)


def _full_square(trial: Trial) -> Check:
    square = trial.tallies.get("square", Tally())
    share = square.removed / len(trial.split)
    found = f"Square broke {square.removed} of the {square.attacked:,} images left by the others"
    fault = f"{found}: the gradients mislead, and a longer search may find more."
    return _check("square_beats_gradients", share, share > _NOTABLE, f"{found}.", fault)


def _short_searches(trial: Trial) -> tuple[list[Check], bool]:
    """One search without gradients and one with, on a few survivors; and whether they refute."""
    probed = trial.robust & (np.cumsum(trial.robust) <= trial.probe_images)
    count = int(probed.sum())
    square = Square(queries=_PROBE_QUERIES, rescale=True)
    by_square = probed & ~trial.survivors("a short Square", square, probed, _PROBE_QUERIES)
    apgd = TargetedAPGD(iterations=15, targets=2)
    by_apgd = probed & ~trial.survivors("a short APGD", apgd, probed, 32)

    def points(broken: Array) -> float:
        """Of the whole figure. One or two images are too few to go by."""
        return float(trial.robustness * broken.sum() / count) if broken.sum() > 2 else 0.0

    def check(name: str, what: str, broken: Array, failed: bool, meaning: str) -> Check:
        found = f"A short {what} broke {broken.sum()} of {count} images that looked robust"
        fine = f"{found}." if count else f"No image looked robust, so none needed a {what}."
        return _check(name, broken.sum() / max(count, 1), failed, fine, f"{found}: {meaning}.")

    # With honest gradients, APGD breaks nearly all that so short a random search does.
    misleading = by_square.sum() > by_apgd.sum() and points(by_square & ~by_apgd) > 0.04
    too_high = points(by_square | by_apgd)
    blind = "more than gradient attacks did, so the gradients mislead"
    excess = f"FGSM and PGD overstate robustness by {100 * too_high:.0f} points or more"
    checks = [
        check("square_beats_gradients", "gradient-free search", by_square, misleading, blind),
        check("better_gradient_attack", "APGD", by_apgd, points(by_apgd) > _NOTABLY_HIGH, excess),
    ]
    return checks, bool(misleading or too_high > FAR_TOO_HIGH)
