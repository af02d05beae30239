"""Self-checks, which look for signs that a figure is too good."""

from typing import NamedTuple

import numpy as np

from robot import engine
from robot.base.randomness import stream
from robot.base.records import Array, Tensor
from robot.engine import ops
from robot.evaluation.portions import chunks
from robot.evaluation.trial import Trial
from robot.methods.attacks.apgd import TargetedAPGD
from robot.methods.attacks.gradient import PGD
from robot.methods.attacks.square import Square
from robot.metrics.loss import log_odds_gradient, margin
from robot.models.adapter import Classifier
from robot.results import Check
from robot.threats.balls import PIXEL_AXES, finite
from robot.threats.threat import Threat

_PROBE_QUERIES = 250
PROBE_PASSES = _PROBE_QUERIES + 64
"""The passes that the short searches spend on each image."""
_SHORT_STEP, _SLOPE_ERROR = 0.02, 4
"""Over this share of the radius, a true gradient predicts the margin to within this factor."""
_FLAT_POINTS = 8
_NOTABLE = 0.002
"""This share of the images is worth a warning. It is AutoAttack's threshold for Square."""
_BLIND_SURVIVORS = 0.1
"""An attack is distrusted once it is blind on this share of the robust-looking images."""
_NOTABLY_HIGH, FAR_TOO_HIGH = 0.08, 0.25
"""A short search may lower the figure by this much before a warning, and before distrust."""


class Findings(NamedTuple):
    checks: tuple[Check, ...]
    reliable: bool
    dead_gradients: float = 0.0


def self_check(trial: Trial, after_strong: bool, probe: bool = True) -> Findings:
    """Check a trial after its attacks. After weak ones, short searches `probe` the survivors."""
    if trial.each[1:]:
        return _of_union(
            {one.threat.name: self_check(one, after_strong, probe) for one in trial.each}
        )
    if not trial.alone:  # FGSM and PGD did not run.
        return _of_other_searches(trial)
    gradient_checks, dead = _gradients(trial)
    flat = _flat_scores(
        trial, dead, ", so no attack here can search. Pass the model without any final rounding."
    )
    random = _random_outputs(
        trial,
        "FGSM and PGD see one draw at a time and understate what an attacker can do; the strong "
        "attacks average its gradients.",
    )
    checks = [*gradient_checks, flat, random, _one_step_beats_many(trial)]
    if after_strong:
        searches, reliable = [_full_square(trial)], flat.passed
    else:
        is_probed = probe and trial.conditions.probe_images
        searches, refuted = _short_searches(trial) if is_probed else ([], False)
        # Survivors of a random model are largely luck, which a second look would not repeat.
        is_lucky = not random.passed and trial.robust.any()
        reliable = not (refuted or is_lucky or _are_many(trial, dead))
    return Findings((*checks, *searches), reliable, float(dead.sum() / max(trial.clean.sum(), 1)))


def _of_union(found: dict[str, Findings]) -> Findings:
    """List a check once if it says the same under several threats, and else with its threat."""
    names: dict[Check, list[str]] = {}
    for name, own in found.items():
        for check in own.checks:
            names.setdefault(check, []).append(name)
    checks = tuple(
        check if under[1:] else check.but(message=f"Under {under[0]}: {check.message}")
        for check, under in names.items()
    )
    dead = max(own.dead_gradients for own in found.values())
    return Findings(checks, all(own.reliable for own in found.values()), dead)


def _of_other_searches(trial: Trial) -> Findings:
    """Flat scores do not hinder a grid, or RayS under L-infinity, but they do hinder L2 queries."""
    random = _random_outputs(
        trial, "A search of many tries finds its unlucky draws, so the figure errs low."
    )
    if trial.threat.needs_gradients and not trial.threat.ball:
        checks, dead = _gradients(trial)
        share = float(dead.sum() / max(trial.clean.sum(), 1))
        return Findings((*checks, random), not _are_many(trial, dead), share)
    if not trial.threat.ball or trial.threat.ball.norm != "l2":
        return Findings((random,), True)
    advice = ", and under L2 a search by the class alone is weak. Pass the Keras model as --source."
    flat = _flat_scores(trial, trial.robust, advice)
    return Findings((random, flat), flat.passed)


def _check(name: str, share: float, failed: bool, fine: str, fault: str) -> Check:
    return Check(name=name, passed=not failed, share=share, message=fault if failed else fine)


def _are_many(trial: Trial, images: Array) -> bool:
    return bool((images & trial.robust).sum() >= max(_BLIND_SURVIVORS * trial.robust.sum(), 2))


def _one_step_beats_many(trial: Trial) -> Check:
    fgsm, pgd, lead = trial.alone["fgsm"], trial.alone["pgd"], 0.0
    if pgd.sum() > fgsm.sum():
        # Ten short steps cannot always cross the ball from a random start; that is no fault.
        broken = trial.attack("pgd from the image", PGD(random_start=False), pgd & ~fgsm, 10)
        lead = max(float((pgd & ~fgsm & ~broken).mean() - (fgsm & ~pgd).mean()), 0.0)
    return _check(
        "one_step_beats_many",
        lead,
        lead > max(0.02, 2 / len(trial.split)),
        "One step of FGSM does not beat ten of PGD.",
        f"One step of FGSM beats ten of PGD by {100 * lead:.1f} points, a sign of misleading "
        "gradients.",
    )


def randomness_of(trial: Trial) -> float:
    """Return the share of a few images whose logits differ between passes."""
    images = trial.split.images(slice(32))
    passes = np.stack([trial.classifier.predict_logits(images) for _ in range(5)])
    spread = np.ptp(passes, axis=0).max(axis=1)
    return float(np.mean(spread > 1e-4 * np.abs(passes).max(axis=(0, 2))))


def _random_outputs(trial: Trial, effect: str) -> Check:
    share, fine = randomness_of(trial), "The model gives the same output on every pass."
    fault = f"The model is random at inference. {effect}"
    return _check("random_outputs", share, share > 0, fine, fault)


def misleading_gradients(trial: Trial) -> Array:
    """Find the robust images where a short step does not move the margin as the gradient says."""
    misled, threat = np.zeros(len(trial.split), bool), trial.threat
    short = threat.with_size(threat.eps * _SHORT_STEP)
    for rows in chunks(trial.split, np.flatnonzero(trial.robust)) if short.eps else ():
        # The image itself would not do, since its flat regions put it on a kink of the model.
        rng = stream(trial.conditions.seed, "slope")
        points = threat.random_start(trial.split.images(rows), rng)
        predicted, found = trial.classifier.run(_rises, short, points, trial.split.labels[rows])
        misled[rows] = ~((predicted / _SLOPE_ERROR < found) & (found < predicted * _SLOPE_ERROR))
    return misled


def _rises(
    classifier: Classifier, threat: Threat, points: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the margin's rise from a step down to a step up, as predicted and as measured."""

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
    """Return a check for each kind of useless gradient, and a mask of the images that have one."""
    zero, nan, missing = np.zeros((3, len(trial.split)), bool)
    try:
        for rows in chunks(trial.split, np.flatnonzero(trial.clean)):
            images, labels = trial.split.images(rows), trial.split.labels[rows]
            zero[rows], nan[rows] = trial.classifier.run(_gradient_faults, images, labels)
    except engine.NoGradientError:
        missing = trial.clean
    checks = []
    for kind, faulty in (("Missing", missing), ("Zero", zero), ("NaN", nan)):
        share = float(faulty.sum() / max(trial.clean.sum(), 1))
        fine = f"{kind} gradients: {share:.1%} of the correct images."
        fault = (
            f"The gradient is {kind if faulty is nan else kind.lower()} for {share:.1%} of the "
            "correct images, so gradient attacks cannot search around them."
        )
        checks.append(_check(f"{kind.lower()}_gradients", share, share > _NOTABLE, fine, fault))
    return checks, zero | nan | missing


def _flat_scores(trial: Trial, among: Array, advice: str) -> Check:
    """Count the robust images whose logits repeat at random points, as rounded scores do."""
    flat, predict = np.zeros(len(among), bool), trial.classifier.predict_logits
    for rows in chunks(trial.split, np.flatnonzero(among & trial.robust)):
        images, rng = trial.split.images(rows), stream(trial.conditions.seed, "flat")
        seen = [predict(trial.threat.random_start(images, rng)) for _ in range(_FLAT_POINTS)]
        distinct = [len(np.unique(logits, axis=0)) for logits in np.stack(seen, axis=1)]
        flat[rows] = (np.array(distinct) <= _FLAT_POINTS // 2) & (trial.threat.eps > 0)
    count, survivors = int(flat.sum()), int(trial.robust.sum())
    fine = "The model's scores give a search something to follow."
    fault = f"Around {count:,} of {survivors:,} robust-looking images the scores hardly ever change"
    share = count / max(survivors, 1)
    return _check("flat_scores", share, _are_many(trial, flat), fine, fault + advice)


def _full_square(trial: Trial) -> Check:
    square = next((step for step in trial.steps() if step.attack == "square"), None)
    removed, attacked = (square.removed, square.attacked) if square else (0, 0)
    share = removed / len(trial.split)
    found = f"Square broke {removed} of the {attacked:,} images left by the others"
    fault = f"{found}: the gradients mislead, and a longer search may find more."
    return _check("square_beats_gradients", share, share > _NOTABLE, f"{found}.", fault)


def _short_searches(trial: Trial) -> tuple[list[Check], bool]:
    """Search a few survivors with and without gradients. The flag says if that refutes them."""
    probed = trial.robust & (np.cumsum(trial.robust) <= trial.conditions.probe_images)
    count = int(probed.sum())
    square = Square(queries=_PROBE_QUERIES, rescale=True)
    by_square = trial.attack("a short Square", square, probed, _PROBE_QUERIES)
    by_apgd = trial.attack("a short APGD", TargetedAPGD(iterations=15, targets=2), probed, 32)

    def points(broken: Array) -> float:
        """Return what the whole figure would lose. One or two images are too few to go by."""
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
