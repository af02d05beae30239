"""TensorBoard's event files, and the kinds of value that go into them."""

import io
import textwrap
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from robot.base.files import write_file, writing
from robot.base.records import Array
from robot.report.drawing import difference, png
from robot.report.text import plain

Steps: TypeAlias = Iterable[tuple[int, list[Any]]]
_SMALLEST_TILE, _LARGEST_TILE, _WIDEST_PICTURE = 96, 256, 800


def write_events(path: Path, steps: Steps) -> None:
    """Write the values of each step to one file, atomically."""
    write_file(path, _record(file_version="brain.Event:2") + _records(steps))


def append_events(path: Path, steps: Steps) -> None:
    """Add to a file of `write_events`. TensorBoard passes over a last record that is cut short."""
    with writing(path), path.open("ab") as file:
        file.write(_records(steps))


def _records(steps: Steps) -> bytes:
    return b"".join(_record(step=step, summary={"value": values}) for step, values in steps)


def _record(**fields: Any) -> bytes:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    buffer = io.BytesIO()
    RecordWriter(buffer).write(Event(wall_time=time.time(), **fields).SerializeToString())
    return buffer.getvalue()


def steps_in(path: Path) -> Iterator[int]:
    """Yield the steps of a file as far as it is whole. TensorBoard's reader loads TensorFlow."""
    from tensorboard.compat.proto.event_pb2 import Event

    with suppress(Exception):  # A damaged log must not keep a run from resuming.
        rest = memoryview(path.read_bytes())
        # A record is its length in 8 bytes, a checksum in 4, the event, and another checksum.
        while (end := 16 + int.from_bytes(rest[:8], "little")) <= len(rest):
            yield Event.FromString(bytes(rest[12 : end - 4])).step
            rest = rest[end:]


def scalars(figures: Mapping[str, float | None]) -> list[dict[str, Any]]:
    return [{"tag": tag, "simple_value": v} for tag, v in figures.items() if v is not None]


def histogram(tag: str, values: Array) -> dict[str, Any]:
    counts, edges = np.histogram(values, 30, (values.min(), max(values.max(), values.min() + 1e-6)))
    content = {
        "min": edges[0],
        "max": edges[-1],
        "num": len(values),
        "sum": values.sum(),
        "sum_squares": values @ values,
        "bucket_limit": edges[1:].tolist(),
        "bucket": counts.tolist(),
    }
    return {"tag": tag, "histo": content}


def columns(image: Array) -> int:
    """Return how many images of this size a picture shows."""
    return _WIDEST_PICTURE // min(max(*image.shape[:2], _SMALLEST_TILE), _LARGEST_TILE)


def picture(tag: str, seeds: Array, tests: Array) -> dict[str, Any]:
    """Show three rows, of seeds, tests and differences, with as many columns as fit."""
    side = max(seeds.shape[1:3])
    zoom, stride = max(_SMALLEST_TILE // side, 1), 1 + (side - 1) // _LARGEST_TILE
    shown = np.s_[: columns(seeds[0]), ::stride, ::stride]
    seeds, tests = seeds[shown], tests[shown]
    tiles = np.array([seeds, tests, list(map(difference, seeds, tests))])
    tiles = tiles.repeat(zoom, axis=2).repeat(zoom, axis=3)
    tiles = np.pad(tiles, ((0, 0), (0, 0), (2, 2), (2, 2), (0, 0)), constant_values=1)
    image = np.vstack([np.hstack(row) for row in tiles])
    height, width = image.shape[:2]
    content = {"height": height, "width": width, "encoded_image_string": png(image)}
    return {"tag": tag, "image": content}


def text(tag: str, content: str) -> dict[str, Any]:
    # The text is indented, because TensorBoard renders anything else as Markdown.
    block = textwrap.indent(content, "    ").encode(errors="backslashreplace")
    return {
        "tag": tag,
        "metadata": {"plugin_data": {"plugin_name": "text"}},
        "tensor": {"dtype": "DT_STRING", "string_val": [block]},
    }


def hparams(settings: Mapping[str, Any], name: str = "") -> list[Any]:
    """Return a row of the HParams table. Without a `name`, the row takes that of its run."""
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb

    return list(hparams_pb(dict(_flat(settings)), trial_id=name).value)


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str | float]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif isinstance(value, int | float):
            yield plain(f"{prefix}{key}"), value
        else:
            yield plain(f"{prefix}{key}"), "unset" if value is None else plain(value)
