"""What guidance does in `compare`'s corpus, on a model that stands still.

uv run python benchmarks/guidance.py [MODEL]

It prints the pixels of a test that differ without the guiding term, and what ADAPT's episodes cover
with and without breeding.
"""

import sys
from typing import Any

import numpy as np
from bundled import subject

from robot.hardening.corpus import Corpus
from robot.methods import registry
from robot.methods.subject import Subject, bound, learned, restore
from robot.settings import layers

CONFIG = layers.resolve_for("compare", {})
WEIGHTS = {"fol-fuzz": "fol_weight"} | dict.fromkeys(
    ("adapt", "dlfuzz", "deepxplore"), "neuron_weight"
)
CYCLES = 180
"""About as many as the default budget buys."""


def corpus_of(model: Subject, name: str, changes: dict) -> tuple[Any, Corpus]:
    options = registry.resolve("generator", name, CONFIG.options_of("generator", name) | changes)[0]

    def draw(count: int, rng: np.random.Generator) -> tuple[Any, Any, Any]:
        rows = rng.choice(len(model.train), count, replace=False)
        return model.train.images(rows), model.train.labels[rows], rows

    generator = bound(options, model)
    return generator, Corpus(CONFIG.corpus, generator, model.classifier, draw)


def cycle(corpus: Corpus, *key: int) -> Any:
    return corpus.fuzz(CONFIG.cycle_seeds, CONFIG.threat, np.random.default_rng(key), None).suite


def steered(model: Subject, name: str, changes: dict) -> float:
    """The share of pixels that the guiding term changes, in one step of a corpus under way."""
    (generator, guided), (other, blind) = (
        corpus_of(model, name, changes | more) for more in ({}, {WEIGHTS[name]: 0})
    )
    for number in range(CYCLES // 3):
        cycle(guided, number)
    blind.set_state([column.copy() for column in guided.get_state()])
    restore(other, learned(generator))
    return float(np.mean(cycle(guided, CYCLES).tests != cycle(blind, CYCLES).tests))


def gained(model: Subject, changes: dict, seed: int) -> float:
    """The neurons that each of ADAPT's last episodes adds to those of its start."""
    generator, corpus = corpus_of(model, "adapt", changes)
    for number in range(CYCLES):
        cycle(corpus, seed, number)
    return float(generator.get_state()[-1].sum(axis=1).mean())


def main() -> None:
    model = subject(*sys.argv[1:])
    print("| Fuzzer | Pixels changed, % |\n| --- | --- |")
    for name in WEIGHTS:
        print(f"| {name} | {100 * steered(model, name, {}):.0f} |", flush=True)
    print("\n| ADAPT | Weight | Neurons gained in an episode, for three seeds |")
    for weight in (0.5, 0.005):
        for title, population in (("Bred", 100), ("Never bred", 10_000)):
            changes = {"neuron_weight": weight, "population": population}
            gains = ", ".join(f"{gained(model, changes, seed):.1f}" for seed in range(3))
            print(f"| {title} | {weight} | {gains} |", flush=True)


if __name__ == "__main__":
    main()
