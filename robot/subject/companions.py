"""Other models beside the main one: peers, an original, a source or a baseline."""

from pathlib import Path
from typing import Any, NamedTuple

from robot.base.errors import RobotError
from robot.base.guesses import concerning
from robot.data.dataset import Dataset, Split
from robot.models.accuracy import clean_accuracy_or_refuse
from robot.models.adapter import Classifier
from robot.models.inputs import InputShape, input_shape
from robot.subject.feeding import Fed, feed
from robot.subject.inputs import Inputs


class Companion(NamedTuple):
    fed: Fed
    accuracy: float
    warnings: list[str]

    @property
    def name(self) -> str:
        return self.fed.loaded.name

    @property
    def classifier(self) -> Classifier:
        return self.fed.classifier


def load_companion(
    inputs: Inputs,
    source: Any,
    flag: str,
    dataset: Dataset,
    sample: Split,
    classes: tuple[str, ...],
) -> Companion:
    """Load a model and fit it to the data, as the main one was. Each message names its `flag`."""
    inputs = inputs.with_model(model=source, weights=None)
    name = source if isinstance(source, str | Path) else getattr(source, "name", "object")
    try:
        loaded = inputs.read_model()
        _check_comparable(shape := input_shape(loaded.model), sample, len(classes))
        fed = feed(inputs, loaded, shape, dataset, sample)
        _check_comparable(shape._replace(outputs=len(fed.class_names)), sample, len(classes))
        accuracy = clean_accuracy_or_refuse(fed.fitted, sample.images(), sample.labels, classes)
    except RobotError as error:
        raise RobotError(f"{flag} {name}: {str(error).removeprefix(f'{name} ')}") from None
    found = *loaded.notes, *fed.warnings(inputs)
    return Companion(fed, accuracy, [concerning(f"{flag} {loaded.name}", one) for one in found])


def _check_comparable(shape: InputShape, sample: Split, classes: int) -> None:
    if shape.outputs not in (None, classes):
        raise RobotError(f"It has {shape.outputs} classes, not {classes} as --model has.")
    if shape.size not in (None, sample.shape[:2]):
        raise RobotError(
            "It takes images of {}x{}, and --model of {}x{}. Put a Resizing layer into one of "
            "them, so that both get the same images.".format(*shape.size, *sample.shape)
        )
