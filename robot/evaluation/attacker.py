"""The settings that say how a model is attacked: within which threat, and how hard."""

from typing import Any, Literal, NamedTuple, Self

from pydantic import NonNegativeInt, PositiveFloat, model_validator

from robot.base.errors import RobotError
from robot.evaluation.levels import LEVELS, PROOF, STANDARD, Level, level_named
from robot.evaluation.measure import Evaluator
from robot.metrics.loss import FolForm
from robot.subject.subject import Subject
from robot.threats.settings import ThreatSettings


class NamedAttack(NamedTuple):
    name: str
    single: Any = None
    """The attack itself, if the name is that of a single attack and not of a level."""


class Attacker(ThreatSettings):
    attack: str = STANDARD.name
    confirm: bool = True
    """Whether a requirement must hold with a margin for chance, and in `harden` also under the
    cascade."""
    protocol: Literal["fresh", "paper"] = "fresh"
    seed: NonNegativeInt = 0
    fol_form: FolForm = "exact"
    """The form of FOL by which tests are scored."""
    proof_seconds: PositiveFloat = 300.0
    """The time for proofs. The search for the largest radius gets as much again."""

    @model_validator(mode="after")
    def _suits_the_threat(self) -> Self:
        if not self.threat.ball and self.follows_paper:
            raise ValueError("--protocol paper is for pixel noise. It takes no --threat.")
        if self.threat.searches and self.attack not in (*LEVELS, PROOF.name):
            raise ValueError(
                f"--attack {self.attack} changes single pixels. --threat has a search of its own, "
                "and a longer one with --attack strong."
            )
        return self

    @property
    def level(self) -> Level:
        return level_named(self.attack, self.threat)

    @property
    def follows_paper(self) -> bool:
        """Whether a round is one cycle on every test so far, and the frozen set judges it."""
        return self.protocol == "paper"

    @property
    def proves(self) -> bool:
        """Whether the target is for the proved share."""
        return self.attack == PROOF.name

    def describe(self, is_models_own: bool = False) -> str:
        if self.threat.searches:
            return f"{self.threat.describe()}, searched by {self.level.title}"
        return super().describe(is_models_own)

    def check_level(self, command: str, may_prove: bool = False) -> None:
        """Refuse a single attack where the command needs a level."""
        *weaker, strongest = names = [*LEVELS, PROOF.name] if may_prove else [*LEVELS]
        if self.attack not in names:
            raise RobotError(
                f"{command} takes --attack {', '.join(weaker)} or {strongest}, not '{self.attack}'."
            )

    def evaluator(self, subject: Subject, title: str = "testing") -> Evaluator:
        task = subject.classifier, subject.threat, self.seed, subject.class_names
        return Evaluator(*task, subject.emit, title, random_fgsm=self.follows_paper)
