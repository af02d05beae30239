from pathlib import Path

import numpy as np
import pytest

import robot
from robot.engine import keras
from robot.results.metrics import LABELS
from tests.helpers import SHAPE, blobs, fragile_model


def test_evaluate_gives_every_metric_and_harden_says_what_changed(command, toy, met):
    changes, flags = met.changes, [*toy, "--attack", "standard"]
    assert f"fixed 0 clean images and broke {changes.broken}" in Path("run/report.html").read_text()
    assert changes.cav == pytest.approx(met.after.clean_accuracy - 1)
    pair = ["--model", "run/model.keras", "--original", "fragile.keras"]
    _, result, shown = command("evaluate", *flags, *pair, "--metrics", "--set", "clever.images=1")
    values = result["metrics"]
    assert list(values) == list(LABELS)
    assert values["ccv"] == pytest.approx(changes.ccv)
    kernel = keras.saving.load_model("run/model.keras").get_weights()[0]
    assert values["lipschitz"] == pytest.approx(np.abs(kernel).sum(axis=0).max())
    assert values["ass"] is None
    assert "undefined" in shown


def test_a_model_without_a_bound_is_refused_only_if_that_is_all_that_was_asked():
    model = keras.Sequential([keras.Input(SHAPE), keras.layers.Lambda(keras.ops.abs, name="odd")])
    model.add(keras.layers.ReLU(threshold=1e-3, name="step"))
    model.add(fragile_model())
    usual = {"data": blobs(), "input_range": (0, 1), "attack": "standard", "verbose": False}
    with pytest.raises(robot.RobotError, match="'step'"):
        robot.evaluate(lambda: model, metrics="lipschitz", **usual)
    result = robot.evaluate(lambda: model, metrics="lipschitz,mr", eps=0.1, **usual)
    assert result.metrics == {"lipschitz": None, "mr": 1}


@pytest.mark.parametrize(("asked", "cause"), [("clevr", "'clever'"), ("cav", "--original")])
def test_bad_metrics_are_named(command, asked, cause):
    status, result, _ = command("evaluate", "--metrics", asked)
    assert status == 2
    assert cause in result["error"]
