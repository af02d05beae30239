"""Each option of fine-tuning, changed alone, after the same number of seeds.

uv run python benchmarks/fine_tuning.py MODEL DATA [--eps R] [--cycles N] [--only NAME ...]

The figures are on validation images, under FGSM+PGD.
"""

import argparse
import time

from robot.base.randomness import stream
from robot.config import layers
from robot.evaluation.levels import run_standard
from robot.evaluation.trial import correct
from robot.hardening.checkpoint import ramp
from robot.hardening.cycle import Cycle
from robot.hardening.retraining import Retrainer
from robot.methods import registry
from robot.results.events import ignore
from robot.workflows.inputs import Inputs
from robot.workflows.job import prepare

BASE = {
    "learning_rate": 3e-3, "batch_size": 43, "corpus.seeds": 384, "ramp_rounds": 0.15,
    "fine_tuning.warmup": 20, "fine_tuning.first_rate": 1, "fine_tuning.frozen_share": 0,
    "fine_tuning.distillation": 0, "fine_tuning.batchnorm": "train", "class_floor": 0,
}  # fmt: skip
"""The whole run counts as one round."""
VARIANTS = {
    "base": {},
    "batchnorm-frozen": {"fine_tuning.batchnorm": "frozen", "learning_rate": 3e-4},
    "rate-1e-3": {"learning_rate": 1e-3},
    "rate-1e-2": {"learning_rate": 1e-2},
    "no-warmup": {"fine_tuning.warmup": 0},
    "first-rate-0.1": {"fine_tuning.first_rate": 0.1},
    "half-frozen": {"fine_tuning.frozen_share": 0.5},
    "no-ramp": {"ramp_rounds": 0},
    "distillation": {"fine_tuning.distillation": 0.5},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--eps", default="2/255")
    parser.add_argument("--cycles", type=int, default=40)
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    arguments = parser.parse_args()
    task = {"model": arguments.model, "data": arguments.data, "eps": arguments.eps}
    job = prepare(Inputs(layers.resolve(task), ignore), "validation", False, reported="test")
    classifier, original = job.classifier, job.classifier.get_state()
    print("| Variant | Clean, % | Robust, % | Seconds |\n" + "| --- " * 4 + "|")
    for name in arguments.only:
        config = layers.resolve_for(
            "harden", layers.user_values(None, task | BASE | VARIANTS[name])
        )
        classifier.set_state(original)
        retrainer = Retrainer(classifier, job.splits["train"], config, ignore)
        generator = registry.resolve("generator", "fol-fuzz", config.generators["fol-fuzz"])[0]
        cycle = Cycle(
            retrainer, generator, registry.resolve("selector", config.selector, {})[0], True
        )
        began, rate = time.perf_counter(), retrainer.first_rate()
        for number in range(arguments.cycles):
            threat = config.threat.scaled(ramp(number, config.ramp_rounds * arguments.cycles))
            cycle.run(threat, config.keep, config.clean_ratio, rate, stream(0, "cycle", number))
        seconds = time.perf_counter() - began
        classifier.set_state(retrainer.trainer.result())
        run_standard(trial := job.evaluator.trial(job.scored.sample(200)))
        clean = correct(classifier, job.scored).mean()
        print(
            f"| {name} | {100 * clean:.1f} | {100 * trial.robustness:.1f} | {seconds:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
