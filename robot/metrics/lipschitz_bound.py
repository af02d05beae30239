"""A global Lipschitz bound, as in DRTest (Dong et al., 2019), with identity shortcuts counted."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from robot.base.errors import RobotError
from robot.engine import keras
from robot.metrics import layer_bounds
from robot.models import hub
from robot.models.fitting import as_classifier
from robot.models.graphs import Call, NoRuleError, has_own_graph, walk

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
    if isinstance(model, keras.Sequential) or has_own_graph(model):
        example = model.inputs[0]
    else:
        example = keras.Input(inputs.apply(keras.Input(_shape_of(images))).shape[1:])
    try:
        [found] = walk(model, _through, [first], (example,))
    except NoRuleError as error:
        raise RobotError(f"There is no Lipschitz bound for {error.describe()}.") from error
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


def _through(call: Call, bounds: Sequence[_Bound]) -> list[_Bound]:
    operation, given = call.operation, keras.tree.flatten((call.arguments, call.options))
    inner = layer_bounds.bound_before_activation(operation, [b.whole for b in bounds], given)
    activation = layer_bounds.activation_of(operation)
    whole = inner * layer_bounds.activation_bound(operation)
    if activation in _SQUASHING:
        return [_Bound(whole, inner)]
    is_unchanged = call.kind in layer_bounds.ONLY_MOVING and activation == "linear"
    return [_Bound(whole, bounds[0].of_logits if is_unchanged else None)] * call.outputs
