"""Where a GPU's time goes, on JAX. Flags after the first word are those of `robot harden`.

uv run python benchmarks/gpu.py job [FLAGS]       the whole command, and its compilations
uv run python benchmarks/gpu.py cycles [FLAGS]    one cycle, on the device and off it
uv run python benchmarks/gpu.py photos [FLAGS]    the same, for a MobileNet at 224x224
"""

import contextlib
import hashlib
import io
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from scale import photos

from robot import cli, engine
from robot.evaluation.validation import Validator
from robot.hardening.checkpoint import Progress
from robot.hardening.loop import Loop
from robot.methods.attacks.gradient import PGD

WARM_UP, TIMED, TURNS = 24, 24, 3


def watch_compiler(spent: Counter[str]) -> None:
    def listen(event: str, seconds: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            spent["compiling"] += seconds
            spent["compilations"] += event.endswith("backend_compile_duration")

    engine.start().monitoring.register_event_duration_secs_listener(listen)


def job(flags: list[str], folder: str) -> None:
    began, spent, cycles, cycle = time.perf_counter(), Counter[str](), [], Loop._cycle
    watch_compiler(spent)
    started = time.perf_counter() - began

    def timed(loop: Loop, progress: Progress) -> Any:
        before = time.perf_counter() - spent["compiling"]
        done = cycle(loop, progress)
        cycles.append(time.perf_counter() - spent["compiling"] - before)
        return done

    with mock.patch.object(Loop, "_cycle", timed), contextlib.redirect_stdout(io.StringIO()) as out:
        cli.run(["harden", "--out", f"{folder}/run", *flags, "--json"])
    seconds, result = time.perf_counter() - began, json.loads(out.getvalue())
    weights = engine.keras.saving.load_model(result["paths"]["model"]).get_weights()
    digest = hashlib.sha256(b"".join(array.tobytes() for array in weights)).hexdigest()[:8]
    print(
        f"{engine.describe()}: {seconds:.1f} s, of which {started:.1f} start the engine, "
        f"{spent['compiling']:.1f} compile {spent['compilations']} kernels, and {sum(cycles):.1f} "
        f"run {len(cycles)} cycles. Clean {result['after']['clean_accuracy']:.1%}, robust "
        f"{result['after']['robustness']:.1%}, audit {(result['audit'] or {}).get('robustness')}, "
        f"weights {digest}"
    )


def time_cycles(loop: Loop) -> dict[str, float]:
    """The corpus fills first. Later cycles are timed, with what they fetch from the device."""
    fetch, fetched, seconds = engine.current().fetch, Counter[str](), []

    def watched(tensors: list[Any]) -> Any:
        began = time.perf_counter()
        arrays = fetch(tensors)
        fetched.update(seconds=time.perf_counter() - began, bytes=sum(a.nbytes for a in arrays))
        return arrays

    loop.cycle.corpus.set_state(())
    progress = Progress(history=(), learning_rate=1e-4, clean_ratio=0.25, ramp_cycles=0)
    with mock.patch.object(engine.current(), "fetch", watched):
        for number in range(WARM_UP + TIMED):
            if number == WARM_UP:
                fetched.clear()
            began = time.perf_counter()
            progress = loop._cycle(progress)[1]
            seconds.append(time.perf_counter() - began)
    waiting, kilobytes = 1000 * fetched["seconds"] / TIMED, fetched["bytes"] / 1000 / TIMED
    return {"ms": 1000 * statistics.median(seconds[WARM_UP:]), "waiting": waiting, "kB": kilobytes}


def gradients_a_second(loop: Loop) -> float:
    split = loop.cycle.retrainer.train.sample(2048)
    threat = loop.cycle.retrainer.recipe.threat
    task = loop.classifier, split.images(), split.labels, threat, np.random.default_rng(0)
    with loop.classifier.retraining():
        PGD(steps=1, random_start=False).generate(*task)
        began = time.perf_counter()
        PGD(random_start=False).generate(*task)
    return 10 * len(split) / (time.perf_counter() - began)


def compare_places(loop: Loop, _: object) -> None:
    """In turns, so that both meet the same noise."""
    found: dict[str, list[dict[str, float]]] = {"nothing": [], "weights": []}
    for _turn in range(TURNS):
        for staying, rows in found.items():
            engine.prefer(None, accelerate=staying != "nothing")
            rows.append(time_cycles(loop))
    print(f"{engine.describe()}\n| On the device | ms a cycle | Waiting or fetching | kB fetched |")
    for staying, rows in found.items():
        times = sorted(row["ms"] for row in rows)
        spread = f"{statistics.median(times):.1f} ({times[0]:.1f} to {times[-1]:.1f})"
        print(f"| {staying} | {spread} | {rows[-1]['waiting']:.1f} | {rows[-1]['kB']:,.0f} |")
    print(f"{gradients_a_second(loop):,.0f} input gradients a second in PGD", flush=True)
    raise SystemExit


def main() -> None:
    kind, *flags = sys.argv[1:] or [""]
    if kind not in ("job", "cycles", "photos"):
        raise SystemExit(__doc__)
    engine.prefer("jax")
    with tempfile.TemporaryDirectory() as folder:
        if kind == "job":
            job(flags, folder)
            return
        flags += [*photos(Path(folder), 256), "--target", "0.1"] if kind == "photos" else []
        unvalidated = mock.patch.object(Validator, "__init__", return_value=None)
        with unvalidated, mock.patch.object(Loop, "run", compare_places):
            cli.run(["harden", "--out", f"{folder}/run", *flags])


if __name__ == "__main__":
    main()
