"""What a release has stored, every later one must still open.

`fixtures/README.md` says which commit wrote each stored folder, and by which command.
"""

import doctest
import inspect
import json
import re
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import yaml
from pydantic import BaseModel

import robot
from robot import migrate
from robot.data.archives import load_arrays, save_arrays
from robot.methods import registry
from robot.settings import files, layers
from robot.settings.resuming import resumed
from tests.helpers import FIXTURES, ROOT, blobs, copy_stored, flat

pytestmark = pytest.mark.usefixtures("_no_short_searches")
RELEASES = ["release-1", "release-2"]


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


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def last_line(path):
    return json.loads(path.read_text().splitlines()[-1])


def missing_from(new, old, place=""):
    """List the places where `new` lacks, or has changed, something that `old` holds."""
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = [(new.get(key, "absent"), value, key) for key, value in old.items()]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = zip(new, old, range(len(old)), strict=True)
    else:
        return [] if new == old else [place]
    return [
        gap for ours, theirs, key in pairs for gap in missing_from(ours, theirs, f"{place}/{key}")
    ]


FOLDERS = sorted(str(p.parent.relative_to(FIXTURES)) for p in FIXTURES.glob("*/*/summary.json"))


@pytest.mark.parametrize("path", FOLDERS)
def test_a_stored_folder_opens_whole_and_reports_and_stays_as_it_was(command, path):
    folder = copy_stored(path)
    earlier = summary(folder)
    kinds = {"harden": robot.Hardening, "evaluate": robot.Evaluation, "study": robot.Study}
    kinds |= {"certify": robot.Certification, "compare": robot.Comparison}
    opened = kinds[earlier["command"]].model_validate(earlier)
    assert missing_from(json.loads(opened.to_json()), earlier) == []
    assert command("report", folder)[0] == 0
    page = (folder / "report.html").read_text()
    assert "</html>" in page
    assert all(figure in page for figure in re.findall(r"[\d.]+%", earlier["verdict"]))
    for name in ("summary.json", "config.yaml"):
        assert (folder / name).read_bytes() == (FIXTURES / path / name).read_bytes()


@pytest.mark.parametrize(
    "path",
    ["release-1/evaluate", "release-2/evaluate", "release-2/early-evaluate", "release-2/certify"],
)
def test_the_settings_of_a_stored_measurement_give_its_figures(command, path):
    earlier = summary(folder := copy_stored(path))
    copy_stored("release-2/harden-proof")  # It holds the baseline of `early-evaluate`.
    again = command(earlier["command"], "--config", folder / "config.yaml")[1]
    figures = {"status", "attack", "samples", "robustness", "proved", "proved_radius", "threat"}
    for key in earlier.keys() & figures:
        assert again[key] == earlier[key], key


@pytest.mark.parametrize(
    "path",
    [
        "release-1/early-harden",
        "release-1/early-compare",
        "release-1/study",
        "release-2/harden-proof",
        "release-2/compare",
    ],
)
def test_a_finished_run_resumes_with_its_figures(command, path):
    earlier = summary(folder := copy_stored(path))
    status, again, shown = command(kind := earlier["command"], "--resume", "--out", folder)
    assert (status, again["verdict"]) == (0, earlier["verdict"])
    assert "Resuming after" in shown
    work = "history" if kind == "harden" else "cells"
    assert missing_from(again[work], earlier[work]) == []


def test_a_stored_run_for_proofs_keeps_the_share_that_its_bounds_had():
    stored = yaml.safe_load((FIXTURES / "release-2/harden-proof/config.yaml").read_text())
    assert migrate.as_it_ran(stored)["bound_share"] == 0.25
    assert migrate.as_it_ran(stored | {"held_out": False})["bound_share"] is None


@pytest.mark.parametrize("release", RELEASES)
def test_a_further_round_is_the_one_that_the_release_itself_made(command, release):
    earlier = summary(copy_stored(f"{release}/harden"))
    status, result, _ = command("harden", "--resume", "--out", "harden", "--max-rounds", 2)
    assert (status, result["format_version"], result["best_round"]) == (3, 2, 2)
    assert missing_from(result["history"][:2], earlier["history"]) == []
    assert json.loads(Path("harden/earlier-summary.json").read_text()) == earlier
    theirs = last_line(FIXTURES / release / "harden-resumed.jsonl")
    for key in ("tests_made", "tests_kept", "learning_rate", "radius", "loss", "robustness"):
        assert result["history"][2][key] == pytest.approx(theirs[key], rel=1e-3), key


@pytest.mark.parametrize(
    "path", ["release-1/harden", "release-1/compare", "release-1/study", "release-2/harden"]
)
def test_an_edit_of_a_stored_run_is_noticed(command, path):
    config = (folder := copy_stored(path)) / "config.yaml"
    config.write_text(re.sub(r"(?m)^eps:.*", "eps: 0.07", config.read_text()))
    status, result, _ = command(folder.name, "--resume", "--out", folder)
    assert (status, "cannot change eps " in result["error"]) == (2, True)


def test_a_stored_run_keeps_its_recipe_when_it_goes_on_or_is_repeated():
    stored = files.read_config(copy_stored("release-1/early-harden") / "config.yaml")
    for settings in (
        resumed("harden", stored, {"target": 0.9}),
        layers.resolve_for("harden", stored),
    ):
        config = flat(settings)
        assert (config.confirm, config.class_floor, config.selector) == (False, 0, "be-st")
        fuzzer, _ = registry.resolve("generator", "fol-fuzz", config.generators["fol-fuzz"])
        assert (fuzzer.paced, fuzzer.jitter, config.batch_size) == (False, True, 32)


def test_a_run_with_settings_that_are_gone_goes_on_without_them_and_says_so(command):
    folder = copy_stored("release-2/harden-tuned")
    result = command("harden", "--resume", "--out", folder, "--max-rounds", 2)[1]
    assert [report["tests_made"] for report in result["history"]] == [0, 240, 240]
    assert result["understood"]["training"].startswith("Adam")
    [warning] = [text for text in result["warnings"] if "earlier release" in text]
    for key in ("frozen_share", "distillation", "further"):
        assert key in warning
    assert "first_rate" not in warning


@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_comparison_makes_its_missing_cells_as_it_made_the_others(command, release):
    stored = summary(copy_stored(f"{release}/compare"))
    [cell] = Path("compare/cells").glob("*/result.json")
    earlier = json.loads(cell.read_text())
    cell.unlink()
    result = command("compare", "--resume", "--out", "compare")[1]
    [again] = result["cells"]
    for key in ("tests_made", "tests_kept", "seeds_broken", "passes_spent", "cycles"):
        assert again["work"][key] == earlier["work"][key]
    for key in ("robustness", "frozen_accuracy"):
        assert again["figures"][key] == earlier["figures"][key]
    assert result["decided_by"] == stored.get("decided_by", "robustness")
    assert bool(result["testing"]) == ("testing" in stored)
    assert result["warnings"] == stored["warnings"]


@pytest.mark.parametrize(
    "path", ["release-1/early-suite.npz", *(f"{r}/suite.npz" for r in RELEASES)]
)
def test_a_stored_suite_fails_one_model_and_not_the_other(command, path):
    suite, sturdy = copy_stored(path), FIXTURES / "release-1/early-harden/model.keras"
    for model, accuracy in (("fragile.keras", 0), (sturdy, 1)):
        flags = "--model", model, "--suite", suite, "--attack", "standard"
        replay = command("evaluate", *flags)[1]["suite"]
        assert (replay["tests"], replay["accuracy"], replay["outside_ball"]) == (24, accuracy, 0)
    assert command("select", suite, "--count", 5)[1]["tests"] == 5


def test_a_model_of_the_default_recipe_has_its_figure_and_passes_a_gate_on_its_own_data(command):
    earlier = summary(folder := copy_stored("release-2/harden-default"))
    gate = "evaluate", "--model", folder / "model.keras", "--eps", earlier["eps"], "--require", 0.6
    status, result, _ = command(*gate, "--data", "blobs.npz")
    assert (status, result["robustness"]) == (0, earlier["audit"]["robustness"])
    assert "stored in the model" in result["understood"]["input"]
    np.savez("other.npz", **blobs((10, 10, 30)))
    assert "kept no record" in command(*gate, "--data", "other.npz")[1]["error"]
    assert command(*gate, "--data", "other.npz", "--held-out", "--attack", "standard")[0] == 0


@pytest.mark.parametrize("name", sorted(p.stem for p in ROOT.glob("configs/retired/*.yaml")))
def test_a_retired_preset_may_be_extended_but_not_chosen(command, name):
    Path("mine.yaml").write_text(f"extends: {name}\nseed: 7\n")
    kind = "study" if name.startswith("study") else "compare"
    settings = layers.resolve_for(kind, layers.user_values("mine.yaml", {}))
    assert settings.attacker.seed == 7
    assert settings != layers.resolve_for(kind, {"seed": 7})
    for generator in settings.methods.generators:
        registry.resolve(
            "generator", generator, settings.methods.options_of("generator", generator)
        )
    status, result, _ = command(kind, "--config", name)
    assert (status, "neither a file nor a preset" in result["error"]) == (2, True)


@pytest.mark.parametrize(
    ("path", "file", "job"),
    [
        ("harden", "harden/summary.json", "report harden"),
        ("harden", "harden/config.yaml", "harden --resume --out harden"),
        ("harden", "harden/checkpoint.npz", "harden --resume --out harden"),
        ("compare", "compare/cells/*/result.json", "compare --resume --out compare"),
        ("suite.npz", "suite.npz", "select suite.npz"),
    ],
)
def test_a_file_of_a_later_format_is_refused(command, path, file, job):
    copy_stored(f"release-2/{path}")
    [file], later = Path().glob(file), {"format_version": 3}
    if file.suffix == ".npz":
        header, arrays = load_arrays(file)
        save_arrays(file, header | later, {name: np.array(one) for name, one in arrays.items()})
    else:
        parse = json.loads if file.suffix == ".json" else yaml.safe_load
        dump = json.dumps if file.suffix == ".json" else yaml.safe_dump
        file.write_text(dump(parse(file.read_text()) | later))
    status, result, _ = command(*job.split())
    assert (status, "format_version 3" in result["error"]) == (2, True)
    assert "Upgrade robot" in result["error"]
