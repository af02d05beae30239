"""The settings that name generators, selectors and attacks, and the methods that they mean."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from robot.base import usercode
from robot.base.errors import RobotError
from robot.base.fields import IN_MEMORY
from robot.base.records import Record, merged
from robot.evaluation.attacker import NamedAttack
from robot.evaluation.levels import LEVELS, QUERIES
from robot.methods import registry
from robot.methods.generators import Traits
from robot.threats.settings import ThreatSettings

Kind = Literal["generator", "selector"]
_Options = dict[str, dict[str, Any]]
_RECIPES = {
    "pixels": ("changes single pixels", ""),
    "threat": ("is for natural changes", "worst-of-k or grid"),
    "patch": ("is for patches", "patch-pgd"),
    "union": ("is for several threats", "union"),
}
"""For each recipe, these say what its generators do, and name the built-in ones."""


class MethodSettings(Record):
    generator: str = "fol-fuzz"
    selector: str = "be-st"
    generators: _Options = Field(default_factory=dict)
    selectors: _Options = Field(default_factory=dict)
    attacks: _Options = Field(default_factory=dict)
    """These three hold the options of each method, by its name."""

    @model_validator(mode="after")
    def _leaves_levels_alone(self) -> Self:
        for level in self.attacks.keys() & LEVELS.keys():
            raise ValueError(f"--attack {level} has fixed settings, so attacks.{level} takes none.")
        return self

    def options_of(self, kind: Kind, name: str) -> dict[str, Any]:
        """The options of a variant, `NAME@LABEL`, lie on top of those of `NAME`."""
        sections = getattr(self, f"{kind}s")
        return merged(sections.get(registry.base_name(name), {}), sections.get(name, {}))

    @property
    def generator_steps(self) -> int:
        """The gradient steps that the generator takes for each seed, as far as its options say."""
        options = self.generators.get(self.generator, {})
        steps = options.get("steps") or options.get("iterations")
        return steps if isinstance(steps, int) else 1


class Methods(NamedTuple):
    """The generators and selectors of a run, by name."""

    generators: dict[str, Any]
    selectors: dict[str, Any]

    def check(self, settings: ThreatSettings, has_peers: bool) -> None:
        for name, generator in self.generators.items():
            traits, needed = Traits.of(generator), settings.threat.recipe
            own = traits.recipe or ("threat" if traits.proposes_members else "pixels")
            if own != needed and needed == "pixels":
                raise RobotError(
                    f"The generator {name} {_RECIPES[own][0]}. Name them with --threat."
                )
            if own != needed:
                raise RobotError(
                    f"The generator {name} {_RECIPES[own][0]}, which does not suit this --threat. "
                    f"Use {_RECIPES[needed][1]}."
                )
        if has_peers and self.generators and all(map(_ignores_peers, self.generators)):
            raise RobotError("--peer-model is for the generator deepxplore.")

    def idle_options(self, typed: Mapping[str, Any]) -> Iterator[str]:
        """Warn of options that the user has typed for a method that is not in the run.

        A file is not asked, since presets and stored runs hold options for several methods.
        """
        for section, methods in self._asdict().items():
            in_use = {*methods, *map(registry.base_name, methods)}
            if idle := [f"{section}.{n}" for n in typed.get(section, ()) if n not in in_use]:
                yield f"No effect without that {section[:-1]} in the run: {', '.join(idle)}."


def _ignores_peers(name: str) -> bool:
    return registry.is_built_in("generator", name) and registry.base_name(name) != "deepxplore"


def find_methods(
    settings: MethodSettings, kind: Kind, names: Sequence[str], objects: Mapping[str, Any]
) -> tuple[dict[str, Any], _Options]:
    """Return the methods by name, and the options of this `kind` with every default written out.

    `objects` are the methods that were passed from Python, by name.
    """
    methods, sections = {}, dict(getattr(settings, f"{kind}s"))
    for other in sections:
        registry.resolve(kind, other, settings.options_of(kind, other))
    for name in names:
        if name in objects:
            label = "given" if name == IN_MEMORY else name
            methods[name] = registry.checked(kind, label, objects[name])
        elif name == IN_MEMORY:
            raise RobotError(f"The {kind} was a Python object. Pass it again, from Python.")
        elif name != registry.base_name(name) and name not in sections:
            raise RobotError(
                f"{name} has no options of its own. Give some: --set {kind}s.{name}.KEY=VALUE"
            )
        else:
            options = settings.options_of(kind, name)
            methods[name], sections[name] = registry.resolve(kind, name, options)
    return methods, sections


def find_attack(
    settings: MethodSettings, name: str, given: Any = None
) -> tuple[NamedAttack, _Options]:
    """Return the named attack, or the one `given` from Python, and its options written out."""
    for other, options in settings.attacks.items():
        registry.resolve("attack", other, options)
        if other != name:
            raise registry.unused_options("attack", other)
    if given is not None:
        single = registry.checked("attack", "given", given)
        return NamedAttack(type(single).__name__, single), settings.attacks
    if name in (levels := [*LEVELS, QUERIES.name]):
        return NamedAttack(name), settings.attacks
    single, options = registry.resolve("attack", name, settings.attacks.get(name, {}), levels)
    return NamedAttack(name, single), {name: options}


def import_plug_ins(imports: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    """Add the plug-ins of the working folder to the `imports`, so that a run resumes anywhere."""
    modules = [name.rpartition(":")[0] for name in names if not Path(name).is_absolute()]
    files = [usercode.anchored(module) for module in modules if module]
    imports = tuple(dict.fromkeys([*imports, *(f for f in files if Path(f).is_absolute())]))
    for file in imports:
        if Path(file).stem in modules:
            usercode.import_module(file)
    return imports
