"""Settings in layers: the data set's preset, the protocol's, a file, flags, and `--set`."""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from robot.base.errors import RobotError, suggest
from robot.base.records import FORMAT_VERSION, check_format, merged
from robot.base.resources import bundled
from robot.base.setting_limits import MAX_FILE_BYTES, MAX_FILES
from robot.data import named
from robot.evaluation.levels import CASCADE, LEVELS, PROOF, STANDARD
from robot.hardening.protocols import FRESH_ONLY, PROTOCOLS
from robot.migrate import as_it_ran, without_retired
from robot.models.loading import is_deployed
from robot.models.notes import read_notes
from robot.settings.anchoring import anchored, with_short_home
from robot.settings.fields import norm_name
from robot.settings.named_code import refuse_unasked
from robot.settings.schema import Config
from robot.settings.yaml_text import Values as Values
from robot.settings.yaml_text import nested, parse_value, parse_yaml

_HARDENED_ON = {
    **dict.fromkeys(("mnist-best", "mnist-proved", "mnist-strided"), "mnist"),
    "fashion-best": "fashion-mnist",
}
"""The preset that each of these bundled models implies, for its data and its radius."""
_REPLACED_IN_A_GRID = {
    "seconds": ("passes",),
    "passes": ("seconds",),
    "methods": ("generators", "selectors"),
    "generators": ("methods",),
}
"""A flag, and the keys of a file that it takes the place of."""
ROUNDS_IN_A_BUDGET = 1000
"""So many that the minutes end the run."""
_OF_A_RECIPE = (
    "round_seeds", "round_growth", "bound_share", "muon", "loss_power",
    "shuffled_epochs", "clean_ratio", "selector", "augment", "mixed_precision", "batch_growth",
)  # fmt: skip
_TAKE_A_THREAT = ("evaluate", "harden", "compare")
_USUAL: dict[str, Values] = {
    "select": {"keep": 0.1},
    "retrain": {"epochs": 10},
    "certify": {"attack": CASCADE.name},
    "evaluate": {"attack": CASCADE.name},
}


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled("configs").glob("*.yaml"))}


def user_values(
    file: str | Path | None,
    flags: Mapping[str, Any],
    sets: Sequence[str] = (),
    trusted: bool = False,
    command: str | None = None,
) -> Values:
    """What the user said, in one mapping. A flag that is `None` was not given.

    The file may name code only if it is `trusted`.
    """
    values = read_config(file, command) if file else {}
    given = nested({key: value for key, value in flags.items() if value is not None})
    for setting in sets:
        key, equals, text = setting.partition("=")
        if not equals or not key.strip():
            raise RobotError(f"--set takes key=value, not '{setting}'.")
        given = merged(given, nested({key.strip(): parse_value(key.strip(), text)}))
    given = anchored(given, Path.cwd())
    if values.get("attack") == STANDARD.name and _lacks_gradients(values):
        del values["attack"]  # It is the default for such a file, and no choice of the user's.
    earlier_norm = norm_name(values.get("norm", "linf"))
    if "eps" not in given and norm_name(given.get("norm", earlier_norm)) != earlier_norm:
        values.pop("eps", None)  # A radius means nothing under another norm.
    for key in ("eps", "norm") if given.get("threat") else ("threat",) * ("eps" in given):
        values.pop(key, None)
    earlier_protocol = values.get("protocol", "fresh")
    if given.get("protocol", earlier_protocol) != earlier_protocol and "protocol" in values:
        for key in (*read_config("paper"), *_OF_A_RECIPE, *FRESH_ONLY):
            values.pop(key, None)
    if isinstance(earlier := values.get("compare"), dict) and isinstance(
        given.get("compare"), dict
    ):
        for key, others in _REPLACED_IN_A_GRID.items():
            for other in others if given["compare"].get(key) else ():
                earlier.pop(other, None)
    values = merged(values, given)
    if not trusted:
        refuse_unasked(values, given, file)
    return values


def resolve(values: Values, usual: Values | None = None) -> Config:
    """The user's values, over what is `usual` for the command, over the presets that they imply."""
    home = _HARDENED_ON.get(str(values.get("model")))
    if home not in (None, "mnist") and not values.get("suite"):  # The sample serves for MNIST.
        values = {"data": home, **values}
    data = values.get("data", named.SAMPLE)
    name = home or ("mnist" if data == named.SAMPLE else data)
    implied = [name] if isinstance(name, str) and name in named.DOWNLOADS else []
    if preset := _protocol_preset(values):
        implied = [f"{preset}-{name}" if implied else preset]
    base = read_config(presets()[implied[0]]) if implied else {}
    base.pop("data", None)
    return Config.parse(merged(merged(base, usual or {}), prefer_local_data(values)))


def resolve_for(
    command: str, values: Values, resume: bool = False, objects: Values | None = None
) -> Config:
    """The settings of a command, from the command line or from Python.

    Beneath the user's values lies the preset that is named after the command, unless the protocol
    has its own. A run that resumes gets its settings later, from its folder. A model brings
    the threat that it was hardened against. `objects` stand for settings that Python gave.
    """
    if resume:
        return Config()
    values = _with_what_is_remembered(command, values, objects or {})
    if values.get("threat") and command not in _TAKE_A_THREAT:
        raise RobotError(
            f"robot {command} takes no threat. That is for {', '.join(_TAKE_A_THREAT)}."
        )
    preset = f"{command}-threat" if values.get("threat") else command
    if preset == "harden" and values.get("attack") == PROOF.name:
        preset = "harden-proof"
    has_preset = preset in presets() and not _protocol_preset(values)
    usual = read_config(preset) if has_preset else _USUAL.get(command, {})
    if command == "harden" and has_preset and values.get("max_minutes"):
        usual["max_rounds"] = ROUNDS_IN_A_BUDGET
    if command == "evaluate" and _lacks_gradients(values):  # The longer search takes hours.
        usual = {**usual, "attack": STANDARD.name}
    return resolve(values, usual)


def _with_what_is_remembered(command: str, values: Values, objects: Values) -> Values:
    """A model's radius takes the place of the default one, so that a suite's still comes first."""
    weights, given = values.get("weights"), values | objects
    notes = [read_notes(given.get("model"), weights if isinstance(weights, str) else None)]
    notes += [read_notes(given.get(key)) for key in ("source", "baseline", "baseline_source")]
    values = {"upright": True} | values if any(one.upright for one in notes[:2]) else values
    own = next(filter(None, (one.threat for one in notes)), None)
    if not own or values.get("eps") is not None or values.get("threat"):
        return values
    if "threat" in own:
        is_for_a_ball = {"norm", "suite", "metrics", "protocol"} & values.keys()
        is_for_a_ball |= {values.get("attack", CASCADE.name)} - LEVELS.keys()
        return values if is_for_a_ball or command not in _TAKE_A_THREAT else own | values
    norm = {"norm": own["norm"]} if own["norm"] != "linf" and not values.get("suite") else {}
    return merged(norm | {"default_eps": {own["norm"]: own["eps"]}}, values)


def _lacks_gradients(values: Values) -> bool:
    sides = ("model", "source"), ("baseline", "baseline_source")
    return any(is_deployed(values.get(key)) and not values.get(source) for key, source in sides)


def _protocol_preset(values: Values) -> str | None:
    protocol = PROTOCOLS.get(str(values.get("protocol")))
    return protocol.preset if protocol else None


def prefer_local_data(values: Values) -> Values:
    """A folder here that is named like a data set stands in for its download."""
    data = values.get("data")
    if isinstance(data, str) and data in named.DOWNLOADS:
        folder = Path(data).absolute()
        if folder.is_dir() and any(folder.iterdir()) and not any(folder.rglob("config.yaml")):
            return {**values, "data": str(folder)}
    return values


def read_config(source: str | Path, command: str | None = None) -> Values:
    """A preset or a YAML file, on top of whatever it `extends`, for this `command`."""
    return functools.reduce(merged, _layers_of(source, command), {})


def _layers_of(
    source: str | Path,
    command: str | None,
    within: tuple[Path, ...] = (),
    opened: Iterator[int] | None = None,
) -> list[Values]:
    """The settings of each file of a configuration, those that it extends first."""
    opened = opened or count(1)
    if next(opened) > MAX_FILES:
        raise RobotError(f"{within[0]} extends more than {MAX_FILES} files in all.")
    path = presets().get(source) if isinstance(source, str) else None
    path = path or (within[-1].parent if within else Path()) / os.path.expanduser(source)
    if not os.path.isfile(path):
        raise RobotError(
            f"The configuration '{source}' is neither a file nor a preset. "
            + suggest(str(source), presets())
        )
    if path.resolve() in within:
        raise RobotError(f"{path} extends itself.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise RobotError(f"{path} exceeds {MAX_FILE_BYTES // 2**20} MiB, the limit for settings.")
    try:
        loaded = parse_yaml(path.read_bytes(), str(path)) or {}
    except OSError as error:
        raise RobotError(f"{path} cannot be read: {error.strerror}.") from None
    if not isinstance(loaded, dict):
        raise RobotError(f"{path} must hold settings as 'key: value' lines.")
    values = nested(loaded)
    check_format(values.pop("format_version", FORMAT_VERSION), path)
    if written_by := values.pop("command", None):
        values = as_it_ran(values, written_by)
    if command in ("evaluate", "certify") and written_by not in (None, command):
        # What steered a run's training must not weaken a verdict on its result.
        values.pop("confirm", None)
        if values.get("attack") in (STANDARD.name, PROOF.name):
            del values["attack"]
    values = without_retired(values)
    if "trust_model" in values:
        raise RobotError(f"{path}: a file cannot vouch for a model. Pass --trust-model yourself.")
    parents = values.pop("extends", None) or []
    files = []
    for parent in parents if isinstance(parents, list) else [parents]:
        files += _layers_of(str(parent), command, (*within, path.resolve()), opened)
    return [*files, anchored(values, path.parent)]


def dump(config: Config, command: str) -> str:
    values = with_short_home(config.model_dump(mode="json"))
    header = {"format_version": FORMAT_VERSION, "command": command}
    return yaml.safe_dump(header | values, sort_keys=False, allow_unicode=True)
