"""What is left of a strong-suite figure when Square, its last attack, starts again and again.

uv run python benchmarks/longer_search.py MODEL DATA --eps 0.3 [--samples N] [--restarts N]
"""

import argparse

from robot.workflows.inputs import Inputs
from robot.workflows.job import prepare

from robot.evaluation.levels import STRONG, run_standard
from robot.methods.attacks.square import Square
from robot.results.events import ignore
from robot.settings import layers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--eps", required=True)
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--restarts", type=int, default=4)
    flags = vars(parser.parse_args())
    restarts, config = flags.pop("restarts"), layers.resolve(flags)
    job = prepare(Inputs(config, ignore), "test", False)
    trial = job.evaluator.trial(job.scored.sample(flags["samples"]))
    run_standard(trial)
    STRONG.run(trial)
    print(f"The strong attacks: {trial.robustness:.1%} of {len(trial.split)} images", flush=True)
    for restart in range(1, restarts + 1):
        trial.apply(f"square {restart}", Square())  # The name seeds the search.
        print(f"After restart {restart}: {trial.robustness:.1%}", flush=True)


if __name__ == "__main__":
    main()
