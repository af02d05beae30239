"""What a run's methods make of its corpus, and the settings that can have no effect on it."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any, Literal

from robot.base.errors import list_names
from robot.experiments import plan
from robot.hardening.corpus import can_resume
from robot.hardening.recipe import CorpusOptions
from robot.methods import registry
from robot.methods.fuzzers.deepxplore import DeepXplore
from robot.methods.generators import Traits
from robot.methods.subject import Subject, bound
from robot.settings import layers
from robot.settings.schema import Config

_Kind = Literal["generator", "selector"]
_Needs = dict[str, str]
"""From a dotted key to what that setting would need to have an effect."""


class MethodsInUse:
    """Binding the generators here also lets each refuse the model before the long work."""

    def __init__(
        self,
        command: str,
        config: Config,
        subject: Subject,
        generators: Mapping[str, Any],
        selectors: Mapping[str, Any],
    ) -> None:
        self._config, self._has_peers = config, bool(subject.peers)
        basis = {"protocol": config.protocol, "threat": config.natural_changes}
        basis |= {"attack": config.attack} if config.proves else {}
        self._usual = layers.resolve_for(command, basis)
        self._methods: dict[_Kind, Mapping[str, Any]] = {"generator": generators}
        self._methods |= {"selector": selectors} if selectors else {}
        working = {name: bound(method, subject) for name, method in generators.items()}
        self._has_corpus = bool(selectors and config.corpus.seeds)
        self._resuming = {
            name: Traits.of(generator)
            for name, generator in working.items()
            if self._has_corpus and can_resume(config.corpus, generator)
        }

    def describe_corpus(self) -> str:
        corpus, names = self._config.corpus, self._methods["generator"]
        if not self._has_corpus or corpus.visits == 1:
            return "none, so every search starts anew"
        rule = "each generator's own feedback" if corpus.feedback else "FOL"
        anew = [n for n in names if n not in self._resuming or self._never_resumes(n)]
        blind = [
            name
            for name, traits in self._resuming.items()
            if corpus.feedback and name not in anew and not (traits.revisit or traits.worth_keeping)
        ]
        exceptions = {"every seed stays for": blind, "none for": anew}
        parts = [f"{words} {list_names(some)}" for words, some in exceptions.items() if some]
        return "; ".join([f"{corpus.seeds:,} seeds, kept by {rule}", *parts])

    def _never_resumes(self, name: str) -> bool:
        return self._config.corpus.feedback and not self._resuming[name].resume

    def warnings(self) -> list[str]:
        """Of settings whose value is neither their default nor that of the command's preset."""
        idle = _given(
            "corpus", self._corpus_needs(), self._config.corpus, self._usual.corpus, CorpusOptions()
        )
        for kind in self._methods:
            idle |= dict(self._of_methods(kind))
        for name, method in self._methods["generator"].items():
            if Traits.of(method).worth_keeping and name not in self._resuming:
                idle[f"{name}.worth_keeping"] = "generate_from, and a corpus"
        idle |= dict.fromkeys(self._config.retired, "an earlier release of robot")
        by_need: dict[str, list[str]] = {}
        for key, need in sorted(idle.items()):
            by_need.setdefault(need, []).append(key)
        return [f"No effect without {need}: {', '.join(keys)}." for need, keys in by_need.items()]

    def idle_in_grid(self) -> Iterator[str]:
        config, grid, usual = self._config, self._config.compare, self._usual
        if grid.keep != (usual.keep,) and all(m.selector == "all" for m in plan.methods(config)):
            yield "No effect without a selector other than all: --keep."
        if config.level.steps and grid.cascade_samples not in (0, usual.compare.cascade_samples):
            cause = "--threat" if config.natural_changes else f"--attack {config.attack}"
            yield f"No effect under {cause}: compare.cascade_samples. Pass --samples."

    def _corpus_needs(self) -> _Needs:
        corpus, resuming = self._config.corpus, self._resuming.values()
        rules = ("feedback", "patience", "retire")
        if not resuming:
            needs = "a corpus.seeds above 0, and retraining with a generator that can resume"
            return dict.fromkeys([*rules, "visits", *["seeds"] * bool(corpus.seeds)], needs)
        if corpus.visits == 1:
            return dict.fromkeys(rules, "a corpus.visits above 1")
        if not corpus.feedback:
            return {"patience": "corpus.feedback"}
        needs_of = {
            "retire": "fol-fuzz with the feedback rank, or corpus.feedback off",
            "patience": "a generator whose feedback judges each seed by itself",
        }
        used = {
            "retire" if traits.retires_by_fol else "patience"
            for traits in resuming
            if (traits.revisit or traits.worth_keeping) and not traits.deepened
        }
        return {key: needs for key, needs in needs_of.items() if key not in used}

    def _of_methods(self, kind: _Kind) -> Iterator[tuple[str, str]]:
        config, methods = self._config, self._methods[kind]
        sections = getattr(config, f"{kind}s")
        for name, section in sections.items():
            if not registry.is_built_in(kind, name):
                continue
            options = [config.options_of(kind, name), self._usual.options_of(kind, name), {}]
            own, *usual = (registry.resolve(kind, name, one) for one in options)
            if name in methods:
                needs, prefix = self._needs(name, own[0]), f"{kind}s.{name}"
                yield from _given(prefix, needs, own[0], *(made for made, _ in usual)).items()
                continue
            given = [key for key in section if all(own[1][key] != one[key] for _, one in usual)]
            variants = [sections.get(one, {}) for one in methods if registry.base_name(one) == name]
            if given and not variants:
                yield f"{kind}s.{name}", f"that {kind} in the run"
            for key in given if variants else ():
                if all(variant.get(key, section[key]) != section[key] for variant in variants):
                    yield f"{kind}s.{name}.{key}", "a variant that does not set it itself"

    def _needs(self, name: str, method: Any) -> _Needs:
        traits = self._resuming.get(name)
        in_corpus = bool(traits and self._config.corpus.follows_feedback)
        if traits and Traits.of(method).bind:
            in_corpus &= bool(traits.revisit)
        if isinstance(method, DeepXplore):
            return method.idle_with(self._has_peers, in_corpus)
        idle_options = Traits.of(method).idle_options
        return dict(idle_options(in_corpus)) if idle_options else {}


def _given(section: str, needs: _Needs, record: Any, *usual: Any) -> _Needs:
    """Those of the `needs` whose value in `record` differs from that in each `usual` one."""

    def value(of: Any, key: str) -> Any:
        return reduce(getattr, key.split("."), of)

    return {
        f"{section}.{key}": need
        for key, need in needs.items()
        if all(value(record, key) != value(other, key) for other in usual)
    }
