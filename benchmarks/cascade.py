"""The cascade beside AutoAttack's standard suite, on the same images: one row of a table.

uv run python benchmarks/cascade.py MODEL DATA --eps 0.3 [--norm l2] [--samples N] [--keep FILE]
"""

import argparse
from pathlib import Path

import numpy as np
from opened import opened

from robot.evaluation.checks import self_check
from robot.evaluation.levels import CASCADE, run_standard
from robot.evaluation.sequences import run_autoattack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--eps", required=True)
    parser.add_argument("--norm", default="linf")
    parser.add_argument("--split", default="test")
    parser.add_argument("--samples", type=int, default=300)
    parser.add_argument("--keep", type=Path, help="An .npz file for the slow suite's result.")
    flags = vars(parser.parse_args())
    kept = flags.pop("keep")
    call, subject = opened("evaluate", **flags)
    classifier, images = subject.classifier, subject.scored.sample(flags["samples"])
    evaluator = call.settings.attacker.evaluator(subject)

    if kept and kept.exists():
        suite = dict(np.load(kept))
    else:
        classifier.runner.passes = 0
        trial = evaluator.trial(images)
        run_standard(trial)
        run_autoattack(trial)
        suite = {"robust": trial.robust, "passes": classifier.passes}
        if kept:
            np.savez(kept, **suite)

    classifier.runner.passes = 0
    trial = evaluator.trial(images)
    run_standard(trial)
    standard = trial.robustness
    CASCADE.run(trial)
    self_check(trial, after_strong=True)
    count, theirs = len(images), suite["robust"]
    print(
        f"| {flags['model']} | {count} | {100 * standard:.1f} | {100 * trial.robustness:.1f} "
        f"| {100 * theirs.mean():.1f} | {(theirs & ~trial.robust).sum()} / "
        f"{(trial.robust & ~theirs).sum()} | {classifier.passes / count:,.0f} "
        f"| {suite['passes'] / classifier.passes:.0f} |"
    )


if __name__ == "__main__":
    main()
