"""How much each fuzzer's guidance steers: the pixels of a test that differ without that term.

uv run python benchmarks/guidance.py [MODEL]
"""

import sys

import numpy as np
from bundled import subject

from robot.methods import registry
from robot.methods.subject import bound
from robot.threats.balls import Threat

WEIGHTS = {"fol-fuzz": "fol_weight"} | dict.fromkeys(
    ("adapt", "dlfuzz", "deepxplore"), "neuron_weight"
)
CYCLES = 8


def main() -> None:
    model, threat = subject(*sys.argv[1:]), Threat("linf", 0.3)
    print("| Fuzzer | Pixels that differ, % |\n| --- | --- |")
    for name, weight in WEIGHTS.items():
        tests = []
        for options in ({}, {weight: 0}):
            generator = bound(registry.resolve("generator", name, options)[0], model)
            for cycle in range(CYCLES):  # Coverage builds up, as it does in a run.
                seeds = model.train.take(slice(128 * cycle, 128 * (cycle + 1)))
                rng = np.random.default_rng(cycle)
                found = generator.generate(
                    model.classifier, seeds.images(), seeds.labels, threat, rng
                )
            tests.append(found.images)
        print(f"| {name} | {100 * np.mean(tests[0] != tests[1]):.0f} |", flush=True)


if __name__ == "__main__":
    main()
