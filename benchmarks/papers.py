"""Each baseline against its own paper, on that paper's measure.

uv run python benchmarks/papers.py adapt|dlfuzz|deepgini|fol-fuzz [--model MODEL]

The fuzzers run in their published forms, on validation images that the model gets right.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from opened import opened
from scipy import stats

import robot
from robot.data.dataset import Split
from robot.evaluation.portions import correct
from robot.evaluation.suites.fuzzing import FixedModelFuzzer
from robot.experiments.compare.testing import priority_order
from robot.methods import registry
from robot.methods.binding import SubjectView, bound
from robot.methods.budget import Budget, Meter
from robot.methods.generators import make_suite
from robot.methods.suite import Candidates, Suite
from robot.metrics import apfd, coverage
from robot.models.loading import BUNDLED_MODEL
from robot.models.neurons import activations, neurons_of
from robot.settings import layers
from robot.threats.balls import Ball, distance, magnitude

THREAT = Ball("linf", 0.3)
PAPER = layers.resolve({"protocol": "paper"}).methods


def published(name: str, **changes: Any) -> Any:
    return registry.resolve("generator", name, PAPER.options_of("generator", name) | changes)[0]


def subject_of(model: str) -> Any:
    return opened("fuzz", model=model, split="validation")[1]


def subject_and_seeds(model: str) -> tuple[SubjectView, Split]:
    prepared = subject_of(model)
    return prepared.view, prepared.scored.take(correct(prepared.classifier, prepared.scored))


def fuzzed(fuzzer: Any, subject: SubjectView, seeds: Split, seed: int = 0) -> Suite:
    task = subject.classifier, seeds.images(), seeds.labels, THREAT
    return make_suite(fuzzer, *task, np.random.default_rng(seed), None)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def lead(first: Sequence[float], second: Sequence[float]) -> str:
    if first is second:
        return ""
    low, high = stats.ttest_rel(first, second).confidence_interval()
    return f"{np.mean(np.subtract(first, second)):+.1f} ({low:+.1f} to {high:+.1f})"


def adapt(model: str) -> None:
    """Coverage and wrong labels from each of 32 seeds, after 600 pops of ADAPT's loop."""
    choices = {
        "Learned": ("adapt", {}),
        "Random feature weights, never bred": ("adapt", {"population": 10_000}),
        "Random neurons": ("adapt", {"selection": "random"}),
        "Uncovered neurons (DeepXplore)": ("deepxplore", {}),
        "Three rules in turn (DLFuzz)": ("dlfuzz@robot", {}),
    } | {
        f"DLFuzz's {rule}": ("dlfuzz@robot", {"strategies": rule}) for rule in ("rarely", "weight")
    }
    (subject, seeds), learned = subject_and_seeds(model), None
    seeds = seeds.sample(32)
    print_row("Choice", "NC, %", "Learned less this", "Wrong labels", "Learned less this")
    for title, (name, changes) in choices.items():
        fuzzer = published(name, queue_depth=600, **changes).bind(subject)
        suite = fuzzed(fuzzer, subject, seeds)
        failures = suite.take(suite.failing)
        labels = [len({*failures.predictions[failures.seed_indices == at]}) for at in range(32)]
        found = 100 * (fuzzer.counts > 0).mean(axis=1), labels
        learned = learned or found
        pairs = [
            (f"{np.mean(own):.1f}", lead(best, own))
            for best, own in zip(learned, found, strict=True)
        ]
        print_row(title, *pairs[0], *pairs[1])


def dlfuzz(model: str) -> None:
    """Ten groups of 20 seeds. DeepXplore's peers are a LeNet-1 and a LeNet-4."""
    (subject, seeds), peers = subject_and_seeds(model), []
    with tempfile.TemporaryDirectory() as folder:
        for name in ("lenet1", "lenet4"):
            robot.train(None, name, epochs=5, out=Path(folder, f"{name}.keras"), verbose=False)
            peers.append(subject_of(str(Path(folder, f"{name}.keras"))).classifier)
    classifier = subject.classifier
    together = SubjectView(classifier, subject.train, (*peers,))
    widths = neurons_of(classifier, seeds.images(slice(1))).widths
    fuzzers = {
        f"DLFuzz, {rule}": published("dlfuzz", strategies=rule)
        for rule in ("weight", "often", "rarely")
    }
    for constraint in ("light", "occlusion", "blackout"):
        options = {"constraint": constraint, "output": "changes"}
        fuzzers[f"DeepXplore, {constraint}"] = registry.resolve("generator", "deepxplore", options)[
            0
        ]

    def covered(images: Any) -> float:
        cells = coverage.nc(activations(classifier, images)[0], widths, 0.5)
        return 100 * (cells != coverage.NONE).any(axis=0).mean()

    print_row("Fuzzer", "Inputs", "Seeds", "Relative L2", "NC gained, points", "ms an input")
    for title, options in fuzzers.items():
        fuzzed(options.bind(together), subject, seeds.sample(20))  # Compiles.
        figures, changes, meter = [], [], Meter(classifier)
        for group in range(10):
            some = seeds.take(slice(20 * group, 20 * group + 20))
            with meter.running():
                suite = fuzzed(options.bind(together), subject, some, group)
            origins = some.images(suite.seed_indices)
            changes += (
                list(distance(suite.tests, origins, "l2") / magnitude(origins, "l2"))
                if len(suite)
                else []
            )
            gain = covered(np.concatenate([some.images(), suite.tests])) - covered(some.images())
            figures.append((len(suite), len({*suite.seed_indices}), gain))
        inputs, reached, gain = np.mean(figures, axis=0)
        cost = f"{100 * meter.seconds / inputs:.0f}" if inputs else "n/a"
        print_row(
            title, f"{inputs:.1f}", f"{reached:.1f}", f"{np.mean(changes):.2f}", f"{gain:.1f}", cost
        )


def deepgini(model: str) -> None:
    """APFD on 2,000 clean images, and with as many tests of four attacks mixed in."""
    prepared = subject_of(model)
    subject, images = prepared.view, prepared.scored
    maker, tests, labels = (
        FixedModelFuzzer(subject, THREAT, None),
        [images.images()],
        [images.labels],
    )
    for at, name in enumerate(("fgsm", "pgd", "jsma", "cw-l2")):
        attack = registry.resolve("generator", name, {})[0]
        made = maker.against_correct(attack, images.take(slice(500 * at, 500 * at + 500)), 0)
        tests, labels = [*tests, made[0]], [*labels, made[1]]
    pools = []
    for count in (1, len(tests)):
        pool, answers = np.concatenate(tests[:count]), np.concatenate(labels[:count])
        found = Candidates.one_per_seed(pool)
        pools.append(Suite.score(subject.classifier, found, pool, answers, THREAT, None))
    orders = {"DeepGini": ("deepgini", {}), "Random": ("random", {})}
    orders |= {
        n.upper(): ("coverage", {"criterion": n}) for n in ("nc", "kmnc", "nbc", "snac", "tknc")
    }
    orders |= {name.upper(): ("surprise", {"measure": name}) for name in ("lsa", "dsa")}
    print_row("Order", *(f"{len(pool):,} tests, {pool.failing.sum():,} failing" for pool in pools))
    for title, (name, options) in orders.items():
        selector = registry.resolve("selector", name, options)[0]
        scores = [
            apfd(pool.failing[priority_order(bound(selector, subject), pool, 0)]) for pool in pools
        ]
        print_row(title, *(f"{100 * score:.1f}" for score in scores))


def fol_fuzz(model: str) -> None:
    """What each fuzzer finds in 20 seconds, from training images."""
    subject, budget = subject_of(model).view, Budget(seconds=20)
    print_row("Fuzzer", "Failures", "Inside the ball", "Seeds tried", "Broken", "Inside the ball")
    for name in ("fol-fuzz", "fol-fuzz@released", "adapt", "pgd"):
        maker = FixedModelFuzzer(subject, THREAT, "published", failures_only=True)
        pool = maker.make(published(name), subject.train, None, budget, 0).within(budget)
        inside = pool.suite.take(~pool.outside)
        counts = (
            len(pool.suite),
            len(inside),
            len(pool.spent),
            pool.suite.seeds_broken,
            inside.seeds_broken,
        )
        print_row(name, *(f"{count:,}" for count in counts))


def main() -> None:
    checks = {"adapt": adapt, "dlfuzz": dlfuzz, "deepgini": deepgini, "fol-fuzz": fol_fuzz}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paper", choices=checks)
    parser.add_argument("--model", default=BUNDLED_MODEL)
    arguments = parser.parse_args()
    checks[arguments.paper](arguments.model)


if __name__ == "__main__":
    main()
