"""Which engine runs, and its start."""

import functools
import gc
import importlib
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Literal, Protocol, TypeAlias, get_args

from robot.base.errors import RobotError
from robot.base.files import muted_stderr
from robot.base.records import Array, Tensor

Backend: TypeAlias = Literal["tensorflow", "jax"]

_SWITCHES = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "1",  # Off by default on some processors.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


class Engine(Protocol):
    """What `on_tensorflow` and `on_jax` each supply."""

    library: Any
    gpu: str | None
    """The name of the one in use."""
    fixed_shapes: bool
    """It compiles anew for every batch size, with or without acceleration."""
    narrow_convolution: Callable[[Tensor, Tensor, int, str], Tensor] | None
    """Takes images of a few channels, a kernel, a stride and `SAME` or `VALID`. It is there only
    if its input gradient is faster than that of Keras' own convolution."""
    fused_batchnorm: Callable[[Tensor, Tensor, Tensor, float], tuple[Tensor, ...]] | None
    """Takes channels-last features, a scale, an offset and epsilon. It returns the normalised
    features with the batch's mean and variance, and is there only if it is faster than Keras."""
    kernel_errors: tuple[type[Exception], ...]
    """What a kernel raises if a layer or the device cannot take a tensor's shape or type."""

    def compile_kernel(
        self,
        function: Callable[..., Any],
        examples: Sequence[Any],
        accelerate: bool,
        notes: list[str],
    ) -> Callable[..., Any]:
        """Trace `function` once, now. The result takes arrays of any batch size.

        If it cannot be accelerated as asked, it runs all the same, and says so in `notes`.
        """

    def fetch(self, tensors: Sequence[Tensor]) -> list[Array]:
        """From the device, with one wait for all. The arrays may be read-only."""

    def masked(self, mask: Tensor, values: Tensor) -> Tensor:
        """In a kernel: the values where the `mask` holds, and zero elsewhere, even for a NaN."""

    def is_tensor(self, value: object) -> bool: ...

    def value_and_gradient(
        self, function: Callable[[Tensor], tuple[Tensor, Any]], at: Tensor
    ) -> tuple[Tensor, Tensor | None, Any]:
        """`(values, the gradient of their sum if there is one, extra)`."""

    def pull_back(
        self, function: Callable[..., Tensor], at: Sequence[Tensor], upstream: Tensor
    ) -> list[Tensor]:
        """`upstream` times the Jacobian, for each argument. The function changes no variable."""

    def weight_gradients(
        self, loss: Callable[[Tensor], Tensor], images: Tensor, variables: Sequence[Any]
    ) -> tuple[Tensor, list[Tensor], Tensor]:
        """`loss(images)`, its gradient for each variable, and that for the images."""

    def with_final_activation(
        self, model: Callable[[Tensor], Tensor], inputs: Tensor
    ) -> tuple[Tensor, tuple[str, Tensor] | None]:
        """The output, and `("softmax" | "sigmoid", its input)` if it ends in one.

        That is a candidate only: the caller checks it against the model's outputs.
        """

    def call_on_host(
        self, function: Callable[[Array], Array], batch: Tensor, shape: tuple[int, ...]
    ) -> Tensor:
        """In a kernel: a NumPy function, without a gradient, that gives float32 rows of `shape`."""

    def is_readable(self, tensor: Tensor) -> bool:
        """False for a tensor from inside a loop or a branch that has ended."""

    def is_out_of_memory(self, error: BaseException) -> bool: ...


@dataclass
class _Wishes:
    accelerate: bool | None = None


_wishes = _Wishes()


def prefer(backend: Backend | None, accelerate: bool | None = None) -> None:
    """Without a `backend`, Keras' own applies; without `accelerate`, it is on for a GPU."""
    _wishes.accelerate = accelerate
    if backend is None:
        return
    _check_installed(backend)
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = backend
    elif (running := sys.modules["keras"].backend.backend()) != backend:
        raise RobotError(
            f"Keras already runs on {running} in this process, and cannot change to {backend}. "
            f"Set KERAS_BACKEND={backend} before importing Keras."
        )


def chosen_backend() -> Any:
    """Keras' own, once that runs. Until then a new process makes the same choice as this one."""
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
    """The engine, which starts at the first call."""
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
        engine: Any = importlib.import_module(f"robot.engine.on_{backend}")
    for logger in ("tensorflow", "absl"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    started: Engine = engine
    return started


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
    """Kernels go through XLA, and copies of the weights stay on the device."""
    return bool(current().gpu) if _wishes.accelerate is None else _wishes.accelerate


def versions() -> dict[str, str]:
    return {"keras": keras.__version__, start().__name__: start().__version__}


def describe() -> str:
    library = start()
    name = {"tensorflow": "TensorFlow", "jax": "JAX"}[library.__name__]
    through = " with XLA" if is_accelerated() and not current().fixed_shapes else ""
    return f"{current().gpu or 'CPU'}, {name} {library.__version__}{through}"
