"""Other models beside the main one, each fitted to the data as that is."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from robot.classifier.accuracy import clean_accuracy_or_refuse
from robot.classifier.adapter import Classifier
from robot.classifier.shapes import input_shape
from robot.data.dataset import Dataset, Split
from robot.errors import RobotError
from robot.workflows.inputs import Inputs


def load_peers(
    inputs: Inputs, dataset: Dataset, sample: Split, class_names: tuple[str, ...]
) -> list[tuple[str, Classifier]]:
    """The models of a differential test."""
    return [
        load_companion(inputs, source, "--peer-model", dataset, sample, class_names)
        for source in inputs.peer_sources()
    ]


def load_companion(
    inputs: Inputs,
    source: Any,
    flag: str,
    dataset: Dataset,
    sample: Split,
    class_names: tuple[str, ...],
) -> tuple[str, Classifier]:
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
    return loaded.name, fitted.classifier
