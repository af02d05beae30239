"""The JAX engine. `startup.Engine` says what each name must do.

Kernels read and assign Keras variables as they do under TensorFlow. Here a scope turns those into
the arguments and results of a pure function.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import keras
from jax.extend.core import Var

from robot.base.records import Array, Tensor
from robot.engine.jax_internals import is_still_traced
from robot.engine.keras_internals import current_scope, store_value, stored_value
from robot.engine.kernels import counted

_NO_DERIVATIVE = re.compile("differentiat|JVP|transpose", re.IGNORECASE)
_Activation = tuple[str, Tensor, Tensor]
"""Its name, its input and its output."""


def _first_gpu() -> str | None:
    if (device := jax.devices()[0]).platform == "cpu":
        return None
    # The default keeps ten bits, which would make every verdict a 16-bit one.
    jax.config.update("jax_default_matmul_precision", "float32")
    return str(device.device_kind)


library, gpu, fixed_shapes = jax, _first_gpu(), True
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
    """Stands in for the variables, on top of any outer scope, and notes which are used."""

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

    def updates(self) -> list[Tensor]:
        return [self.state_mapping[key] for key in self.written]


def _assign(scope: _Scope, updates: Sequence[Tensor]) -> None:
    for variable, value in zip(scope.written.values(), updates, strict=True):
        variable.assign(value)


def compile_kernel(
    function: Callable[..., Any], examples: Sequence[Any], accelerate: bool, notes: list[str]
) -> Callable[..., Any]:
    with _Scope() as first:  # Only to learn which variables it uses.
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


def is_tensor(value: object) -> bool:
    return isinstance(value, jax.Array)


def value_and_gradient(
    function: Callable[[Tensor], tuple[Tensor, Any]], at: Tensor
) -> tuple[Tensor, Tensor | None, Any]:
    scope = _Scope()

    def total(point: Tensor) -> tuple[Tensor, Any]:
        with scope:
            values, extra = function(point)
        return values.sum(), (values, extra, scope.updates())

    try:
        gradient, (values, extra, updates) = jax.grad(total, has_aux=True)(at)
    except (ValueError, NotImplementedError) as error:
        if not _NO_DERIVATIVE.search(str(error)):
            raise
        values, extra = function(at)
        return values, None, extra
    _assign(scope, updates)
    return values, gradient, extra


def pull_back(
    function: Callable[..., Tensor], at: Sequence[Tensor], upstream: Tensor
) -> list[Tensor]:
    return list(jax.vjp(function, *at)[1](upstream))


def weight_gradients(
    loss: Callable[[Tensor], Tensor], images: Tensor, variables: Sequence[Any]
) -> tuple[Tensor, list[Tensor], Tensor]:
    scopes = []

    def of_weights(weights: list[Tensor], at: Tensor) -> tuple[Tensor, list[Tensor]]:
        with _Scope(variables, weights) as scope:
            scopes.append(scope)
            return loss(at), scope.updates()

    weights = [variable.value for variable in variables]
    try:
        (value, updates), both = jax.value_and_grad(of_weights, (0, 1), True)(weights, images)
    except (ValueError, NotImplementedError) as error:
        if not _NO_DERIVATIVE.search(str(error)):
            raise
        (value, updates), gradients = jax.value_and_grad(of_weights, 0, True)(weights, images)
        both = gradients, jax.numpy.zeros_like(images)
    _assign(scopes[-1], updates)
    return value, *both


@contextmanager
def _activations() -> Iterator[list[_Activation]]:
    """A JAX tensor does not know where it came from, so the activations record their calls."""
    calls: list[_Activation] = []
    usual = {name: getattr(jax.nn, name) for name in ("softmax", "sigmoid")}

    def recording(name: str) -> Callable[..., Tensor]:
        def activation(scores: Tensor, *more: Any, **options: Any) -> Tensor:
            calls.append((name, scores, usual[name](scores, *more, **options)))
            return calls[-1][2]

        return activation

    try:
        for name in usual:
            setattr(jax.nn, name, recording(name))
        yield calls
    finally:
        for name, function in usual.items():
            setattr(jax.nn, name, function)


def _last_activation(
    model: Callable[[Tensor], Tensor], inputs: Tensor
) -> tuple[Tensor, _Activation | None]:
    with _activations() as calls:
        output = model(inputs)
    return output, calls[-1] if calls and is_readable(calls[-1][2]) else None


def _is_the_only_way_out(model: Callable[[Tensor], Tensor], inputs: Tensor) -> bool:
    """Whether the image reaches the output through the last activation, and by no other branch."""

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


def with_final_activation(
    model: Callable[[Tensor], Tensor], inputs: Tensor
) -> tuple[Tensor, tuple[str, Tensor] | None]:
    output, last = _last_activation(model, inputs)
    is_final = last and (last[2] is output or _is_the_only_way_out(model, inputs))
    return output, last[:2] if last and is_final else None


def call_on_host(
    function: Callable[[Array], Array], batch: Tensor, shape: tuple[int, ...]
) -> Tensor:
    rows = jax.ShapeDtypeStruct((len(batch), *shape), "float32")
    return jax.pure_callback(function, rows, jax.lax.stop_gradient(batch))


def is_readable(tensor: Tensor) -> bool:
    return not isinstance(tensor, jax.core.Tracer) or is_still_traced(tensor)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)
