"""Candidates examined a second: batched and compiled, against eager on one seed at a time.

uv run python benchmarks/fuzzers.py

Both sides run the same code on the bundled LeNet-5. A candidate is the result of one step.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from bundled import subject

from robot import engine
from robot.engine import keras, ops
from robot.methods import registry
from robot.methods.subject import Subject, bound
from robot.models.adapter import Classifier
from robot.settings import layers
from robot.threats.balls import Ball

SECONDS, REPEATS = 1.5, 3
THREAT = Ball("linf", 0.3)


class Counting(Classifier):
    candidates = 0

    def run(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        result = self.execute(kernel, *arguments)
        self.candidates += len(result[0]) if kernel.__name__ == "_step" else 0
        return result

    def execute(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        return super().run(kernel, *arguments)


class Eager(Counting):
    def execute(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        leaves = [
            ops.convert_to_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf
            for leaf in engine.flatten(arguments)
        ]
        result = kernel(self, *engine.pack(arguments, leaves))
        return engine.pack(result, [np.asarray(leaf) for leaf in engine.flatten(result)])


def rate(options: Any, side: Subject, batch: int) -> float:
    classifier: Any = side.classifier
    generator, rng = bound(options, side), np.random.default_rng(0)
    began, earlier = time.perf_counter(), classifier.candidates
    while time.perf_counter() - began < SECONDS:
        rows = rng.choice(len(side.train), batch, replace=False)
        generator.generate(
            classifier, side.train.images(rows), side.train.labels[rows], THREAT, rng
        )
    return (classifier.candidates - earlier) / (time.perf_counter() - began)


def main() -> None:
    usual = subject()
    model, inputs = usual.classifier.model, usual.classifier.inputs
    logits = keras.Model(
        model.inputs[0], model.layers[-1].input
    )  # Eager code has no graph to read.
    print("| Fuzzer | Protocol | Batched | Eager | Ratio |\n" + "| --- " * 5 + "|")
    for protocol in ("fresh", "paper"):
        config = layers.resolve({"protocol": protocol})
        for name in ("fol-fuzz", "adapt", "dlfuzz", "deepxplore", "deepxplore with a peer"):
            generator = name.split()[0]
            options = registry.resolve(
                "generator", generator, config.options_of("generator", generator)
            )[0]
            options = options.but(queue_depth=min(options.queue_depth, 10))
            peers = (Classifier(logits, inputs, "logits"),) if "peer" in name else ()
            batched, eager = (
                Subject(kind(logits, inputs, "logits"), usual.train, peers)
                for kind in (Counting, Eager)
            )
            rate(options, batched, 128)  # Compiles.
            pairs = [(rate(options, batched, 128), rate(options, eager, 1)) for _ in range(REPEATS)]
            fast, slow = np.median(pairs, axis=0)
            print(
                f"| {name} | {protocol} | {fast:,.0f} | {slow:.0f} | {fast / slow:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
