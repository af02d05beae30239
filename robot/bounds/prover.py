"""Lower bounds on an image's margin over its whole ball, by four methods of rising cost.

An image is proved when its margin, the least of z[label] - z[k], is bounded above `LEAST_MARGIN`.
"""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from robot import engine
from robot.base.errors import RobotError
from robot.base.records import Array, Tensor
from robot.bounds import crown, propagation
from robot.bounds.branching import HOPELESS, Attempt, Branching
from robot.bounds.crown import Relaxation
from robot.bounds.folding import Folding
from robot.bounds.network import Network, agree, network_of, probes
from robot.bounds.operations import LEAST_GAP, Box
from robot.bounds.rounding import LEAST_MARGIN, check_full_precision
from robot.models import batching
from robot.models.adapter import Classifier
from robot.threats.balls import Ball

_VALUES_PER_BLOCK, _VALUES_PER_BATCH = 1_000_000, 20_000_000
_SLOPE_STEPS, _SLOPE_RATE, _SLOPE_DECAY, _RIVALS_AT_ONCE = 40, 0.15, 0.96, 16
_MOST_WEIGHTS = 100_000_000
"""A folded network that may be larger than this is too large to branch on."""
_SETTLING_STEPS = 12
"""The first steps leave CROWN's slopes and lower the bound, so their pace says nothing."""


class Prover:
    """It bounds whatever weights the classifier holds at the time."""

    def __init__(self, classifier: Classifier, shape: tuple[int, ...]) -> None:
        self.classifier, self.network = classifier, network_of(classifier, shape)
        self._compiler, noise = engine.Compiler(), probes(shape)
        check_full_precision()
        ours = np.asarray(self.network.forward(engine.ops.array(noise)))
        _check_same(ours, self._compiler(_logits, classifier, noise))
        sizes = [math.prod(node.shape) for node in self.network.nodes]
        self.bytes_per_image, self._classes = 12 * sum(sizes), sizes[-1]
        self._block = 1 << min(max(_VALUES_PER_BLOCK // max(sizes), 16), 256).bit_length() - 1
        folded = max(sizes[propagation.last_kernel_input(self.network) :]) * self._classes
        self._batch = int(np.clip(_VALUES_PER_BATCH // (folded + sum(sizes)), 2, 256))

    def clock(self) -> float:
        """Read a clock that leaves out compiling, which would use up a short budget."""
        return time.perf_counter() - self._compiler.compile_seconds

    def _run(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        """The results stay on the device. Deadlines and signals get their turn."""
        results = self._compiler.launch(kernel, self.network, *arguments)
        self.classifier.runner.on_batch(0)
        return results

    def by_intervals(self, images: Array, labels: Array, threat: Ball) -> Array:
        """Bound the margin of each image from below.

        Raises `RobotError` if the network that is bounded gives other logits than the model.
        """
        margins, logits = [], []
        for rows, count in batching.blocks(len(images), self._batch):
            found = self._run(_by_intervals, images[rows], labels[rows], threat)
            margins.append(np.asarray(found[0])[:count])
            logits.append(np.asarray(found[1])[:count])
        _check_same(np.concatenate(logits), self.classifier.run(_logits, images))
        return np.asarray(_against_rivals(np.concatenate(margins), labels).min(axis=1))

    def by_crown(
        self, image: Array, label: int, threat: Ball, most: int | None = None
    ) -> Relaxation:
        """Layer by layer, each undecided neuron is bounded again, and keeps the tighter bounds.

        With `most`, only so many of each layer are: those whose lines lie furthest apart.
        """
        images, nodes = image[None], self.network.nodes
        known = {
            at: np.full((2, 1, *nodes[at].shape), np.inf, np.float32)
            for at in crown.worth_tightening(self.network, threat.norm)
        }

        def boxes_so_far() -> tuple[list[Box], list[Tensor]]:
            ends = tuple((at, -both[0], both[1]) for at, both in known.items())
            boxes, undecided = self._run(crown.boxes_and_gaps, images, threat, ends)
            return [Box(*box) for box in boxes], undecided

        (boxes, gaps), is_complete = boxes_so_far(), True
        for place, at in enumerate(known):
            gap = np.nan_to_num(np.ravel(gaps[place]), nan=np.inf)
            undecided = np.argsort(-gap)[: np.sum(gap > LEAST_GAP)]
            is_complete &= len(neurons := undecided[:most]) == len(undecided)
            if len(neurons):
                signs = np.repeat(np.array([1, -1], np.float32), len(neurons))
                task = boxes[: at + 1], images, threat, at
                least = self._least(crown.bound_neurons, task, np.tile(neurons, 2), signs)
                known[at].reshape(2, -1)[:, neurons] = -least.reshape(2, -1)
                boxes, gaps = boxes_so_far()
        rivals, labels = np.arange(self._classes), np.full(self._classes, label)
        margins = self._least(crown.bound_margins, (boxes, images, threat, None), rivals, labels)
        margins = _against_rivals(margins[None], [label])[0]
        return Relaxation(image, label, threat, boxes, margins, is_complete)

    def _least(self, kernel: Callable[..., Any], task: tuple[Any, ...], *columns: Array) -> Array:
        """Run a kernel of `crown` on blocks of the columns, and join its lower bounds."""
        parts = [
            np.asarray(self._run(kernel, *task, *(one[rows] for one in columns)))[:count]
            for rows, count in batching.blocks(len(columns[0]), self._block)
        ]
        return _finite(np.concatenate(parts))

    def by_slopes(self, relaxation: Relaxation) -> float:
        """Raise CROWN's margin by Adam on the slopes of its lines (Xu et al., 2021).

        Each rival class gets its own slopes. Unlike in alpha-CROWN, the bounds on the neurons stay
        as CROWN left them. It stops once the image is proved, or plainly will not be.
        """
        margins = relaxation.margins.copy()
        if not crown.curves_of(self.network) or not np.isfinite(relaxation.margin):
            return relaxation.margin
        rivals = np.argsort(margins)[: int((margins <= LEAST_MARGIN).sum())]
        # The worst rival goes alone: most images that fail, fail there.
        for some in np.split(rivals, range(1, len(rivals), _RIVALS_AT_ONCE)):
            if len(some):
                margins[some] = self.with_best_slopes(relaxation, some)
            if (margins[some] <= LEAST_MARGIN).any():
                break
        return float(margins.min())

    def with_best_slopes(
        self, relaxation: Relaxation, rivals: Array, enough: float = LEAST_MARGIN
    ) -> Array:
        """Optimise the margins against a few `rivals` until they are `enough`."""
        image, label, threat, boxes, margins, _ = relaxation
        count, rivals = len(rivals), rivals[batching.padded(0, len(rivals), _RIVALS_AT_ONCE)]
        shares = np.repeat(np.asarray(self._run(crown.usual_shares, boxes)), len(rivals), axis=0)
        best, trail, mean, squares = margins[rivals], [], 0.0, 0.0
        task = boxes, image[None], threat, rivals, np.full_like(rivals, label)
        for step in range(1, _SLOPE_STEPS + 1):
            found, gradient = map(np.asarray, self._run(crown.margins_and_gradient, *task, shares))
            trail.append(_finite(found))
            if (best := np.maximum(best, trail[-1])).min() > enough:
                break
            if step > _SETTLING_STEPS:
                at_this_pace = (_SLOPE_STEPS - step) * np.abs(found - trail[-5]) / 4
                if not np.all(best + at_this_pace > 0):
                    break
            gradient = np.nan_to_num(gradient, posinf=0, neginf=0)
            mean, squares = 0.8 * mean + 0.2 * gradient, 0.99 * squares + 0.01 * gradient**2
            direction = mean / (1 - 0.8**step) / (np.sqrt(squares / (1 - 0.99**step)) + 1e-8)
            shares = (shares + _SLOPE_RATE * _SLOPE_DECAY**step * direction).clip(0, 1)
        return np.asarray(best[:count])

    def by_branching(self, relaxation: Relaxation, most: float) -> Attempt:
        """Split neurons until the image is proved, or seems to need over `most` branches."""
        if relaxation.margin > LEAST_MARGIN:
            return Attempt(is_proved=True, branches=0)
        if not np.isfinite(relaxation.margin):
            return HOPELESS
        folding = Folding(self.network, self._run, relaxation)
        if len(folding.lower) * folding.columns > _MOST_WEIGHTS:
            return HOPELESS
        return Branching(folding, self.classifier.runner.on_batch).attempt(most)


def _finite(bounds: Array) -> Array:
    """A bound that has overflowed says nothing."""
    return np.where(np.isfinite(bounds), bounds, -np.inf)


def _against_rivals(margins: Array, labels: Sequence[int] | Array) -> Array:
    is_own = np.arange(margins.shape[1]) == np.asarray(labels)[:, None]
    return np.where(is_own, np.inf, _finite(margins))


def _check_same(ours: Array, theirs: Array) -> None:
    if not agree(*(z - z.mean(axis=1, keepdims=True) for z in (ours, theirs))):
        raise RobotError(
            "The model gives other answers than its layers do by robot's rules, so a proof would "
            "describe another model. One of its own layers may be random, or bypass keras.ops."
        )


def _logits(model: Classifier, images: Tensor) -> Tensor:
    return model.logits(images, deployed=model.head != "sigmoids")


def _by_intervals(
    network: Network, images: Tensor, labels: Tensor, threat: Ball
) -> tuple[Tensor, Tensor]:
    margins = propagation.margins_by_intervals(network, images, labels, threat)
    return margins, network.forward(images)
