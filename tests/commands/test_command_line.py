import errno
import os
import subprocess
import sys
from pathlib import Path

import filelock
import numpy as np
import pytest

STANDARD = ["--attack", "standard"]
QUICK = ["--no-audit", "--no-confirm", "--set", "round_seeds=128"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["harden", "--target", "60"], "Did you mean 0.6"),
        (["harden", "--eps", "8"], "8/255"),
        (["harden", "--eps", "0.1,0.2"], "one --eps"),
        (["harden", "--targte", "0.5"], "--target"),
        (["harden", "--max-rounds", "x"], "--max-rounds"),
        (["harden", "--selector", "best"], "be-st"),
        (["harden", "--set", "seed"], "key=value"),
        (["harden", "--set", "generators.fol-fuzz.kk=1"], "generators.fol-fuzz.kk"),
        (["harden", "--model", "gone.keras"], "gone.keras does not exist"),
        (["harden", "--data", "fashion_mnist"], "Did you mean 'fashion-mnist'"),
        (["harden", "--resume"], "no run to resume"),
        (["evaluate", "--attack", "strng"], "Did you mean 'strong'"),
        (["evaluate", "--set", "attacks.pgd.steps=1"], "fixed settings"),
        (["train", "--architecture", "lenet"], "lenet5"),
        (["compare", "--generators", "adapt,dlfuz"], "Did you mean 'dlfuzz'"),
        (["compare", "--seconds", "5", "--passes", "100"], "not both"),
        (["compare", "--seconds", "0"], "compare.seconds"),
        (["compare", "--generators", "adapt@typo"], "no options of its own"),
        (["compare", "--resume"], "no run to resume"),
        (["fuzz", "--seconds", "-1"], "positive"),
        (["select", "gone.npz"], "gone.npz does not exist"),
        (["report", "."], "not a run folder"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(command, arguments, message):
    status, result, shown = command(*arguments)
    assert (status, result["status"]) == (2, "error")
    assert message in shown
    assert shown.count("\n") == 1
    assert not list(Path().iterdir())


def test_help_and_option_errors_never_start_tensorflow():
    script = (
        "import sys; from robot import cli\n"
        "for line in ('harden --help', 'harden --eps 8', 'harden --generator x', 'list'):\n"
        "    cli.run(line.split())\n"
        "sys.exit(bool({'tensorflow', 'keras', 'scipy', 'matplotlib'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0
    assert "--max-accuracy-drop" in done.stdout
    assert "fol-fuzz" in done.stdout


def test_the_gate(command, toy):
    status, result, _ = command("evaluate", *toy, "--eps", "0.01,0.035,0.1", "--require", "60%")
    assert (status, result["status"], result["samples"]) == (3, "not_met", 120)
    first, middle, last = (point["robustness"] for point in result["curve"])
    assert 1 == first > middle > last == 0
    assert command("evaluate", *toy, "--eps", "0.035", "--require", middle - 0.1, *STANDARD)[0] == 0


def test_evaluate_uses_all_of_a_single_split(command, toy):
    with np.load("blobs.npz") as data:
        np.savez("one.npz", images=data["x_train"], labels=data["y_train"])
    assert command("evaluate", *toy, "--data", "one.npz", *STANDARD)[1]["samples"] == 360
    _, result, _ = command("harden", *toy, "--data", "one.npz", "--max-rounds", 0, *QUICK)
    assert result["after"]["samples"] == 36
    assert any("may have seen" in warning for warning in result["warnings"])


@pytest.mark.usefixtures("unfinished")
def test_a_folder_is_never_overwritten_or_shared(command, toy):
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for arguments, message in (
        (["--out", "run"], "never overwritten"),
        (["--out", "."], "never overwritten"),
        (["--out", "fragile.keras"], "is a file"),
        (["--out", "run", "--resume", "--seed", 5], "cannot change seed"),
    ):
        status, _, shown = command("harden", *toy, *arguments)
        assert status == 2
        assert message in shown
    with filelock.FileLock("run/.lock"):
        assert "Another robot process" in command("harden", "--resume", "--out", "run")[2]
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.mark.usefixtures("unfinished")
def test_a_full_disk_leaves_the_last_checkpoint_whole(command, monkeypatch):
    Path("runs").mkdir()
    checkpoint = Path("run").rename("runs/latest") / "checkpoint.npz"
    before = checkpoint.read_bytes()

    def half_written(file, save=np.savez, **arrays):
        if "trained" in arrays:  # The record of the images still fits.
            return save(file, **arrays)
        file.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr("robot.data.archives.np.savez", half_written)
        status, _, shown = command("harden", "--resume", "--max-rounds", 2)
    assert status == 2
    assert "checkpoint.npz: the disk is full" in shown
    assert checkpoint.read_bytes() == before
    assert not list(checkpoint.parent.glob(".partial*"))
    assert command("harden", "--resume")[1]["rounds"] == 2
