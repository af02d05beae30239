"""A resumed run is the run that was stored, and says whose code it is about to run."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import robot
from robot.data.archives import load_arrays, save_arrays
from robot.engine import keras
from tests.helpers import blobs, fragile_model, linear_model


def edit(path, key, line):
    text = Path(path).read_text()
    Path(path).write_text(
        changed := re.sub(rf"^{key}:.*\n", line and f"{line}\n", text, flags=re.M)
    )
    assert changed != text


@pytest.mark.usefixtures("unfinished")
def test_an_edited_or_cut_setting_is_refused_by_name(command):
    edits = [("eps", "eps: 0.05"), ("eps", ""), ("seed", "seed: 4"), ("mean", "mean: [0.1]")]
    stored = {path: path.read_bytes() for path in Path("run").iterdir() if path.is_file()}
    for key, line in edits:
        edit("run/config.yaml", key, line)
        status, result, _ = command("harden", "--resume", "--out", "run", "--max-rounds", 2)
        assert (status, f"cannot change {key} " in result["error"]) == (2, True)
        Path("run/config.yaml").write_bytes(stored[Path("run/config.yaml")])
        assert {path: path.read_bytes() for path in stored} == stored

    same_weights = fragile_model()
    same_weights.layers[2].activation = keras.activations.tanh
    same_weights.save("fragile.keras")
    assert "architecture is not" in command("harden", "--resume", "--out", "run")[1]["error"]
    fragile_model().save("fragile.keras")

    Path("blobs.npz").rename("moved.npz")
    edit("run/config.yaml", "data", "data: ../moved.npz")
    edit("run/config.yaml", "max_rounds", "max_rounds: 2")
    Path("run/events.jsonl").write_bytes(stored[Path("run/events.jsonl")][:-40])
    assert command("harden", "--resume", "--out", "run")[1]["rounds"] == 2
    logged = map(json.loads, Path("run/events.jsonl").read_text().splitlines())
    assert [line["round"] for line in logged] == [0, 1, 2]


@pytest.mark.usefixtures("unfinished")
def test_resuming_notices_other_data_or_another_model():
    linear_model(2 * fragile_model().get_weights()[0], np.zeros(3)).save("other.keras")
    np.savez("other.npz", **blobs((9, 9, 9)))
    for name, path in (("model", Path("fragile.keras")), ("data", Path("blobs.npz"))):
        own = path.read_bytes()
        path.with_stem("other").replace(path)
        with pytest.raises(robot.RobotError, match=f"The {name} is not the one"):
            robot.harden(out="run", resume=True)
        path.write_bytes(own)
    assert Path("run/model.keras").exists()


@pytest.mark.usefixtures("unfinished")
def test_a_checkpoint_without_learned_state_resumes():
    header, arrays = load_arrays(Path("run/checkpoint.npz"))
    del header["sizes"]["generator"], header["sizes"]["selector"]
    del header["progress"]["current"]["outside"]
    save_arrays(Path("run/checkpoint.npz"), header, arrays)
    assert robot.harden(max_rounds=2, out="run", resume=True).rounds == 2


def test_a_comparison_records_its_settings_in_format_2(command, toy):
    grid = "--generators", "fgsm", "--seeds", 1, "--passes", 500, "--no-controls"
    cheap = "--set", "compare.testing.share=0", "--set", "compare.cascade_samples=0"
    assert command("compare", *toy, *grid, *cheap, "--out", "c")[0] == 0
    stored = [json.loads(path.read_text()) for path in Path("c").rglob("[irs]*.json")]
    assert [one["format_version"] for one in stored] == [2] * 3
    edit("c/config.yaml", "batch_size", "batch_size: 7")
    assert "cannot change batch_size" in command("compare", "--resume", "--out", "c")[1]["error"]
