"""A suite's tests as PNG files."""

import csv
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from robot.base.errors import RobotError
from robot.base.files import write_file, writing
from robot.base.records import Array
from robot.engine import spill
from robot.evaluation.suites.replay import scored
from robot.evaluation.suites.suite_file import SuiteFile
from robot.metrics.loss import FolForm
from robot.results.events import Advanced, Stage
from robot.subject.subject import Subject
from robot.threats.threat import Threat


def check_exportable(subject: Subject) -> None:
    if (channels := subject.scored.shape[2]) > 4:
        raise RobotError(
            f"--export-images writes PNG files, which cannot hold {channels} channels."
        )


def export(subject: Subject, stored: SuiteFile, folder: Path, fol_form: FolForm) -> SuiteFile:
    """Write the tests as images, and return the suite as those files hold it."""
    tests, seeds, threat = stored.suite.tests, stored.seed_of_each(), subject.ball
    pixels = spill.by_pieces(
        lambda rows: to_8_bit(tests[rows], None if seeds is None else seeds[rows], threat),
        tests.shape,
    )
    rounded = spill.mapped(lambda some: some / np.float32(255), pixels)
    stored = scored(subject, replace(stored, suite=replace(stored.suite, tests=rounded)), fol_form)
    suite, index = stored.suite, io.StringIO()
    table = csv.writer(index)
    table.writerow(["file", "label", "prediction", "fails"])
    subject.emit(Stage("writing images", len(suite)))
    for row, (image, fails) in enumerate(zip(pixels, suite.failing, strict=True)):
        name = f"{row:06d}.png"
        with writing(folder / name):
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(folder / name)
        table.writerow([name, suite.labels[row], suite.predictions[row], int(fails)])
        subject.emit(Advanced(row + 1))
    write_file(folder / "index.csv", index.getvalue())
    return stored


def to_8_bit(tests: Array, seeds: Array | None, threat: Threat) -> Array:
    """Round to the nearest level, or towards the seed where a test would else leave its ball."""
    levels = np.rint(tests * 255)
    if seeds is not None and (ball := threat.ball):
        escaped = threat.excludes(levels / np.float32(255), seeds) & ~threat.excludes(tests, seeds)
        inward = np.where(tests > seeds, np.floor(tests * 255 + 1e-3), np.ceil(tests * 255 - 1e-3))
        further = np.abs(levels - seeds * 255) > (255 * ball.eps if ball.norm == "linf" else 0)
        levels = np.where(escaped[:, None, None, None] & further, inward, levels)
    return np.asarray(levels, np.uint8)
