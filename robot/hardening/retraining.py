"""The `Retrainer` turns tests into batches for the trainer, under either protocol."""

import functools
import math

import numpy as np

from robot.base.errors import RobotError
from robot.base.randomness import stream
from robot.base.records import Array, Arrays, Rng
from robot.bounds.network import network_of
from robot.data.dataset import Split
from robot.engine import spill
from robot.hardening.class_weights import FIRST_PROBE, ClassWeights
from robot.hardening.losses import Bounded, Generalised, Loss, Trades, cross_entropy
from robot.hardening.recipe import Recipe
from robot.hardening.seeds import SeedSource
from robot.hardening.set_up import SetUp, class_means, sample_weights
from robot.hardening.training import Batch, Trainer, Updates, batches
from robot.methods.suite import Suite
from robot.models.adapter import Classifier
from robot.models.batching import batch_size
from robot.results.events import Advanced, Listener, Stage
from robot.threats.threat import Threat

_SEEDS_TO_BOUND, _SEEDS_TO_DOUBLE = 16_000, 16_000
_PROBE_BATCH = 64
"""A few updates on smaller batches lose accuracy by chance, which says nothing of the rate."""


class Retrainer:
    """Create it while the classifier still holds the original weights.

    A `set_up` comes with the recipe that `SetUp.settled` returned beside it. The class floors are
    first measured on `probe_images` images.
    """

    def __init__(
        self,
        classifier: Classifier,
        train: Split,
        recipe: Recipe,
        emit: Listener,
        set_up: SetUp | None = None,
        probe_images: int = FIRST_PROBE,
    ) -> None:
        if not set_up:
            set_up, recipe = SetUp().settled(recipe, classifier.model)
        self.classifier, self.train, self.recipe = classifier, train, recipe
        self.emit, self.set_up = emit, set_up
        self.bound_share = recipe.share_for_bounds
        """It starts as the recipe's, and the loop changes it from round to round."""
        self._weights, self._network = sample_weights(train, set_up.class_weight), set_up.network
        self.class_weights = None
        if recipe.weighs_classes:
            emit(Stage("measuring each class", probe_images, True))
            classifier.reseed(stream(recipe.seed, "class weights"))
            self.class_weights = ClassWeights(classifier, train, recipe, probe_images)
        self.seeds = SeedSource(classifier, train, recipe, set_up.augmentation, self.class_weights)

    @functools.cached_property
    def trainer(self) -> Trainer:
        recipe = self.recipe
        return Trainer(self.classifier, recipe.averaging, recipe.fine_tuning, self.set_up.optimiser)

    def reset(self) -> None:
        """Forget all that training has built up, apart from the model's own weights."""
        self.trainer.reset()
        self.seeds.set_state(())
        if self.class_weights:
            self.class_weights.reset()

    def on_fresh(
        self,
        kept: Suite,
        seeds: Array,
        rows: Array,
        clean_ratio: float,
        rate: float,
        rng: Rng,
        threat: Threat,
        with_gradients: bool,
    ) -> Updates:
        """Train on tests of the `seeds`, with `clean_ratio` clean images for each.

        `rows` are the seeds' rows in the training set. The gradient at each test is returned only
        if the loss climbs as the search's does.
        """
        clean, size = self.seeds.draw(round(clean_ratio * len(kept)), rng), self._batch_size()
        images, labels, rows = joined(clean, kept.tests, kept.labels, rows[kept.seed_indices])
        plan = [some for _ in range(self.recipe.epochs) for some in batches(len(labels), size, rng)]
        whole = Batch(images, labels, None, None if self._weights is None else self._weights[rows])
        if isinstance(loss := self._loss(threat), Trades | Bounded):
            whole = whole._replace(seeds=np.concatenate([clean[0], seeds[kept.seed_indices]]))
        factors = self.class_weights.factors if self.class_weights else None
        with_gradients &= whole.seeds is None
        done = self.trainer.updates(map(whole.take, plan), rate, loss, factors, with_gradients)
        if self.class_weights:
            self.class_weights.after_cycle(rng)
        if done.gradients is None:
            return done
        last_epoch = np.concatenate(plan)[-len(labels) :]
        places = np.argsort(last_epoch)[len(clean[1]) :]
        return done._replace(gradients=done.gradients[-len(labels) :][places])

    def _batch_size(self) -> int:
        """Small batches learn most from the first seeds. Later, large ones are faster."""
        recipe, size, seeds = self.recipe, self.recipe.batch_size, self.seeds.drawn
        while recipe.batch_growth and seeds > _SEEDS_TO_DOUBLE and size < recipe.cycle_seeds:
            size, seeds = 2 * size, seeds // 8
        return size

    def _loss(self, threat: Threat) -> Loss:
        recipe = self.recipe
        if self.bound_share:
            assert threat.ball
            self._network = self._network or network_of(self.classifier, self.train.shape)
            return Bounded(self._network, threat.ball, self.bound_share)
        if recipe.trades_weight:
            return Trades(recipe.trades_weight)
        # At first most tests are hopeless, and the model must learn from them all the same.
        power = recipe.loss_power * min((self.seeds.drawn + 1) / _SEEDS_TO_BOUND, 1)
        return Generalised(power) if power else cross_entropy

    def with_everything(self, tests: Arrays, rate: float, rng: Rng) -> list[float]:
        epochs = range(self.recipe.epochs)
        return [loss for epoch in epochs for loss in self.epoch(epoch, tests, rate, rng)]

    def epoch(self, number: int, tests: Arrays, rate: float, rng: Rng) -> list[float]:
        """Train once on the tests and all training images, shuffled together, as the paper does."""
        (images, labels), recipe, losses = tests, self.recipe, []
        plan = batches(len(labels) + len(self.train), recipe.batch_size, rng)
        weights = self._weights
        if weights is not None:
            weights = np.r_[class_means(weights, self.train.labels, labels), weights]
        self.emit(Stage(f"retraining, epoch {number + 1} of {recipe.epochs}", len(plan)))
        for done, rows in enumerate(plan, start=1):
            ours, theirs = rows[rows < len(labels)], rows[rows >= len(labels)] - len(labels)
            clean = self.seeds.through_own_layers(self.train.images(theirs), rng)
            batch, answers = joined((images[ours], labels[ours]), clean, self.train.labels[theirs])
            whole = Batch(self.seeds.augmented(batch, rng), answers)
            if weights is not None:
                whole = whole._replace(weights=weights[np.r_[ours, len(labels) + theirs]])
            losses += self.trainer.updates([whole], rate).losses
            self.emit(Advanced(done))
        return losses

    def first_rate(self) -> float:
        return self.recipe.learning_rate or self.set_up.optimiser.rate or self.safe_rate()

    def safe_rate(self) -> float:
        if not (tuning := self.recipe.fine_tuning).probe_rate:
            return tuning.usual_rate(self.classifier.model, self.set_up.optimiser.is_muon)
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
