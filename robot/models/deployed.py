"""A deployed file as a model: by itself, or with the gradients of the Keras model behind it."""

from typing import Any

from robot import engine
from robot.base.records import Array, Rng, Tensor
from robot.engine import keras, ops
from robot.models.adapter import Classifier
from robot.models.runtimes import DeployedFile
from robot.threats.protocol import ThreatModel

_KNEE = 0.05
"""Of a lead in logits, below which it is bent so as to stay above zero."""


def as_keras_model(file: DeployedFile) -> Any:
    """Without weights or gradients. Kernels can call it, and it is fitted to data as any other."""
    shape = file.output_shape
    layer = keras.layers.Lambda(
        lambda batch: engine.current().call_on_host(file, batch, shape), output_shape=shape
    )
    images = keras.Input(file.input.shape[1:])
    return keras.Model(images, layer(images))


class Steered(Classifier):
    """A deployed file's answers, with the smooth scores and the gradients of its source.

    The logits are the source's, but for that of the class that the file picks, which is raised
    until it leads. A search therefore climbs the source's slopes, and stops only once the file
    itself is wrong. One on the source alone would stop at the source's boundary, where the file
    is often still right.
    """

    def __init__(self, file: Classifier, source: Classifier) -> None:
        super().__init__(file.model, file.inputs, file.head)
        self._file, self._source, self.runner = file, source, file.runner

    def logits(self, images: Tensor, *, training: bool = False, deployed: bool = False) -> Tensor:
        own, smooth = self._file.logits(images, deployed=True), self._source.logits(images)
        is_picked = ops.one_hot(ops.argmax(own, axis=1), own.shape[1])
        rival = ops.max(smooth - 1e30 * is_picked, axis=1, keepdims=True)
        lead = ops.sum(smooth * is_picked, axis=1, keepdims=True) - rival
        bent = _KNEE**2 / (2 * _KNEE - ops.minimum(lead, _KNEE))
        rise = ops.where(lead < _KNEE, bent - lead, 0.0)
        return smooth + ops.stop_gradient(rise * is_picked)

    def predict(self, images: Array) -> Array:
        return self._file.predict(images)

    def judge(self, candidates: Array, seeds: Array, threat: ThreatModel) -> tuple[Array, Array]:
        return self._file.judge(candidates, seeds, threat)

    def as_deployed(self) -> Classifier:
        return self._file

    def averaged(self, draws: int) -> Classifier:
        return Steered(self._file, self._source.averaged(draws))

    def batch_size(self, values_per_image: int) -> int:
        return self._source.batch_size(values_per_image)

    def reseed(self, rng: Rng) -> None:
        self._source.reseed(rng)
