"""The command in a process of its own, as users run it."""

import json
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from art.attacks.evasion import FastGradientMethod, ProjectedGradientDescent

from robot.engine import keras
from robot.hardening.loop import Loop
from tests.helpers import art_classifier, mnist, run, start

pytestmark = [pytest.mark.slow, pytest.mark.in_full]


def test_the_default_run_holds_up_under_an_outside_attack(tmp_path):
    status, output, shown = run("harden", "--target", "0.6", "--json", "--no-audit", cwd=tmp_path)
    result = json.loads(output)
    assert (status, result["status"], result["confirmed"]) == (0, "met", True)
    assert shown.startswith("Model     lenet5-mnist")
    assert "\x1b" not in shown
    assert result["before"]["robustness"] < 0.01
    assert result["after"]["interval"][1] >= 0.6
    assert result["after"]["clean_accuracy"] >= result["before"]["clean_accuracy"] - 0.05

    model = art_classifier(keras.saving.load_model(result["paths"]["model"]))
    images, labels = mnist(2000)
    shared = {"eps": 0.3, "batch_size": 500}
    np.random.seed(0)  # noqa: NPY002 - ART draws from the global stream.
    attacks = (
        FastGradientMethod(model, **shared),
        ProjectedGradientDescent(
            model, eps_step=0.05, max_iter=10, num_random_init=1, verbose=False, **shared
        ),
    )
    survived = model.predict(images).argmax(axis=1) == labels
    assert survived.mean() == pytest.approx(result["after"]["clean_accuracy"], abs=0.001)
    for attack in attacks:
        survived &= model.predict(attack.generate(images, np.eye(10)[labels])).argmax(1) == labels
    assert survived.mean() == pytest.approx(result["after"]["robustness"], abs=0.015)


def wait_for_round(process, folder, number):
    events = Path(folder, "events.jsonl")
    while not (events.exists() and len(events.read_text().splitlines()) > number):
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


def test_signals_and_kill_change_nothing_in_the_result(toy, command, tmp_path, monkeypatch):
    job = ["harden", *toy, "--no-audit", "--max-rounds", 9, "--target", 0.97]
    job += ["--learning-rate", 2e-4, "--set", "round_seeds=2048", "--set", "patience=9"]
    resume = ["harden", "--resume", "--out", "broken"]

    def check_interrupted(status, result, shown):
        assert (status, result["status"]) == (130, "interrupted")
        assert "robot harden --resume --out broken" in shown
        assert "Traceback" not in shown

    assert command(*job, "--out", "whole")[0] == 3
    process = start(*job, "--out", "broken", cwd=tmp_path)
    wait_for_round(process, "broken", 1)
    process.kill()
    process.communicate()

    with monkeypatch.context() as patch:  # Ctrl-C, in this process.
        patch.setattr(Loop, "_validate", lambda *_: signal.raise_signal(signal.SIGINT))
        check_interrupted(*command(*resume))

    process = start(*resume, "--json", cwd=tmp_path)
    wait_for_round(process, "broken", 5)
    process.terminate()
    output, shown = process.communicate()
    check_interrupted(process.returncode, json.loads(output), shown)

    assert command(*resume)[1]["rounds"] == 9
    with np.load("whole/checkpoint.npz") as whole, np.load("broken/checkpoint.npz") as broken:
        for name in set(whole.files) - {"header"}:
            np.testing.assert_array_equal(whole[name], broken[name])
    assert len(Path("broken/events.jsonl").read_text().splitlines()) == 10
