"""A quick look before training: how the given model falls with the radius, and what that shows."""

from typing import NamedTuple

import numpy as np

from robot.base.randomness import stream
from robot.base.records import Array
from robot.hardening.pacing import planned_seconds
from robot.hardening.recipe import Recipe
from robot.methods.attacks.gradient import FGSM
from robot.methods.registry import generator_of
from robot.results import CurvePoint
from robot.subject.subject import Subject
from robot.threats.settings import curve_radii

_SHARES_OF_RADIUS = 0.125, 0.25, 0.5, 1, 2
_SHOWN, _IMAGES, _FEWEST = 4, 128, 16
_SHARE_OF_RUN, _SECONDS = 0.012, (2.0, 20.0)


class Preview(NamedTuple):
    curve: tuple[CurvePoint, ...]
    """This is empty if the model is too slow for a quick one."""
    images: dict[float, Array]
    """A few validation images of different classes, as an attack changes them at each radius."""


def preview(subject: Subject, recipe: Recipe) -> Preview:
    threat, classifier = subject.threat, subject.classifier
    radii = curve_radii(threat, _SHARES_OF_RADIUS)
    seconds = float(np.clip(_SHARE_OF_RUN * planned_seconds(recipe.max_minutes), *_SECONDS))
    some = subject.scored.sample(_IMAGES)
    # An image that has fallen is not attacked again, which spares about half of the passes.
    count = subject.speed.affords(seconds, len(radii) * recipe.level.opening.passes / 2, _IMAGES, 0)
    curve = recipe.evaluator(subject).curve(some.sample(count), radii) if count >= _FEWEST else ()

    rows = np.sort(np.unique(some.labels, return_index=True)[1])[:_SHOWN]
    seeds, labels = some.images(rows), some.labels[rows]
    images = {radius: seeds.copy() for radius in (0.0, *radii)}
    for radius in radii:
        for at, part in enumerate(threat.with_size(radius).parts[: len(seeds)]):
            own = np.arange(at, len(seeds), len(threat.parts))  # The rows take turns in a union.
            attack, rng = (
                FGSM() if part.ball else generator_of(part.usual_attack),
                stream(recipe.seed, "preview"),
            )
            found = attack.generate(classifier, seeds[own], labels[own], part, rng)
            own = own[found.seed_indices]
            images[radius][own] = classifier.judge(found.images, seeds[own], part)[0]
    return Preview(curve, images)
