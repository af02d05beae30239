"""How strong each test of an int8 file is, beside ART's Square Attack on LiteRT called by hand.

uv run python benchmarks/deployed.py RUN_FOLDER [IMAGES]

The run is one of `robot harden --export tflite-int8` on the bundled model.
"""

import sys
import time
from dataclasses import replace

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from opened import opened

from robot.evaluation.levels import CASCADE, QUERIES, STANDARD
from robot.evaluation.release import Release

file, source = (f"{sys.argv[1]}/{name}" for name in ("model-int8.tflite", "model.keras"))
call, subject = opened("evaluate", model=file, source=source)
split = subject.scored.sample(int(sys.argv[2]) if sys.argv[2:] else 200)
[side] = Release(call.inputs, subject, call.settings.release, call.settings.attacker).sides
steered, usual = side.attacked(), call.settings.attacker.evaluator(subject)
for title, classifier, level in (
    ("the Keras model", side.source.classifier, CASCADE),
    ("the file alone", subject.classifier, QUERIES),
    ("with its source", steered, STANDARD),
    ("with its source", steered, CASCADE),
):
    evaluator = replace(usual, classifier=classifier, by_queries=level is QUERIES)
    began = time.perf_counter()
    trial = evaluator.measure(split, level, probe=False).trial
    print(f"{title}, {level.label}: {trial.robustness:.1%} in {time.perf_counter() - began:.0f} s")

interpreter = Interpreter(model_path=file)
interpreter.allocate_tensors()
[first], [last] = interpreter.get_input_details(), interpreter.get_output_details()


def by_hand(images):
    scale, zero = first["quantization"]
    rows = []
    for one in (np.rint(images / scale) + zero).clip(-128, 127).astype(np.int8):
        interpreter.set_tensor(first["index"], one[None])
        interpreter.invoke()
        rows.append((interpreter.get_tensor(last["index"])[0] + 128.0) / 256)
    return np.array(rows)


def left_by_art(images, labels):
    from art.attacks.evasion import SquareAttack
    from art.estimators.classification import BlackBoxClassifierNeuralNetwork

    model = BlackBoxClassifierNeuralNetwork(by_hand, (28, 28, 1), 10, False, clip_values=(0, 1))
    attack = SquareAttack(model, eps=subject.threat.eps, max_iter=1000, verbose=False)
    return by_hand(attack.generate(images, np.eye(10)[labels])).argmax(axis=1) == labels


held = left_by_art(split.images(trial.robust), split.labels[trial.robust])
print(f"ART's Square, 1,000 steps, breaks {(~held).sum()} of the {len(held)} images left")
