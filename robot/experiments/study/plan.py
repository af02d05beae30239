"""The cells of a study."""

from dataclasses import dataclass
from pathlib import Path

from robot.base.errors import RobotError
from robot.evaluation.metrics import CleverSettings
from robot.experiments.study.settings import StudySettings
from robot.hardening.clean_training import TrainRecipe
from robot.hardening.recipe import Recipe
from robot.metrics.criteria import CoverageOptions
from robot.models.architectures import ARCHITECTURES
from robot.results.study import DESIGNS, StudyCell


@dataclass(frozen=True)
class StudyPlan:
    study: StudySettings
    recipe: Recipe
    train: TrainRecipe
    coverage: CoverageOptions
    clever: CleverSettings
    generator: str
    """The design `hardening` uses this generator."""

    def recipe_of(self, model: str) -> TrainRecipe | None:
        """Say how to train `NAME` or `NAME@WIDTH`. A model that is trained has no recipe."""
        if model.partition("@")[0] not in ARCHITECTURES or Path(model).is_file():
            return None
        return self.train.named(model)

    def trained_models(self) -> list[str]:
        return [model for model in self.study.models if not self.recipe_of(model)]

    def cells(self) -> list[StudyCell]:
        """The originals come first, since the others build on them. Each run's designs follow."""
        study = self.study
        for design in DESIGNS:
            for model in getattr(study, design).models:
                if model not in study.models:
                    raise RobotError(f"study.{design}.models names {model}, but --models does not.")
        spelt: dict[TrainRecipe, str] = {}
        for model in study.models:
            if (recipe := self.recipe_of(model)) and spelt.setdefault(recipe, model) != model:
                raise RobotError(
                    f"{spelt[recipe]} and {model} are one network. For more, use --seeds."
                )
        seeds = range(self.recipe.seed, self.recipe.seed + study.seeds)
        runs = [(model, seed) for seed in seeds for model in dict.fromkeys(study.models)]
        return [StudyCell(design="original", model=model, seed=seed) for model, seed in runs] + [
            StudyCell(design=design, model=model, seed=seed, attack=attack)
            for model, seed in runs
            for design in study.designs_for(model)
            for attack in (dict.fromkeys(study.drtest.attacks) if design == "drtest" else [""])
        ]

    def generators_in_use(self) -> list[str]:
        study = self.study
        by_design = {
            "drtest": study.drtest.attacks,
            "growth": (study.growth.generator,),
            "contest": study.contest.generators,
            "criteria": study.criteria.generators,
            "hardening": (self.generator,),
        }
        return list(dict.fromkeys(name for design in study.designs for name in by_design[design]))
