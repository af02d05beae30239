"""`Settings`: every setting, in sections. Each section is defined beside the code that uses it.

Users write flat keys, such as `target` and `data`, and a key has one name in a file, as a flag and
as a Python keyword. A key goes to every section that has a field of its name.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self, cast, get_args, get_origin

from pydantic import model_validator

from robot.base.records import Record
from robot.evaluation.attacker import Attacker
from robot.evaluation.metrics import MetricSettings
from robot.evaluation.release import ReleaseSettings
from robot.experiments.compare.settings import GridSettings
from robot.experiments.study.settings import StudySettings
from robot.hardening.clean_training import TrainRecipe
from robot.hardening.closing_plan import ClosingSettings
from robot.hardening.preparation import SetUpSettings
from robot.hardening.recipe import Recipe
from robot.metrics.criteria import CoverageOptions
from robot.migrate import Inherited
from robot.settings.methods import MethodSettings
from robot.subject.settings import DataSettings, ModelSettings


class _OfOneCommand(Record):
    """Users write these sections out, as in `train.epochs`."""

    train: TrainRecipe = TrainRecipe()
    coverage: CoverageOptions = CoverageOptions()
    compare: GridSettings = GridSettings()
    study: StudySettings = StudySettings()


class Keys(
    Inherited,
    _OfOneCommand,
    MetricSettings,
    ReleaseSettings,
    ClosingSettings,
    SetUpSettings,
    MethodSettings,
    Recipe,
    DataSettings,
    ModelSettings,
):
    """The keys as users write them. This class only validates and stores; parts get sections."""

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if not self.threat.ball and (self.suite or self.metrics or self.compare.replay):
            raise ValueError(
                "Suites, replays and --metrics are for pixel noise. They take no --threat."
            )
        if self.threat.parts[1:] and self.compare.testing.share:
            raise ValueError("Testers are compared under one threat. Set compare.testing.share=0.")
        return self


@dataclass(frozen=True)
class Settings:
    model: ModelSettings
    """`--model` and how it is fed."""
    data: DataSettings
    """`--data`, how it is read, and which of its images are scored."""
    attacker: Attacker
    """`--eps` or `--threat`, `--attack` and `--seed`."""
    recipe: Recipe
    """The attacker's keys again, with `--target`, the budget and all else that the loop needs."""
    methods: MethodSettings
    set_up: SetUpSettings
    """The user's own optimiser, class weights and augmentation."""
    closing: ClosingSettings
    """`--audit` and `--export`."""
    release: ReleaseSettings
    """`--require`, `--baseline` and `--source`."""
    metrics: MetricSettings
    train: TrainRecipe
    coverage: CoverageOptions
    compare: GridSettings
    study: StudySettings
    inherited: Inherited
    _keys: Keys

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate a user's flat values, and raise `RobotError` for a bad one."""
        return cls._of(Keys.parse(values))

    @classmethod
    def _of(cls, keys: Keys) -> Self:
        def section(name: str, kind: type[Record]) -> Any:
            if name in _OfOneCommand.model_fields:
                return getattr(keys, name)
            own = {key: getattr(keys, key) for key in kind.model_fields}
            return kind.model_construct(keys.model_fields_set & own.keys(), **own)

        return cls(*(section(one.name, cast(type[Record], one.type)) for one in fields(cls)))

    def but(self, **changes: Any) -> Self:
        """Return a copy with some flat keys changed."""
        return self._of(self._keys.but(**changes))

    def states(self, key: str) -> bool:
        """Say whether the user or a preset has given this key."""
        return key in self._keys.model_fields_set

    def as_stored(self) -> dict[str, Any]:
        """Return the flat keys as plain values, with a default radius written out."""
        radius = {"eps": self.attacker.ball.eps} if self.attacker.is_default else {}
        return self._keys.but(**radius).model_dump(mode="json")


@functools.cache
def text_settings(section: type[Record] = Keys) -> frozenset[str]:
    """Return the dotted keys whose values are names, and so are never read as numbers or as yes."""
    keys = set()
    for name, field in section.model_fields.items():
        if isinstance(field.default, Record):
            keys |= {f"{name}.{inner}" for inner in text_settings(type(field.default))}
        elif _holds_text(field.annotation) and name not in ("metrics", "export"):  # Or `true`.
            keys.add(field.alias or name)
    return frozenset(keys)


def _holds_text(kind: Any) -> bool:
    return kind is str or (get_origin(kind) is not dict and any(map(_holds_text, get_args(kind))))
