"""`certify` on a published network and its 200 images, timed in processor seconds.

uv run python benchmarks/proofs.py CHECKOUT mnist_cnn_a_adv|cifar_cnn_a_mix SECONDS_EACH [IMAGES]

CHECKOUT is a clone of Verified-Intelligence/alpha-beta-CROWN. Each proof is printed with the time
so far. A shorter run takes the same steps, so one run gives the figure for every smaller budget.
"""

import json
import sys
import time

from published_networks import images_of, model_of, radius_of

import robot
from robot.bounds.prover import Prover
from robot.evaluation.proofs import Proofs

checkout, name, seconds, *count = sys.argv[1:]
images, labels = (part[: int(*count or [200])] for part in images_of(checkout, name))
record, began = Proofs._record, []


def noted(known, rows, threat, method):
    began.append(time.process_time())
    record(known, rows, threat, method)
    for row in rows:
        print(f"{began[-1] - began[0]:.1f} s: {method} proves {known.split.place(row)}", flush=True)


Proofs._record, Prover.clock = noted, lambda _: time.process_time()
result = robot.certify(
    model_of(checkout, name),
    (images, labels),
    eps=radius_of(name),
    input_range=(0, 1),
    proof_seconds=float(seconds) * len(images),
    verbose=False,
)
print(result.verdict, f"The proofs took {time.process_time() - began[0]:.0f} s.")
print(json.dumps({step.attack: step.removed for step in result.steps}), result.brackets[0])
