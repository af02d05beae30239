"""From a KerasHub preset and labelled images to a classifier of those classes."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.errors import RobotError
from robot.data.splits import Splits
from robot.engine import keras
from robot.evaluation.portions import chunks
from robot.hardening.clean_training import read_for_training
from robot.models import hub
from robot.models.adapter import Classifier
from robot.models.batching import batch_for
from robot.models.heads import fit_linear
from robot.models.inputs import InputConvention, input_shape
from robot.models.saving import save_keras
from robot.models.speed import speed_of
from robot.models.training_record import TrainingRecord
from robot.results.events import Notice, Passes, Stage
from robot.subject.inputs import Inputs

_SHARE_OF_BUDGET = 0.04
_MOST_IMAGES = 10_000
_FEWEST_FOR_A_CLASS = 10


def save_with_head(inputs: Inputs, out: Path, check: Callable[[Splits], None]) -> None:
    """A preset keeps its own head if that has the data's number of classes."""
    loaded = inputs.read_model()
    task, shape = loaded.model, input_shape(loaded.model)
    if not hub.takes_8_bit_range(task):
        raise RobotError(
            f"{loaded.name} has no preprocessor that takes pixels in 0..255. Fit its head in "
            "KerasHub, and pass the saved .keras file."
        )
    dataset, splits = read_for_training(inputs, shape._replace(outputs=None), check)
    classes = len(dataset.class_names)
    convention = InputConvention(high=255.0)
    if loaded.has_head and shape.outputs == classes:
        inputs.emit(Notice(f"{loaded.name} keeps its own head.", is_warning=False))
    else:
        task = hub.with_new_head(task, classes)
        _fit_head(inputs, task, convention, splits, classes)
    classifier = Classifier(task, convention, "logits")
    classifier.upright, classifier.class_order = inputs.data.upright, dataset.class_order
    classifier.record = TrainingRecord.of([splits["train"].keys], splits["validation"].keys)
    save_keras(classifier, out)


def _fit_head(
    inputs: Inputs, task: Any, convention: InputConvention, splits: Splits, classes: int
) -> None:
    body = keras.Model(task.input, task.output_dense.input)
    preprocess = replace(convention, preprocess=lambda images: hub.preprocessed(task, images))
    features, train = _Features(body, preprocess, task), splits["train"]
    inputs.emit(Stage("trying the backbone on the data"))
    seconds = _SHARE_OF_BUDGET * inputs.seconds
    speed = speed_of(features, train.images(slice(32)))
    usual = min(len(train), _MOST_IMAGES)
    train = train.sample(speed.affords(seconds, 1, usual, _FEWEST_FOR_A_CLASS * classes))
    inputs.emit(Stage("fitting a new head", len(train), True))
    features.runner.on_batch = lambda images: inputs.emit(Passes(images))
    found = [
        features.predict_logits(train.images(rows)) for rows in chunks(train, np.arange(len(train)))
    ]
    task.output_dense.set_weights(fit_linear(np.concatenate(found), train.labels, classes))
    note = f"Fitted a new head for {classes} classes, on {len(train):,} training images."
    inputs.emit(Notice(note, is_warning=False))


class _Features(Classifier):
    """Its logits are the inputs of the task's last layer."""

    def __init__(self, body: Any, inputs: InputConvention, task: Any) -> None:
        super().__init__(body, inputs, "logits")
        self._task = task

    def batch_size(self, values_per_image: int) -> int:
        return batch_for(self._task, values_per_image)
