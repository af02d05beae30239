"""What robot knows of the files that earlier releases wrote. No other module knows any of it.

Releases 1 and 2 both wrote format 1. Each function takes values as they were parsed from such a
file, and returns what today's code reads. The stored files themselves are never changed.
"""

import copy
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from robot.base.errors import RobotError, blame
from robot.base.records import merged

_Values = dict[str, Any]

RETIRED: _Values = {
    "fine_tuning.first_rate": 1,
    "fine_tuning.frozen_share": 0,
    "fine_tuning.distillation": 0,
    "generators.fol-fuzz.further": 0,
    "generators.fol-fuzz.steer_by": "fol",
}
"""The settings that no longer exist, each with the value at which it changed nothing.

A `*` stands for any name. A generator's line also holds for its variants, such as `pgd@plain`.
"""


def without_retired(values: _Values) -> _Values:
    """Drop the settings that no longer exist. The key `retired` lists those that were in use."""
    values, in_use = copy.deepcopy(values), []

    def drop_from(section: _Values, written: str, plain: str) -> None:
        for name, value in list(section.items()):
            key = plain + str(name).partition("@")[0]
            if idle := [one for pattern, one in RETIRED.items() if fnmatchcase(key, pattern)]:
                del section[name]
                in_use.extend([f"{written}{name}"] * (value not in (None, *idle)))
            elif isinstance(value, dict):
                drop_from(value, f"{written}{name}.", f"{key}.")

    drop_from(values, "", "")
    return values | {"retired": in_use} if in_use else values


def as_it_ran(stored: _Values, command: object = "harden") -> _Values:
    """Complete the settings of a stored run. Whatever it does not mention was off when it ran."""
    off: _Values = {
        "confirm": False,
        "class_floor": 0.0,
        "averaging": 0.0,
        "muon": False,
        "loss_power": 0.0,
        "round_growth": 1.0,
        "shuffled_epochs": False,
        "batch_growth": False,
        "mixed_precision": False,
        "guess_standardisation": False,
        "upright": True,
        "augment": {"phase_in": 0.0},
        "corpus": {"seeds": 0, "feedback": False},
        "compare": {"cascade_samples": 0, "testing": {"share": 0.0}},
        "former_mnist_best": "proof_seconds" not in stored and "mnist-best" in str(stored),
    }
    if "fine_tuning" not in stored:
        off["fine_tuning"] = {"batchnorm": "train", "warmup": 0, "probe_rate": True}
    if isinstance(sections := stored.get("generators"), dict) and "fol-fuzz" in sections:
        fuzzer: _Values = {} if "confirm" in stored else {"paced": False}
        fuzzer |= {} if "corpus" in stored else {"objective": "eq8"}
        off["generators"] = {"fol-fuzz": fuzzer}
    if command in ("evaluate", "certify") and "held_out" not in stored:
        stored = stored | {"confirm": False}  # Its requirements had no margin for chance.
    return merged(off, stored)


def models_of_a_run(summaries: Iterable[Path]) -> tuple[dict[str, list[str]], set[str]]:
    """Find the model files in a run folder that has no list of them.

    Returns the hashes of those that a summary vouches for, and the names of those that the run
    may have written.
    """
    hashes: dict[str, list[str]] = {}
    named = set()
    for summary in summaries:
        with suppress(RobotError), blame("A summary is missing or damaged"):
            stored: Mapping[str, Any] = json.loads(summary.read_bytes())
            for role in stored["paths"].keys() - {"run", "report", "tensorboard"}:
                name, key = Path(stored["paths"][role]).name, role.replace("model", "hardened")
                if known := stored["provenance"].get(f"{key}_file_sha256"):
                    hashes.setdefault(name, []).append(known)
                else:
                    named.add(name)
    # A run that was killed as it finished has a model, but no summary.
    return hashes, named | ({"model.keras", "model.h5", "model.weights.h5"} - hashes.keys())
