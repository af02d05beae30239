"""Find generators, selectors and attacks by name, by `module:object`, or by entry point."""

import functools
import inspect
import re
from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points
from typing import Any, Literal, TypeAlias, get_type_hints

from pydantic import create_model

from robot.base import usercode
from robot.base.errors import RobotError, blame, suggest
from robot.base.records import Record, merged
from robot.methods import selectors
from robot.methods.attacks import apgd, fab, gradient, jsma, rays, square
from robot.methods.attacks.carlini_wagner import CarliniWagnerL0, CarliniWagnerL2, CarliniWagnerLinf
from robot.methods.attacks.natural import GridSearch, WorstOfK
from robot.methods.attacks.patch import PatchPGD, PatchSearch
from robot.methods.fuzzers import adapt, deephunter, deepxplore, dlfuzz, fol_fuzz
from robot.methods.generators import Traits
from robot.methods.mixture import Mixture
from robot.methods.selectors.by_neurons import CoverageSelector, SurpriseSelector
from robot.methods.suite import Generator
from robot.threats.threat import Search

Kind: TypeAlias = Literal["generator", "selector", "attack"]


def _built_in(kind: Kind) -> dict[str, Any]:
    if kind == "selector":
        return {
            "be-st": selectors.be_st,
            "km-st": selectors.km_st,
            "converged": selectors.converged,
            "deepgini": selectors.deepgini,
            "zol": selectors.highest_zol,
            "coverage": CoverageSelector(),
            "surprise": SurpriseSelector(),
            "random": selectors.at_random,
            "all": selectors.everything,
        }
    if kind == "generator":
        # Retraining needs fresh tests every few updates, so the searches are cut short.
        return {
            "fol-fuzz": fol_fuzz.FolFuzz(),
            "adapt": adapt.Adapt(),
            "dlfuzz": dlfuzz.DLFuzz(),
            "deepxplore": deepxplore.DeepXplore(),
            "deephunter": deephunter.DeepHunter(),
            "fgsm": gradient.FGSM(),
            "pgd": gradient.PGD(),
            "n-fgsm": gradient.NFGSM(),
            "fgsm+pgd": gradient.FGSMAndPGD(),
            "worst-of-k": WorstOfK(),
            "grid": GridSearch(points=30, steps=0),
            "patch-pgd": PatchPGD(),
            "patch": PatchSearch(),
            "union": Mixture(),
            "jsma": jsma.JSMA(),
            "cw-l2": CarliniWagnerL2(iterations=30, search_steps=2, learning_rate=0.5, initial_c=5),
            "cw-l0": CarliniWagnerL0(iterations=20, learning_rate=0.5, initial_c=10, largest_c=40),
            "cw-linf": CarliniWagnerLinf(
                iterations=20, learning_rate=1.5, initial_c=5, largest_c=10, shrink=0.7
            ),
        }
    return {
        "fgsm": gradient.FGSM(),
        "pgd": gradient.PGD(),
        "apgd-ce": apgd.APGD(),
        "apgd-dlr": apgd.APGD(loss="dlr"),
        "apgd-t": apgd.TargetedAPGD(),
        "fab-t": fab.TargetedFAB(),
        "square": square.Square(),
        "rays": rays.RayS(),
        "jsma": jsma.JSMA(),
        "cw-l2": CarliniWagnerL2(),
        "cw-l0": CarliniWagnerL0(),
        "cw-linf": CarliniWagnerLinf(),
    }


def catalogue(kind: Kind) -> dict[str, str]:
    """Return every name with a line about it. Plug-ins are listed without being imported."""
    lines = {name: (found.__doc__ or "").split("\n")[0] for name, found in _built_in(kind).items()}
    for point in entry_points(group=f"robot.{kind}s"):
        lines.setdefault(point.name, f"Plug-in: {point.value}")
    return lines


def base_name(name: str) -> str:
    """Drop the label from the name of a variant, `NAME@LABEL`."""
    return re.sub(r"@[\w-]+$", "", name)


def is_built_in(kind: Kind, name: str) -> bool:
    return base_name(name) in _built_in(kind)


def _find(kind: Kind, name: str, also_known: Iterable[str]) -> Any:
    if name in (built_in := _built_in(kind)):
        return built_in[name]
    if usercode.is_reference(name):
        return usercode.import_object(name)
    for point in entry_points(group=f"robot.{kind}s", name=name):
        with blame(f"The {kind} plug-in '{name}' does not load"):
            return point.load()
    raise RobotError(f"Unknown {kind} '{name}'. {suggest(name, [*catalogue(kind), *also_known])}")


def resolve(
    kind: Kind, name: str, options: Mapping[str, Any], also_known: Iterable[str] = ()
) -> tuple[Any, dict[str, Any]]:
    """Return the method with `options` applied, and all of its options with their defaults."""
    found = _find(kind, name if kind == "attack" else base_name(name), also_known)
    prefix = f"{kind}s.{name}."
    if isinstance(found, type) and issubclass(found, Record):
        found, options = found.parse(options, prefix), {}
    if isinstance(found, Record):
        made: Any = found.parse(merged(found.model_dump(), options), prefix)
        return checked(kind, name, made), made.model_dump(mode="json")
    values = _keyword_options(found, options, prefix)
    with blame(f"The {kind} '{name}' cannot be created"):
        if isinstance(found, type):
            found = found(**values)
        elif values:
            function, found = found, functools.partial(found, **values)
            vars(found).update(vars(function))  # It keeps traits such as `reads_fol`.
    return checked(kind, name, found), values


def checked(kind: Kind, name: str, found: Any) -> Any:
    if isinstance(found, type):
        with blame(f"The {kind} '{name}' cannot be created"):
            found = found()
    if (kind != "attack" and Traits.of(found).bind) or isinstance(found, Mixture):
        return found
    if kind == "selector" and not _takes(found, 3):
        raise RobotError(f"The selector '{name}' must be a function of (suite, n, rng).")
    if kind != "selector" and not _takes(getattr(found, "generate", None), 5):
        raise RobotError(
            f"The {kind} '{name}' must have a method "
            "generate(classifier, seeds, labels, threat, rng)."
        )
    return found


def _takes(function: Any, arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    except ValueError:  # A compiled function may not reveal its signature.
        return True
    return True


def _keyword_options(found: Any, options: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Validate options against a function's keyword-only arguments, or a class's arguments."""
    fields: dict[str, Any] = {}
    is_class = isinstance(found, type)
    if is_class or inspect.isfunction(found):
        with blame(f"The annotations of {found.__name__} cannot be read"):
            hints = get_type_hints(found.__init__ if is_class else found, include_extras=True)
        for name, parameter in inspect.signature(found).parameters.items():
            is_option = parameter.kind == parameter.KEYWORD_ONLY or (
                is_class and parameter.kind == parameter.POSITIONAL_OR_KEYWORD
            )
            if is_option:
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[name] = (hints.get(name, Any), default)
    home = getattr(found, "__module__", None) or "plug-in"
    record = create_model("Options", __base__=Record, __module__=home, **fields)
    return dict(record.parse(options, prefix))


def unused_options(kind: Kind, name: str) -> RobotError:
    return RobotError(
        f"{kind}s.{name} applies only with --{kind} {name}. The levels standard, cascade and "
        "strong have fixed settings."
    )


def generator_of(search: Search) -> Generator:
    """Return the generator that one of a threat's searches names or holds."""
    found: Generator = search.generator
    return resolve("generator", found, search.options)[0] if isinstance(found, str) else found
