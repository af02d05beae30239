"""Train an ordinary, unhardened model to start from."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from robot.base.errors import RobotError, blame, suggest
from robot.base.randomness import stream
from robot.base.records import Record, Rng
from robot.data.dataset import Dataset, Split
from robot.data.splits import Splits, lacking_classes, three_splits
from robot.engine import keras
from robot.evaluation.deadline import at_most
from robot.evaluation.portions import correct
from robot.hardening.augmentation import Changes
from robot.hardening.retraining import check_losses
from robot.hardening.set_up import sample_weights
from robot.hardening.training import Batch, Trainer, batches
from robot.models import architectures
from robot.models.adapter import Classifier
from robot.models.inputs import InputConvention, InputShape
from robot.models.notes import remember
from robot.models.saving import save_keras
from robot.models.training_record import TrainingRecord
from robot.results import Training
from robot.results.events import Advanced, Listener, Notice, Stage
from robot.subject.briefing import Briefing
from robot.subject.inputs import Inputs

_LEAST_SECONDS = 10


class TrainRecipe(Record):
    architecture: str = "lenet5"
    width: float = Field(1.0, gt=0, le=16)
    """This multiplies every number of filters and hidden units."""
    epochs: PositiveInt = 10
    batch_size: PositiveInt = 64
    learning_rate: PositiveFloat = 1e-3
    decay_at: tuple[float, ...] = ()
    """The rate falls tenfold after each of these shares of the epochs."""
    augment: Changes = Changes()

    def named(self, architecture: str) -> Self:
        """Return this recipe for `NAME` or `NAME@WIDTH`."""
        name, has_width, text = architecture.partition("@")
        if name not in (known := architectures.ARCHITECTURES):
            raise RobotError(f"Unknown architecture '{name}'. {suggest(name, known)}")
        try:
            width = float(text) if has_width else self.width
            return self.parse(dict(self) | {"architecture": name, "width": width})
        except (ValueError, RobotError):
            raise RobotError(
                f"'{architecture}' needs a width above 0 and up to 16, such as {name}@0.25."
            ) from None


def read_for_training(
    inputs: Inputs, shape: InputShape, check: Callable[[Splits], None] | None
) -> tuple[Dataset, Splits]:
    """`check` may refuse the data before any time is spent on it."""
    dataset = inputs.read_data(shape)
    splits = three_splits(dataset)
    splits.require("train", "validation", "test")
    if check:
        check(splits)
        Briefing(inputs.emit, warnings=dataset.notes).refuse_doubts()
    if not np.isin(splits["test"].labels, splits["train"].labels).any():
        raise RobotError("No class of the test images is a class of the training images.")
    if len(dataset.class_names) < 2:
        raise RobotError("The data has one class; a classifier needs at least two.")
    return dataset, splits


def train_new_model(
    inputs: Inputs,
    recipe: TrainRecipe,
    seed: int,
    out: Path | None,
    check: Callable[[Splits], None] | None = None,
    seconds: float = math.inf,
) -> Training:
    """Build the recipe's architecture and train it, for at most so many `seconds`."""
    dataset, splits = read_for_training(inputs, InputShape(), check)
    train, names, emit = splits["train"], dataset.class_names, inputs.emit
    shape = "x".join(map(str, train.shape))
    keras.utils.set_random_seed(seed % 2**32)
    with blame(f"{recipe.architecture} cannot take images of {shape}"):
        model = architectures.build(recipe.architecture, train.shape, len(names), recipe.width)
    name = recipe.architecture + ("" if recipe.width == 1 else f" at width {recipe.width:g}")
    briefing = Briefing(emit)
    briefing.lines["model"] = f"{name}: {model.count_params():,} weights, output softmax"
    briefing.lines["input"] = f"{shape}, range 0..1"
    briefing.add_data(inputs.data.data, dataset, splits, "test", names)
    briefing.add_device(inputs.model.mixed_precision)
    briefing.warn(*dataset.notes, *lacking_classes(splits.parts, names))
    briefing.tell()

    classifier, began = Classifier(model, InputConvention(), "softmax"), time.perf_counter()
    classifier.mixed_precision = bool(inputs.model.mixed_precision)
    classifier.upright, classifier.class_order = inputs.data.upright, dataset.class_order
    classifier.record = TrainingRecord.of([train.keys], splits["validation"].keys)
    trainer, accuracy, done = Trainer(classifier), 0.0, 0
    with at_most(max(seconds, _LEAST_SECONDS), classifier):
        for epoch in range(recipe.epochs):
            loss = _epoch(trainer, train, recipe, epoch, stream(seed, epoch), emit)
            accuracy, done = float(correct(classifier, splits["validation"]).mean()), epoch + 1
            line = f"Epoch {done:<4}loss {loss:.4f}  validation accuracy {accuracy:.1%}"
            emit(Notice(line, is_warning=False))
    if done < recipe.epochs:
        emit(Notice(f"--max-minutes cut the clean training short, in epoch {done + 1}."))
    test = splits["test"].sample(None if seconds == math.inf else 32)  # harden tests it again.
    remember(classifier)
    if out:
        save_keras(classifier, out)
    return Training(
        architecture=recipe.architecture,
        epochs=recipe.epochs,
        validation_accuracy=accuracy,
        clean_accuracy=float(correct(classifier, test).mean()),
        samples=len(test),
        seconds=time.perf_counter() - began,
        warnings=tuple(briefing.warnings),
        data=briefing.data,
        paths={"model": str(out)} if out else {},
        model=model,
    )


def _epoch(
    trainer: Trainer, data: Split, recipe: TrainRecipe, epoch: int, rng: Rng, emit: Listener
) -> float:
    decays = sum(epoch >= share * recipe.epochs for share in recipe.decay_at)
    plan, weights = batches(len(data), recipe.batch_size, rng), sample_weights(data, None)
    emit(Stage(f"epoch {epoch + 1} of {recipe.epochs}", len(plan)))
    losses = []
    for rows in plan:
        images = recipe.augment.apply(data.images(rows), rng)
        batch = Batch(images, data.labels[rows], weights=None if weights is None else weights[rows])
        losses += trainer.updates([batch], recipe.learning_rate / 10**decays).losses
        emit(Advanced(len(losses)))
    check_losses(losses)
    return float(np.mean(losses))
