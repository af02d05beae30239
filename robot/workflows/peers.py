"""The other models of a differential test, each fitted to the data as the main one is."""

from dataclasses import replace

from robot.classifier import fitting
from robot.classifier.adapter import Classifier
from robot.classifier.shapes import input_shape
from robot.data.dataset import Dataset, Split
from robot.errors import RobotError
from robot.workflows.inputs import Inputs


def load_peers(
    inputs: Inputs, dataset: Dataset, sample: Split, class_names: tuple[str, ...]
) -> list[tuple[str, Classifier]]:
    peers = []
    for number, source in enumerate(inputs.peer_sources(), start=1):
        config, objects = inputs.config.but(weights=None), {**inputs.objects, "model": source}
        own = replace(inputs, config=config, objects=objects)
        try:
            loaded = own.read_model()
            fitted, _ = own.fit(loaded, input_shape(loaded.model), dataset, sample)
            if fitted.classes != len(class_names):
                raise RobotError(f"It has {fitted.classes} classes, not {len(class_names)}.")
            fitting.clean_accuracy_or_refuse(fitted, sample.images(), sample.labels, class_names)
        except RobotError as error:
            name = source if isinstance(source, str) else number
            raise RobotError(f"--peer-model {name}: {error}") from None
        peers.append((loaded.name, fitted.classifier))
    return peers
