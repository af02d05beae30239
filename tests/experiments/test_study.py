import csv
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import stats

import robot
from robot.commands.study import _plan
from robot.settings import files, layers
from tests.helpers import blobs, fragile_model

SMALL = {
    "eps": 0.1,
    "learning_rate": 0.05,
    "round_seeds": 256,
    "clever": {"images": 1, "batches": 5, "batch_size": 2, "rivals": 1},
    "study": {
        "area_radii": 2,
        "retraining_rate": 0.05,
        "drtest": {"attacks": ["fgsm"], "radii": [0.05, 0.1], "tests": 100},
        "growth": {"generator": "pgd", "candidates": 100, "steps": 2, "step_tests": 20},
        "contest": {"tests": 256},
        "criteria": {"generators": ["fgsm"], "suites": 2},
        "hardening": {"checkpoints": 2, "audit_samples": 0},
    },
}


def table(name):
    with Path("run", name).open() as file:
        return list(csv.DictReader(file))


def test_every_design_leaves_its_observations_and_its_files(command, toy):
    Path("small.yaml").write_text(yaml.safe_dump(SMALL))
    Path("fragile.keras").rename("=<b>.keras")
    flags = ["--config", "small.yaml", "--data", "blobs.npz", "--input-range", 0, 1]
    status, result, _ = command("study", "--models", "=<b>.keras", *flags, "--out", "run")
    assert status == 0
    assert "No correlation can be tested" in result["verdict"]
    seen = {cell["cell"]["design"]: cell["observations"] for cell in result["cells"]}
    original = seen["original"][0]["values"]
    assert (original["clean_accuracy"], original["robustness"]) == (1, 0)
    assert [one["case"] for one in seen["drtest"]] == ["fgsm 0.05", "fgsm 0.1"]
    assert seen["drtest"][1]["values"]["mr"] == 1

    grown = {(one["case"], one["step"]): one["values"] for one in seen["growth"]}
    assert [grown["kmnc", step]["tests"] for step in range(3)] == [0, 20, 40]
    assert grown["kmnc", 0]["kmnc"] <= grown["random", 2]["kmnc"] <= grown["kmnc", 2]["kmnc"]
    contest = {(one["case"], one["step"]): one["values"] for one in seen["contest"]}
    assert contest["pgd", 0]["distance_linf"] == pytest.approx(0.1, abs=1e-4)
    assert contest["no retraining", 1]["accuracy_on_old_pgd"] == 1 - contest["pgd", 0]["mr"]
    for key in ("robustness", "robustness_area"):  # No earlier design has left its weights.
        assert contest["no retraining", 1][key] == original[key]
    piled = [one["values"]["kmnc"] for one in seen["criteria"] if one["case"] == "piled up"]
    assert piled == sorted(piled)

    hardened = Path("run", result["cells"][-1]["model"])
    again = command("evaluate", *toy, "--model", hardened, "--attack", "standard")[1]
    assert again["robustness"] == seen["hardening"][-1]["values"]["robustness"]
    assert len(table("observations.csv")) > sum(len(o["values"]) for o in seen["criteria"])
    page = Path("run/report.html").read_text()
    assert "=&lt;b&gt;.keras" in page
    assert "=<b>" not in page
    assert "cannot change eps" in command("study", "--resume", "--out", "run", "--eps", 0.2)[2]


def test_a_study_gains_runs_without_repeating_any_and_correlates_what_it_saw():
    small = SMALL | {"designs": "drtest", "input_range": (0, 1), "out": "run", "verbose": False}
    first = robot.study({"one": fragile_model()}, blobs(), **small)
    result = robot.study({"one": fragile_model()}, blobs(), seeds=2, resume=True, **small)
    assert [cell for cell in result.cells if cell.cell.seed == 0] == list(first.cells)
    with pytest.raises(robot.RobotError, match="cannot change seeds from 2 to 1"):
        robot.study({"one": fragile_model()}, blobs(), seeds=1, resume=True, **small)
    columns = {}
    for row in table("observations.csv"):
        columns.setdefault(row["metric"], []).append(float(row["value"] or "nan"))
    found = {
        (row["method"], row["x"], row["y"]): row
        for row in table("correlations.csv")
        if row["analysis"] == "drtest-values"
    }
    pair = found["spearman", "zol", "clever_l2"]
    expected = stats.spearmanr(columns["zol"], columns["clever_l2"]).statistic
    assert (float(pair["coefficient"]), pair["n"], pair["runs"]) == (
        pytest.approx(expected),
        "6",
        "1",
    )
    assert (pair["p"], pair["note"]) == ("", "no test with fewer than 3 runs")
    changes = np.reshape(columns["zol"][2:], (2, 2)) - np.reshape(columns["zol"][:2], (2, 1))
    np.testing.assert_allclose(columns["zol_change"], changes.ravel())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--models", "lenet55"], "Did you mean 'lenet5'?"),
        (["--models", "lenet5@wide"], "needs a width"),
        (["--models", "lenet5@0"], "needs a width"),
        (["--models", "lenet5@0.25,lenet5@.25"], "are one network"),
        (["--designs", "drtst"], "Did you mean 'drtest'?"),
        (["--correlation", "tau"], "Unknown correlation"),
        (["--split", "train"], "validation or test"),
        (["--set", "study.growth.candidates=5"], "only 5 candidates"),
        (["--set", "study.contest.models=vgg11"], "--models does not"),
    ],
)
def test_bad_input_is_refused_before_any_work(command, flags, cause):
    status, result, _ = command("study", *flags)
    assert (status, Path("runs").exists()) == (2, False)
    assert cause in result["error"]


def test_an_architecture_that_learns_nothing_is_sent_back_to_its_training():
    noise = np.random.default_rng(0).integers(0, 255, (1200, 16, 16, 1), np.uint8)
    data = noise, np.arange(1200) % 2
    result = robot.study(
        "lenet1@0.25", data, designs="criteria", eps=0.1, train={"epochs": 1}, verbose=False
    )
    assert "more train.epochs" in result.cells[0].error


def test_each_attack_of_drtest_is_a_cell_that_a_worker_can_take():
    values = {"study": {"models": ["lenet1"], "designs": ["drtest"]}}
    original, *cells = _plan(layers.resolve_for("study", values)).cells()
    assert [cell.attack for cell in cells] == ["fgsm", "jsma", "cw-l2"]
    assert {cell.original() for cell in cells} == {original}


@pytest.mark.parametrize("preset", [name for name in files.presets() if name.startswith("study")])
def test_every_preset_makes_a_grid(preset):
    config = layers.resolve_for("study", layers.user_values(preset, {}))
    assert len(_plan(config).cells()) > len(config.study.models)


@pytest.mark.usefixtures("_weak_standard_attacks")
def test_the_cascade_can_be_the_measure():
    settings = SMALL | {"eps": 0.05, "designs": "criteria", "input_range": (0, 1), "verbose": False}
    result = robot.study([fragile_model()], blobs(), attack="cascade", out="run", **settings)
    assert (result.attack, result.cells[0].observations[0].values["robustness"]) == ("cascade", 0)
    assert "withstand the cascade" in Path("run/report.html").read_text()
