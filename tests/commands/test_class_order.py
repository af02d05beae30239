"""A model's own class order reaches every command, and every file that robot writes."""

from pathlib import Path

import numpy as np

import robot
from tests.helpers import blobs, fragile_model, harden

FAST = {"eps": 0.1, "input_range": (0, 1), "verbose": False}
ORDER = ("zebra", "ant", "käfer")


def labelled(names):
    """Save the fragile model with a `labels.txt`, and return `blobs` under those names."""
    fragile_model().save("m.keras")
    Path("labels.txt").write_text("\n".join(map(str, names)), encoding="utf-8")
    return {key: np.array(names)[one] if key[0] == "y" else one for key, one in blobs().items()}


def test_a_hardened_model_remembers_its_class_order(briefed):
    data = labelled(ORDER)
    result = harden("m.keras", data, max_rounds=1, out="run")
    Path("labels.txt").unlink()
    for model in (result.model, "run/model.keras"):
        lines = briefed(robot.evaluate, model, data, encoding="cp1251").lines
        assert lines["classes"] == "3: zebra, ant, käfer (from the list stored in the model)"
        assert lines["accuracy"].startswith("100.0%")


def test_the_seeds_of_a_suite_are_not_numbered_a_second_time(briefed):
    robot.fuzz("m.keras", labelled((1, 2, 0)), generator="fgsm", out="suite.npz", **FAST)
    lines = briefed(robot.evaluate, "m.keras", suite="suite.npz", **FAST).lines
    assert lines["accuracy"].startswith("100.0%")


def test_a_study_follows_the_labels_of_its_model(briefed):
    lines = briefed(robot.study, ["m.keras"], labelled(ORDER), designs="criteria", **FAST).lines
    assert lines["classes"].startswith("3: zebra, ant, käfer")
