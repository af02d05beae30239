"""A walk over a model's graph, through nested models and the user's own layers."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from robot.base.errors import brief
from robot.engine import keras, keras_internals
from robot.engine.keras_internals import calls_in_order

_Value = TypeVar("_Value")


class NoRuleError(Exception):
    """Whoever walks the graph cannot get past a layer. A rule need only give the reason."""

    def __init__(self, reason: str, operation: Any = None) -> None:
        super().__init__(reason)
        self.operation = operation
        self.within: Any = None
        """The outermost of the user's own layers that holds it."""

    def describe(self) -> str:
        is_inside = self.within is not None and self.within is not self.operation
        place = f", inside '{self.within.name}'" if is_inside else ""
        return f"the layer '{self.operation.name}' ({type(self.operation).__name__}){place}: {self}"


class Call(NamedTuple):
    """One use of a layer or an operation that Keras itself defines."""

    operation: Any
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    """Arguments and options that depend on the image are `KerasTensor`s."""
    outputs: int

    @property
    def kind(self) -> str:
        return type(self.operation).__name__

    def on(self, *tensors: Any) -> Any:
        """Make the same call, with `tensors` in the place of the symbolic ones."""
        given = iter(tensors)
        arguments, options = keras.tree.map_structure(
            lambda leaf: next(given) if isinstance(leaf, keras.KerasTensor) else leaf,
            (self.arguments, self.options),
        )
        return self.operation.call(*arguments, **options)


Rule = Callable[[Call, Sequence[_Value]], Sequence[_Value]]
"""A rule takes a value for each input of a call, and gives one for each output."""
Mode = Callable[[Any], dict[str, Any]]
"""A mode gives the `training` option with which a layer's call is followed, if it takes one."""


def walk(
    block: Any,
    rule: Rule[_Value],
    values: Sequence[_Value],
    arguments: tuple[Any, ...],
    options: dict[str, Any] | None = None,
    mode: Mode = lambda _: {},
) -> list[_Value]:
    """Return the values of a model's or a layer's outputs, from those of its inputs.

    A block without a graph of its own is traced, by a call on the symbolic `arguments`.
    """
    is_plain = isinstance(block, keras.Sequential) and type(block).call is keras.Sequential.call
    graph = (keras_internals.graph_of(block) or block) if is_plain else block
    if not has_own_graph(graph):
        graph = _traced(block, arguments, (options or {}) | mode(block))
    known = {id(tensor): value for tensor, value in zip(graph.inputs, values, strict=True)}
    for node in calls_in_order(graph):
        if node.input_tensors and id(node.outputs[0]) not in known:
            found = _through(node, rule, [known[id(one)] for one in node.input_tensors], mode)
            known |= dict(zip(map(id, node.outputs), found, strict=True))
    return [known[id(tensor)] for tensor in graph.outputs]


def has_own_graph(block: Any) -> bool:
    """Return whether it runs its Keras graph, which a subclass may have replaced by other code."""
    author = next(kind for kind in type(block).__mro__ if "call" in vars(kind))
    return keras_internals.has_graph(block) and author.__module__.startswith("keras.")


def is_own(operation: Any) -> bool:
    """Return whether it runs code that is not Keras'. Any subclass of a stock layer may."""
    kind = type(operation)
    return not kind.__module__.startswith("keras.") or kind.__name__ == "Lambda"


def _traced(block: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    starts = []

    def anew(value: Any) -> Any:
        if not isinstance(value, keras.KerasTensor):
            return value
        starts.append(keras.Input(batch_shape=value.shape, dtype=value.dtype))
        return starts[-1]

    arguments, options = keras.tree.map_structure(anew, (arguments, options))

    def once() -> tuple[Any, list[Any]]:
        graph = keras.Function(starts, keras.tree.flatten(block.call(*arguments, **options)))
        given = [(one.arguments.args, one.arguments.kwargs) for one in calls_in_order(graph)]
        leaves = keras.tree.flatten(given)
        return graph, [np.array(one) for one in leaves if not isinstance(one, keras.KerasTensor)]

    try:
        (graph, constants), (_, again) = once(), once()
    except Exception as error:
        reason = f"it does more than call Keras layers and operations ({brief(error, 80)})"
        raise NoRuleError(reason, block) from error
    if len(constants) != len(again) or not all(map(np.array_equal, constants, again)):
        raise NoRuleError("it is random, or changes from call to call", block)
    return graph


def _through(
    node: Any, rule: Rule[_Value], values: Sequence[_Value], mode: Mode
) -> Sequence[_Value]:
    operation = node.operation
    arguments, options = tuple(node.arguments.args), dict(node.arguments.kwargs)
    # Keras records the default of `training` too, which for its image layers is True.
    training = inspect.signature(operation.call).parameters.get("training")
    if options.pop("training", None) and not (training and training.default is True):
        raise NoRuleError("it runs in training mode", operation)
    options |= {"training": False} if training else {}
    if is_own(operation) or isinstance(operation, keras.Model):
        try:
            return walk(operation, rule, values, arguments, options, mode)
        except NoRuleError as error:
            error.within = operation if is_own(operation) else error.within
            raise
    options |= mode(operation)
    try:
        return rule(Call(operation, arguments, options, len(node.outputs)), values)
    except NoRuleError as error:
        raise NoRuleError(str(error), operation) from None
