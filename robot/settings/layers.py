"""Settings in layers. From the lowest: the data's preset, the command's, a file, flags, `--set`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from robot.base.errors import RobotError
from robot.base.records import merged
from robot.data import named
from robot.evaluation.levels import CASCADE, LEVELS, PROOF, STANDARD
from robot.hardening.recipe import FRESH_ONLY
from robot.models import hub
from robot.models.loading import file_of, is_deployed
from robot.models.notes import read_notes
from robot.settings.anchoring import anchored
from robot.settings.files import read_config
from robot.settings.named_code import refuse_unasked
from robot.settings.schema import Settings
from robot.settings.yaml_text import Values, nested, parse_value
from robot.threats.settings import ThreatSettings, norm_name, with_lone_ball
from robot.threats.spelling import ALL

ROUNDS_IN_A_BUDGET = 1000
"""With `--max-minutes`, a run gets so many rounds that the minutes end it."""
_HARDENED_ON = {
    **dict.fromkeys(("mnist-best", "mnist-proved", "mnist-strided"), "mnist"),
    "fashion-best": "fashion-mnist",
}
"""Each of these bundled models implies a preset, for its data and its radius."""
_REPLACED_IN_A_GRID = {
    "seconds": ("passes",),
    "passes": ("seconds",),
    "methods": ("generators", "selectors"),
    "generators": ("methods",),
}
"""Each flag takes the place of these keys of a file."""
_OF_A_RECIPE = (
    "round_seeds", "round_growth", "bound_share", "muon", "loss_power",
    "shuffled_epochs", "clean_ratio", "selector", "augment", "mixed_precision", "batch_growth",
)  # fmt: skip
_TAKE_A_THREAT = ("evaluate", "harden", "compare", "export")


def user_values(
    file: str | Path | None,
    flags: Mapping[str, Any],
    sets: Sequence[str] = (),
    trusted: bool = False,
    command: str | None = None,
) -> Values:
    """Return all that the user said, in one mapping. A flag that is `None` was not given.

    The file may name code only if it is `trusted`.
    """
    given = nested({key: value for key, value in flags.items() if value is not None})
    for setting in sets:
        key, equals, text = setting.partition("=")
        if not equals or not key.strip():
            raise RobotError(f"--set takes key=value, not '{setting}'.")
        given = merged(given, nested({key.strip(): parse_value(key.strip(), text)}))
    given = with_lone_ball(anchored(given, Path.cwd()))
    values = with_lone_ball(read_config(file, command)) if file else {}
    if command == "evaluate":
        given, values = _with_named_requirements(given), _with_named_requirements(values)
    values = merged(_still_applying(values, given), given)
    if command == "harden" and str(values.get("eps")).strip().lower() == "auto":
        values["find_eps"] = bool(values.pop("eps"))
    elif command == "harden" and given.keys() & {"eps", "threat"}:
        values["find_eps"] = False
    if not trusted:
        refuse_unasked(values, given, file)
    return values


def _with_named_requirements(values: Values) -> Values:
    """Sort the items of `require`, such as `0.4` and `patch=0.6`, into their two settings."""
    given = values.get("require")
    if isinstance(given, Mapping):
        given = [f"{name}={floor}" for name, floor in given.items()]
    if not isinstance(given, list | tuple) and "=" not in str(given):
        return values
    floors: dict[str, str] = {}
    for item in given if isinstance(given, list | tuple) else [given]:
        name, _, floor = str(item).lower().replace(" ", "").rpartition("=")
        if (name := name or "union") in floors or "=" in name:
            raise RobotError(
                "--require takes one share for the union, and one for each threat. Give each a "
                "--require of its own."
            )
        floors[name] = floor
    values = {key: value for key, value in values.items() if key != "require"}
    values |= {"require": floors.pop("union")} if "union" in floors else {}
    return merged(values, {"require_threat": floors}) if floors else values


def _still_applying(values: Values, given: Values) -> Values:
    """Drop those of a file's values that lose their meaning beside the flags that are `given`."""
    dropped: list[str] = []
    if values.get("attack") == STANDARD.name and _has_a_lone_file(values):
        dropped += ["attack"]  # Release 2 stored it as the default for such a file.
    norm = norm_name(values.get("norm", "linf"))
    if norm_name(given.get("norm", norm)) != norm:
        dropped += ["eps"]
    if given.get("threat"):
        dropped += ["eps", "norm"]
    elif "eps" in given:
        dropped += ["threat"]
    if "protocol" in values and given.get("protocol", values["protocol"]) != values["protocol"]:
        dropped += [*read_config("paper"), *_OF_A_RECIPE, *FRESH_ONLY]
    if file_of(given.get("model")) and given["model"] != values.get("model", given["model"]):
        # A preset's image size is that of its preprocessor, which a saved model holds itself.
        dropped += ["weights", "image_size"] if hub.is_preset(values.get("model")) else ["weights"]
    grid, flags = values.get("compare"), given.get("compare")
    if isinstance(grid, dict) and isinstance(flags, dict):
        gone = {
            key for flag, keys in _REPLACED_IN_A_GRID.items() if flags.get(flag) for key in keys
        }
        values["compare"] = {key: value for key, value in grid.items() if key not in gone}
    return {key: value for key, value in values.items() if key not in dropped}


def resolve_for(command: str, values: Values, objects: Mapping[str, Any] | None = None) -> Settings:
    """Lay the user's values over what the model remembers and what is usual for the command.

    `objects` are what Python has passed in place of some settings.
    """
    values = _with_what_is_remembered(command, values, objects or {})
    if values.get("threat") and command not in _TAKE_A_THREAT:
        raise RobotError(
            f"robot {command} takes no threat. That is for {', '.join(_TAKE_A_THREAT)}."
        )
    settings = resolve(values, _usual_for(command, values))
    if settings.attacker.spelled_threat == ALL and command != "evaluate":
        raise RobotError(f"--threat all is for evaluate. Name each threat that {command} is for.")
    if settings.recipe.find_eps:  # A default radius is then no guess, since nothing rests on it.
        return settings.but(eps=settings.attacker.eps or settings.attacker.ball.eps)
    return settings


def resolve(values: Values, usual: Values | None = None) -> Settings:
    """Lay the user's values over the `usual` ones, and those over the preset of the data."""
    home = _HARDENED_ON.get(str(values.get("model")))
    if home not in (None, "mnist") and not values.get("suite"):  # The sample serves for MNIST.
        values = {"data": home, **values}
    data = values.get("data", named.SAMPLE)
    name = home or ("mnist" if data == named.SAMPLE else data)
    preset = name if isinstance(name, str) and name in named.DOWNLOADS else None
    if values.get("protocol") == "paper":
        preset = f"paper-{preset}" if preset else "paper"
    base = read_config(preset) if preset else {}
    base.pop("data", None)
    return Settings.parse(merged(merged(base, usual or {}), prefer_local_data(values)))


def _usual_for(command: str, values: Values) -> Values:
    if command in ("evaluate", "certify", "export"):
        return {"attack": CASCADE.name}
    if command == "select":
        return {"keep": 0.1}
    if command == "retrain":
        return {"epochs": 10}
    if command not in ("harden", "compare", "study") or values.get("protocol") == "paper":
        return {}
    threat = ThreatSettings.parse({"threat": values.get("threat") or None}).threat
    own = threat.defaults(command)
    if command == "harden" and values.get("attack") == PROOF.name:
        own["extends"] = "harden-proof"
    usual = merged(read_config(own.pop("extends", command)), own)
    if command == "harden" and values.get("max_minutes"):
        usual["max_rounds"] = ROUNDS_IN_A_BUDGET
    return usual


def _with_what_is_remembered(command: str, values: Values, objects: Mapping[str, Any]) -> Values:
    """A model's radius becomes the default one, so that a suite's radius still comes first."""
    weights, given = values.get("weights"), {**values, **objects}
    model = read_notes(given.get("model"), weights if isinstance(weights, str) else None)
    source, *old = (read_notes(given.get(key)) for key in ("source", "baseline", "baseline_source"))
    if model.upright or source.upright:
        values = {"upright": True} | values
    own = next((notes.threat for notes in (model, source, *old) if notes.threat), None)
    if not own or values.get("eps") is not None or values.get("threat"):
        return values
    if "threat" in own:
        needs_a_ball = (
            command not in _TAKE_A_THREAT
            or values.get("attack", CASCADE.name) not in LEVELS
            or any(key in values for key in ("norm", "suite", "metrics", "protocol"))
            or values.get("find_eps")
        )
        if not needs_a_ball:
            return own | values
    balls = (part.ball for part in ThreatSettings.parse(own).threat.parts)
    radii = {ball.norm: ball.eps for ball in balls if ball}
    norm = {"norm": "l2"} if list(radii) == ["l2"] and not values.get("suite") else {}
    return merged(norm | {"default_eps": radii}, values) if radii else values


def _has_a_lone_file(values: Values) -> bool:
    sides = ("model", "source"), ("baseline", "baseline_source")
    return any(is_deployed(values.get(key)) and not values.get(source) for key, source in sides)


def prefer_local_data(values: Values) -> Values:
    """Let a folder here that is named like a data set stand in for its download."""
    data = values.get("data")
    if isinstance(data, str) and data in named.DOWNLOADS:
        folder = Path(data).absolute()
        if folder.is_dir() and any(folder.iterdir()) and not any(folder.rglob("config.yaml")):
            return {**values, "data": str(folder)}
    return values
