"""Retraining on tests, under either protocol."""

import math
from dataclasses import dataclass

import numpy as np

from robot import engine
from robot.base.errors import RobotError
from robot.base.randomness import stream
from robot.base.records import Array, Arrays, Rng
from robot.classifier.adapter import Classifier
from robot.classifier.batching import batch_size
from robot.data.dataset import Split
from robot.engine import spill
from robot.hardening.class_weights import ClassWeights
from robot.hardening.losses import CrossEntropy, Trades
from robot.hardening.recipe import Recipe
from robot.hardening.training import Trainer, batches
from robot.methods.suite import Suite
from robot.results.events import Advanced, Listener, Stage

_PROBE_BATCH = 64
"""A few updates on smaller batches lose accuracy by chance, which says nothing of the rate."""


@dataclass
class Retrainer:
    """Create it while the classifier still holds the original weights."""

    classifier: Classifier
    train: Split
    recipe: Recipe
    emit: Listener

    def __post_init__(self) -> None:
        self.trainer = Trainer(self.classifier, self.recipe.averaging)
        self.class_weights = None
        if self.recipe.weighs_classes:
            self.classifier.reseed(stream(self.recipe.seed, "class weights"))
            self.class_weights = ClassWeights(self.classifier, self.train, self.recipe)

    def reset(self) -> None:
        """Forget all that training has built up, apart from the model's own weights."""
        self.trainer.reset()
        if self.class_weights:
            self.class_weights.reset()

    def draw(self, count: int, rng: Rng) -> tuple[Array, Array, Array]:
        """Random training images, augmented, with their labels and their rows.

        On a GPU the images of a fresh cycle are resident there, and so is all that is made of them.
        """
        rows = self._rows(count, rng)
        images = spill.by_pieces(
            lambda some: self.recipe.augment.apply(self.train.images(rows[some]), rng),
            (count, *self.train.shape),
        )
        if engine.is_accelerated() and not self.recipe.rules.keeps_all_tests:
            images = engine.as_resident(images) if images.nbytes < spill.LARGE else images
        return images, self.train.labels[rows], rows

    def _rows(self, count: int, rng: Rng) -> Array:
        if self.class_weights and (rows := self.class_weights.draw(count, rng)) is not None:
            return rows
        return rng.choice(len(self.train), count, replace=count > len(self.train))

    def on_fresh(
        self, kept: Suite, seeds: Array, clean_ratio: float, rate: float, rng: Rng
    ) -> list[float]:
        """On tests of the `seeds`, with `clean_ratio` clean images for each. Returns losses."""
        recipe, clean = self.recipe, self.draw(round(clean_ratio * len(kept)), rng)[:2]
        images, labels = joined(clean, kept.tests, kept.labels)
        plan = [
            rows
            for _ in range(recipe.epochs)
            for rows in batches(len(labels), recipe.batch_size, rng)
        ]
        columns = [images, labels]
        loss = Trades(recipe.trades_weight) if recipe.trades_weight else CrossEntropy()
        if recipe.trades_weight:
            columns.append(np.concatenate([clean[0], seeds[kept.seed_indices]]))
        in_batches = (tuple(column[rows] for column in columns) for rows in plan)
        factors = self.class_weights.factors if self.class_weights else None
        losses = self.trainer.updates(in_batches, rate, loss, factors)
        if self.class_weights:
            self.class_weights.after_cycle(rng)
        return losses

    def with_everything(self, tests: Arrays, rate: float, rng: Rng) -> list[float]:
        """The paper's D + tests."""
        epochs = range(self.recipe.epochs)
        return [loss for epoch in epochs for loss in self.epoch(epoch, tests, rate, rng)]

    def epoch(self, number: int, tests: Arrays, rate: float, rng: Rng) -> list[float]:
        """One pass over the tests and all training images, shuffled together."""
        (images, labels), recipe, losses = tests, self.recipe, []
        plan = batches(len(labels) + len(self.train), recipe.batch_size, rng)
        self.emit(Stage(f"retraining, epoch {number + 1} of {recipe.epochs}", len(plan)))
        for done, rows in enumerate(plan, start=1):
            ours, theirs = rows[rows < len(labels)], rows[rows >= len(labels)] - len(labels)
            batch, answers = joined(
                (images[ours], labels[ours]), self.train.images(theirs), self.train.labels[theirs]
            )
            losses.append(self.trainer.update(recipe.augment.apply(batch, rng), answers, rate))
            self.emit(Advanced(done))
        return losses

    def safe_rate(self) -> float:
        self.emit(Stage("finding a safe learning rate"))
        sample = self.train.sample(2 * batch_size(math.prod(self.train.shape)) + 64)
        rng = stream(self.recipe.seed, "learning rate")
        self.classifier.reseed(rng)
        size = max(self.recipe.batch_size, _PROBE_BATCH)
        return self.trainer.safe_learning_rate(sample.images(), sample.labels, size, rng)


def check_losses(losses: list[float]) -> None:
    if not np.isfinite(losses).all():
        raise RobotError("The loss became NaN. Lower --learning-rate.")


def joined(earlier: Arrays, *more: Array) -> Arrays:
    if not earlier:
        return more
    return tuple(spill.concatenate(pair) for pair in zip(earlier, more, strict=True))
