"""Self-checks: the signs that a figure from gradient attacks is too good."""

from typing import NamedTuple

import numpy as np

from robot import engine
from robot.attacks.apgd import TargetedAPGD
from robot.attacks.gradient import PGD
from robot.attacks.square import Square
from robot.classifier.adapter import Classifier
from robot.engine import ops
from robot.evaluation.trial import Trial, chunks
from robot.metrics.loss import log_odds_gradient
from robot.records import Array, Tensor
from robot.results import Check
from robot.suite import Generator
from robot.threat import PIXEL_AXES

_PROBE_IMAGES = 64
_PROBE_QUERIES = 250
_NOTABLE = 0.002
"""A share of all images that is worth a warning: AutoAttack's threshold for Square."""
_DEAD_SURVIVORS = 0.1
_PROBE_BROKEN = 0.25
"""Shares of the robust-looking images beyond which the gradient attacks count as useless."""


class Findings(NamedTuple):
    checks: tuple[Check, ...]
    useless_gradients: bool
    dead_gradients: float


def self_check(trial: Trial) -> Findings:
    """Run after the attacks. Without a Square attack among them, a short one probes survivors."""
    gradient_checks, dead = _gradients(trial)
    square, probe_broke_many = _square(trial)
    longer, longer_broke_many = _longer_search(trial)
    randomness = randomness_of(trial)
    lead = _lead_of_one_step(trial)
    one_step_wins = lead > max(0.02, 2 / len(trial.split))
    checks = (
        *gradient_checks,
        _check(
            "random_outputs",
            randomness,
            randomness > 0,
            "The model gives the same output on every pass.",
            "The model is random at inference. FGSM and PGD see one draw at a time and understate "
            "what an attacker can do; the strong suite averages its gradients.",
        ),
        _check(
            "one_step_beats_many",
            lead,
            one_step_wins,
            "Ten steps of PGD do at least about as well as one of FGSM.",
            f"One step of FGSM beats ten of PGD by {100 * lead:.1f} points, a sign of misleading "
            "gradients.",
        ),
        square,
        longer,
    )
    survivors = trial.robust.sum()
    many_dead = survivors > 0 and (dead & trial.robust).sum() >= max(_DEAD_SURVIVORS * survivors, 2)
    # Survivors of a random model are largely luck, which a second look would not repeat.
    useless = bool(many_dead or probe_broke_many or longer_broke_many or (randomness and survivors))
    return Findings(checks, useless, float(dead.sum() / max(trial.clean.sum(), 1)))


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


def _square(trial: Trial) -> tuple[Check, bool]:
    name = "square_beats_gradients"
    if full := trial.tallies.get("square"):
        share = full.removed / len(trial.split)
        found = f"Square broke {full.removed} of the {full.attacked:,} images left by the others"
        fault = f"{found}: the gradients mislead somewhat, and a longer search may find more."
        return _check(name, share, share > _NOTABLE, f"{found}.", fault), False
    probe = Square(queries=_PROBE_QUERIES, rescale=True)
    # The last few survivors of an honest model are often just the ones that PGD nearly broke.
    return _probe(trial, name, "gradient-free search", probe, _PROBE_QUERIES, (0.02, 0.1))


def _longer_search(trial: Trial) -> tuple[Check, bool]:
    """PGD's loss depends on the scale of the logits, and its short steps can fall short."""
    name = "better_gradient_attack"
    if "apgd-ce" in trial.tallies:
        return _check(name, 0, False, "Stronger gradient attacks ran in full.", ""), False
    probe = TargetedAPGD(iterations=15, targets=2)
    return _probe(trial, name, "run of targeted APGD", probe, 32, (0.08, 0.25))


def _probe(
    trial: Trial, name: str, what: str, attack: Generator, passes: int, limits: tuple[float, float]
) -> tuple[Check, bool]:
    """`limits` say by how much the figure may be too high before a warning, and before distrust."""
    probed = trial.robust & (np.cumsum(trial.robust) <= _PROBE_IMAGES)
    left = trial.survivors(f"a short {what}", attack, probed, passes)
    count, broken = int(probed.sum()), int((probed & ~left).sum())
    share = broken / max(count, 1)
    overstated = share * trial.robustness if share > _PROBE_BROKEN and broken > 2 else 0
    found = f"A short {what} broke {broken} of {count} images that looked robust"
    fine = f"{found}." if count else f"No image looked robust, so none needed a {what}."
    fault = f"{found}: FGSM and PGD overstate robustness by about {100 * overstated:.0f} points."
    return _check(name, share, overstated > limits[0], fine, fault), overstated > limits[1]
