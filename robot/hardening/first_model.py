"""`harden` may be given an architecture or a KerasHub preset. It then trains that first."""

from dataclasses import replace
from pathlib import Path

from robot.base.errors import RobotError, flag_of
from robot.data.splits import Splits
from robot.hardening.clean_training import TrainRecipe, train_new_model
from robot.hardening.hardener import check_provable
from robot.hardening.new_head import save_with_head
from robot.hardening.pacing import Clock
from robot.hardening.recipe import Recipe
from robot.models.hub import is_preset
from robot.models.loading import is_architecture
from robot.results.events import Event, Understood
from robot.subject.inputs import Inputs
from robot.subject.settings import OF_A_TRAINED_MODEL

_SHARE_FOR_CLEAN_TRAINING = 0.3


def check_first_model(inputs: Inputs) -> None:
    name, kind = inputs.model.model, None
    if is_architecture(name):
        kind = "an architecture, which is trained anew on pixels in 0..1"
    elif is_preset(name):
        kind = "a preset, with its own preprocessor"
    for key in OF_A_TRAINED_MODEL if kind else ():
        if getattr(inputs.model, key):
            raise RobotError(f"{flag_of(key)} describes a trained model, but {name} is {kind}.")


def with_first_model(inputs: Inputs, train: TrainRecipe, recipe: Recipe, path: Path) -> Inputs:
    """Return inputs whose model is a trained one. One that had to be trained is kept at `path`."""

    def emit(event: Event) -> None:
        if not isinstance(event, Understood):  # The subject's briefing says all that, and more.
            inputs.emit(event)

    def check(splits: Splits) -> None:
        check_provable(recipe, len(splits["validation"]))

    if is_architecture(name := inputs.model.model):
        if not path.exists():
            seconds = _SHARE_FOR_CLEAN_TRAINING * Clock.of(recipe.max_minutes).limit
            quiet = replace(inputs, emit=emit)
            train_new_model(quiet, train.named(name), recipe.seed, path, check, seconds)
        return inputs.with_model(model=path)
    if is_preset(name):
        if not path.exists():
            save_with_head(inputs, path, check)
        # The saved preprocessor has taken the image size, which is not that of the data.
        return replace(inputs.with_model(model=path), data=inputs.data.but(image_size=None))
    return inputs
