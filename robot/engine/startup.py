"""Choose an engine, and start it."""

import functools
import gc
import importlib
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, Literal, Protocol, TypeAlias, cast, get_args

from robot.base.errors import RobotError
from robot.base.files import muted_stderr
from robot.base.records import Array, Tensor

Backend: TypeAlias = Literal["tensorflow", "jax"]
Activation: TypeAlias = tuple[str, Tensor]
"""The name `softmax` or `sigmoid`, and the input of that function."""

_SWITCHES = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "1",  # Off by default on some processors.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "XLA_FLAGS": "--xla_gpu_enable_triton_gemm=false",  # With Triton, compiling takes 5x as long.
}
_accelerate: bool | None = None


class Engine(Protocol):
    """What `on_tensorflow` and `on_jax` each supply."""

    library: Any
    tensor_type: type
    gpu: str | None
    """The name of the GPU in use."""
    fixed_shapes: bool
    """Whether it compiles anew for every batch size, with or without acceleration."""
    narrow_convolution: Callable[[Tensor, Tensor, int, str], Tensor] | None
    """A faster (images of few channels, kernel, stride, `SAME` or `VALID`) -> features."""
    fused_batchnorm: Callable[[Tensor, Tensor, Tensor, float], tuple[Tensor, ...]] | None
    """A faster (features, scale, offset, epsilon) -> (normalised features, mean, variance)."""
    kernel_errors: tuple[type[Exception], ...]
    """What a kernel raises if a layer or the device cannot take a tensor's shape or type."""

    def compile_kernel(
        self, function: Any, examples: Sequence[Any], accelerate: bool, notes: list[str]
    ) -> Callable[..., Any]:
        """Trace `function` now, for any batch size. `notes` is told if acceleration fails."""

    def fetch(self, tensors: Sequence[Tensor]) -> list[Array]:
        """Copy tensors from the device, with one wait for all. The arrays may be read-only."""

    def masked(self, mask: Tensor, values: Tensor) -> Tensor:
        """Return the values where the `mask` holds, and zero elsewhere, even for a NaN."""

    def gradients(self, function: Any, at: Tensor, variables: Sequence[Any]) -> tuple[Any, ...]:
        """Call `function(at)`, which returns `(values, extra)`, and differentiate their sum.

        Return those two, the gradient at `at` or `None` if it has none, and the variables' list.
        """

    def pull_back(self, function: Any, at: Sequence[Tensor], upstream: Tensor) -> list[Tensor]:
        """Return `upstream` times the Jacobian of a pure function, for each of its arguments."""

    def with_final_activation(self, model: Any, inputs: Tensor) -> tuple[Tensor, Activation | None]:
        """Return `model(inputs)`, and the activation that it seems to end in."""

    def call_on_host(self, function: Any, batch: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Call a NumPy function that gives float32 rows of `shape`. It gets no gradient."""

    def is_readable(self, tensor: Tensor) -> bool:
        """Return False for a tensor from inside a loop or a branch that has ended."""

    def is_out_of_memory(self, error: BaseException) -> bool: ...


def prefer(backend: Backend | None, accelerate: bool | None = None) -> None:
    """Choose the engine and acceleration. The defaults are Keras' choice, and on for a GPU."""
    global _accelerate
    _accelerate = accelerate
    if backend is None:
        return
    _check_installed(backend)
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = backend
    elif (running := chosen_backend()) != backend:
        raise RobotError(
            f"Keras already runs on {running} in this process, and cannot change to {backend}. "
            f"Set KERAS_BACKEND={backend} before importing Keras."
        )


def chosen_backend() -> Any:
    """Return Keras' backend, or `None` before Keras is imported."""
    return sys.modules["keras"].backend.backend() if "keras" in sys.modules else None


def is_installed(backend: str) -> bool:
    try:
        return find_spec(backend) is not None
    except ImportError:
        return False


def _check_installed(backend: str) -> None:
    if not is_installed(backend):
        package = "'robot-dl[jax]'" if backend == "jax" else backend
        raise RobotError(f"The engine {backend} is not installed. Install {package}.")


@contextmanager
def _spared_by_the_collector() -> Iterator[None]:
    """Keras brings millions of objects that live to the end. Each collection would walk them."""
    is_worthwhile = gc.isenabled() and "keras" not in sys.modules
    if is_worthwhile:
        gc.disable()
    try:
        yield
    finally:
        if is_worthwhile:
            gc.freeze()
            gc.enable()


@functools.cache
def current() -> Engine:
    """Return the engine, which starts at the first call."""
    if os.environ.get("KERAS_BACKEND") == "jax":
        # Keras may still load TensorFlow later, which announces oneDNN past every log level.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    for switch, value in _SWITCHES.items():
        os.environ.setdefault(switch, value)
    if "keras" not in sys.modules:
        if os.environ.get("KERAS_BACKEND") not in get_args(Backend):
            installed = filter(is_installed, get_args(Backend))
            os.environ["KERAS_BACKEND"] = next(installed, "tensorflow")
        _check_installed(os.environ["KERAS_BACKEND"])
    with muted_stderr(), _spared_by_the_collector():
        backend = importlib.import_module("keras").backend.backend()
        if backend not in get_args(Backend):
            raise RobotError(
                f"Keras is running on {backend}, and robot needs TensorFlow or JAX. "
                "Set KERAS_BACKEND=tensorflow before importing Keras."
            )
        engine = cast(Engine, importlib.import_module(f"robot.engine.on_{backend}"))
    for logger in ("tensorflow", "absl"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    return engine


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_") and attribute != "__version__":
            raise AttributeError(attribute)
        current()
        return getattr(importlib.import_module(self._name), attribute)


keras: Any = _LazyModule("keras")
ops: Any = _LazyModule("keras.ops")


def start() -> Any:
    """Start the engine, and return its library."""
    return current().library


def is_accelerated() -> bool:
    """Return whether kernels go through XLA, and copies of the weights stay on the device."""
    return bool(current().gpu) if _accelerate is None else _accelerate


def versions() -> dict[str, str]:
    return {"keras": keras.__version__, start().__name__: start().__version__}


def describe() -> str:
    library = start()
    name = {"tensorflow": "TensorFlow", "jax": "JAX"}[library.__name__]
    through = " with XLA" if is_accelerated() and not current().fixed_shapes else ""
    return f"{current().gpu or 'CPU'}, {name} {library.__version__}{through}"
