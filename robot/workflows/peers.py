"""Other models beside the main one, each fitted to the data as that is."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from robot.base.errors import RobotError
from robot.base.guesses import concerning
from robot.data.dataset import Dataset, Split
from robot.models.accuracy import clean_accuracy_or_refuse
from robot.models.adapter import Classifier
from robot.models.loading import LoadedModel
from robot.models.shapes import InputShape, input_shape
from robot.results.events import Passes
from robot.workflows.inputs import Inputs


class Companion(NamedTuple):
    loaded: LoadedModel
    classifier: Classifier
    range_origin: str
    accuracy: float
    notes: list[str]

    def describe(self) -> str:
        model, fed = describe_model(self.loaded, self.classifier), self.classifier.inputs.describe()
        return f"{model}, range {fed} ({self.range_origin})"


def describe_model(loaded: LoadedModel, classifier: Classifier) -> str:
    if loaded.deployed:
        return f"{loaded.name}: {loaded.deployed.describe()}, giving {classifier.head}"
    return f"{loaded.name}: {loaded.model.count_params():,} weights, output {classifier.head}"


def load_peers(
    inputs: Inputs, dataset: Dataset, sample: Split, class_names: tuple[str, ...], notes: list[str]
) -> list[tuple[str, Classifier]]:
    """The models of a differential test. Warnings about them are added to `notes`."""
    task = dataset, sample, class_names
    peers = [load_companion(inputs, one, "--peer-model", *task) for one in inputs.peer_sources()]
    notes += [str(note) for peer in peers for note in peer.notes]  # No verdict rests on a peer.
    return [(peer.loaded.name, peer.classifier) for peer in peers]


def load_companion(
    inputs: Inputs,
    source: Any,
    flag: str,
    dataset: Dataset,
    sample: Split,
    class_names: tuple[str, ...],
) -> Companion:
    config, objects = inputs.config.but(weights=None), {**inputs.objects, "model": source}
    own = replace(inputs, config=config, objects=objects)
    name = source if isinstance(source, str | Path) else getattr(source, "name", "object")
    try:
        loaded = own.read_model()
        _check_comparable(shape := input_shape(loaded.model), sample, len(class_names))
        fitted, origin = own.fit(loaded, shape, dataset, sample)
        _check_comparable(shape._replace(outputs=fitted.classes), sample, len(class_names))
        accuracy = clean_accuracy_or_refuse(fitted, sample.images(), sample.labels, class_names)
    except RobotError as error:
        raise RobotError(f"{flag} {name}: {str(error).removeprefix(f'{name} ')}") from None
    found = *loaded.notes, *inputs.unless_stated(fitted.notes)
    notes = [concerning(f"{flag} {loaded.name}", note) for note in found]
    fitted.classifier.runner.on_batch = lambda images: inputs.emit(Passes(images))
    return Companion(loaded, fitted.classifier, origin, accuracy, notes)


def _check_comparable(shape: InputShape, sample: Split, classes: int) -> None:
    if shape.outputs not in (None, classes):
        raise RobotError(f"It has {shape.outputs} classes, not {classes} as --model has.")
    if shape.size not in (None, sample.shape[:2]):
        raise RobotError(
            "It takes images of {}x{}, and --model of {}x{}. Put a Resizing layer into one of "
            "them, so that both get the same images.".format(*shape.size, *sample.shape)
        )
