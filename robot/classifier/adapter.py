"""`Classifier`: raw pixels in, logits out, whatever the model takes and returns."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from robot import engine
from robot.classifier import batching
from robot.classifier.inputs import InputConvention
from robot.classifier.outputs import Head, logits_of
from robot.classifier.tracing import Precision, in_precision, tuned_convolutions
from robot.engine import Compiler, ops
from robot.records import Array, Rng, Tensor
from robot.threat import Threat, predictions

_INSET = 2e-7


class Classifier:
    """The one adapter between algorithms and a Keras model."""

    def __init__(self, model: Any, inputs: InputConvention, head: Head) -> None:
        self.model = model
        self.inputs = inputs
        self.head = head
        self.notes: list[str] = []
        """Limits of the model that algorithms ran into, for the user to read."""
        self.on_batch: Callable[[int], None] = lambda images: None
        """Called after every compiled batch: the place for progress, deadlines and signals."""
        self.passes = 0
        """Images sent through the model so far. A gradient counts two, a second derivative four."""
        self.mixed_precision = False
        """Whether `retraining` may compute in 16 bits."""
        self.trained_on: str | None = None
        """The fingerprint of the data on which robot trains it. A saved model keeps this."""
        self._precision: Precision = "float32"
        self.draws = 1
        self._compilers = {"float32": Compiler(), "mixed": Compiler()}
        self._batch_sizes: dict[int, int] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """For another process, which compiles its own kernels."""
        state = {name: vars(self)[name] for name in ("mixed_precision", "draws", "trained_on")}
        return Classifier, (self.model, self.inputs, self.head), state

    @contextmanager
    def retraining(self) -> Iterator[None]:
        """Around the fuzzing and the updates of a cycle, which measure nothing that is quoted."""
        earlier, self._precision = self._precision, "mixed" if self.mixed_precision else "float32"
        try:
            yield
        finally:
            self._precision = earlier

    def logits(self, images: Tensor, *, training: bool = False, deployed: bool = False) -> Tensor:
        """Logits inside a kernel: in float32, or in the precision the model is `deployed` in."""
        if not deployed and not training:
            # Exactly at 0 or 1, a ReLU or a clip on the input would hide the way back inside.
            images = images * (1 - 2 * _INSET) + _INSET
        repeated = ops.repeat(images, self.draws, axis=0) if self.draws > 1 else images
        precision = "deployed" if deployed else self._precision
        with in_precision(self.model, precision), tuned_convolutions(self.model):
            fed = self.inputs.apply(repeated)
            logits = logits_of(self.model, fed, training, self.head, deployed)
        engine.count_passes(self.draws)
        if self.draws > 1:
            return ops.mean(ops.reshape(logits, (-1, self.draws, logits.shape[1])), axis=1)
        return logits

    def averaged(self, draws: int) -> "Classifier":
        """A view whose logits, and so gradients, are the mean over passes of a random model."""
        view = Classifier(self.model, self.inputs, self.head)
        view.on_batch, view.draws = self.on_batch, draws
        return view

    def run(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        """`kernel(self, *arguments)`, compiled, on slices of the arrays that fit in memory.

        If any of them is resident on the device, so are the images among the results.
        """
        leaves = engine.flatten(arguments)
        arrays = list(filter(engine.is_array, leaves))
        count, values = len(arrays[0]), max(math.prod(array.shape[1:]) for array in arrays)
        if values not in self._batch_sizes:
            self._batch_sizes[values] = batching.batch_for(self.model, values, self.draws)
        compiler, start = self._compilers[self._precision], 0
        results = batching.Results(count, any(map(engine.is_resident, arrays)))
        while start < count:
            size = self._batch_sizes[values]
            stop = min(start + size, count)
            rows = batching.padded(start, stop, size)
            sliced = [leaf[rows] if engine.is_array(leaf) else leaf for leaf in leaves]
            try:
                batch = engine.pack(arguments, engine.as_tensors(sliced))
                part = compiler.launch(kernel, self, *batch)
                results.add(engine.flatten(part), start, stop)
            except Exception as error:
                self._batch_sizes[values] = batching.halved(size, error, self.notes)
                continue
            self.passes += compiler.passes_per_image * (stop - start)
            self.on_batch(stop - start)
            start = stop
        return engine.pack(part, results.whole())

    def predict_logits(self, images: Array) -> Array:
        logits: Array = self.run(_deployed_logits, images)
        return logits

    def predict(self, images: Array) -> Array:
        return predictions(self.predict_logits(images))

    def judge(self, candidates: Array, seeds: Array, threat: Threat) -> tuple[Array, Array]:
        """The verdict on an attack's proposals: each projected into its ball, and its class."""
        allowed, logits = self.run(_projected_logits, threat, candidates, seeds)
        return allowed, predictions(logits)

    def get_state(self) -> list[Array]:
        """Weights, statistics and the state of random layers."""
        return self._read_state()

    @functools.cached_property
    def _read_state(self) -> engine.Reader:
        return engine.Reader(self.model.variables)

    def set_state(self, state: Sequence[Array]) -> None:
        for variable, value in zip(self.model.variables, state, strict=True):
            variable.assign(value)

    def reseed(self, rng: Rng) -> None:
        """Seed dropout and the other random layers, which Keras seeds anew at every load."""
        for variable in self.model.variables:
            if variable.name == "seed_generator_state":
                variable.assign([int(rng.integers(2**30)), 0])


def _deployed_logits(classifier: Classifier, images: Tensor) -> Tensor:
    return classifier.logits(images, deployed=True)


def _projected_logits(
    classifier: Classifier, threat: Threat, candidates: Tensor, seeds: Tensor
) -> tuple[Tensor, Tensor]:
    allowed = threat.project(candidates, seeds)
    return allowed, classifier.logits(allowed, deployed=True)
