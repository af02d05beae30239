"""`train`: an ordinary, unhardened model to start from."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from robot.base.errors import RobotError, blame, list_names, suggest
from robot.base.randomness import stream
from robot.base.records import Rng
from robot.data.dataset import Split
from robot.data.splits import Splits, lacking_classes, three_splits
from robot.engine import keras
from robot.evaluation.deadline import at_most
from robot.evaluation.trial import correct
from robot.hardening.retraining import check_losses
from robot.hardening.set_up import sample_weights
from robot.hardening.training import Batch, Trainer, batches
from robot.models import architectures
from robot.models.adapter import Classifier
from robot.models.inputs import InputConvention
from robot.models.notes import remember
from robot.models.saving import save_keras
from robot.models.shapes import InputShape
from robot.models.training_record import TrainingRecord
from robot.results import Training
from robot.results.events import Advanced, Listener, Notice, Stage, Understood
from robot.runs.ownership import check_new_file
from robot.settings.schema import TrainRecipe
from robot.workflows import data_use
from robot.workflows.inputs import Inputs, describe_device

_LEAST_SECONDS = 10


def train(
    inputs: Inputs,
    out: Path | None,
    check: Callable[[Splits], None] | None = None,
    seconds: float = math.inf,
) -> Training:
    """`check` may refuse the data before any time is spent on it. Training ends after `seconds`."""
    config, emit = inputs.config, inputs.emit
    recipe = config.train.named(config.train.architecture)
    if recipe.architecture not in architectures.ARCHITECTURES:
        hint = suggest(recipe.architecture, architectures.ARCHITECTURES)
        raise RobotError(f"Unknown architecture '{recipe.architecture}'. {hint}")
    inputs.check_sources(with_model=False)
    if out:
        check_new_file(out, ".keras")
    dataset = inputs.read_data(InputShape())
    splits, names = three_splits(dataset), dataset.class_names
    splits.require("train", "validation", "test")
    if check:
        check(splits)
    if len(names) < 2:
        raise RobotError("The data has one class; a classifier needs at least two.")
    shape = "x".join(map(str, splits["train"].shape))
    keras.utils.set_random_seed(config.seed % 2**32)
    with blame(f"{recipe.architecture} cannot take images of {shape}"):
        model = architectures.build(
            recipe.architecture, splits["train"].shape, len(names), recipe.width
        )
    account = data_use.account(dataset, splits.parts, splits.sources, "test", splits.left_out)
    width = "" if recipe.width == 1 else f" at width {recipe.width:g}"
    understood = {
        "model": f"{recipe.architecture}{width}: {model.count_params():,} weights, output softmax",
        "input": f"{shape}, range 0..1",
        **data_use.opening_lines(config, account, splits.origin),
        "classes": f"{len(names)}: {list_names(names)}",
        "device": describe_device(inputs.config.mixed_precision),
    }
    emit(Understood(understood))
    warnings = [*dataset.notes, *lacking_classes(splits.parts, names)]
    for warning in warnings:
        emit(Notice(warning))

    classifier, began = Classifier(model, InputConvention(), "softmax"), time.perf_counter()
    classifier.mixed_precision = bool(config.mixed_precision)
    classifier.upright = inputs.config.upright
    classifier.record = TrainingRecord.of([splits["train"].keys], splits["validation"].keys)
    trainer, accuracy = Trainer(classifier), 0.0
    epochs = 0
    with at_most(max(seconds, _LEAST_SECONDS), classifier):
        for epoch in range(recipe.epochs):
            loss = _epoch(trainer, splits["train"], recipe, epoch, stream(config.seed, epoch), emit)
            accuracy, epochs = float(correct(classifier, splits["validation"]).mean()), epoch + 1
            line = f"Epoch {epochs:<4}loss {loss:.4f}  validation accuracy {accuracy:.1%}"
            emit(Notice(line, is_warning=False))
    if epochs < recipe.epochs:
        emit(Notice(f"--max-minutes cut the clean training short, in epoch {epochs + 1}."))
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
        warnings=tuple(warnings),
        data=account,
        paths={"model": str(out)} if out else {},
        model=model,
    )


def _epoch(
    trainer: Trainer, data: Split, recipe: TrainRecipe, epoch: int, rng: Rng, emit: Listener
) -> float:
    decays = sum(epoch >= share * recipe.epochs for share in recipe.decay_at)
    plan, losses, weights = (
        batches(len(data), recipe.batch_size, rng),
        [],
        sample_weights(data, None),
    )
    emit(Stage(f"epoch {epoch + 1} of {recipe.epochs}", len(plan)))
    for rows in plan:
        images = recipe.augment.apply(data.images(rows), rng)
        batch = Batch(images, data.labels[rows], weights=None if weights is None else weights[rows])
        losses += trainer.updates([batch], recipe.learning_rate / 10**decays).losses
        emit(Advanced(len(losses)))
    check_losses(losses)
    return float(np.mean(losses))
