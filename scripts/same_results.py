"""Check that a change leaves the figures and the weights of short runs as they were.

    python scripts/same_results.py REVISION [CASE ...]

Each case runs in the working tree and in that git revision, whose results are cached. The exit
status is 1 if any number, outcome or hash of weights differs. Changed sentences are only listed.
"""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_SHORT = (
    "--max-rounds 2 --no-mixed-precision --set round_seeds=384 --set validation_samples=100 "
    "--set strong_samples=60 --set audit_samples=20 --set audit_seconds=999 --data small.npz"
)
_TINY = "--data small.npz --eps 0.1 --samples 40"
_SUITE = f"fuzz {_TINY} --out suite.npz &&"
CASES = {
    "harden": f"harden {_SHORT} --eps 0.1 --target 0.5",
    "harden-l2": f"harden {_SHORT} --norm l2 --eps 1 --config fixed-corpus --no-audit",
    "harden-paper": f"harden {_SHORT} --eps 0.1 --protocol paper --set epochs=1 --no-audit",
    "harden-threat": f"harden {_SHORT} --threat rotate=20,shift=0.1",
    "harden-proof": f"harden {_SHORT} --eps 0.01 --attack proof --set proof_seconds=0.001",
    "evaluate": f"evaluate {_TINY} --require 0.1 --baseline mnist-strided --out out",
    "metrics": f"evaluate {_TINY} --attack standard --metrics --set clever.images=1",
    "certify": "certify --model mnist-proved --data small.npz --samples 20 --out out",
    "steps": f"{_SUITE} select suite.npz --out kept.npz && retrain kept.npz {_TINY} --epochs 1",
    "coverage": "coverage --data small.npz --samples 40",
    "train": "train --data small.npz --architecture lenet1 --epochs 1",
    "compare": f"compare {_TINY} --seeds 1 --passes 1200 --no-controls "
    "--set compare.cascade_samples=0 --set compare.curve_samples=30 --set compare.checkpoints=1 "
    "--set compare.testing.samples=64",
    "study": f"study {_TINY} --models lenet1 --designs criteria,contest --set train.epochs=12 "
    "--set study.contest.tests=256 --set study.criteria.suites=1 --set clever.images=1",
}
_VARIES = re.compile(r"second|soonest|\.cc$|paths|format_version|file_sha256|\.repeat$")


def flattened(value, key=""):
    if isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flattened(inner, f"{key}.{name}")
    elif not _VARIES.search(key):
        yield key, value


def run_cases(folder, names):
    """Store each case's results in the folder. This runs in a process of the tree under test."""
    import numpy as np

    from robot.cli import run

    with np.load(ROOT / "robot/data/sample/mnist.npz") as sample:
        small = {key: sample[key][:: len(sample[key]) // 400] for key in sample}
    for name in names:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            np.savez("small.npz", **small)
            results = []
            for command in CASES[name].split("&&"):
                output, errors = io.StringIO(), io.StringIO()
                with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
                    status = run([*command.split(), "--json"])
                if status not in (0, 3):
                    sys.exit(f"{name} failed:\n{errors.getvalue()[-3000:]}")
                results.append(json.loads(output.getvalue().replace(scratch, "")))
        text = re.sub(r"runs/[\d-]+", "runs", json.dumps(dict(flattened(results))))
        Path(folder, f"{name}.json").write_text(text)


def results_of(tree, folder, names):
    if missing := [name for name in names if not (folder / f"{name}.json").exists()]:
        threads = {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}
        environment = os.environ | threads | {"PYTHONPATH": str(tree)}
        command = [sys.executable, __file__, "--run", folder, *missing]
        subprocess.run(command, env=environment, check=True)
    return {name: json.loads((folder / f"{name}.json").read_text()) for name in names}


def main(revision, *names):
    commit = subprocess.check_output(["git", "rev-parse", revision], cwd=ROOT, text=True).strip()
    if not (old_tree := Path(tempfile.gettempdir(), f"robot-{commit}")).exists():
        old_tree.mkdir()
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "x", "-C", old_tree], input=archive, check=True)
    before, differences = results_of(old_tree, old_tree, names or CASES), 0
    with tempfile.TemporaryDirectory() as scratch:
        after = results_of(ROOT, Path(scratch), names or CASES)
    for name, old in before.items():
        changed = [key for key in old if after[name].get(key, "missing") != old[key]]
        figures = [key for key in changed if " " not in str(old[key])]
        differences += len(figures)
        print(f"{name}: {len(old):,} values, {len(figures)} differ")
        for key in sorted(changed, key=lambda key: key not in figures)[:6]:
            print(f"  {key}: {old[key]!r} is now {after[name].get(key, 'missing')!r}")
    return int(bool(differences))


if __name__ == "__main__":
    if sys.argv[1] == "--run":
        run_cases(sys.argv[2], sys.argv[3:])
    else:
        sys.exit(main(*sys.argv[1:]))
