"""A global Lipschitz bound, as in DRTest (Dong et al., 2019), with identity shortcuts counted."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from robot.base.errors import RobotError, brief
from robot.classifier import hub
from robot.classifier.plain import as_classifier
from robot.engine import keras, keras_internals
from robot.metrics import layer_bounds
from robot.metrics.layer_bounds import UnboundedError

_SQUASHING = ("softmax", "log_softmax", "sigmoid")


class _Bound(NamedTuple):
    whole: float
    of_logits: float | None = None
    """Up to the softmax or sigmoid, for a tensor that comes straight from one."""


def lipschitz(model: Any, images: Any = None) -> float:
    """No logit changes by more than this times the largest change of a pixel in 0..1.

    Args: model, a Keras model; images, a few, which only a subclassed model needs.
    Returns: The bound, under the L-infinity norm on both sides.
    Raises: RobotError for a layer without a known bound.

    >>> lipschitz(model)  # doctest: +SKIP
    """
    classifier = as_classifier(model, images)
    inputs, model = classifier.inputs, classifier.model
    if inputs.preprocess:
        raise RobotError("The Lipschitz bound cannot see into --preprocess.")
    if hub.preprocessor_of(model) is not None:
        raise RobotError("The Lipschitz bound cannot see into the model's preprocessor.")
    first = _Bound((inputs.high - inputs.low) / min(inputs.std, default=1))
    if isinstance(model, keras.Sequential) or _has_graph(model):
        example = model.inputs[0]
    else:
        example = keras.Input(inputs.apply(keras.Input(_shape_of(images))).shape[1:])
    [found] = _through_block(model, [first], (example,), {})
    bound = found.whole if classifier.head in ("logits", "one logit") else found.of_logits
    if bound is None:
        raise RobotError("The Lipschitz bound needs logits, and cannot find them in this model.")
    if not math.isfinite(bound):
        raise RobotError("The Lipschitz bound of this model is not a finite number.")
    return bound


def _shape_of(images: Any) -> tuple[int, ...]:
    if images is None:
        raise RobotError("The Lipschitz bound of a subclassed model needs a few images too.")
    return tuple(images.shape[1:])


def _has_graph(block: Any) -> bool:
    """Unless a subclass has put other code in its place."""
    return keras_internals.has_graph(block) and type(block).call.__module__.startswith("keras.")


def _through_block(
    block: Any, bounds: Sequence[_Bound], arguments: tuple[Any, ...], options: dict[str, Any]
) -> list[_Bound]:
    """A model, or a layer of the user's, by the graph of what it calls."""
    is_plain = isinstance(block, keras.Sequential) and type(block).call is keras.Sequential.call
    graph = (keras_internals.graph_of(block) or block) if is_plain else block
    if not _has_graph(graph):
        graph = _traced(block, arguments, options)
    known = {id(tensor): bound for tensor, bound in zip(graph.inputs, bounds, strict=True)}
    for node in keras_internals.calls_in_order(graph):
        if node.input_tensors and id(node.outputs[0]) not in known:
            found = _through(node, [known[id(tensor)] for tensor in node.input_tensors])
            known |= dict(zip(map(id, node.outputs), found, strict=True))
    return [known[id(tensor)] for tensor in graph.outputs]


def _traced(block: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    starts = []

    def anew(value: Any) -> Any:
        if not isinstance(value, keras.KerasTensor):
            return value
        starts.append(keras.Input(batch_shape=value.shape, dtype=value.dtype))
        return starts[-1]

    arguments, options = keras.tree.map_structure(anew, (arguments, options))
    try:
        return keras.Function(starts, keras.tree.flatten(block.call(*arguments, **options)))
    except Exception as error:
        reason = f"it does more than call Keras layers and operations ({brief(error)[:60]})"
        raise _refusal(block, reason) from error


def _through(node: Any, bounds: Sequence[_Bound]) -> list[_Bound]:
    operation, kind = node.operation, type(node.operation)
    arguments, options = tuple(node.arguments.args), dict(node.arguments.kwargs)
    if options.get("training"):
        raise _refusal(operation, "it runs in training mode")
    is_own = not kind.__module__.startswith("keras.") or kind.__name__ == "Lambda"
    if is_own or isinstance(operation, keras.Model):
        return _through_block(operation, bounds, arguments, options)
    try:
        given = keras.tree.flatten((arguments, options))
        inner = layer_bounds.bound_before_activation(operation, [b.whole for b in bounds], given)
        activation = layer_bounds.activation_of(operation)
        whole = inner * layer_bounds.activation_bound(operation)
    except UnboundedError as error:
        raise _refusal(operation, str(error)) from None
    if activation in _SQUASHING:
        return [_Bound(whole, inner)]
    is_unchanged = kind.__name__ in layer_bounds.ONLY_MOVING and activation == "linear"
    return [_Bound(whole, bounds[0].of_logits if is_unchanged else None)] * len(node.outputs)


def _refusal(operation: Any, reason: str) -> RobotError:
    return RobotError(
        f"There is no Lipschitz bound for the layer '{operation.name}' "
        f"({type(operation).__name__}): {reason}."
    )
