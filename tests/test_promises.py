"""What a release has stored, every later one must still open."""

import doctest
import inspect
import json
import shutil
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel

import robot
from robot.methods import registry
from robot.settings import files, layers
from robot.settings.resuming import resumed
from tests.helpers import flat

FIXTURES = Path(__file__).parent / "fixtures"


def keys_of(kind, prefix=""):
    if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
        return [key for inner in get_args(kind) for key in keys_of(inner, prefix)]
    return [
        key
        for name, field in kind.model_fields.items()
        for key in (prefix + (field.alias or name), *keys_of(field.annotation, f"{prefix}{name}."))
    ]


def test_every_public_function_documents_its_arguments_result_errors_and_an_example():
    public = [getattr(robot, name) for name in robot.__all__]
    public += [getattr(robot.metrics, name) for name in robot.metrics.__all__]
    for function in filter(inspect.isfunction, public):
        wanted = "Args:", "Returns:", "Raises:", ">>>", *inspect.signature(function).parameters
        assert [part for part in wanted if part not in function.__doc__] == [], function.__name__
    for module in {inspect.getmodule(getattr(robot.metrics, n)) for n in robot.metrics.__all__}:
        assert not doctest.testmod(module).failed


@pytest.fixture
def stored(tmp_path):
    shutil.copytree(FIXTURES / "format-1", tmp_path, dirs_exist_ok=True)


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("folder", ["certify", "evaluate"])
def test_a_stored_measurement_reports_and_its_settings_give_its_figures(command, folder):
    earlier = json.loads(Path(folder, "summary.json").read_text())
    assert command("report", folder)[0] == 0
    assert f"{earlier['robustness']:.1%}" in Path(folder, "report.html").read_text()
    again = command(folder, "--config", f"{folder}/config.yaml")[1]
    for key in earlier.keys() & {"status", "robustness", "proved", "proved_radius", "threat"}:
        assert again[key] == earlier[key], key


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("folder", ["harden", "harden-proof", "compare", "study"])
def test_a_stored_run_reports_and_resumes_with_its_figures(command, folder):
    earlier = json.loads(Path(folder, "summary.json").read_text())
    assert command("report", folder)[0] == 0
    assert "</html>" in Path(folder, "report.html").read_text()
    status, again, shown = command(kind := earlier["command"], "--resume", "--out", folder)
    assert (status, again["verdict"]) == (0, earlier["verdict"])
    assert "Resuming after" in shown
    work = "history" if kind == "harden" else "cells"
    for old, new in zip(earlier[work], again[work], strict=True):
        assert old.items() <= new.items()


@pytest.mark.usefixtures("stored")
def test_a_stored_run_keeps_its_recipe_when_it_goes_on_or_is_repeated():
    path = Path("harden/config.yaml")
    stored = files.read_config(path)
    for settings in (
        resumed("harden", stored, {"target": 0.9}),
        layers.resolve_for("harden", stored),
    ):
        config = flat(settings)
        assert (config.confirm, config.class_floor, config.selector) == (False, 0, "be-st")
        fuzzer, _ = registry.resolve("generator", "fol-fuzz", config.generators["fol-fuzz"])
        assert (fuzzer.paced, fuzzer.jitter, config.batch_size) == (False, True, 32)


@pytest.mark.usefixtures("stored")
def test_a_run_with_settings_that_are_gone_goes_on_without_them_and_says_so(command):
    result = command("harden", "--resume", "--out", "harden-tuned", "--max-rounds", 2)[1]
    assert [report["tests_made"] for report in result["history"]] == [0, 240, 240]
    assert result["understood"]["training"].startswith("Adam")
    [warning] = [text for text in result["warnings"] if "earlier release" in text]
    for key in ("frozen_share", "distillation", "further"):
        assert key in warning
    assert "first_rate" not in warning


@pytest.mark.usefixtures("stored")
def test_a_stored_comparison_makes_its_missing_cells_as_it_made_the_others(command):
    [cell] = Path("compare/cells").glob("*/result.json")
    earlier = json.loads(cell.read_text())
    cell.unlink()
    result = command("compare", "--resume", "--out", "compare")[1]
    [again] = result["cells"]
    for key in ("tests_made", "tests_kept", "seeds_broken", "passes_spent", "cycles"):
        assert again["work"][key] == earlier["work"][key]
    assert again["figures"]["robustness"] == earlier["figures"]["robustness"]
    assert (result["decided_by"], result["testing"], result["warnings"]) == ("robustness", None, [])


@pytest.mark.usefixtures("stored")
def test_a_stored_suite_fails_one_model_and_not_the_other(command):
    for model, accuracy in (("fragile.keras", 0), ("harden/model.keras", 1)):
        replay = command("evaluate", "--model", model, "--suite", "suite.npz")[1]["suite"]
        assert (replay["tests"], replay["accuracy"], replay["outside_ball"]) == (24, accuracy, 0)
    assert command("select", "suite.npz", "--count", 5)[1]["tests"] == 5
