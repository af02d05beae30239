"""Images a second under PGD-10, beside ART, Foolbox and CleverHans.

uv run --group peers python benchmarks/throughput.py

Each library runs in a process of its own, since robot's oneDNN switch holds for a whole process.
"""

import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parent.parent
EPS, STEPS, IMAGES, BATCH, REPEATS = 0.3, 10, 1024, 256, 3
LIBRARIES = ("robot", "ART", "Foolbox", "CleverHans")
SETTINGS = {
    "As it comes": [],
    "With oneDNN": ["onednn"],
    "And a compiled model": ["onednn", "graph"],
}

Attack = Callable[[Any, Any], Any]


def attack_of(library: str, compiled: bool) -> tuple[Attack, Any]:
    """The attack as its library's documentation sets it up, and the model's logits."""
    if library == "robot":
        from robot import engine

        engine.start()
    import keras
    import tensorflow as tf

    model = keras.saving.load_model(ROOT / "models/lenet5-mnist.keras")
    logits = keras.Model(model.inputs[0], model.layers[-1].input)
    called = tf.function(logits) if compiled else logits
    if library == "robot":
        from robot.methods.attacks.gradient import PGD
        from robot.models.adapter import Classifier
        from robot.models.inputs import InputConvention
        from robot.threats.balls import Ball

        ours, rng = Classifier(model, InputConvention(), "softmax"), np.random.default_rng(0)
        return lambda x, y: PGD().generate(ours, x, y, Ball("linf", EPS), rng).images, logits
    if library == "ART":
        from art.attacks.evasion import ProjectedGradientDescent
        from art.estimators.classification import TensorFlowV2Classifier

        loss = keras.losses.CategoricalCrossentropy(from_logits=True)
        wrapped = TensorFlowV2Classifier(called, 10, (28, 28, 1), loss, clip_values=(0, 1))
        art = ProjectedGradientDescent(
            wrapped, eps=EPS, eps_step=EPS / 6, max_iter=STEPS, num_random_init=1,
            batch_size=BATCH, verbose=False,
        )  # fmt: skip
        return lambda x, y: art.generate(x, np.eye(10, dtype="f")[y]), logits
    if library == "Foolbox":
        import foolbox

        fool = foolbox.attacks.LinfPGD(rel_stepsize=1 / 6, steps=STEPS)
        boxed = foolbox.TensorFlowModel(called, bounds=(0, 1))
        return lambda x, y: fool(boxed, tf.constant(x), tf.constant(y), epsilons=EPS)[1], logits
    from cleverhans.tf2.attacks.projected_gradient_descent import projected_gradient_descent as pgd

    options = {"clip_min": 0.0, "clip_max": 1.0, "rand_init": True, "rand_minmax": EPS}
    return lambda x, y: pgd(called, x, EPS, EPS / 6, STEPS, np.inf, y=y, **options), logits


def measure(library: str, compiled: bool) -> None:
    warnings.simplefilter("ignore")
    attack, logits = attack_of(library, compiled)
    with np.load(ROOT / "robot/data/sample/mnist.npz") as sample:
        images = sample["x_train"][:IMAGES, ..., None] / np.float32(255)
        labels = sample["y_train"][:IMAGES].astype(np.int64)
    attack(images[:BATCH], labels[:BATCH])
    rates = []
    for _ in range(REPEATS):
        began, batches = time.perf_counter(), np.split(np.arange(IMAGES), IMAGES // BATCH)
        tests = np.concatenate([attack(images[rows], labels[rows]) for rows in batches])
        rates.append(IMAGES / (time.perf_counter() - began))
    if np.mean(np.argmax(logits(tests), axis=1) == labels) > 0.05:
        sys.exit(f"{library} did not break the model, so its speed means nothing.")
    print(np.median(rates))


def rate(library: str, switches: list[str]) -> float:
    environment = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    if "onednn" in switches:
        environment["TF_ENABLE_ONEDNN_OPTS"] = "1"
    command = [sys.executable, __file__, library, *switches]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return float(done.stdout.split()[-1])


def main() -> None:
    print(f"| Library | {' | '.join(SETTINGS)} |\n" + "| --- " * (len(SETTINGS) + 1) + "|")
    ours = rate("robot", [])
    print(f"| robot | {ours:,.0f} | | |", flush=True)
    for library in LIBRARIES[1:]:
        rates = [rate(library, switches) for switches in SETTINGS.values()]
        cells = " | ".join(f"{theirs:,.0f} ({ours / theirs:.1f}x)" for theirs in rates)
        print(f"| {library} | {cells} |", flush=True)


if __name__ == "__main__":
    measure(sys.argv[1], "graph" in sys.argv) if sys.argv[1:] else main()
