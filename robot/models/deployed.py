"""A file that its own runtime runs: which output holds its scores, and how images reach it."""

import functools
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from robot import engine
from robot.base.errors import RobotError, blame, check_extra, list_names
from robot.base.files import muted_stderr, usable_cores
from robot.base.records import Array, Tensor
from robot.data import limits
from robot.engine import keras
from robot.models.apart import try_apart
from robot.models.inputs import InputConvention
from robot.models.model import Model, Source

LEAST_AGREEMENT = 0.85
"""A file that agrees with a Keras model on a smaller share of the images is another model."""
PASSES_ON = re.compile(
    "(de)?quantize(linear)?|reshape|flatten|(un)?squeeze|transpose|identity|cast"
)
"""These operations, of either format, leave the meaning of their first input as it is."""
_LOCKED_SECONDS = 6e-6
"""Each call holds Python's lock for about this long, which limits the useful number of threads."""


class Port(NamedTuple):
    """An input or an output. A quantised one stands for (value - zero) * scale."""

    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]
    scale: float = 0.0
    zero: int = 0
    name: str = ""
    tensor: str | int = ""
    """Its name in an ONNX graph, or its index in a TFLite subgraph."""

    def stored(self, values: Array) -> Array:
        if self.dtype.kind == "f":
            return values.astype(self.dtype)
        limits = np.iinfo(self.dtype)
        levels = np.rint(values / np.float32(self.scale or 1)) + self.zero
        return np.asarray(levels.clip(limits.min, limits.max), self.dtype)

    def real(self, values: Array) -> Array:
        return np.asarray((values.astype(np.float32) - self.zero) * np.float32(self.scale or 1))

    @property
    def span(self) -> tuple[float, float]:
        """The least and the greatest real value of an integer port."""
        limits = np.iinfo(self.dtype)
        low, high = self.real(np.array([limits.min, limits.max])).tolist()
        return low, high

    def holds(self, low: float, high: float) -> bool:
        """Return whether an integer port clips little of a range, and has enough levels in it."""
        clipped = max(self.span[0] - low, 0) + max(high - self.span[1], 0)
        return clipped <= 0.05 * (high - low) and high - low >= 16 * (self.scale or 1)


class Deployed(Model, ABC):
    """A model that only predicts. A format supplies `start` and `run`.

    Kernels call it through `model`, a Keras model without weights or gradients.
    """

    kind: ClassVar[str]
    package: ClassVar[str]
    """The distribution of its runtime, whose version the results record."""
    modules: ClassVar[tuple[str, ...]] = ()
    """The modules that it needs from robot's extra `deploy`."""
    made_by: Mapping[Any, tuple[str, Sequence[Any]]] = {}
    """The operation behind each tensor of the graph, in lower case, and its inputs."""
    declared: InputConvention | None = None
    """How the file's metadata says that it is fed."""
    declares_bgr = False
    takes_batches = False
    """Whether its operations keep the images of a batch apart, and a batch saves time."""
    _has_agreed = False

    @abstractmethod
    def start(self) -> tuple[list[Port], list[Port]]:
        """Start the runtime on `self.path`, and return the file's inputs and outputs."""

    @abstractmethod
    def run(self, batch: Array) -> Array:
        """Return `self.output` for one batch, in the file's own types. Threads call it at once."""

    @classmethod
    def check(cls, source: Source) -> None:
        check_extra(source.path, "deploy", *cls.modules)

    @classmethod
    def open(cls, source: Source) -> Model:
        try_apart(cls, source.path)
        return cls(source.path)

    def __init__(self, path: Path) -> None:
        self.path, self._pool, self._seconds = path, ThreadPoolExecutor(usable_cores()), 0.0
        advice = f"It may be corrupt, or use an operation that {self.package} lacks."
        with blame(f"{path} does not run as {self.kind}", advice), muted_stderr():
            limits.check_model_size(path.stat().st_size, path)
            inputs, outputs = self.start()
            if len(inputs) != 1 or not inputs[0].shape or inputs[0].dtype.kind not in "fiu":
                found = ", ".join(f"{one.name} {one.dtype}{list(one.shape)}" for one in inputs)
                raise RobotError(f"{path} takes {found or 'nothing'}; robot needs one image in.")
            self.input, self.output = inputs[0], self._scores_among(outputs)
            self._has_others = len(outputs) > 1
            first, *others = self.input.shape
            is_a_side = first not in (None, 1) and self.output.shape[:1] not in ((None,), (first,))
            self.has_batch_axis = bool(others) and not (is_a_side and self.output.shape)
            self.sides = self.input.shape[self.has_batch_axis :]
            """The shape of one image, as the file takes it."""
            shape = self._shape_for(self.sides) if all(self.sides) else self.output.shape[1:]
        # The Keras model is made at its first use, so that opening the file needs no engine.
        self._shape: Any = shape or (None,)
        self.name, self.file = str(path), path

    @functools.cached_property
    def model(self) -> Any:
        def answer(images: Tensor) -> Tensor:
            shape = self._shape if all(self.sides) else self._shape_for(images.shape[1:])
            return engine.current().call_on_host(self, images, shape)

        images = keras.Input(self.sides)
        model = keras.Model(images, keras.layers.Lambda(answer, self._shape)(images))
        model.ends_in = self.last_operation(self.output)
        return model

    def _shape_for(self, sides: Sequence[Any]) -> tuple[int, ...]:
        limits.check_pixels(math.prod(sides) // 4, 1, limits.MAX_IMAGE_PIXELS, self.path)
        return self(np.zeros((1, *sides), np.float32)).shape[1:]

    def last_operation(self, port: Port) -> str:
        """Return the last operation that gives an output its meaning, such as `softmax`."""
        operation, inputs = self.made_by.get(port.tensor, ("", ()))
        for _ in self.made_by:  # A damaged graph may have a cycle.
            if PASSES_ON.fullmatch(operation):
                operation, inputs = self.made_by.get(inputs[0], ("", ()))
        return operation.removeprefix("qlinear").replace("logistic", "sigmoid")

    def _scores_among(self, outputs: list[Port]) -> Port:
        """Choose among several outputs by their shapes, their names and their operations."""
        found = [one for one in outputs if one.dtype.kind == "f" or one.dtype.itemsize in (1, 2)]
        if not found:
            raise RobotError(
                f"{self.path} returns a class, and no scores. Convert the model without its "
                "final argmax."
            )
        earlier = [tensor for one in found for tensor in self.made_by.get(one.tensor, ("", ()))[1]]
        unvisited = dict(self.made_by)
        for tensor in earlier:
            earlier += unvisited.pop(tensor, ("", ()))[1]
        for suits in (
            lambda one: sum(side != 1 for side in one.shape[1:]) == 1,
            lambda one: not re.search("embed|feature|aux|top_?k", one.name.lower()),
            lambda one: self.last_operation(one) == "softmax",
            lambda one: re.search("logit|prob|score|pred|class", one.name.lower()),
            lambda one: one.tensor not in earlier,
        ):
            found = list(filter(suits, found)) or found
        if len(found) > 1:
            raise RobotError(
                f"{self.path}: the outputs {list_names([one.name for one in found])} could each "
                "be the class scores. Export it with one output, or name that one 'scores'."
            )
        return found[0]

    def __call__(self, inputs: Array) -> Array:
        """Return the scores as real values. Each core takes a share of the images."""
        stored = self.input.stored(np.asarray(inputs))
        threads = min(usable_cores(), len(stored), int(self._seconds / _LOCKED_SECONDS) or 1)
        each: Any = self._pool.map if threads > 1 else map
        rows = each(self._rows, np.array_split(stored, threads))
        return self.output.real(np.concatenate(list(rows)))

    def _rows(self, stored: Array) -> Array:
        """Answer as the file does for each image alone.

        The first batch must agree to the last bit with all its images alone, and every later one
        with its first image. Otherwise batches are given up.
        """
        began = time.thread_time()
        alone = list(map(self._alone, stored[: 1 if self._has_agreed else None]))
        self._seconds = (time.thread_time() - began) / len(alone)
        if self.takes_batches and len(stored) > 1:
            with suppress(Exception):  # Some graphs declare a free batch, and reshape it to one.
                rows = self.run(stored).reshape(len(stored), *alone[0].shape)
                if np.array_equal(rows[: len(alone)], alone):
                    self._has_agreed = True
                    return rows
            self.takes_batches = False
        return np.array([*alone, *map(self._alone, stored[len(alone) :])])

    def _alone(self, image: Array) -> Array:
        """Copies of the image fill a batch of fixed size."""
        copies = (self.input.shape[0] or 1) if self.has_batch_axis else 1
        batch = image[None].repeat(copies, axis=0) if self.has_batch_axis else image
        output = self.run(batch)
        return np.asarray(output[0] if output.ndim > 1 else output.reshape(copies, -1)[0])

    def describe(self) -> str:
        which = f" '{self.output.name}'" if self._has_others else ""
        return f"{self.kind} with {self.input.dtype} input and {self.output.dtype} output{which}"

    def weights_sha256(self) -> str:
        return self.file_sha256()

    def provenance(self, prefix: str = "") -> dict[str, str]:
        return {self.package: version(self.package)} | super().provenance(prefix)
