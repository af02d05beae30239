"""The front of clean accuracy against robustness: the rounds on it, and blends that fill it in.

A blend lies on the line from the original's weights to a round's, as in WiSE-FT (Wortsman et al.,
CVPR 2022). The statistics of BatchNorm do not lie on that line, and are taken again.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from robot import engine
from robot.base.intervals import FEWEST_IMAGES
from robot.base.records import Array, Arrays, Tensor
from robot.data.dataset import Split
from robot.evaluation.levels import CASCADE, level_named, run_standard
from robot.evaluation.portions import correct
from robot.evaluation.trial import Trial
from robot.hardening import stopping
from robot.hardening.recipe import Recipe
from robot.models import batchnorm
from robot.results import Point, Round
from robot.subject.subject import Subject

_BLENDS, _AIMS = (0.2, 0.4, 0.6, 0.8), 2
_SMALLEST_TRADE = 0.01
"""A smaller loss of clean accuracy, or a smaller gain in robustness, is not worth a choice."""
_IMAGES_FOR_STATISTICS, _MOST_ATTACKED, _MOST_AUDITED = 512, 1024, 256
_FEW_ATTACKED = 128
_SURE_OF_A_BLEND = 0.8
"""The cascade takes more from a blend than from a round, and leaves about this share."""
_STEADYING = 5
"""So many images are added to both sides of a ratio, which a few would leave to chance."""

_Item = TypeVar("_Item")


def on_front(figures: Mapping[_Item, tuple[float, float]], most: int | None = None) -> list[_Item]:
    """Return the items that no other beats in both figures, by falling first figure.

    Beyond the `most`, the item goes whose loss shrinks the area under the front least. The two
    ends go last, and the first end before the other.
    """
    kept: list[_Item] = []
    for item in sorted(figures, key=figures.__getitem__, reverse=True):
        if not kept or figures[item][1] > figures[kept[-1]][1]:
            kept.append(item)
    while most is not None and len(kept) > most:
        first, second = np.array([figures[item] for item in kept]).T
        areas = -np.diff(first)[1:] * np.diff(second)[:-1]
        del kept[int(np.argmin(areas)) + 1 if len(areas) else 0]
    return kept


def rounds_on_front(history: Sequence[Round], recipe: Recipe, most: int) -> list[int]:
    def figures(report: Round) -> tuple[float, float]:
        merit = report.robustness if recipe.follows_paper else stopping.merit(report, recipe)
        return report.clean_accuracy, merit

    healthy = (one for one in history if not one.setback and (one.beats_constant or not one.round))
    return on_front({one.round: figures(one) for one in healthy}, most)


def offers(points: Sequence[Point], recipe: Recipe) -> list[Point]:
    """Return the most robust point within the accuracy limit, and the most robust of all."""
    if recipe.proves:  # A point says nothing of proofs.
        return []
    original = max((one.robustness for one in points if not one.round), default=0)
    gains = [one for one in points if one.interval[0] > original + _SMALLEST_TRADE]
    within = [one for one in gains if one.accuracy_drop <= recipe.max_accuracy_drop]
    best = (max(some, key=lambda one: one.robustness) for some in (within, gains) if some)
    return list(dict.fromkeys(best))


def better_blend(points: Iterable[Point], result: Point, recipe: Recipe) -> Point | None:
    """Return the best blend within the accuracy limit, if it surely beats the best such round.

    Blends are not measured by class, by proofs or on the frozen set.
    """
    if recipe.max_class_drop is not None or recipe.proves or recipe.follows_paper:
        return None
    better = (
        one
        for one in points
        if one.blend
        and one.accuracy_drop <= recipe.max_accuracy_drop
        and _SURE_OF_A_BLEND * one.interval[0] > result.robustness + _SMALLEST_TRADE
    )
    return max(better, key=lambda one: one.robustness, default=None)


@dataclass
class Survey:
    """Measures a few blends, and any kept round that has no full figure at the run's radius.

    It attacks as many validation images as its time allows. Those may be easier or harder than the
    rest, so each figure is scaled by how a round that has a full figure fares on them.
    """

    subject: Subject
    recipe: Recipe
    history: Sequence[Round]
    validation: Split
    most_seconds: float
    """Where its usual time pays for under `_FEW_ATTACKED` images, it may take this long."""

    def __post_init__(self) -> None:
        self._classifier, self._compiler = self.subject.classifier, engine.Compiler()
        self._fixed = self.recipe.fine_tuning.fixed_batchnorm(self._classifier.model)

    def points(
        self, rounds: Sequence[int], state_of: Callable[[int], Arrays], seconds: float
    ) -> Iterator[tuple[Point, Arrays | None]]:
        """Yield each point, and a blend's state. The last of the `rounds` is the most robust."""
        reports, last = [self.history[number] for number in rounds], self.history[rounds[-1]]
        known = [one for one in reports if one.eps in (None, self.subject.threat.eps)]
        original = self.history[0]
        for one in known:
            figures = one.robustness, one.attacked_samples or len(self.validation)
            yield Point.of(one.round, original, one.clean_accuracy, *figures), None
        others, drops = [one for one in reports if one not in known], {0.0: 0.0}
        drops[1.0] = original.clean_accuracy - last.clean_accuracy
        has_trade = drops[1.0] >= _SMALLEST_TRADE and not self.recipe.proves
        if not has_trade or not (attacked := self._sample(len(others), seconds)):
            return

        anchor, count = max(known, key=lambda one: one.robustness), len(attacked)
        with self._classifier.holding(state_of(anchor.round)):
            on_sample = self._opened(attacked).robustness
        scale = (count * anchor.robustness + _STEADYING) / (count * on_sample + _STEADYING)

        def measured(number: int, blend: float | None, clean: float) -> Point:
            robustness = min(scale * self._opened(attacked).robustness, clean)
            return Point.of(number, original, clean, robustness, count).but(blend=blend)

        for one in others:
            with self._classifier.holding(state_of(one.round)):
                point = measured(one.round, None, one.clean_accuracy)
            yield point, None
        ends = state_of(0), state_of(last.round)
        for share in self._shares(drops):
            with self._classifier.holding(_blended(*ends, share)):
                self._take_statistics()
                clean = float(correct(self._classifier, self.validation).mean())
                point, state = measured(last.round, share, clean), self._classifier.get_state()
            drops[share] = point.accuracy_drop
            yield point, tuple(state)

    def audited(self, point: Point, state: Arrays, seconds: float) -> Point:
        """Add the cascade's figure, if there is time. A blend often loses much of its figure."""
        subject, level = self.subject, level_named(CASCADE.name, self.subject.threat)
        passes = level.opening.passes + point.robustness * level.passes
        count = subject.speed.affords(seconds, passes, min(len(self.validation), _MOST_AUDITED), 0)
        if count < min(len(self.validation), FEWEST_IMAGES):
            return point
        with self._classifier.holding(state):
            survival = level.survival(self._opened(self.validation.sample(count)), count)
        return point.but(audited=point.robustness * survival)

    def _sample(self, rounds: int, seconds: float) -> Split | None:
        """Return the images that there is time to attack, for the blends and so many `rounds`."""
        speed, images, blends = self.subject.speed, len(self.validation), len(_BLENDS) + 1
        fixed = blends * (images + min(images, _IMAGES_FOR_STATISTICS)) * speed.pass_seconds
        passes = (blends + rounds + 1) * self.recipe.level.opening.passes
        count = max(
            speed.affords(time - fixed, passes, min(images, most), 0) if time > fixed else 0
            for time, most in ((seconds, _MOST_ATTACKED), (self.most_seconds, _FEW_ATTACKED))
        )
        return self.validation.sample(count) if count >= min(images, FEWEST_IMAGES) else None

    def _shares(self, drops: Mapping[float, float]) -> Iterator[float]:
        """After the usual blends, aim one just inside the user's limit, by the `drops` so far."""
        yield from _BLENDS
        limit = self.recipe.max_accuracy_drop
        for _ in range(_AIMS):
            low = max(share for share, drop in drops.items() if drop <= limit)
            if low == 1:
                return
            high = min(share for share in drops if share > low)
            aim = np.interp(limit - 0.003, (drops[low], drops[high]), (low, high))
            if (share := round(float(aim), 2)) not in drops:
                yield share
            if drops[share] <= limit:
                return

    def _take_statistics(self) -> None:
        classifier, train = self._classifier, self.subject.train
        if not (layers := batchnorm.live_layers(classifier.model, self._fixed)):
            return
        images = train.sample(min(len(self.validation), _IMAGES_FOR_STATISTICS)).images()
        parts = max(len(images) // max(classifier.batch_size(images[0].size), 16), 1)
        batches = [self._compiler(self._statistics, one) for one in np.array_split(images, parts)]
        for layer, found in zip(layers, zip(*batches, strict=True), strict=True):
            means, variances = np.swapaxes(found, 0, 1)
            layer.moving_mean.assign(means.mean(axis=0))
            layer.moving_variance.assign(variances.mean(axis=0) + means.var(axis=0))

    def _statistics(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        classifier = self._classifier
        return batchnorm.statistics(
            classifier.model, lambda: classifier.logits(images, deployed=True), self._fixed
        )

    def _opened(self, attacked: Split) -> Trial:
        evaluator = self.recipe.evaluator(self.subject, "measuring the trade-off")
        run_standard(trial := evaluator.trial(attacked))
        return trial


def _blended(original: Arrays, hardened: Arrays, share: float) -> Arrays:
    """A weight that training left alone stays bit for bit, and so does a seed or a counter."""

    def between(old: Array, new: Array) -> Array:
        return new if new.dtype.kind in "iub" else (old + share * (new - old)).astype(new.dtype)

    return tuple(map(between, map(np.asarray, original), map(np.asarray, hardened)))
