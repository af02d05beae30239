"""Seconds of fuzzing and training until the cascade confirms a target.

uv run python benchmarks/time_to_target.py [--model M --data D --eps E] [--only NAME ...]

Recipes take turns, seed by seed, so that a slow spell of the machine hits all of them.
"""

import argparse
import os
import sys

from racing import Finish, Race
from robot.workflows.inputs import Inputs
from robot.workflows.job import prepare

from robot.results.events import ignore
from robot.settings import layers
from robot.settings.schema import Config

PGD = "generators.pgd."
RECIPES: dict[str, tuple[str, dict[str, object]]] = {
    "default": ("harden", {}),
    "pgd-10": ("pgd-training", {}),
    "pgd-3": ("pgd-training", {PGD + "steps": 3, PGD + "step_size": 0.67}),
    "pgd-2": ("pgd-training", {PGD + "steps": 2, PGD + "step_size": 1.0}),
    "pgd-1": ("pgd-training", {PGD + "steps": 1, PGD + "step_size": 1.25}),
    "resumed-pgd": (
        "pgd-training",
        {PGD + "steps": 1, PGD + "step_size": 1.0, "corpus.visits": 8},
    ),
    "eq8": ("eq8", {}),
    "art": ("pgd-training", {}),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--model", "--data", "--eps"):
        parser.add_argument(name)
    parser.add_argument("--target", type=float, default=0.6)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0, help="Tune on other seeds.")
    parser.add_argument("--cap", type=float, default=200, help="The most seconds for one run.")
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    return parser.parse_args()


def configured(name: str, seed: int, options: argparse.Namespace) -> Config:
    preset, changes = RECIPES[name]
    given = {"model": options.model, "data": options.data, "eps": options.eps, "seed": seed}
    given |= {"target": options.target, "attack": "cascade"}
    return layers.resolve_for("harden", layers.user_values(preset, given | changes, options.set))


def seconds(finish: Finish) -> str:
    return f"{'' if finish.reached else '>'}{finish.seconds:.1f}"


def main() -> None:
    options = parse()
    os.environ["TQDM_DISABLE"] = "1"
    first = configured("default", 0, options)
    race = Race(prepare(Inputs(first, ignore), "validation", False), first.validation_samples)
    runs = {name: list[Finish]() for name in options.only}
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        for name, finishes in runs.items():
            run = race.art if name == "art" else race.robot
            finishes.append(run(configured(name, seed, options), options.cap))
            print(f"{name}, seed {seed}: {finishes[-1]}", file=sys.stderr, flush=True)

    print("| Recipe | Seconds | Each seed | Thousand passes | Clean | FGSM+PGD |")
    print("| --- " * 6 + "|")
    for name, finishes in runs.items():
        ranked = sorted(finishes, key=lambda run: (not run.reached, run.seconds))
        middle = ranked[len(ranked) // 2]
        print(
            f"| {name} | {seconds(middle)} | {', '.join(map(seconds, finishes))} "
            f"| {middle.passes / 1000:.0f} | {middle.clean_accuracy:.1%} "
            f"| {middle.standard_robustness:.1%} |"
        )


if __name__ == "__main__":
    main()
