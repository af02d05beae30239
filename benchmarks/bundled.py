"""The bundled model and training images, for benchmarks that work below the commands."""

from robot.workflows.inputs import Inputs
from robot.workflows.job import Job, prepare

from robot.methods.subject import Subject
from robot.models.loading import BUNDLED_MODEL
from robot.results.events import ignore
from robot.settings import layers


def job(model: str = BUNDLED_MODEL) -> Job:
    return prepare(Inputs(layers.resolve({"model": model}), ignore), "validation", False)


def subject(model: str = BUNDLED_MODEL) -> Subject:
    return job(model).subject()
