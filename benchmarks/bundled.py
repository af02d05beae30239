"""The bundled model and training images, for benchmarks that work below the commands."""

from robot.classifier.loading import BUNDLED_MODEL
from robot.config import layers
from robot.methods.subject import Subject
from robot.results.events import ignore
from robot.workflows.inputs import Inputs
from robot.workflows.job import Job, prepare


def job(model: str = BUNDLED_MODEL) -> Job:
    return prepare(Inputs(layers.resolve({"model": model}), ignore), "validation", False)


def subject(model: str = BUNDLED_MODEL) -> Subject:
    return job(model).subject()
