"""A resumed run is the run that was stored, and says whose code it is about to run."""

import json
import re
from pathlib import Path

from robot.engine import keras
from tests.helpers import fragile_model

SHORT = ["--target", 0.95, "--no-confirm", "--no-audit", "--set", "round_seeds=128", "--out", "r"]


def edit(path, key, line):
    text = Path(path).read_text()
    Path(path).write_text(
        changed := re.sub(rf"^{key}:.*\n", line and f"{line}\n", text, flags=re.M)
    )
    assert changed != text


def test_an_edited_or_cut_setting_is_refused_by_name(command, toy):
    assert command("harden", *toy, *SHORT, "--max-rounds", 1)[0] == 3
    edits = [("eps", "eps: 0.05"), ("eps", ""), ("seed", "seed: 4"), ("mean", "mean: [0.1]")]
    stored = {path: path.read_bytes() for path in Path("r").iterdir() if path.is_file()}
    for key, line in edits:
        edit("r/config.yaml", key, line)
        status, result, _ = command("harden", "--resume", "--out", "r", "--max-rounds", 2)
        assert (status, f"cannot change {key} " in result["error"]) == (2, True)
        Path("r/config.yaml").write_bytes(stored[Path("r/config.yaml")])
        assert {path: path.read_bytes() for path in stored} == stored

    same_weights = fragile_model()
    same_weights.layers[2].activation = keras.activations.tanh
    same_weights.save("fragile.keras")
    assert "architecture is not" in command("harden", "--resume", "--out", "r")[1]["error"]
    fragile_model().save("fragile.keras")

    Path("blobs.npz").rename("moved.npz")
    edit("r/config.yaml", "data", "data: ../moved.npz")
    edit("r/config.yaml", "max_rounds", "max_rounds: 2")
    Path("r/events.jsonl").write_bytes(stored[Path("r/events.jsonl")][:-40])
    assert command("harden", "--resume", "--out", "r")[1]["rounds"] == 2
    logged = map(json.loads, Path("r/events.jsonl").read_text().splitlines())
    assert [line["round"] for line in logged] == [0, 1, 2]


def test_a_comparison_records_its_settings(command, toy):
    grid = [
        "--generators",
        "fgsm",
        "--seeds",
        1,
        "--passes",
        500,
        "--set",
        "compare.controls=false",
    ]
    assert command("compare", *toy, *grid, "--out", "c")[0] == 0
    edit("c/config.yaml", "batch_size", "batch_size: 7")
    assert "cannot change batch_size" in command("compare", "--resume", "--out", "c")[1]["error"]
