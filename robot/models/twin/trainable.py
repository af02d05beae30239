"""A float ONNX file as a `Trainable`. Its Keras model is the twin, and it is saved as ONNX."""

import copy
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.errors import RobotError
from robot.base.records import Array, Tensor
from robot.models import batchnorm
from robot.models.adapter import Classifier
from robot.models.deployed import Deployed
from robot.models.faithfulness import agrees, with_noise
from robot.models.fitting import fit_head
from robot.models.formats.onnx import OnnxFile
from robot.models.model import Model, Trainable
from robot.models.notes import notes_of
from robot.models.outputs import LEAST_PROBABILITY, call_model
from robot.models.steered import Steered
from robot.models.tracing import tuned_convolutions
from robot.models.twin import unfolding
from robot.models.twin.graph import NoTwinError
from robot.models.twin.reading import Graph

_IMAGES, _NOISE, _TOLERANCE = 16, 0.03, 1e-3
_LEAST_SIGMOID = 1e-3
"""ONNX Runtime's sigmoid is right to about 1e-7, and not to a share of its value."""


@dataclass(eq=False)
class OnnxTwin(Trainable):
    graph: Any = None
    """The `Graph` of the user's file, with its original weights."""

    def content(self, twin: Classifier, images: Array) -> tuple[bytes, Deployed]:
        """Return the user's graph with the twin's present weights, and that file as it runs.

        The weights of a new twin are views of the initialisers, which they therefore overwrite.
        """
        from onnx import helper

        proto, (_, build) = copy.deepcopy(self.graph.proto), self.graph.twin()
        views = {layer.name: arrays for layer, arrays in build.layers if layer.trainable}
        for layer in twin.model.layers:
            for view, weight in zip(views.get(layer.name, ()), layer.get_weights(), strict=False):
                view[...] = weight
        unfolding.fold(build)
        for tensor in proto.graph.initializer:
            if tensor.name in build.stored:
                tensor.ClearField("float_data")
                tensor.raw_data = build.stored[tensor.name].astype("<f4").tobytes()
        notes = {one.key: one.value for one in proto.metadata_props} | notes_of(twin)
        helper.set_model_props(proto, notes)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model.onnx")).write_bytes(content := proto.SerializeToString())
            file = OnnxFile(path)
        try:
            _check_same(file, twin, images)
        except NoTwinError as error:
            raise RobotError(f"The new weights cannot go into {self.name}: {error}.") from None
        return content, file

    def as_shipped(self, twin: Classifier, images: Array) -> Classifier:
        """Return ONNX Runtime's answers for the twin's present weights, with its gradients."""
        file = fit_head(self.content(twin, images)[1].model, twin.inputs, images).classifier
        file.runner = twin.runner
        return Steered(file, twin)


def with_gradients(
    loaded: Model, classifier: Classifier, images: Array, to_train: bool = False
) -> tuple[Model, Classifier]:
    """Exchange a deployed file for its twin, once that has proved to compute the same."""
    if not isinstance(loaded, Deployed):
        return loaded, classifier
    try:
        graph = Graph.of(loaded, classifier.inputs.fed(images[:1]).shape[1:])
        kinds = {node.op_type for node in graph.proto.graph.node}
        if to_train and not any(kind.endswith("Normalization") for kind in kinds):
            graph = graph._replace(unfolds=True)
        twin, is_exact = graph.beside(classifier, images)
        if not is_exact:
            raise NoTwinError(
                "it is quantised or in 16 bits. Pass the float32 file that it came from"
            )
        if graph.unfolds and batchnorm.layers_of(twin.model):
            unfolding.calibrate(twin, images)
        _check_same(loaded, twin, images)
    except NoTwinError as error:
        raise RobotError(
            f"Only robot evaluate, without --metrics, takes {loaded.name}, since {error}."
        ) from None
    return OnnxTwin(twin.model, loaded.name, loaded.file, graph=graph), twin


def _check_same(file: Deployed, twin: Classifier, images: Array) -> None:
    """Raise `NoTwinError` unless the twin gives the file's scores."""
    both = with_noise(images[:_IMAGES], _NOISE)
    ours, theirs = twin.run(_outputs, both), file(twin.inputs.fed(both))
    if ours.min() >= 0 and ours.max() <= 1:  # A sure answer shows changes only in its logarithm.
        least = LEAST_PROBABILITY if twin.head == "softmax" else _LEAST_SIGMOID
        ours, theirs = (np.log(np.maximum(one, least)) for one in (ours, theirs))
    if not agrees(theirs, ours, ours, _TOLERANCE):
        raise NoTwinError("its graph, as robot reads it, gives other scores than ONNX Runtime")


def _outputs(twin: Classifier, images: Tensor) -> Tensor:
    with tuned_convolutions(twin.model):
        return call_model(twin.model, twin.inputs.apply(images), training=False)
