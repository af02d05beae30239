"""TensorBoard events. Each step, a round of `harden`, is one file, written atomically."""

import io
import textwrap
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.files import write_file
from robot.base.records import Array
from robot.report.drawing import difference, png
from robot.report.text import plain
from robot.results import Hardening, Round
from robot.results.events import Confirmed, Event, RoundFinished
from robot.results.study import StudyCellResult


class TensorBoardLog:
    """A listener that logs the rounds of `harden`."""

    def __init__(self, folder: Path, config_text: str, target: float) -> None:
        self._folder, self._config_text, self._target = folder, config_text, target

    def __call__(self, event: Event) -> None:
        if isinstance(event, Confirmed):
            if check := event.report.stronger_check:
                values = scalars({f"validation/{check.attack}_robustness": check.robustness})
                _write(self._folder, event.report.round, "b", values)
        elif isinstance(event, RoundFinished):
            values = scalars({"validation/target": self._target, **_figures(event.report)})
            if not event.report.round:
                values.append(_text("configuration", self._config_text))
            if event.fol is not None and len(event.fol):
                values.append(_histogram("tests/fol", event.fol))
                values.append(_histogram("tests/log10_fol", np.log10(np.maximum(event.fol, 1e-20))))
            if event.examples and len(event.examples[0]):
                values.append(_examples("tests/seed_test_difference", *event.examples))
            _write(self._folder, event.report.round, "a", values)

    def finish(self, result: Hardening) -> None:
        figures = {
            "test/robustness": result.after.robustness,
            "test/proved": result.after.proof.proved if result.after.proof else None,
            "test/clean_accuracy": result.after.clean_accuracy,
            "test/audit_robustness": result.audit.robustness if result.audit else None,
        }
        values = [*scalars(figures), _text("verdict", result.verdict)]
        _write(self._folder, result.rounds, "c", values)


def log_study_cell(folder: Path, result: StudyCellResult) -> None:
    """Log one cell of a study as a run, with a curve for each value of each case."""
    for step in sorted({seen.step for seen in result.observations}):
        figures = {
            f"{result.cell.design}: {plain(seen.case)}/{plain(name)}": value
            for seen in result.observations
            if seen.step == step
            for name, value in seen.values.items()
        }
        _write(folder, step, "a", scalars(figures))


def _write(folder: Path, step: int, part: str, values: list[Any]) -> None:
    write_events(_file(folder, step, part), [(step, values)])


def write_events(path: Path, steps: Iterable[tuple[int, list[Any]]]) -> None:
    """Write the values of each step to one file."""
    from tensorboard.compat.proto.event_pb2 import Event as Entry
    from tensorboard.summary.writer.record_writer import RecordWriter

    buffer, now = io.BytesIO(), time.time()
    writer = RecordWriter(buffer)
    writer.write(Entry(wall_time=now, file_version="brain.Event:2").SerializeToString())
    for step, values in steps:
        writer.write(Entry(wall_time=now, step=step, summary={"value": values}).SerializeToString())
    write_file(path, buffer.getvalue())


def _file(folder: Path, step: int, part: str) -> Path:
    return folder / f"events.out.tfevents.{step:06d}{part}.robot"


def _figures(report: Round) -> dict[str, float | None]:
    figures = {
        "validation/robustness": report.robustness,
        "validation/proved": report.proved,
        "validation/lower_bound": report.lower_bound,
        "validation/fgsm_accuracy": report.fgsm_accuracy,
        "validation/pgd_accuracy": report.pgd_accuracy,
        "validation/frozen_set_accuracy": report.frozen_accuracy,
        "validation/clean_accuracy": report.clean_accuracy,
        "validation/weakest_class_accuracy": min(
            (accuracy for accuracy in report.class_accuracy if accuracy is not None), default=None
        ),
    }
    if not report.round:
        return figures
    return figures | {
        "training/loss": report.loss,
        "training/radius": report.radius,
        "training/learning_rate": report.learning_rate,
        "tests/fol_share": report.fol_share,
        "tests/extra_steps": None if report.fol_share is None else report.extra_steps,
        "tests/made": report.tests_made,
        "tests/failing": report.tests_failing,
        "tests/outside_ball": report.tests_outside,
        "tests/kept": report.tests_kept,
        "tests/per_second": report.tests_made / report.seconds,
    }


def scalars(figures: Mapping[str, float | None]) -> list[dict[str, Any]]:
    return [{"tag": tag, "simple_value": v} for tag, v in figures.items() if v is not None]


def _histogram(tag: str, values: Array) -> dict[str, Any]:
    values = np.nan_to_num(values, posinf=0, neginf=0)
    counts, edges = np.histogram(values, 30, (values.min(), max(values.max(), values.min() + 1e-6)))
    histogram = {
        "min": edges[0],
        "max": edges[-1],
        "num": len(values),
        "sum": values.sum(),
        "sum_squares": values @ values,
        "bucket_limit": edges[1:].tolist(),
        "bucket": counts.tolist(),
    }
    return {"tag": tag, "histo": histogram}


def _examples(tag: str, seeds: Array, tests: Array) -> dict[str, Any]:
    """Show three rows, of seeds, tests and differences, each enlarged to about 96 pixels."""
    zoom = max(96 // max(seeds.shape[1:3]), 1)
    tiles = np.array([seeds, tests, list(map(difference, seeds, tests))])
    tiles = tiles.repeat(zoom, axis=2).repeat(zoom, axis=3)
    tiles = np.pad(tiles, ((0, 0), (0, 0), (2, 2), (2, 2), (0, 0)), constant_values=1)
    image = np.vstack([np.hstack(row) for row in tiles])
    height, width = image.shape[:2]
    content = {"height": height, "width": width, "encoded_image_string": png(image)}
    return {"tag": tag, "image": content}


def _text(tag: str, text: str) -> dict[str, Any]:
    # The text is indented, because TensorBoard renders anything else as Markdown.
    block = textwrap.indent(text, "    ").encode(errors="backslashreplace")
    return {
        "tag": tag,
        "metadata": {"plugin_data": {"plugin_name": "text"}},
        "tensor": {"dtype": "DT_STRING", "string_val": [block]},
    }
