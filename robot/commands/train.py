"""`robot train`: an ordinary model to start from."""

from typing import Any

from robot.commands.call import Call, Place, from_python
from robot.hardening.clean_training import train_new_model
from robot.results import Training
from robot.runs.ownership import check_new_file


def train(
    data: Any = None,
    architecture: str | None = None,
    *,
    epochs: int | None = None,
    width: float | None = None,
    out: Place = None,
    config: Place = None,
    verbose: bool = True,
    **settings: Any,
) -> Training:
    """Train an ordinary model, which takes pixels in 0..1.

    Args:
        data, config, verbose, **settings: As for `harden`.
        architecture: A name from `robot list`. Default: "lenet5".
        epochs: Default: the data set's, else 10.
        width: Multiplies every number of filters and hidden units.
        out: A new `.keras` file for the result.

    Returns:
        The `model`, and its `clean_accuracy` on the test split.

    Raises:
        RobotError: For bad input.

    Example:
        >>> robot.train("images/", "lenet5", epochs=5, out="plain.keras").clean_accuracy
    """
    return from_python("train", run, locals())


def run(call: Call) -> Training:
    given = call.settings.train
    recipe = given.named(given.architecture)
    call.inputs.check(with_model=False)
    if out := call.path("out", f"{given.architecture}.keras"):
        check_new_file(out, ".keras")
    return train_new_model(call.inputs, recipe, call.settings.attacker.seed, out)
