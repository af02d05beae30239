"""Write a model as the files that ship, and measure each beside the Keras model."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, TypeAdapter, ValidationError

from robot.base.errors import suggest
from robot.base.files import sha256_of, write_file
from robot.base.records import Record, as_items
from robot.evaluation.attacker import Attacker
from robot.evaluation.levels import Level
from robot.evaluation.measure import Evaluator, Measured
from robot.evaluation.side_by_side import likeness, paired
from robot.models import converting, fitting, loading
from robot.models.adapter import Classifier
from robot.models.converting import FILES, SAVED_MODEL
from robot.models.steered import Steered
from robot.models.twin.trainable import OnnxTwin
from robot.results.events import Stage
from robot.results.release import Conversion, Export
from robot.subject.subject import Subject

SAVED_MODEL_FOLDER = "saved_model"
_CALIBRATION_IMAGES, _FEWEST_TO_CALIBRATE = 256, 32
_CALIBRATION_SECONDS = 3


def kind_named(name: object, flag: str, *more: str) -> str:
    """Read the name of a kind of file, which may also be one of `more`."""
    kind = str(name).lower().replace("_", "-")
    kind = {"int8": "tflite-int8", "saved-model": SAVED_MODEL}.get(kind, kind)
    if kind not in (known := (*FILES, SAVED_MODEL, *more)):
        raise ValueError(f"{flag} knows no format '{kind:.40}'. {suggest(kind, known)}")
    return kind


def _kinds(value: Any) -> bool | tuple[str, ...]:
    with suppress(ValidationError):
        return TypeAdapter(bool).validate_python(value)
    return tuple(dict.fromkeys(kind_named(one, "--export") for one in as_items(value)))


class ExportSettings(Record):
    export: Annotated[bool | tuple[str, ...], BeforeValidator(_kinds)] = False
    """The kinds of file to write. `true` stands for a SavedModel."""

    @property
    def exported_as(self) -> tuple[str, ...]:
        return (SAVED_MODEL,) if self.export is True else self.export or ()

    @property
    def converted_to(self) -> list[str]:
        return [kind for kind in self.exported_as if kind != SAVED_MODEL]

    @property
    def file_names(self) -> list[str]:
        return [FILES.get(kind, SAVED_MODEL_FOLDER) for kind in self.exported_as]


def try_exports(subject: Subject, settings: ExportSettings) -> None:
    """Export the original, so that a model that cannot be exported is refused before the work."""
    for kind in settings.exported_as:
        subject.emit(Stage(f"trying the export to {kind}"))
        images = subject.train.images(slice(_FEWEST_TO_CALIBRATE))
        with tempfile.TemporaryDirectory() as folder:
            converting.export_file(subject.classifier, kind, Path(folder, kind), images)


def written(subject: Subject, kind: str, path: Path) -> Classifier:
    """Write the file, and return the classifier that runs it.

    A SavedModel is checked to answer as the Keras model does, which then stands for it.
    """
    subject.emit(Stage(f"converting to {kind}"))
    if kind == SAVED_MODEL:
        converting.export_file(subject.classifier, kind, path, subject.train.images(slice(8)))
        return subject.classifier
    count = subject.speed.affords(
        _CALIBRATION_SECONDS, 1, _CALIBRATION_IMAGES, _FEWEST_TO_CALIBRATE
    )
    images, source = subject.train.images(slice(count)), subject.classifier
    if kind == "onnx" and isinstance(subject.loaded, OnnxTwin):  # It keeps the user's graph.
        write_file(path, subject.loaded.content(source, images)[0])
    else:
        converting.export_file(source, kind, path, images)
    file = fitting.fit_head(loading.load_model(path).model, source.inputs, images).classifier
    file.runner.on_batch = source.runner.on_batch
    return file


def beside_source(
    evaluator: Evaluator, source: Measured, file: Classifier, level: Level, kind: str
) -> tuple[Measured, Conversion]:
    """Attack a file through the gradients of the Keras model, on the images of its test."""
    test, threat = source.trial.split, evaluator.threat
    alike = likeness(file, evaluator.classifier, test, threat, evaluator.seed)
    # The gradients of a model that answers otherwise would flatter the file.
    if not alike.is_close and any(part.ball for part in threat.parts):
        level = level.then_queries()
    steered, title = Steered(file, evaluator.classifier), f"testing the {kind} file"
    measured = replace(evaluator, classifier=steered, title=title).measure(test, level)
    return measured, alike.beside(paired(measured, source, "model.keras"))


def export(
    subject: Subject,
    attacker: Attacker,
    settings: ExportSettings,
    folder: Path,
    images: int,
    level: Level,
) -> tuple[Export, ...]:
    """Write each file, and attack it on so many test images."""
    if SAVED_MODEL in settings.exported_as:
        written(subject, SAVED_MODEL, folder / SAVED_MODEL_FOLDER)
    if not settings.converted_to:
        return ()
    evaluator = attacker.evaluator(subject, "testing the Keras model again")
    evaluator, found = replace(evaluator, probe_images=0), []
    source = evaluator.measure(subject.splits["test"].sample(images), level)
    for kind in settings.converted_to:
        file = written(subject, kind, path := folder / FILES[kind])
        measured, conversion = beside_source(evaluator, source, file, level, kind)
        found.append(
            Export(
                kind=kind,
                path=str(path),
                sha256=sha256_of(path),
                attack=measured.figures.attack,
                interval=measured.figures.interval,
                reliable=measured.figures.reliable,
                conversion=conversion,
            )
        )
    return tuple(found)
