"""`harden --export`: the result as the files that ship, each measured beside the Keras model."""

import tempfile
from dataclasses import replace
from pathlib import Path

from robot.base.files import sha256_of
from robot.evaluation.levels import Level
from robot.evaluation.side_by_side import likeness, paired
from robot.models import converting, fitting, loading
from robot.models.adapter import Classifier
from robot.models.deployed import Steered
from robot.results.events import Stage
from robot.results.release import Export
from robot.settings.schema import Config
from robot.workflows.job import Job

_CALIBRATION_IMAGES, _FEWEST_TO_CALIBRATE = 256, 32
_CALIBRATION_SECONDS = 3


def try_exports(job: Job, config: Config) -> None:
    """Export and check the original, so that a model that cannot be is refused before the work."""
    for kind in config.exported_as:
        job.emit(Stage(f"trying the export to {kind}"))
        images = job.splits["train"].images(slice(_FEWEST_TO_CALIBRATE))
        with tempfile.TemporaryDirectory() as folder:
            if kind == converting.SAVED_MODEL:
                converting.export_saved_model(job.classifier, Path(folder, kind), images)
            else:
                converting.export_file(job.classifier, kind, Path(folder, kind), images)


def _written(job: Job, kind: str, path: Path, calibration_images: int) -> Classifier:
    job.emit(Stage(f"converting to {kind}"))
    images, source = job.splits["train"].images(slice(calibration_images)), job.classifier
    converting.export_file(source, kind, path, images)
    file = fitting.fit_head(loading.load_model(path).model, source.inputs, images).classifier
    file.runner.on_batch = source.runner.on_batch
    return file


def export(job: Job, config: Config, folder: Path, images: int, level: Level) -> tuple[Export, ...]:
    """Write each file, and attack it through the Keras model's gradients on so many test images."""
    if not config.converted_to:
        return ()
    test, found = job.splits["test"].sample(images), []
    evaluator = replace(job.evaluator, title="testing the Keras model again", probe_images=0)
    source = evaluator.measure(test, level)
    calibration = job.speed.affords(
        _CALIBRATION_SECONDS, 1, _CALIBRATION_IMAGES, _FEWEST_TO_CALIBRATE
    )
    for kind in config.converted_to:
        file = _written(job, kind, path := folder / converting.FILES[kind], calibration)
        steered, title = Steered(file, job.classifier), f"testing the {kind} file"
        alike = likeness(file, job.classifier, test, job.threat, config.seed)
        # The gradients of a model that answers otherwise would flatter the file.
        own_level = level if alike.is_close or config.natural_changes else level.then_queries()
        measured = replace(evaluator, classifier=steered, title=title).measure(test, own_level)
        found.append(
            Export(
                kind=kind,
                path=str(path),
                sha256=sha256_of(path),
                attack=own_level.label,
                interval=measured.figures.interval,
                reliable=measured.figures.reliable,
                conversion=alike.beside(paired(measured, source, "model.keras", job.class_names)),
            )
        )
    return tuple(found)
