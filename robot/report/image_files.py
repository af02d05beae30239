"""The files about single images: the table of all of them, and the worst failures."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.files import writing
from robot.base.records import Array
from robot.base.sharing import shareable
from robot.evaluation.outcomes import Outcomes
from robot.report.csv_files import as_csv
from robot.report.drawing import png
from robot.report.text import class_name
from robot.runs.rundir import FAILURES, IMAGES, RunFolder

_HEADS = (
    "image", "class", "outcome", "file", "tested_by", "clean_answer", "clean_margin",
    "attacked_answer", "attacked_margin", "broken_by", "failure_file",
)  # fmt: skip


def save(
    run: RunFolder, found: Outcomes, class_names: tuple[str, ...], charted: Mapping[str, Array]
) -> dict[str, str]:
    """Write the table, the failures and the report's evidence. Return the paths by their roles."""
    files: dict[int, str] = {}
    with run.models.adding() as scratch, writing(run.path):
        for number, one in enumerate(found.failures, start=1):
            (scratch / FAILURES).mkdir(exist_ok=True)
            is_rounded = one.pixels.dtype == np.uint8
            files[one.row] = name = f"{FAILURES}/{number:02d}.{'png' if is_rounded else 'npy'}"
            if is_rounded:
                (scratch / name).write_bytes(png(one.test))
            else:
                np.save(scratch / name, one.pixels)
        paths = {row: str(run / name) for row, name in files.items()}
        table = as_csv((*_HEADS, *found.more), _rows(found, class_names, paths))
        (scratch / IMAGES).write_bytes(table.encode())
    split = found.split
    places = [shareable(split.path(row) or split.place(row)) for row in files]
    named = {"files": np.array([*files.values()], str), "places": np.array(places, str)}
    run.save_evidence(class_names, {**found.evidence(), **named, **charted})
    return {"outcomes": str(run / IMAGES)} | ({"failures": str(run / FAILURES)} if files else {})


def _rows(
    found: Outcomes, names: Sequence[str], failures: Mapping[int, str]
) -> Iterator[Sequence[Any]]:
    split, shared = found.split, functools.cache(shareable)
    clean, attacked = (
        [(class_name(names, label), float(f"{margin:.4g}")) for label, margin, *_ in answers]
        for answers in (found.clean_answers.tolist(), found.answers.tolist())
    )

    def opening(path: str) -> str:
        """Share the folder, which is slow, only once. `./` keeps a name from being a formula."""
        name = Path(path).name
        path = shared(path.removesuffix(name)) + name
        return f"./{path}" if path.lstrip().startswith(tuple("=+-@")) else path

    for row, label in enumerate(split.labels.tolist()):
        source, comma, place = split.place(row).rpartition(", ")
        image, file = (shared(source) + comma + place, names[label]), opening(split.path(row))
        if row >= len(clean):
            yield *image, "not attacked", file, *[""] * (len(_HEADS) + len(found.more) - 4)
            continue
        by = found.broken_by[row]
        yield (
            *image, found.outcome[row], file, found.tested_by[row], *clean[row],
            *(("", "") if by in ("", "clean") else attacked[row]), by,
            opening(failures.get(row, "")), *(column[row] for column in found.more.values()),
        )  # fmt: skip
