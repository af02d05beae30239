"""Other models beside the main one, each fitted to the data as that is."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from robot.base.errors import RobotError
from robot.base.guesses import concerning
from robot.classifier.accuracy import clean_accuracy_or_refuse
from robot.classifier.adapter import Classifier
from robot.classifier.shapes import input_shape
from robot.data.dataset import Dataset, Split
from robot.workflows.inputs import Inputs


def load_peers(
    inputs: Inputs, dataset: Dataset, sample: Split, class_names: tuple[str, ...], notes: list[str]
) -> list[tuple[str, Classifier]]:
    """The models of a differential test."""
    return [
        load_companion(inputs, source, "--peer-model", dataset, sample, class_names, notes)
        for source in inputs.peer_sources()
    ]


def load_companion(
    inputs: Inputs,
    source: Any,
    flag: str,
    dataset: Dataset,
    sample: Split,
    class_names: tuple[str, ...],
    notes: list[str],
) -> tuple[str, Classifier]:
    """Its name and its adapter. Warnings about it are added to `notes`."""
    config, objects = inputs.config.but(weights=None), {**inputs.objects, "model": source}
    own = replace(inputs, config=config, objects=objects)
    try:
        loaded = own.read_model()
        fitted, _ = own.fit(loaded, input_shape(loaded.model), dataset, sample)
        if fitted.classes != len(class_names):
            raise RobotError(f"It has {fitted.classes} classes, not {len(class_names)}.")
        clean_accuracy_or_refuse(fitted, sample.images(), sample.labels, class_names)
    except RobotError as error:
        name = source if isinstance(source, str | Path) else getattr(source, "name", "object")
        raise RobotError(f"{flag} {name}: {error}") from None
    notes += [concerning(f"{flag} {loaded.name}", note) for note in (*loaded.notes, *fitted.notes)]
    return loaded.name, fitted.classifier
