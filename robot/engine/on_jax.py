"""The JAX engine. `startup.Engine` says what each name must do.

Kernels read and assign Keras variables as they do under TensorFlow. Here a scope turns those into
the arguments and results of a pure function.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras
from jax.extend.core import Var

from robot.base.records import Array, Tensor
from robot.engine.internals import is_still_traced
from robot.engine.keras_internals import current_scope, store_value, stored_value
from robot.engine.kernels import counted
from robot.engine.startup import Activation

_NO_DERIVATIVE = re.compile("differentiat|JVP|transpose", re.IGNORECASE)


def _first_gpu() -> str | None:
    if (device := jax.devices()[0]).platform == "cpu":
        return None
    # The default keeps ten bits, which would make every verdict a 16-bit one.
    jax.config.update("jax_default_matmul_precision", "float32")
    return str(device.device_kind)


library, tensor_type, gpu, fixed_shapes = jax, jax.Array, _first_gpu(), True
narrow_convolution = fused_batchnorm = None
kernel_errors = (
    TypeError,
    ValueError,
    IndexError,
    AssertionError,
    NotImplementedError,
    jax.errors.JaxRuntimeError,
)


class _Scope(keras.StatelessScope):  # type: ignore[misc]
    """This stands in for the variables, on top of any outer scope, and notes which are used."""

    def __init__(self, variables: Sequence[Any] = (), values: Sequence[Tensor] = ()) -> None:
        super().__init__(collect_losses=True)
        self._outer = current_scope()
        self._given = dict(zip(map(id, variables), values, strict=True))
        self.read: dict[int, Any] = {}
        self.written: dict[int, Any] = {}

    def get_current_value(self, variable: Any) -> Tensor:
        self.read[id(variable)] = variable
        for known in (self.state_mapping, self._given):
            if id(variable) in known:
                return known[id(variable)]
        return self._outer.get_current_value(variable) if self._outer else stored_value(variable)

    def add_update(self, update: tuple[Any, Tensor]) -> None:
        self.written[id(update[0])] = update[0]
        super().add_update(update)


def compile_kernel(
    function: Callable[..., Any], examples: Sequence[Any], accelerate: bool, notes: list[str]
) -> Callable[..., Any]:
    with _Scope() as first:  # This trace only shows which variables it uses.
        jax.eval_shape(function, *examples)
    read, written = list(first.read.values()), list(first.written.values())

    def pure(state: list[Tensor], *tensors: Tensor) -> tuple[Any, list[Tensor]]:
        with _Scope(read, state) as scope:
            return function(*tensors), [scope.get_current_value(one) for one in written]

    compiled = jax.jit(pure)

    def call(*values: Any) -> Any:
        results, updates = compiled(list(map(stored_value, read)), *values)
        for variable, value in zip(written, updates, strict=True):
            store_value(variable, value)
        return results

    return call


def fetch(tensors: Sequence[Tensor]) -> list[Array]:
    return list(jax.device_get(list(tensors)))


def masked(mask: Tensor, values: Tensor) -> Tensor:
    return jax.numpy.where(mask, values, 0)


def gradients(function: Any, at: Tensor, variables: Sequence[Any]) -> tuple[Any, ...]:
    written: list[Any] = []

    def total(weights: list[Tensor], point: Tensor) -> tuple[Tensor, Any]:
        with _Scope(variables, weights) as scope:
            values, extra = function(point)
        written[:] = scope.written.values()
        return values.sum(), (values, extra, [scope.state_mapping[key] for key in scope.written])

    weights = [variable.value for variable in variables]
    try:
        (of_weights, found), results = jax.grad(total, (0, 1), has_aux=True)(weights, at)
    except (ValueError, NotImplementedError) as error:
        if not _NO_DERIVATIVE.search(str(error)):
            raise
        (of_weights, results), found = jax.grad(total, has_aux=True)(weights, at), None
    values, extra, updates = results
    for variable, value in zip(written, updates, strict=True):
        variable.assign(value)
    return values, extra, found, of_weights


def pull_back(function: Any, at: Sequence[Tensor], upstream: Tensor) -> list[Tensor]:
    return list(jax.vjp(function, *at)[1](upstream))


def _last_activation(model: Any, inputs: Tensor) -> tuple[Tensor, tuple[str, Any, Any] | None]:
    """Return the output, and the name, input and output of the last softmax or sigmoid.

    A JAX tensor does not know where it came from, so those functions record their calls.
    """
    calls: list[tuple[str, Tensor, Tensor]] = []
    usual = {name: getattr(jax.nn, name) for name in ("softmax", "sigmoid")}

    def record(name: str, scores: Tensor, *more: Any, **options: Any) -> Tensor:
        calls.append((name, scores, usual[name](scores, *more, **options)))
        return calls[-1][2]

    try:
        vars(jax.nn).update({name: functools.partial(record, name) for name in usual})
        output = model(inputs)
    finally:
        vars(jax.nn).update(usual)
    return output, calls[-1] if calls and is_readable(calls[-1][2]) else None


def _is_the_only_way_out(model: Any, inputs: Tensor) -> bool:
    """Return whether the image reaches the output through the last activation alone."""

    def both(point: Tensor) -> tuple[Tensor, Tensor]:
        with _Scope(), counted(0):
            output, last = _last_activation(model, point)
        return output, last[2] if last else None

    graph = jax.make_jaxpr(both)(jax.ShapeDtypeStruct(inputs.shape, inputs.dtype)).jaxpr
    output, activated = graph.outvars
    needed = {output}
    for step in reversed(graph.eqns):
        if activated not in step.outvars and needed.intersection(step.outvars):
            needed.update(one for one in step.invars if isinstance(one, Var))
    return graph.invars[0] not in needed


def with_final_activation(model: Any, inputs: Tensor) -> tuple[Tensor, Activation | None]:
    output, last = _last_activation(model, inputs)
    is_final = last and (last[2] is output or _is_the_only_way_out(model, inputs))
    return output, last[:2] if last and is_final else None


def call_on_host(function: Any, batch: Tensor, shape: tuple[int, ...]) -> Tensor:
    rows = jax.ShapeDtypeStruct((len(batch), *shape), "float32")
    return jax.pure_callback(function, rows, jax.lax.stop_gradient(batch))


def is_readable(tensor: Tensor) -> bool:
    return not isinstance(tensor, jax.core.Tracer) or is_still_traced(tensor)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)
