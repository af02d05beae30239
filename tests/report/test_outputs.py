import io
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import robot
from robot.methods.attacks.gradient import FGSM
from tests.helpers import QUICK, blobs, fragile_model

NASTY = ["<script>alert(1)</script>", "[/bold]{{7*7}}", "\x1b[2J$\\frac$"]


def read_board(folder):
    return EventAccumulator(str(folder), {"histograms": 0, "images": 0, "scalars": 0}).Reload()


def test_tensorboard_is_written_as_the_run_goes():
    steps_seen = []

    class Watcher:
        def generate(self, *arguments):
            steps_seen.append(len(read_board("run/tensorboard").Scalars("validation/robustness")))
            return FGSM().generate(*arguments)

    result = robot.harden(
        fragile_model(),
        blobs(),
        eps=0.1,
        max_rounds=2,
        generator=Watcher(),
        input_range=(0, 1),
        out="run",
        **QUICK,
    )
    assert steps_seen == [1] * 4 + [2] * 4
    board = read_board("run/tensorboard")
    for tag, key in {
        "validation/clean_accuracy": "clean_accuracy",
        "validation/frozen_set_accuracy": "frozen_accuracy",
        "validation/pgd_accuracy": "pgd_accuracy",
        "training/loss": "loss",
        "training/radius": "radius",
        "tests/kept": "tests_kept",
    }.items():
        for point in board.Scalars(tag):
            assert point.value == pytest.approx(getattr(result.history[point.step], key))
        assert point.step == 2
    assert board.Scalars("validation/target")[0].value == pytest.approx(0.6)
    assert [sum(one.histogram_value.bucket) for one in board.Histograms("tests/fol")] == [256, 256]
    grid = board.Images("tests/seed_test_difference")[-1].encoded_image_string
    assert Image.open(io.BytesIO(grid)).size == (800, 300)
    assert b"eps: 0.1" in board.Tensors("configuration")[0].tensor_proto.string_val[0]


@pytest.mark.parametrize("job", [["harden", "--max-rounds", 1, "--no-audit"], ["evaluate"]])
def test_the_report_stands_alone_and_names_stay_text(job, toy, command):
    _, result, shown = command(*job, *toy, "--classes", ",".join(NASTY), "--out", "run")
    page = Path("run/report.html").read_text()
    assert "\x1b" not in shown + page
    assert "[/bold]{{7*7}}" in shown
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert result["verdict"] in page
    assert result["provenance"]["weights_sha256"] in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}

    shutil.move("run", "moved")
    for name in ("moved/report.html", "blobs.npz", "fragile.keras"):
        Path(name).unlink()
    assert command("report", "moved")[0] == 0
    assert Path("moved/report.html").read_text() == page
