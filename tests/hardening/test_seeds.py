import numpy as np
import pytest

import robot
from robot.engine import keras
from robot.hardening.augmentation import Augmentation
from robot.hardening.recipe import Recipe
from robot.hardening.seeds import SeedSource
from robot.hardening.training import Trainer
from robot.models.random_layers import OwnAugmentation, augmentation_layers, own_augmentation
from tests.helpers import SHAPE, linear, rng, split_of, wrap

layers = keras.layers
OPEN = Augmentation(shift=None, flip=None)


class ByRule:
    def __init__(self, rule):
        self.predict = rule


def by_brightness(images):
    return (images.mean(axis=(1, 2, 3)) > 0.5).astype(int)


def by_side(images):
    return (images[:, :, :8].mean(axis=(1, 2, 3)) > images[:, :, 8:].mean(axis=(1, 2, 3))) * 1


def with_one_rare_arrow(images):
    return np.where(images[:, :, 0].mean(axis=(1, 2)) > 1.15, 2, by_brightness(images))


def by_one_pixel(images):
    return (images[:, 3, 3, 0] + images[:, 3, 12, 0] > 2 * images.mean(axis=(1, 2, 3))) * 1


@pytest.mark.parametrize(
    ("rule", "flip", "shift"),
    [
        (by_brightness, True, True),
        (by_side, False, None),
        (with_one_rare_arrow, False, None),
        (by_one_pixel, True, False),
    ],
)
def test_a_change_is_used_only_if_every_class_allows_it(rule, flip, shift):
    images = (rng().random((1000, 1, 1, 1)) + 0.1 * rng(1).random((1000, 16, 16, 1))).astype("f")
    images[:15, :, 0] = 1.2
    chosen = OPEN.settled(ByRule(rule), split_of(images, rule(images)))
    assert chosen.flip == flip
    assert shift is None or bool(chosen.shift) == shift
    assert (
        OPEN.but(flip=not flip).settled(ByRule(rule), split_of(images, rule(images))).flip != flip
    )


def test_each_epoch_draws_every_image_once_and_a_restored_source_goes_on_alike():
    problem, recipe = linear(3), Recipe(shuffled_epochs=True)
    task = problem.classifier, split_of(problem.images, problem.labels), recipe, None, None
    first, second = SeedSource(*task), SeedSource(*task)
    early = first.draw(40, rng())[2]
    second.set_state(first.get_state())
    later = first.draw(88, rng(1))[2]
    np.testing.assert_array_equal(second.draw(88, rng(2))[2], later)
    epochs = np.concatenate([early, later]).reshape(2, 64)
    assert (np.sort(epochs) == np.arange(64)).all()
    assert (epochs[0] != epochs[1]).any()


def with_layers(*first):
    keras.utils.set_random_seed(0)
    rest = [layers.Conv2D(2, 3), layers.GlobalMaxPooling2D(), layers.Dropout(0.0), layers.Dense(3)]
    return wrap(keras.Sequential([keras.Input(SHAPE), *first, *rest]))


class Upturn(layers.Layer):
    def call(self, images, training=False):
        return keras.ops.flip(images, 1) if training else images


@pytest.mark.core
def test_the_update_sees_exactly_the_test_whatever_augmentation_the_model_holds():
    block = keras.Sequential([layers.RandomFlip(), layers.RandomRotation(0.2)])
    augmenting, problem = with_layers(block, Upturn()), linear(3)
    assert len(augmentation_layers(augmenting.model)) == 3
    right = augmenting.predict_logits(problem.images)
    expected = keras.losses.sparse_categorical_crossentropy(problem.labels, right, True)
    loss = Trainer(augmenting).update(problem.images, problem.labels, 0.0)
    assert loss == pytest.approx(float(np.mean(expected)), rel=1e-5)


@pytest.mark.core
def test_the_models_layers_change_the_seeds_in_the_pixels_that_they_are_built_for():
    brighter = layers.RandomBrightness((0.1, 0.1), value_range=(-100, 100))
    classifier = with_layers(
        layers.Rescaling(200, -100), brighter, Upturn(), layers.RandomCrop(4, 4)
    )
    own, images = OwnAugmentation(classifier, SHAPE), linear(3).images[:5]
    assert own.names == ["RandomBrightness", "Upturn"]
    np.testing.assert_allclose(own(images), images[:, ::-1] + 0.1, atol=1e-5)


class Prepare(layers.Layer):
    def __init__(self, turns):
        super().__init__()
        self.turns = turns

    def call(self, images, training=False):
        return (keras.ops.flip(images, 1) if training and self.turns else images) / 100 - 3


class Squared(Upturn):
    def call(self, images, training=False):
        return super().call(images, training) ** 2


def test_only_the_random_part_of_a_users_layer_reaches_the_seeds():
    images = linear(3).images[:5]
    own = OwnAugmentation(with_layers(Prepare(True)), SHAPE)
    np.testing.assert_allclose(own(images), images[:, ::-1], atol=1e-3)
    for layer in (Prepare(False), Squared(), layers.MixUp(), layers.Dropout(0.5)):
        assert OwnAugmentation(with_layers(layer), SHAPE).names == []


def test_the_layers_are_tried_once_and_a_fault_in_one_is_not_taken_for_another_size():
    class Faulty(layers.Layer):
        def call(self, images, training=False):
            return {False: images}[training]

    classifier = with_layers(Upturn())
    assert own_augmentation(classifier, SHAPE) is own_augmentation(classifier, SHAPE)
    with pytest.raises(robot.RobotError, match="The layer Faulty fails in training"):
        OwnAugmentation(with_layers(Faulty()), SHAPE)


def test_a_layer_is_found_wherever_a_subclass_declares_it():
    class Backwards(keras.Model):
        def __init__(self):
            super().__init__()
            self.body, self.flip = with_layers().model, layers.RandomFlip()

        def call(self, images, training=False):
            return self.body(self.flip(images, training=training), training=training)

    assert OwnAugmentation(wrap(Backwards()), SHAPE).names == ["RandomFlip"]


@pytest.mark.core
def test_the_users_own_fit_augments_the_seeds_alone_and_leaves_their_step_as_it_was():
    class Spy:
        def generate(self, classifier, seeds, labels, threat, rng):
            tests.append(seeds)
            return robot.Candidates.one_per_seed(seeds)

    def loss_of(images):
        return float(model.loss(np.zeros(len(images)), model(images)))

    tests, model = [], with_layers(Upturn()).model
    model.compile(keras.optimizers.SGD(0.0), keras.losses.SparseCategoricalCrossentropy(True))
    images = np.repeat(rng().random((1, *SHAPE), np.float32), 64, axis=0)
    robust = robot.RobustModel(model, 0.1, input_range=(0, 1))
    robust._methods = Spy(), robust._methods[1]
    history = robust.fit(images, np.zeros(64, int), batch_size=64, verbose=0)
    assert 0 < (np.abs(tests[0] - images) > 0.01).any(axis=(1, 2, 3)).sum() < 32
    assert history.history["loss"][0] == pytest.approx(loss_of(tests[0]), rel=1e-4)
    model.reset_metrics()
    plain = model.train_on_batch(images, np.zeros(64, int))
    assert plain == pytest.approx(loss_of(images[:, ::-1]), rel=1e-4)
