"""Settings that an earlier release wrote."""

import copy
from typing import Any

from robot.base.records import merged
from robot.hardening.fine_tuning import PLAIN
from robot.settings.yaml_text import Values

_RETIRED_TUNING = {"first_rate": 1, "frozen_share": 0, "distillation": 0}
_RETIRED_FUZZING = {"further": 0, "steer_by": "fol"}
"""Each with the value at which it had no effect."""


def as_it_ran(stored: Values, command: object = "harden") -> Values:
    """A run from before these keys had them off, whatever the command's preset says today."""
    off: Values = {"confirm": False, "class_floor": 0.0, "averaging": 0.0, "muon": False}
    off |= {"loss_power": 0.0, "round_growth": 1.0, "shuffled_epochs": False}
    off |= {"augment": {"phase_in": 0.0}, "mixed_precision": False, "batch_growth": False}
    off |= {"guess_standardisation": False, "corpus": {"seeds": 0, "feedback": False}}
    off["upright"] = True
    off["fine_tuning"] = {} if "fine_tuning" in stored else PLAIN.model_dump()
    off["compare"] = {"cascade_samples": 0, "testing": {"share": 0.0}}
    off["former_mnist_best"] = "proof_seconds" not in stored and "mnist-best" in str(stored)
    fuzzer: Values = {} if "confirm" in stored else {"paced": False}
    fuzzer |= {} if "corpus" in stored else {"objective": "eq8"}
    if isinstance(sections := stored.get("generators"), dict) and "fol-fuzz" in sections:
        off["generators"] = {"fol-fuzz": fuzzer}
    if command in ("evaluate", "certify") and "held_out" not in stored:
        stored = stored | {"confirm": False}  # Its requirements had no margin for chance.
    return merged(off, stored)


def without_retired(values: Values) -> Values:
    """Without the settings that no longer exist. `retired` names those that were turned on."""
    values, generators = copy.deepcopy(values), values.get("generators")
    sections: list[tuple[str, Any, Values]] = [
        ("fine_tuning", values.get("fine_tuning"), _RETIRED_TUNING)
    ]
    for name in generators if isinstance(generators, dict) else ():
        if str(name).partition("@")[0] == "fol-fuzz":
            sections.append((f"generators.{name}", values["generators"][name], _RETIRED_FUZZING))
    in_use = [
        f"{prefix}.{key}"
        for prefix, section, retired in sections
        if isinstance(section, dict)
        for key, idle in retired.items()
        if section.pop(key, None) not in (None, idle)
    ]
    return values | {"retired": in_use} if in_use else values
