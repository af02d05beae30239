"""Check that `predict` computes what the graph says, and find the mode of each layer in it.

Keras settles a layer's `training` from its arguments, its default, and the layers that ran before
it. So the mode is not worked out here: the model is called as `predict` calls it, and watched.
"""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from robot.base.errors import RobotError
from robot.base.records import Tensor
from robot.engine import keras
from robot.engine.keras_internals import all_layers
from robot.models.adapter import Classifier
from robot.models.graphs import Mode, NoRuleError, has_own_graph, is_own
from robot.models.outputs import call_model, takes_training
from robot.models.tracing import overriding

_AROUND_THE_MODEL = (
    "predict", "predict_step", "make_predict_function", "stateless_call", "preprocess_samples",
)  # fmt: skip
_LIBRARIES = ("keras.", "keras_hub.", "tensorflow.")


def modes_in_prediction(classifier: Classifier, images: Tensor) -> Mode:
    """Note the value of `training` that each layer gets in a prediction on these images.

    Raises `RobotError` or `NoRuleError` if the prediction does anything that the graph hides.
    """
    _check_predicts_plainly(classifier.model)
    seen: dict[Any, set[Any]] = defaultdict(set)
    for layer, given in _calls_in_prediction(classifier, images):
        if reason := next(_hidden_from_the_graph(layer, given), None):
            raise NoRuleError(reason, layer)
        seen[layer].add(given.get("training"))

    def mode(operation: Any) -> dict[str, Any]:
        if not takes_training(operation):
            return {}
        if not is_own(operation):  # To Keras' own layers, None and False are the same.
            return {"training": False}
        if len(modes := seen[operation]) != 1:
            raise NoRuleError("predict does not call it with one value of `training`", operation)
        return {"training": next(iter(modes))}

    return mode


def _replaced_methods(layer: Any) -> set[str]:
    """Name the methods of Keras' that the user has replaced, in a class or on the object itself."""
    classes = type(layer).__mro__
    stock = [kind for kind in classes if kind.__module__.startswith(_LIBRARIES)]
    own = [kind for kind in classes if kind not in stock and kind is not object]
    names = {name for holder in (layer, *own) for name in vars(holder)}
    return {name for name in names if any(callable(vars(kind).get(name)) for kind in stock)}


def _check_predicts_plainly(model: Any) -> None:
    replaced = _replaced_methods(model).intersection(_AROUND_THE_MODEL)
    compiled = getattr(model, "predict_function", None)
    if compiled and not str(getattr(compiled, "__module__", "")).startswith(_LIBRARIES):
        replaced.add("predict_function")
    if replaced:
        raise RobotError(
            f"The model ({type(model).__name__}) has its own {min(replaced)}, which a proof cannot "
            "follow. Move what that computes into a layer, or into the model's call."
        )


def _calls_in_prediction(
    classifier: Classifier, images: Tensor
) -> list[tuple[Any, dict[str, Any]]]:
    """List each layer, before those that hold it, with the arguments that reached its `call`."""
    model, usual, calls = classifier.model, keras.Operation.__call__, []

    def watched(operation: Any, *arguments: Any, **options: Any) -> Any:
        outputs = usual(operation, *arguments, **options)
        if isinstance(operation, keras.layers.Layer):
            given = inspect.signature(operation.call).bind(*arguments, **options)
            given.apply_defaults()
            calls.append((operation, given.arguments))
        return outputs

    # `Layer.__call__` ends in that of `Operation`, once it has settled `training` and the mask.
    with overriding("__call__", [(keras.Operation, watched)]), keras.StatelessScope():
        call_model(model, classifier.inputs.apply(images), training=False)
    # A `__call__` of the user's may bypass Keras', so the layers that were not seen count too.
    return calls + [(one, {}) for one in all_layers(model) if "__call__" in _replaced_methods(one)]


def _hidden_from_the_graph(layer: Any, given: dict[str, Any]) -> Iterator[str]:
    """Yield the ways in which a layer departs from what its graph, rule or `call` says."""
    for name in sorted(_replaced_methods(layer)):
        # A subclass is traced, methods and all, unless it is read from its graph.
        is_traced = name not in vars(layer) and not has_own_graph(layer)
        computes = re.fullmatch(r"call|convolution_op|_[a-z]\w*", name)
        if name == "__call__" or (computes and not is_traced):
            yield f"it has its own {name}"
    if (policy := layer.dtype_policy.name) != "float32":
        yield f"it computes in {policy}, and a proof assumes float32"
    for declared in getattr(layer, "inputs", None) or ():
        if isinstance(declared, keras.KerasTensor) and declared.dtype != "float32":
            yield f"it takes {declared.dtype} values, and a proof assumes float32"
    if given.get("training"):
        yield "it runs in training mode"
    if any(mask is not None for mask in keras.tree.flatten(given.get("mask"))):
        yield "it takes a mask"
