"""Where the time of a round goes, and whether anything is traced after the first.

uv run python benchmarks/rounds.py [--model M --data D --eps E] [--rounds N]
"""

import argparse
import time
from collections import Counter
from typing import Any

from robot.workflows.inputs import Inputs
from robot.workflows.job import prepare

from robot import engine
from robot.evaluation.validation import Validator
from robot.hardening.cycle import Cycle
from robot.hardening.loop import Loop
from robot.hardening.retraining import Retrainer
from robot.methods import registry
from robot.results.events import Event, RoundFinished, Stage, ignore
from robot.settings import layers


def watch_engine(spent: Counter[str]) -> None:
    """Add up the time inside graphs that run the model, and count traces."""
    tf = engine.start()
    concrete = type(tf.function(lambda: 0).get_concrete_function())
    call, trace = concrete._call_flat, tf.function

    def timed(self: Any, tensors: list[Any], *rest: Any) -> Any:
        began = time.perf_counter()
        results = call(self, tensors, *rest)
        spent["compiled" if tensors else "copying"] += time.perf_counter() - began
        return results

    def counted(*arguments: Any, **options: Any) -> Any:
        spent["traces"] += 1
        return trace(*arguments, **options)

    concrete._call_flat, tf.function = timed, counted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--model", "--data", "--eps"):
        parser.add_argument(name)
    parser.add_argument("--rounds", type=int, default=4, dest="max_rounds")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    flags = vars(parser.parse_args()) | {"target": 0.99}
    config = layers.resolve_for("harden", layers.user_values(None, flags, flags.pop("set")))
    job, spent = prepare(Inputs(config, ignore), "validation", False), Counter[str]()
    watch_engine(spent)
    began, validating = 0.0, 0.0

    def listen(event: Event) -> None:
        nonlocal began, validating
        now = time.perf_counter()
        if isinstance(event, Stage) and event.name.startswith("round"):
            spent.clear()
            began = now
        elif isinstance(event, RoundFinished) and event.report.round:
            whole = now - began
            cycles = (validating - began) / whole
            shares = f"{cycles:.0%} | {spent['compiled'] / whole:.0%}"
            inside = spent["in cycles"] / (validating - began)
            shares += f" | {inside:.0%}"
            print(f"| {event.report.round} | {whole:.1f} | {shares} | {spent['traces']} |")

    def after_cycle(_: object) -> None:
        nonlocal validating
        validating, spent["in cycles"] = time.perf_counter(), spent["compiled"]

    print("| Round | Seconds | Cycles | Compiled | Compiled, of the cycles | Traces |")
    print("| --- " * 6 + "|")
    generator, selector = (
        registry.resolve(kind, name, config.options_of(kind, name))[0]
        for kind, name in (("generator", config.generator), ("selector", config.selector))
    )
    validator = Validator(job.evaluator, job.scored.sample(config.validation_samples), False)
    retrainer = Retrainer(job.classifier, job.splits["train"], config, listen)
    cycle = Cycle(retrainer, generator, selector, logs_fol=True)
    Loop(cycle, validator, after_cycle).run()


if __name__ == "__main__":
    main()
