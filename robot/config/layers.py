"""Settings in layers: the data set's preset, the protocol's, a file, flags, and `--set`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from robot import usercode
from robot.classifier.loading import BUNDLED_MODELS, is_architecture
from robot.config.fields import norm_name
from robot.config.schema import IN_MEMORY, Config
from robot.data import named
from robot.errors import RobotError, suggest
from robot.recipe import FRESH_ONLY
from robot.records import FORMAT_VERSION, as_items, check_format, merged
from robot.resources import bundled

Values = dict[str, Any]

_PATHS = ("model", "weights", "data", "validation_data", "test_data", "suite", "original")
_CODE = ("model", "original", "preprocess", "generator", "selector")
_NOT_PATHS = (IN_MEMORY, *named.NAMES)
_BY_NAME = ("generators", "selectors", "attacks")
_HARDENED_ON = {"mnist-best": "mnist", "fashion-best": "fashion-mnist"}
"""The preset that each of these bundled models implies, for its data and its radius."""


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled("configs").glob("*.yaml"))}


def user_values(
    file: str | Path | None, flags: Mapping[str, Any], sets: Sequence[str] = ()
) -> Values:
    """What the user said, in one mapping. A flag that is `None` was not given."""
    values = read_config(file) if file else {}
    given = _nested({key: value for key, value in flags.items() if value is not None})
    for setting in sets:
        key, equals, text = setting.partition("=")
        if not equals or not key.strip():
            raise RobotError(f"--set takes key=value, not '{setting}'.")
        given = merged(given, _nested({key.strip(): _parse_yaml(text, f"--set {setting}")}))
    given = _anchor(given, Path.cwd())
    earlier_norm = norm_name(values.get("norm", "linf"))
    if "eps" not in given and norm_name(given.get("norm", earlier_norm)) != earlier_norm:
        values.pop("eps", None)  # A radius means nothing under another norm.
    earlier_protocol = values.get("protocol", "fresh")
    if given.get("protocol", earlier_protocol) != earlier_protocol and "protocol" in values:
        for key in (*read_config("paper"), "round_seeds", *FRESH_ONLY):
            values.pop(key, None)
    if isinstance(earlier := values.get("compare"), dict) and isinstance(
        given.get("compare"), dict
    ):
        for budget, other in (("seconds", "passes"), ("passes", "seconds")):
            if given["compare"].get(budget):
                earlier.pop(other, None)
    return merged(values, given)


def resolve(values: Values, usual: Values | None = None) -> Config:
    """The user's values, over what is `usual` for the command, over the presets that they imply."""
    home = _HARDENED_ON.get(str(values.get("model")))
    if home not in (None, "mnist") and not values.get("suite"):  # The sample serves for MNIST.
        values = {"data": home, **values}
    data = values.get("data", named.SAMPLE)
    name = home or ("mnist" if data == named.SAMPLE else data)
    implied = [name] if isinstance(name, str) and name in named.DOWNLOADS else []
    if values.get("protocol") == "paper":
        implied = [f"paper-{name}" if implied else "paper"]
    base = read_config(presets()[implied[0]]) if implied else {}
    base.pop("data", None)
    return Config.parse(merged(merged(base, usual or {}), prefer_local_data(values)))


def resolve_for(command: str, values: Values) -> Config:
    """Over the preset that is named after the command, unless the protocol is `paper`."""
    return resolve(values, {} if values.get("protocol") == "paper" else read_config(command))


def prefer_local_data(values: Values) -> Values:
    """A folder here that is named like a data set stands in for its download."""
    data = values.get("data")
    if isinstance(data, str) and data in named.DOWNLOADS:
        folder = Path(data).absolute()
        if folder.is_dir() and any(folder.iterdir()) and not any(folder.rglob("config.yaml")):
            return {**values, "data": str(folder)}
    return values


def read_config(source: str | Path, within: tuple[Path, ...] = ()) -> Values:
    """A preset or a YAML file, on top of whatever it `extends`."""
    path = presets().get(source) if isinstance(source, str) else None
    path = path or (within[-1].parent if within else Path()) / Path(source).expanduser()
    if not path.is_file():
        raise RobotError(
            f"The configuration '{source}' is neither a file nor a preset. "
            + suggest(str(source), presets())
        )
    if path.resolve() in within:
        raise RobotError(f"{path} extends itself.")
    try:
        loaded = _parse_yaml(path.read_bytes(), str(path)) or {}
    except OSError as error:
        raise RobotError(f"{path} cannot be read: {error.strerror}.") from None
    if not isinstance(loaded, dict):
        raise RobotError(f"{path} must hold settings as 'key: value' lines.")
    values = _nested(loaded)
    check_format(values.pop("format_version", FORMAT_VERSION), path)
    if values.pop("command", None) and "corpus" not in values:
        values = _as_it_ran(values)
    if "trust_model" in values:
        raise RobotError(f"{path}: a file cannot vouch for a model. Pass --trust-model yourself.")
    parents = values.pop("extends", None) or []
    base: Values = {}
    for parent in parents if isinstance(parents, list) else [parents]:
        base = merged(base, read_config(str(parent), (*within, path.resolve())))
    return merged(base, _anchor(values, path.parent))


def _as_it_ran(stored: Values) -> Values:
    """A run from before these keys had them off, whatever the command's preset says today."""
    off: Values = {"corpus": {"seeds": 0}, "averaging": 0.0}
    if isinstance(sections := stored.get("generators"), dict) and "fol-fuzz" in sections:
        off["generators"] = {"fol-fuzz": {"objective": "eq8"}}
    return merged(off, stored)


def dump(config: Config, command: str) -> str:
    values = config.model_dump(mode="json")
    header = {"format_version": FORMAT_VERSION, "command": command}
    return yaml.safe_dump(header | values, sort_keys=False, allow_unicode=True)


class _Loader(yaml.SafeLoader):
    """Refuses a key given twice, where YAML would keep the last in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"'{key.value}' is set twice", key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse_yaml(text: bytes | str, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise RobotError(f"{source}{line}: {error.problem}.") from None
    except (yaml.YAMLError, ValueError):
        raise RobotError(f"{source} is not YAML text. Save it as UTF-8.") from None


def _nested(values: Mapping[Any, Any], by_name: bool = False) -> Values:
    """With dotted keys unfolded, and `max-rounds` spelled `max_rounds`. Names stay as they are."""
    result: Values = {}
    for key, value in values.items():
        head, dot, rest = str(key).partition(".")
        if by_name and ":" in str(key):  # The dots of module:object are part of the name.
            module, _, tail = str(key).rpartition(":")
            head, dot, rest = tail.partition(".")
            head = f"{module}:{head}"
        head = head if by_name else head.replace("-", "_")
        inner = {rest: value} if dot else value
        if isinstance(inner, Mapping):
            inner = _nested(inner, by_name=head in _BY_NAME)
        result = merged(result, {head: inner})
    return result


def _anchor(values: Values, folder: Path) -> Values:
    """Paths made absolute, so that a stored run works from any folder."""
    values = dict(values)
    for key in {*_PATHS, *_CODE} & values.keys():
        value = values[key]
        if not isinstance(value, str | Path) or value in _NOT_PATHS:
            continue
        if key in ("model", "original") and (value in BUNDLED_MODELS or is_architecture(value)):
            continue
        if key in _CODE and usercode.is_reference(str(value)):
            options = values.get(f"{key}s")
            values[key] = usercode.anchored(str(value))
            if isinstance(options, dict) and value in options:
                values[f"{key}s"] = {
                    values[key] if k == value else k: v for k, v in options.items()
                }
        elif key in _PATHS:
            path = Path(value).expanduser()
            places = [place for place in (folder / path, path) if place.exists()]
            values[key] = str(places[0].absolute() if places else value)
    if isinstance(peers := values.get("peer_models"), list | tuple | str | Path):
        peers = [peers] if isinstance(peers, str | Path) else peers
        values["peer_models"] = [_anchor({"model": peer}, folder)["model"] for peer in peers]
    if isinstance(study := values.get("study"), dict):
        values["study"] = _anchor_models(study, folder)
    if isinstance(imports := values.get("imports"), list | tuple | str):
        names = [imports] if isinstance(imports, str) else imports
        values["imports"] = [usercode.anchored(str(name)) for name in names]
    return values


def _anchor_models(section: Values, folder: Path) -> Values:
    """In the section `study`, and in those of its designs."""
    section = {
        key: _anchor_models(value, folder) if isinstance(value, dict) else value
        for key, value in section.items()
    }
    if "models" in section:
        listed = as_items(section["models"])
        section["models"] = [_anchor({"model": model}, folder)["model"] for model in listed]
    return section
