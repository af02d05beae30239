"""A classifier as a list of bounded operations, from raw pixels to logits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from robot.base.errors import RobotError, brief
from robot.base.records import Array, Tensor
from robot.bounds import rules
from robot.bounds.curves import CURVES, ENDINGS, activation_of
from robot.bounds.operations import Affine, Curve, Maximum, Operation
from robot.bounds.predicting import modes_in_prediction
from robot.engine import keras, ops
from robot.models import hub
from robot.models.adapter import Classifier
from robot.models.graphs import Call, NoRuleError, walk

PIXELS = 0
"""The first node has no operation, and stands for the image."""
_PROBES = 3


class Node(NamedTuple):
    operation: Operation
    inputs: tuple[int, ...]
    shape: rules.Shape
    """This is the shape of its output for one image."""
    layer: Any = None


@dataclass(frozen=True, eq=False)
class Network:
    """Its operations read the model's weights whenever they run, so it follows training."""

    nodes: tuple[Node, ...]
    """Each node comes after those that feed it."""
    logits: int
    scores: int
    """This node decides the class. It is the logits, or their sigmoids, which may tie at 1."""

    def values(self, images: Tensor) -> list[Tensor]:
        """Return the output of every node."""
        values = [images]
        for node in self.nodes[1:]:
            values.append(node.operation.forward(*(values[at] for at in node.inputs)))
        return values

    def forward(self, images: Tensor) -> Tensor:
        return self.values(images)[self.logits]

    def in_training(self, batches: Mapping[Any, Tensor]) -> "Network":
        """Let each BatchNorm layer among the keys normalise by the statistics of its batch."""

        def fitted(node: Node) -> Node:
            fitted_to = node.operation.fitted_to if isinstance(node.operation, Affine) else None
            if not fitted_to or node.layer not in batches:
                return node
            return node._replace(operation=fitted_to(batches[node.layer]))

        return replace(self, nodes=tuple(map(fitted, self.nodes)))

    def kernels_before(self) -> list[int]:
        """Count the dense layers and convolutions on the deepest way to each node, and in it."""
        depths: list[int] = []
        for operation, inputs, *_ in self.nodes:
            has_kernel = isinstance(operation, Affine) and operation.has_kernel
            depths.append(max((depths[at] for at in inputs), default=0) + has_kernel)
        return depths


def agree(ours: Array, theirs: Array) -> bool:
    """Say whether two results of one computation differ by no more than rounding."""
    largest = np.abs(theirs).max(initial=0.1, where=np.isfinite(theirs))
    return np.allclose(ours, theirs, rtol=0, atol=1e-3 * largest, equal_nan=True)


def probes(shape: rules.Shape) -> Array:
    """Return a few images of noise, the same at every call."""
    return np.random.default_rng(0).random((_PROBES, *shape), np.float32)


class _Value(NamedTuple):
    node: int
    logits: int | None = None
    """If the value comes straight from a softmax or sigmoid, this node is the input of that."""
    ending: Any = None
    """If it comes from a softmax, this is that layer, and `node` is its input too."""


class _Builder:
    """It runs each new operation on a few random images, for its shape and to check it."""

    def __init__(self, shape: rules.Shape) -> None:
        self.nodes = [Node(rules.weightless(lambda x: x), (), shape)]
        self._values = [ops.convert_to_tensor(probes(shape))]

    def add(self, operation: Operation, inputs: Sequence[int], layer: Any = None) -> int:
        given = [self._values[at] for at in inputs]
        try:
            output = np.asarray(operation.forward(*given))
            alone = np.asarray(operation.forward(*(values[:2] for values in given)))
            laid_out = operation.windows(*given) if isinstance(operation, Maximum) else None
        except Exception as error:
            reason = f"its rule does not fit this use of it ({brief(error, 80)})"
            raise NoRuleError(reason) from error
        if laid_out is not None and not np.array_equal(np.max(laid_out, axis=-1), output, True):
            raise NoRuleError("its windows are not those of its rule")
        is_by_image = output.shape[:1] == (_PROBES,) and alone.shape == output[:2].shape
        if not is_by_image or not agree(alone, output[:2]):
            raise NoRuleError("it mixes the images of a batch")
        if isinstance(operation, Affine):
            if np.asarray(operation.linear(ops.abs, *map(ops.zeros_like, given))).any():
                raise NoRuleError("it brings in a constant other than zero")
            if operation.has_weights and output.size != math.prod(given[0].shape):  # It broadcasts.
                operation = replace(operation, is_one_to_one=False)
        if not isinstance(operation, Curve):
            operation = operation.counted([values[:2] for values in given])
        self.nodes.append(Node(operation, tuple(inputs), output.shape[1:], layer))
        self._values.append(ops.convert_to_tensor(output))
        return len(self.nodes) - 1

    def __call__(self, call: Call, values: Sequence[_Value]) -> list[_Value]:
        inputs, (name, activator) = [value.node for value in values], activation_of(call)
        steps: list[Operation] = []
        if activator is not call.operation:
            if call.kind not in rules.RULES:
                raise NoRuleError("there is no rule for its kind")
            steps = rules.RULES[call.kind](call, self.nodes[inputs[0]].shape)
        only_reshapes = name == "linear" and (not steps or call.kind in rules.RESHAPE)
        for value in values:
            if value.ending and not only_reshapes:
                raise NoRuleError(f"it follows the softmax '{value.ending.name}'")
        for step in steps:
            inputs = [self.add(step, inputs, call.operation)]
        if len(inputs) > 1:
            raise NoRuleError("it takes a mask")
        if name == "linear":
            return [values[0]._replace(node=inputs[0]) if only_reshapes else _Value(*inputs)]
        if name in ENDINGS:
            return [_Value(inputs[0], inputs[0], call.operation)]
        function = call.on if activator is call.operation else getattr(activator, "call", activator)
        output = self.add(CURVES[name](function, activator), inputs, call.operation)
        return [_Value(output, inputs[0] if name == "sigmoid" else None)]


def network_of(classifier: Classifier, shape: rules.Shape) -> Network:
    """Build the network for images of this shape, with the classifier's preprocessing.

    Raises `RobotError`, which names what `predict` does that no rule can follow.
    """
    builder, model, head = _Builder(shape), classifier.model, classifier.head
    pixels = keras.Input(shape)
    try:
        fed = hub.preprocessed(model, classifier.inputs.apply(pixels))
        preparation = keras.Function(pixels, ops.cast(fed, "float32"))
    except Exception as error:
        raise RobotError(
            f"A proof cannot see into the preprocessing ({brief(error, 80)}). Write it in "
            "keras.ops, or give it as --input-range, --mean and --std."
        ) from error
    try:
        modes = modes_in_prediction(classifier, ops.convert_to_tensor(probes(shape)))
        start = walk(preparation, builder, [_Value(PIXELS)], (), mode=modes)
        [end] = walk(model, builder, start, tuple(preparation.outputs), mode=modes)
    except NoRuleError as error:
        raise RobotError(f"No proof can pass {error.describe()}.") from error
    logits = end.logits if head in ("softmax", "sigmoid", "sigmoids") else end.node
    if logits is None or head == "probabilities":
        raise RobotError("A proof needs logits, and cannot find them in this model.")
    logits = builder.add(rules.weightless(_as_classes, is_one_to_one=True), [logits])
    scores = builder.add(CURVES["sigmoid"](ops.sigmoid, None), [logits])
    nodes = builder.nodes if head == "sigmoids" else builder.nodes[:scores]
    return Network(tuple(nodes), logits, len(nodes) - 1)


def _as_classes(outputs: Tensor) -> Tensor:
    """A single unit z becomes the pair (0, z)."""
    rows = ops.reshape(outputs, (-1, math.prod(outputs.shape[1:])))
    return ops.pad(rows, ((0, 0), (1, 0))) if rows.shape[1] == 1 else rows
