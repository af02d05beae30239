"""`harden`'s default recipe against N-FGSM in PyTorch, which gets twice the training time.

taskset -c 0 uv run --with torch python benchmarks/race.py MODEL DATA FOLDER [--minutes 2 8 30]
taskset -c 0 uv run --with torch python benchmarks/race.py MODEL DATA --throughput

The model must take pixels in 0..1. Each trained model is saved in FOLDER, and one that is there
already is only judged. robot needs no budget in advance, so one run gives all of its models.
"""

import argparse
from pathlib import Path

from racing import Race
from robot.workflows.inputs import Inputs
from robot.workflows.job import prepare

from robot.engine import keras
from robot.evaluation.levels import CASCADE
from robot.results.events import ignore
from robot.settings import layers
from robot.settings.schema import Config

THROUGHPUT_SECONDS = 10


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("folder", type=Path, nargs="?", default=Path("race"))
    parser.add_argument("--eps", default="8/255")
    parser.add_argument("--minutes", type=float, nargs="+", default=[2, 8, 30], help="The peer's.")
    parser.add_argument("--samples", type=int, default=5000, help="Test images for the cascade.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--throughput", action="store_true", help="Only count images a second.")
    return parser.parse_args()


def peer(race: Race, config: Config, seconds: float, bfloat16: bool = False) -> float:
    from peer import train_peer

    race.job.classifier.set_state(race.original)
    task = race.job.classifier.model, race.job.splits["train"], config.ball.eps
    return train_peer(*task, seconds, config.seed, bfloat16)


def throughput(race: Race, config: Config) -> None:
    ours = race.seeds_a_second(config, THROUGHPUT_SECONDS)
    theirs = [peer(race, config, THROUGHPUT_SECONDS, bfloat16) for bfloat16 in (False, True)]
    print("| robot | PyTorch, float32 | PyTorch, bfloat16 |\n" + "| --- " * 3 + "|")
    print("| " + " | ".join(f"{rate:,.0f}" for rate in (ours, *theirs)) + " |")


def train_missing(race: Race, config: Config, files: dict[tuple[str, float], Path]) -> None:
    classifier, missing = race.job.classifier, [key for key in files if not files[key].exists()]
    ours = [seconds for name, seconds in missing if name == "robot"]
    trained = race.weights_after(config, ours) if ours else {}
    for name, seconds in missing:
        if name == "robot":
            classifier.set_state(trained[seconds])
        else:
            peer(race, config, seconds)
        classifier.model.save(files[name, seconds])


def main() -> None:
    options = parse()
    flags = {key: getattr(options, key) for key in ("model", "data", "eps", "seed")}
    flags |= {"target": 0.99, "max_accuracy_drop": 0.25, "max_rounds": 1000, "patience": 1000}
    config = layers.resolve_for("harden", layers.user_values(None, flags))
    race = Race(job := prepare(Inputs(config, ignore), "validation", False), 500)
    if options.throughput:
        throughput(race, config)
        return
    options.folder.mkdir(exist_ok=True)
    files = {
        (name, seconds): options.folder / f"{name}-{seconds:g}.keras"
        for minutes in options.minutes
        for name, seconds in (("peer", 60 * minutes), ("robot", 30 * minutes))
    }
    train_missing(race, config, files)
    print("| Trainer | Seconds | Clean, % | The cascade, % |\n" + "| --- " * 4 + "|")
    for (name, seconds), path in files.items():
        job.classifier.model.set_weights(keras.saving.load_model(path, compile=False).get_weights())
        found = job.evaluator.measure(job.splits["test"].sample(options.samples), CASCADE).figures
        shares = f"{100 * found.clean_accuracy:.1f} | {100 * found.robustness:.1f}"
        print(f"| {name} | {seconds:g} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
