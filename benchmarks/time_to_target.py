"""Seconds of fuzzing and training until validation robustness reaches a target.

uv run python benchmarks/time_to_target.py [--model M --data D --eps E] [--only NAME ...]

Recipes take turns, seed by seed, so that a slow spell of the machine hits all of them.
"""

import argparse
import os

import numpy as np
from racing import Finish, Race

from robot.config import layers
from robot.config.schema import Config
from robot.events import ignore
from robot.workflows.inputs import Inputs
from robot.workflows.job import prepare

FUZZ, PGD = "generators.fol-fuzz.", "generators.pgd."
RECIPES: dict[str, tuple[str, dict[str, object]]] = {
    "default": ("harden", {}),
    "pgd-10": ("pgd-training", {}),
    "pgd-3": ("pgd-training", {PGD + "steps": 3, PGD + "step_size": 0.67}),
    "pgd-2": ("pgd-training", {PGD + "steps": 2, PGD + "step_size": 1.0}),
    "pgd-1": ("pgd-training", {PGD + "steps": 1, PGD + "step_size": 1.25}),
    "resumed-pgd": (
        "pgd-training",
        {PGD + "steps": 1, PGD + "step_size": 1.0, "corpus.visits": 8, "corpus.retire": 0},
    ),
    "no-resuming": ("harden", {"corpus.visits": 1}),
    "no-retiring": ("harden", {"corpus.retire": 0}),
    "random-selection": ("harden", {"selector": "random"}),
    "no-selection": ("harden", {"selector": "all"}),
    "fol-term": ("harden", {FUZZ + "fol_weight": 0.1}),
    "no-averaging": ("harden", {"averaging": 0}),
    "eq8": ("eq8", {}),
    "art": ("pgd-training", {}),
}
ART_CAP = 11
"""Times the default's seconds with the same seed."""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--model", "--data", "--eps"):
        parser.add_argument(name)
    parser.add_argument("--target", type=float, default=0.6)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0, help="Tune on other seeds.")
    parser.add_argument("--cap", type=float, default=60, help="The most seconds for one run.")
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--strong", type=int, default=0, metavar="N", help="Attack N images hard.")
    return parser.parse_args()


def configured(name: str, seed: int, options: argparse.Namespace) -> Config:
    preset, changes = RECIPES[name]
    given = {"model": options.model, "data": options.data, "eps": options.eps, "seed": seed}
    return layers.resolve_for("harden", layers.user_values(preset, given | changes, options.set))


def steps_of(config: Config) -> int:
    options = config.options_of("generator", config.generator)
    return int(options.get("steps") or options["iterations"])


def seconds(finish: Finish) -> str:
    return f"{'' if finish.reached else '>'}{finish.seconds:.1f}"


def main() -> None:
    options = parse()
    os.environ["TQDM_DISABLE"] = "1"
    job = prepare(Inputs(configured("default", 0, options), ignore), "validation", False)
    race, runs = Race(job, options.target), {name: list[Finish]() for name in options.only}
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        for name, finishes in runs.items():
            config = configured(name, seed, options)
            if name != "art":
                finishes.append(race.robot(config, steps_of(config), options.cap))
            else:
                ours = runs.get("default")
                finishes.append(
                    race.art(config, ART_CAP * ours[-1].seconds if ours else options.cap)
                )

    print(
        "| Recipe | Seconds | Each seed | Thousand passes | Clean | Robust | Same images | Strong |"
    )
    print("| --- " * 8 + "|")
    for name, finishes in runs.items():
        middle = sorted(finishes, key=lambda run: (not run.reached, run.seconds))[
            len(finishes) // 2
        ]
        attacked = " | "
        if options.strong and middle.reached:
            job.classifier.set_state(middle.weights)
            figures = job.examiner.measure(job.scored.sample(options.strong), "strong").figures
            attacked = f"{figures.standard_robustness:.1%} | {figures.robustness:.1%}"
        print(
            f"| {name} | {seconds(middle)} | {', '.join(map(seconds, finishes))} "
            f"| {np.median([run.passes for run in finishes]) / 1000:.0f} "
            f"| {middle.clean_accuracy:.1%} | {middle.robustness:.1%} | {attacked} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
