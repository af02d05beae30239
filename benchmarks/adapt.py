"""The neuron coverage that ADAPT reaches from one seed, against other ways to choose neurons.

uv run python benchmarks/adapt.py [--seeds N] [--pops N]

All run ADAPT's published loop on the same seeds, with the same number of steps.
"""

import argparse

import numpy as np
from bundled import subject
from scipy import stats

from robot.config import layers
from robot.methods import registry
from robot.threats.balls import Threat

CHOICES = {
    "Learned": ("adapt", {}),
    "Random neurons": ("adapt", {"selection": "random"}),
    "Random weights, never bred": ("adapt", {"population": 10_000}),
    "Uncovered neurons (DeepXplore)": ("deepxplore", {}),
    "Three rules in turn (DLFuzz)": ("dlfuzz@robot", {}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=32, choices=range(2, 257), metavar="N")
    parser.add_argument("--pops", type=int, default=600)
    arguments, bundled, config = (
        parser.parse_args(),
        subject(),
        layers.resolve({"protocol": "paper"}),
    )
    seeds, learned = bundled.train.sample(arguments.seeds), None
    print(
        "| Choice | NC, % | Learned less this (95% interval) | Seeds broken |\n"
        + "| --- " * 4
        + "|"
    )
    for title, (name, changes) in CHOICES.items():
        options = config.options_of("generator", name) | changes | {"queue_depth": arguments.pops}
        fuzzer = registry.resolve("generator", name, options)[0].bind(bundled)
        _, rows = fuzzer.generate(
            bundled.classifier,
            seeds.images(),
            seeds.labels,
            Threat("linf", 0.3),
            np.random.default_rng(0),
        )
        coverage, lead = 100 * (fuzzer.tally.counts > 0).mean(axis=1), ""
        if learned is None:
            learned = coverage
        else:
            low, high = stats.ttest_rel(learned, coverage).confidence_interval()
            lead = f"{np.mean(learned - coverage):+.1f} ({low:+.1f} to {high:+.1f})"
        print(f"| {title} | {coverage.mean():.1f} | {lead} | {len(set(rows))} |", flush=True)


if __name__ == "__main__":
    main()
