"""The cells of a study."""

from pathlib import Path

from robot.base.errors import RobotError
from robot.models.architectures import ARCHITECTURES
from robot.results.study import DESIGNS, StudyCell
from robot.settings.schema import Config, TrainRecipe


def recipe_of(model: str, config: Config) -> TrainRecipe | None:
    """How to train `NAME` or `NAME@WIDTH`. A model that is trained already has no recipe."""
    if model.partition("@")[0] not in ARCHITECTURES or Path(model).is_file():
        return None
    return config.train.named(model)


def cells(config: Config) -> list[StudyCell]:
    """The originals, on which the others build, and then each run's designs together."""
    study = config.study
    for design in DESIGNS:
        for model in getattr(study, design).models:
            if model not in study.models:
                raise RobotError(f"study.{design}.models names {model}, but --models does not.")
    spelt: dict[TrainRecipe, str] = {}
    for model in study.models:
        if (recipe := recipe_of(model, config)) and spelt.setdefault(recipe, model) != model:
            raise RobotError(f"{spelt[recipe]} and {model} are one network. For more, use --seeds.")
    seeds = range(config.seed, config.seed + study.seeds)
    runs = [(model, seed) for seed in seeds for model in dict.fromkeys(study.models)]
    return [StudyCell(design="original", model=model, seed=seed) for model, seed in runs] + [
        StudyCell(design=design, model=model, seed=seed, attack=attack)
        for model, seed in runs
        for design in study.designs
        if study.applies(design, model)
        for attack in (dict.fromkeys(study.drtest.attacks) if design == "drtest" else [""])
    ]


def generators_in_use(config: Config) -> list[str]:
    study = config.study
    by_design = {
        "drtest": study.drtest.attacks,
        "growth": (study.growth.generator,),
        "contest": study.contest.generators,
        "criteria": study.criteria.generators,
        "hardening": (config.generator,),
    }
    return list(dict.fromkeys(name for design in study.designs for name in by_design[design]))
