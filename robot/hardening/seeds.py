"""New seeds are training images, which are drawn and augmented here."""

import functools
from collections.abc import Sequence

import numpy as np

from robot.base.randomness import stream
from robot.base.records import Array, Arrays, Rng
from robot.data.dataset import Split
from robot.engine import spill
from robot.hardening.class_weights import ClassWeights
from robot.hardening.recipe import Recipe
from robot.hardening.set_up import UsersAugmentation
from robot.models.adapter import Classifier
from robot.models.random_layers import own_augmentation

_LEAST_OWN_SHARE = 0.125
"""This share of the seeds goes through the model's own augmentation layers from the start."""


class SeedSource:
    def __init__(
        self,
        classifier: Classifier,
        train: Split,
        recipe: Recipe,
        users: UsersAugmentation | None,
        class_weights: ClassWeights | None,
    ) -> None:
        self._train, self._recipe, self._class_weights = train, recipe, class_weights
        self._users, self._own = users, own_augmentation(classifier, train.shape)
        self.set_state(())

    def draw(self, count: int, rng: Rng) -> tuple[Array, Array, Array]:
        """Return augmented training images, with their labels and their rows."""
        rows, train = self._rows(count, rng), self._train

        def seeds_of(some: slice) -> Array:
            return self.through_own_layers(self.augmented(train.images(rows[some]), rng), rng)

        return spill.by_pieces(seeds_of, (count, *train.shape)), train.labels[rows], rows

    def augmented(self, images: Array, rng: Rng) -> Array:
        images = self._recipe.augment.apply(images, rng, self._share())
        return self._users(images, rng) if self._users else images

    def through_own_layers(self, images: Array, rng: Rng) -> Array:
        """Apply the model's own augmentation, which only clean images may go through."""
        if not self._own.names:
            return images
        changed = rng.random(len(images)) < max(self._share(), _LEAST_OWN_SHARE)
        images = np.array(images)
        images[changed] = self._own(images[changed])
        return images

    def _share(self) -> float:
        return self._recipe.augment.share_after(self.drawn / len(self._train))

    def _rows(self, count: int, rng: Rng) -> Array:
        weights = self._class_weights
        extra = weights.extra_rows(count, rng) if weights else np.empty(0, np.int64)
        count, size = count - len(extra), len(self._train)
        if self._recipe.shuffled_epochs:
            rows = self._next_in_turn(count, rng)
        else:
            rows = rng.choice(size, count, replace=count > size)
        self.drawn += count
        return rng.permutation(np.concatenate([rows, extra])) if len(extra) else rows

    def _next_in_turn(self, count: int, rng: Rng) -> Array:
        if not self.drawn:
            self._shuffle_seed = int(rng.integers(2**62))
        epochs, places = np.divmod(self.drawn + np.arange(count), len(self._train))
        rows = np.empty(count, np.int64)
        for epoch in np.unique(epochs).tolist():
            order = _order(self._shuffle_seed, epoch, len(self._train))
            rows[epochs == epoch] = order[places[epochs == epoch]]
        return rows

    def get_state(self) -> Arrays:
        return (np.array([self.drawn, self._shuffle_seed]),)

    def set_state(self, state: Sequence[Array]) -> None:
        self.drawn, self._shuffle_seed = map(int, state[0] if state else (0, 0))


@functools.lru_cache(maxsize=1)
def _order(seed: int, epoch: int, size: int) -> Array:
    return stream(seed, "epoch", epoch).permutation(size)
