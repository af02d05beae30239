"""`harden`'s default recipe against N-FGSM in PyTorch, which gets twice the training time.

taskset -c 0 uv run --with torch python benchmarks/race.py MODEL DATA FOLDER [--minutes 2 8 30]
taskset -c 0 uv run --with torch python benchmarks/race.py MODEL DATA --throughput

The model must take pixels in 0..1. Each trained model is saved in FOLDER, and one that is there
already is only judged. robot needs no budget in advance, so one run gives all of its models.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from opened import opened

from robot.base.records import Arrays
from robot.commands.call import Call
from robot.engine import keras
from robot.evaluation.levels import CASCADE
from robot.evaluation.validation import Validator
from robot.hardening.checkpoint import Checkpoint
from robot.hardening.cycle import Cycle
from robot.hardening.loop import Loop
from robot.hardening.preparation import make_choices
from robot.hardening.retraining import Retrainer
from robot.hardening.set_up import SetUp
from robot.methods.binding import bound
from robot.results.events import ignore
from robot.subject.subject import Subject

THROUGHPUT_SECONDS = 10


class _OutOfTimeError(Exception):
    """This ends a loop from inside."""


class Race:
    """Each trainer starts from the weights that the subject has when the race is made."""

    def __init__(self, call: Call, subject: Subject) -> None:
        self.call, self.subject, self._original = call, subject, subject.classifier.get_state()

    def _loop(self, call: Call, watch: Callable[[Checkpoint], None]) -> tuple[Loop, Checkpoint]:
        """Return the loop of `harden`, already compiled, and the state that it starts in."""
        subject, settings = self.subject, call.settings
        subject.classifier.set_state(self._original)
        set_up, recipe = SetUp().settled(settings.recipe, subject.classifier.model)
        chosen = make_choices(subject, recipe, set_up, settings.model.mixed_precision)
        recipe, named = call.but(**chosen).settings.recipe, settings.methods
        _, methods = call.with_methods([named.generator], [named.selector])
        generator, selector = (
            bound(one, subject.view) for kind in methods for one in kind.values()
        )
        retrainer = Retrainer(subject.classifier, subject.train, recipe, ignore, set_up)
        validator = Validator(recipe.evaluator(subject), subject.scored.sample(500), False)
        loop = Loop(Cycle(retrainer, generator, selector, True), validator, watch)
        start = loop._begin()
        loop._cycle(start.progress)  # This cycle is thrown away.
        return loop, start

    def weights_after(self, budgets: Sequence[float]) -> dict[float, Arrays]:
        """Return robot's result at the last checkpoint within each budget of `loop_seconds`."""
        found = {}

        def keep(state: Checkpoint) -> None:
            seconds = sum(one.seconds for one in (*state.progress.history, state.progress.current))
            if seconds > max(budgets):
                raise _OutOfTimeError
            found.update({budget: state.result for budget in budgets if seconds <= budget})

        loop, start = self._loop(self.call, keep)
        with suppress(_OutOfTimeError):
            loop.run(start)
        return found

    def seeds_a_second(self, seconds: float) -> float:
        """Time whole cycles, with the batches at the size that they grow to."""
        call = self.call.but(batch_size=self.call.settings.recipe.cycle_seeds)
        loop, start = self._loop(call, lambda _: None)
        began, progress = time.process_time(), start.progress
        while (spent := time.process_time() - began) < seconds:
            progress = loop._cycle(progress)[1]
        return progress.current.made / spent

    def peer(self, seconds: float, bfloat16: bool = False) -> float:
        from peer import train_peer

        self.subject.classifier.set_state(self._original)
        task = self.subject.classifier.model, self.subject.train, self.subject.threat.eps
        return train_peer(*task, seconds, self.call.settings.recipe.seed, bfloat16)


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


def throughput(race: Race) -> None:
    ours = race.seeds_a_second(THROUGHPUT_SECONDS)
    theirs = [race.peer(THROUGHPUT_SECONDS, bfloat16) for bfloat16 in (False, True)]
    print("| robot | PyTorch, float32 | PyTorch, bfloat16 |\n" + "| --- " * 3 + "|")
    print("| " + " | ".join(f"{rate:,.0f}" for rate in (ours, *theirs)) + " |")


def train_missing(race: Race, files: dict[tuple[str, float], Path]) -> None:
    classifier, missing = race.subject.classifier, [key for key in files if not files[key].exists()]
    ours = [seconds for name, seconds in missing if name == "robot"]
    trained = race.weights_after(ours) if ours else {}
    for name, seconds in missing:
        if name == "robot":
            classifier.set_state(trained[seconds])
        else:
            race.peer(seconds)
        classifier.model.save(files[name, seconds])


def main() -> None:
    options = parse()
    flags = {key: getattr(options, key) for key in ("model", "data", "eps", "seed")}
    flags |= {"target": 0.99, "max_accuracy_drop": 0.25, "max_rounds": 1000, "patience": 1000}
    call, subject = opened("harden", split="validation", **flags)
    race, evaluator = Race(call, subject), call.settings.attacker.evaluator(subject)
    if options.throughput:
        throughput(race)
        return
    options.folder.mkdir(exist_ok=True)
    files = {
        (name, seconds): options.folder / f"{name}-{seconds:g}.keras"
        for minutes in options.minutes
        for name, seconds in (("peer", 60 * minutes), ("robot", 30 * minutes))
    }
    train_missing(race, files)
    print("| Trainer | Seconds | Clean, % | The cascade, % |\n" + "| --- " * 4 + "|")
    for (name, seconds), path in files.items():
        subject.classifier.model.set_weights(
            keras.saving.load_model(path, compile=False).get_weights()
        )
        found = evaluator.measure(subject.splits["test"].sample(options.samples), CASCADE).figures
        shares = f"{100 * found.clean_accuracy:.1f} | {100 * found.robustness:.1f}"
        print(f"| {name} | {seconds:g} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
