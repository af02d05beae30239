"""The examples of the manual, built into a wheel, installed and run."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from hatchling.build import build_wheel
from installer import install
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelFile

import robot
from tests.helpers import ROOT, blobs, fragile_model

EXAMPLES = dict(
    re.findall(r"```\w+\n# (\S+)\n(.*?)```", (ROOT / "docs/extend.md").read_text(), re.S)
)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    source, site = tmp_path / "source", str(tmp_path / "site")
    source.mkdir()
    for name, text in EXAMPLES.items():
        (source / name).write_text(text)
    with monkeypatch.context() as inside:
        inside.chdir(source)
        wheel = tmp_path / build_wheel(str(tmp_path))
    places = dict.fromkeys(("purelib", "platlib", "headers", "scripts", "data"), site)
    with WheelFile.open(wheel) as opened:
        install(opened, SchemeDictionaryDestination(places, sys.executable, "posix"), {})
    monkeypatch.syspath_prepend(site)
    yield
    for module in ("my_generator", "my_selector"):
        sys.modules.pop(module, None)


def test_the_examples_are_short():
    assert len(EXAMPLES) == 3
    assert max(text.count("\n") for text in EXAMPLES.values()) < 30


@pytest.mark.usefixtures("installed")
def test_they_run_by_entry_point_and_by_reference(command, toy):
    assert "best-noise" in command("list")[1]["generators"]
    _, made, _ = command("fuzz", *toy, "--eps", 0.3, "--generator", "best-noise")
    assert 0 < made["failures"] < made["tests"] == 360
    by_reference = ["--selector", "my_selector:failures_first", "--count", made["failures"]]
    assert command("select", "suite.npz", *by_reference)[1]["failures"] == made["failures"]

    methods = ["--generator", "my_generator:BestNoise", "--selector", "failures-first"]
    options = ["--set", "generators.my_generator:BestNoise.tries=2", "--set", "round_seeds=256"]
    _, result, _ = command("harden", *toy, *methods, *options, "--max-rounds", 1, "--no-audit")
    assert result["history"][1]["tests_made"] == 256
    assert "tries: 2" in Path(result["paths"]["run"], "config.yaml").read_text()


class Counting:
    leaves_ball = True

    def bind(self, subject):
        self.calls, self.known = 0, len(subject.train)
        return self

    def generate(self, classifier, seeds, labels, threat, rng):
        self.calls += 1
        return 1 - seeds

    def get_state(self):
        return [np.array(self.calls)]

    def set_state(self, state):
        self.calls = int(state[0])


def test_the_optional_parts():
    usual = {"eps": 0.1, "audit": False, "verbose": False, "round_seeds": 256, "out": "run"}
    usual["input_range"] = 0, 1
    robot.harden(fragile_model(), blobs(), generator=Counting(), max_rounds=1, **usual)
    later = Counting()
    result = robot.harden(
        fragile_model(), blobs(), generator=later, max_rounds=2, resume=True, **usual
    )
    assert (later.calls, later.known) == (4, 360)
    assert result.history[2].tests_outside == 256
