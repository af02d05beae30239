"""What the papers' grids would cost on GPUs. This is arithmetic on the presets: nothing runs."""

import argparse
import heapq
import math
from typing import Any

from robot.experiments.study import plan
from robot.models.architectures import build
from robot.results.study import StudyCell
from robot.settings.layers import read_config, resolve
from robot.settings.schema import Config

DATA = {
    "mnist": ((28, 28, 1), 60_000),
    "cifar10": ((32, 32, 3), 50_000),
    "svhn": ((32, 32, 3), 73_257),
}
PRESETS = ["drtest-mnist", "drtest-cifar10", "criteria-mnist", "criteria-cifar10", "criteria-svhn"]
GRADIENT, UPDATE = 2, 3
"""In forward passes."""
PGD = 10 * GRADIENT


def operations(model: str, config: Config) -> int:
    """In one forward pass, counting the convolutions and dense layers."""
    recipe = plan.recipe_of(model, config)
    network = build(recipe.architecture, DATA[config.data][0], 10, recipe.width)
    return sum(
        2 * math.prod(layer.kernel.shape) * math.prod(layer.output.shape[1:-1])
        for layer in network.layers
        if hasattr(layer, "kernel")
    )


def search(name: str, config: Config) -> float:
    """The passes for one seed, if the search never ends early."""
    kind = name.partition("@")[0]
    own: dict[str, Any] = {**config.generators.get(kind, {}), **config.generators.get(name, {})}
    if kind == "cw-l2":
        return own["iterations"] * own["search_steps"] * GRADIENT
    if kind == "jsma":
        return own["gamma"] * math.prod(DATA[config.data][0]) / 2 * GRADIENT
    return {"fgsm": GRADIENT, "pgd": PGD, "deephunter": own.get("picks", 1) * 20}[kind]


def passes(cell: StudyCell, config: Config) -> float:
    study, clever, images = config.study, config.clever, DATA[config.data][1]
    attacked = config.samples * study.area_radii * (GRADIENT + PGD)
    sampled = 3 * clever.images * clever.batches * clever.batch_size * clever.rivals * GRADIENT
    epochs = study.retraining_epochs * UPDATE
    if cell.design == "original":
        return config.train.epochs * images * UPDATE + attacked + sampled
    if cell.design == "drtest":
        settings = len(study.drtest.radii) if cell.attack == "fgsm" else 1
        each = (images + study.drtest.tests) * epochs + attacked + sampled
        return settings * (study.drtest.tests * search(cell.attack, config) + each)
    if cell.design == "growth":
        growth = study.growth
        searched = (growth.candidates + config.samples) * search(growth.generator, config)
        return searched + (1 + len(growth.criteria) * growth.steps) * (images * epochs + attacked)
    names = getattr(study, cell.design).generators
    seeds = study.contest.tests + 3 * config.samples if cell.design == "contest" else config.samples
    return sum(seeds * search(name, config) for name in names)


def on_workers(hours: list[float], count: int) -> float:
    """Each cell, in order, goes to the worker that is free first."""
    busy = [0.0] * count
    for one in hours:
        heapq.heapreplace(busy, busy[0] + one)
    return max(busy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tflops", type=float, default=10, help="sustained, in float32")
    parser.add_argument("--passes", type=float, default=100_000, help="a second, at most")
    speed = parser.parse_args()
    print("| Preset | Cells | GPU hours | Hours on 8 | Hours on 64 |")
    for preset in PRESETS:
        config = resolve(read_config(f"study-{preset}"))
        sizes = {model: operations(model, config) for model in config.study.models}
        stages: dict[bool, list[float]] = {True: [], False: []}
        for cell in (cells := plan.cells(config)):
            rate = min(speed.tflops * 1e12 / sizes[cell.model], speed.passes)
            stages[cell.design == "original"].append(passes(cell, config) / rate / 3600)
        hours = [sum(on_workers(stage, count) for stage in stages.values()) for count in (1, 8, 64)]
        print(f"| `study-{preset}` | {len(cells)} | {' | '.join(f'{h:,.1f}' for h in hours)} |")


if __name__ == "__main__":
    main()
