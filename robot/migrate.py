"""What robot knows of the files that earlier releases wrote. No other module knows any of it.

Releases 1 and 2 both wrote format 1. Each function takes values as they were parsed from such a
file, and returns what today's code reads. The stored files themselves are never changed.
"""

import copy
import json
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from robot.base.errors import RobotError, blame
from robot.base.fields import Names
from robot.base.records import Record, merged
from robot.base.resources import bundled

_Values = dict[str, Any]

RETIRED: _Values = {
    "corpus.patience": 0,
    "fine_tuning.first_rate": 1,
    "fine_tuning.frozen_share": 0,
    "fine_tuning.distillation": 0,
    "generators.fol-fuzz.further": 0,
    "generators.fol-fuzz.steer_by": "fol",
    "generators.jsma.scores": "probabilities",
    "attacks.jsma.scores": "probabilities",
}
"""The settings that no longer exist, each with the value at which it changed nothing.

A `*` stands for any name. A generator's line also holds for its variants, such as `pgd@plain`.
"""
_BEFORE_TUNING: _Values = {"adapt": {"visits": None}, "n-fgsm": {"noise": 2.0, "step_size": 1.0}}
"""Today's presets change these options, which an older run could not write down."""


class Inherited(Record):
    """Stored settings that only a migration sets."""

    former_mnist_best: bool = False
    """The run is from the time when `mnist-best` named the model that is now `mnist-strided`."""
    retired: Names = ()
    """The settings that were in use, and that no longer exist."""

    @property
    def optimiser_may_differ(self) -> bool:
        """Whether the stored optimiser lacks the layers that a retired setting kept frozen."""
        return "fine_tuning.frozen_share" in self.retired

    def warnings(self) -> list[str]:
        if not self.retired:
            return []
        return [f"No effect without an earlier release of robot: {', '.join(self.retired)}."]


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
    return values | {"retired": sorted(in_use)} if in_use else values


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
    if isinstance(sections, dict) and stored.get("protocol") == "fresh":
        former = {name: _BEFORE_TUNING[name] for name in _BEFORE_TUNING if name in sections}
        off = merged(off, {"generators": former})
    if command in ("evaluate", "certify") and "held_out" not in stored:
        stored = stored | {"confirm": False}  # Its requirements had no margin for chance.
    completed = merged(off, with_its_bound_share(stored))
    for key in ("model", "original", "peer_models") if completed["former_mnist_best"] else ():
        if isinstance(value := completed.get(key), list):
            completed[key] = [former_model(name) for name in value]
        elif value:
            completed[key] = former_model(value)
    return completed


def with_its_bound_share(stored: _Values) -> _Values:
    """A run of release 2 that trained for proofs did not write down its usual share."""
    if stored.get("attack") != "proof" or "held_out" in stored:
        return stored
    return stored | {"bound_share": stored.get("bound_share") or 0.25}


def former_model(name: str) -> str:
    """Return the model that this name meant in a run whose `former_mnist_best` is set."""
    return "mnist-strided" if name == "mnist-best" else name


def retired_preset(name: str) -> Path | None:
    """Find a preset that is no longer offered, but that a user's stored file `extends`."""
    return {path.stem: path for path in bundled("configs").glob("retired/*.yaml")}.get(name)


def _summaries(folder: Path) -> Iterator[_Values]:
    for path in sorted(folder.glob("*summary.json")):
        with suppress(OSError, ValueError):
            if isinstance(stored := json.loads(path.read_bytes()), dict):
                yield stored


def settings_of_a_run(folder: Path) -> _Values:
    """Return the few settings that are known of a run whose checkpoint records none."""
    keys = ("norm", "eps", "protocol")
    return {key: one[key] for one in _summaries(folder) for key in keys if key in one}


def models_of_a_run(folder: Path) -> tuple[dict[str, list[str]], set[str]]:
    """Find the model files in a run folder that has no list of them.

    Returns the hashes of those that a summary vouches for, and the names of those that the run
    may have written.
    """
    hashes: dict[str, list[str]] = {}
    named = set()
    for stored in _summaries(folder):
        with suppress(RobotError), blame("A summary is damaged"):
            for role in stored["paths"].keys() - {"run", "report", "tensorboard"}:
                name, key = Path(stored["paths"][role]).name, role.replace("model", "hardened")
                if known := stored["provenance"].get(f"{key}_file_sha256"):
                    hashes.setdefault(name, []).append(known)
                else:
                    named.add(name)
    # A run that was killed as it finished has a model, but no summary.
    return hashes, named | ({"model.keras", "model.h5", "model.weights.h5"} - hashes.keys())
