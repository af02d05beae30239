"""No file is lost, no code is run unasked, and nothing private is shared."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

import robot
from robot.base.errors import RobotError
from robot.runs.ownership import ModelFiles
from tests.helpers import blobs, copy_stored, fragile_model

SHORT = "--no-confirm", "--no-audit", "--set", "round_seeds=128", "--target", 0.9


@pytest.mark.parametrize("flag", ["--markdown", "--junit"])
@pytest.mark.parametrize("name", ["NOTES.md", "pom.xml", "settings.txt"])
def test_a_report_never_replaces_a_file_that_robot_did_not_write(command, toy, flag, name):
    Path(name).write_text("seed: 0\n")
    status, result, _ = command("evaluate", *toy, "--config", name, flag, name)
    assert (status, "would overwrite" in result["error"]) == (2, True)
    assert Path(name).read_text() == "seed: 0\n"


def test_a_report_takes_no_name_of_another_output(command, toy):
    status, result, _ = command("evaluate", *toy, "--out", "g", "--markdown", "g/../g/report.html")
    assert (status, "taken by another output" in result["error"]) == (2, True)


def test_after_a_failed_run_no_earlier_report_says_passed(command, toy):
    gate = "evaluate", *toy, "--attack", "standard", "--require", 0
    gate += "--markdown", "gate.md", "--junit=gate.xml"
    assert command(*gate)[0] == 0
    passed = {path: path.read_bytes() for path in Path().glob("gate.*")}
    assert "passed" in Path("gate.md").read_text()
    for fault in (("--model", "gone.keras"), ("--require", 7), ("--no-such-flag",), ("--eps", "x")):
        for path, content in passed.items():
            path.write_bytes(content)
        assert command(*gate, *fault)[0] == 2
        assert Path("gate.md").read_text().startswith("## Robustness: FAILED"), fault
        assert ElementTree.parse("gate.xml").find("*/testcase/error") is not None, fault
    assert command(*gate)[0] == 0
    assert "passed" in Path("gate.md").read_text()


def test_the_same_holds_from_python():
    settings = {"attack": "standard", "input_range": (0, 1), "verbose": False}
    robot.evaluate(fragile_model(), blobs(), require=0, markdown="gate.md", **settings)
    with pytest.raises(robot.RobotError):
        robot.evaluate(fragile_model(), blobs(), require=7, markdown="gate.md")
    assert "FAILED" in Path("gate.md").read_text()


MINE = ["model.onnx", "best-so-far.keras", "best-so-far.txt", "most-robust.md", "saved_model/a"]


def add_own_files(folder):
    for name in MINE:
        Path(folder, name).parent.mkdir(exist_ok=True)
        Path(folder, name).write_text("mine")


@pytest.mark.usefixtures("unfinished")
def test_resuming_removes_and_replaces_only_what_the_run_wrote(command):
    add_own_files("run")
    records = list(Path("run").glob("seen-*"))
    resume = "harden", "--resume", "--out", "run", "--max-rounds", 2
    assert command(*resume)[0] in (0, 3)
    for kind in ("onnx", "savedmodel"):
        status, result, _ = command(*resume, "--export", kind)
        assert (status, "is never overwritten" in result["error"]) == (2, True)
    assert {Path("run", name).read_text() for name in MINE} == {"mine"}
    assert list(Path("run").glob("seen-*")) == records != []
    fragile_model().save("run/model.keras")
    assert "run/model.keras is not the one that this run wrote" in command(*resume)[1]["error"]


def test_resuming_a_run_of_an_earlier_release_loses_nothing(command):
    copy_stored("release-1/harden")
    summary = json.loads(Path("harden/summary.json").read_text())
    summary["paths"]["saved_model"] = "harden/saved_model"  # That release noted no hash for it.
    Path("harden/summary.json").write_text(json.dumps(summary))
    add_own_files("harden")
    assert command("harden", "--resume", "--out", "harden", "--export")[0] == 3
    kept = [name.replace("saved", "earlier-saved") for name in MINE]
    assert {Path("harden", name).read_text() for name in kept} == {"mine"}


@pytest.mark.parametrize(
    "settings",
    [
        {"imports": ["stranger.py"]},
        {"imports": "stranger"},
        {"preprocess": "stranger:f"},
        {"baseline": "stranger.py:f"},
        {"generator": "stranger:f@label"},
        {"extends": "inner.yaml"},
    ],
)
def test_code_that_a_settings_file_names_does_not_run_unasked(command, toy, settings):
    Path("stranger.py").write_text("open('ran', 'w').close()\n")
    Path("inner.yaml").write_text("imports: [stranger.py]\n")
    Path("s.yaml").write_text(yaml.safe_dump(settings))
    status, result, _ = command("harden", *toy, "--config", "s.yaml")
    assert (status, "--trust-model" in result["error"], Path("ran").exists()) == (2, True, False)
    with pytest.raises(robot.RobotError, match="would run the code"):
        robot.evaluate(config="s.yaml")


def test_nor_does_that_of_a_run_folder(command, toy, briefed):
    Path("own_code.py").write_text("")
    result = command("harden", *toy, *SHORT, "--import", "own_code.py", "--max-rounds", 0)[1]
    assert "--trust-model" in result["advice"][0]
    status, result, _ = command("harden", "--resume")
    assert (status, "would run the code" in result["error"]) == (2, True)
    assert command("harden", "--resume", "--trust-model")[0] == 3
    assert briefed(robot.harden, resume=True, imports="own_code.py")


GATE = "evaluate", "--markdown", "out/gate.md", "--junit", "out/gate.xml", "--baseline", "MODEL"


@pytest.mark.parametrize(
    ("working", "job"),
    [
        ("home/alice/project", GATE),
        ("elsewhere", GATE),
        ("home/alice/project", ("certify", "--samples", 5)),
        ("elsewhere", ("harden", *SHORT, "--max-rounds", 0)),
    ],
)
def test_no_file_to_share_names_the_user(command, toy, tmp_path, parsed, monkeypatch, working, job):
    home = tmp_path / "home/alice"
    for folder in (home / "My Files", tmp_path / working):
        folder.mkdir(parents=True)
    model, data = (shutil.move(name, home / "My Files") for name in toy[1:4:2])
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(working)
    job = [model if word == "MODEL" else word for word in job]
    result = command(
        *job, "--model", model, "--data", data, *toy[4:7], "--attack", "standard", "--out", "out"
    )[1]
    files = [path for path in Path("out").rglob("*") if path.is_file() and path.suffix != ".npz"]
    assert [path.name for path in files if b"alice" in path.read_bytes()] == []
    assert "My Files/fragile.keras" in result["repeat"]
    again = parsed(job[0], "--config", "out/config.yaml").settings
    assert (again.model.model, again.data.data) == (model, data)


def test_a_look_at_the_failures_leaves_them_robots_own_and_a_note_among_them_does_not():
    with ModelFiles(Path()).adding() as scratch:
        (scratch / "failures").mkdir()
        (scratch / "failures/0.png").write_bytes(b"test")
    Path("failures/.DS_Store").write_bytes(b"view")
    ModelFiles(Path()).check(["failures"])
    Path("failures/note.txt").write_text("mine")
    with pytest.raises(RobotError, match="failures"):
        ModelFiles(Path()).check(["failures"])
