"""Generators and selectors from their names, with every default of theirs written out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from robot.base import usercode
from robot.base.errors import RobotError
from robot.evaluation.levels import LEVELS, PROOF
from robot.methods import registry
from robot.methods.generators import Traits
from robot.settings.schema import IN_MEMORY, Config
from robot.workflows.inputs import Inputs


def settle(
    inputs: Inputs, kind: Literal["generator", "selector"], names: Sequence[str]
) -> tuple[Config, dict[str, Any]]:
    """The settings with these methods' options filled in, and the methods by name."""
    config, methods = inputs.config, {}
    sections = dict(getattr(config, f"{kind}s"))
    config = _with_plug_in_files(config, [*names, *sections])
    for other in sections:
        registry.resolve(kind, other, config.options_of(kind, other))
    given = inputs.objects.get(f"{kind}s", {})
    for name in names:
        if name == IN_MEMORY or name in given:
            method = given[name] if name in given else inputs.source(kind)
            methods[name] = registry.checked(kind, "given" if name == IN_MEMORY else name, method)
            continue
        if name != registry.base_name(name) and name not in sections:
            raise RobotError(
                f"{name} has no options of its own. Give some: --set {kind}s.{name}.KEY=VALUE"
            )
        methods[name], sections[name] = registry.resolve(kind, name, config.options_of(kind, name))
    for name, method in methods.items() if kind == "generator" else ():
        _check_suits_threat(config, name, method)
    if kind == "generator" and config.peer_models and all(map(_ignores_peers, names)):
        raise RobotError("--peer-model is for the generator deepxplore.")
    return config.but(**{f"{kind}s": sections}), methods


def _check_suits_threat(config: Config, name: str, generator: Any) -> None:
    if (proposes_members := Traits.of(generator).proposes_members) and not config.natural_changes:
        raise RobotError(f"The generator {name} is for natural changes. Name them with --threat.")
    if config.natural_changes and not proposes_members:
        raise RobotError(
            f"The generator {name} changes single pixels, which --threat does not allow. Use "
            "worst-of-k or grid."
        )


def _with_plug_in_files(config: Config, names: Sequence[str]) -> Config:
    """List plug-ins of the working folder among the imports, so that a run resumes anywhere."""
    modules = [name.rpartition(":")[0] for name in names if not Path(name).is_absolute()]
    files = [usercode.anchored(module) for module in modules if module]
    imports = tuple(dict.fromkeys([*config.imports, *(f for f in files if Path(f).is_absolute())]))
    for file in imports:
        if Path(file).stem in modules:
            usercode.import_module(file)
    return config.but(imports=imports)


def _ignores_peers(name: str) -> bool:
    return registry.is_built_in("generator", name) and registry.base_name(name) != "deepxplore"


def check_level(config: Config, command: str) -> None:
    *weaker, strongest = names = [*LEVELS, *[PROOF.name] * (command in ("harden", "certify"))]
    if config.attack not in names:
        raise RobotError(
            f"{command} takes --attack {', '.join(weaker)} or {strongest}, not '{config.attack}'."
        )


def check_threat(config: Config, command: str) -> None:
    if len(config.radii) > 1:
        raise RobotError(
            f"{command} takes one --eps, with a decimal point. For a curve, use evaluate."
        )
    if config.threat.eps == 0:
        raise RobotError("--eps 0 allows no attack, so there is nothing to harden against.")
    if config.threat == ("linf", 1):
        raise RobotError("--eps 1 lets an attack replace the whole image. Did you mean 1/255?")
