"""`RobustnessCallback`. Importing this module starts Keras."""

from dataclasses import replace
from typing import Any

from robot.base.errors import RobotError
from robot.base.randomness import stream
from robot.engine import keras
from robot.evaluation.levels import run_standard
from robot.evaluation.measure import Evaluator
from robot.keras_fit.live import attach, call_of


class RobustnessCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Logs robustness on held-out images after each epoch of any `fit`, under new attacks.

    List it before the callbacks that read it, and give those `mode="max"`.

    Args:
        data: `(images, labels)`, a `tf.data.Dataset` or a `PyDataset`, as the model takes it.
        eps: The radius on pixels in 0..1, as 0.3 or "8/255".
        attack: "standard" (FGSM+PGD, which overstates), "cascade" or "strong".
        samples: The most images that are attacked.
        name: The key in the logs.
        **settings: `norm` and `seed`. For images that are not in 0..1, 0..255 or -1..1, also
            `input_range`, `mean` and `std`.

    Raises:
        RobotError: For bad input.

    Example:
        >>> robust = robot.RobustnessCallback((x_val, y_val), eps="4/255")
        >>> stop = keras.callbacks.EarlyStopping("val_robustness", mode="max", patience=3)
        >>> model.fit(x, y, epochs=50, callbacks=[robust, stop])
    """

    def __init__(
        self,
        data: Any,
        eps: float | str,
        attack: str = "standard",
        samples: int = 256,
        name: str = "val_robustness",
        **settings: Any,
    ) -> None:
        super().__init__()
        given = {**settings, "eps": eps, "attack": attack, "samples": samples}
        self._call = call_of("RobustnessCallback", given, ("attack", "samples"))
        self._attacker = self._call.settings.attacker
        self._attacker.check_level("RobustnessCallback")
        self._data, self._name = data, name

    def on_train_begin(self, logs: Any = None) -> None:
        if not isinstance(self.model, keras.Model):
            raise RobotError(
                "robot.harden logs val_robustness itself. RobustnessCallback is for fit."
            )
        live = attach(self.model, self._data, self._call)
        self._images = live.images.sample(self._call.settings.data.samples)
        self._evaluator = Evaluator(live.classifier, self._attacker.ball)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        seed = int(stream(self._attacker.seed, "callback", epoch).integers(2**62))
        # On JAX, reading `self.model` is what puts the present weights into its variables.
        with self._evaluator.classifier.holding([v.value for v in self.model.variables]):
            trial = replace(self._evaluator, seed=seed).trial(self._images)
            run_standard(trial)
            self._attacker.level.run(trial)
        if logs is not None:
            logs[self._name] = trial.robustness
