"""Run the user's Keras callbacks, for which a round is an epoch."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from robot.base.errors import RobotError, blame
from robot.base.records import Arrays
from robot.engine import keras
from robot.hardening.checkpoint import Progress
from robot.models.adapter import Classifier

_BATCH_HOOKS = {
    f"on_{kind}batch_{moment}" for kind in ("", "train_", "test_") for moment in ("begin", "end")
}
LOGGED = ("loss", "val_robustness", "val_accuracy", "learning_rate")


class _Trained:
    """Callbacks see this as the model. It has an optimiser whose rate they may change."""

    def __init__(self, model: Any) -> None:
        self._model, self.optimizer, self.stop_training = model, keras.optimizers.SGD(), False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self._model(*inputs, **options)


class RoundCallbacks:
    """The callbacks see the weights that were validated, and whatever they do to them is undone."""

    def __init__(
        self, given: Any = (), classifier: Classifier | None = None, rounds: int = 0
    ) -> None:
        self._given, self._classifier = checked(given), classifier
        self._logs: dict[str, float] = {}
        if self._given and classifier:
            self._model = _Trained(classifier.model)
            options = {"model": self._model, "epochs": rounds, "steps": None, "verbose": 0}
            self._list = keras.callbacks.CallbackList(self._given, add_history=True, **options)
        for one in self._given:
            # Keras finds the direction in the compiled metrics, and this model has none.
            if getattr(one, "mode", None) == "auto" and hasattr(one, "monitor_op"):
                one.mode = "min" if "loss" in one.monitor else "max"

    @property
    def wants_to_stop(self) -> bool:
        return bool(self._given and self._model.stop_training)

    @contextmanager
    def running(self) -> Iterator[None]:
        self._call(lambda: self._list.on_train_begin())
        yield
        self._call(lambda: self._list.on_train_end(self._logs))

    def before_round(self, progress: Progress) -> Progress:
        epoch = len(progress.history) - 1
        return self._with_rate(progress, lambda: self._list.on_epoch_begin(epoch))

    def after_round(self, progress: Progress, weights: Arrays) -> Progress:
        report = progress.history[-1]
        loss = math.nan if report.loss is None else report.loss
        figures = loss, report.robustness, report.clean_accuracy, report.learning_rate
        self._logs = dict(zip(LOGGED, figures, strict=True))

        def hooks() -> None:
            self._model.optimizer.iterations.assign(report.round)  # TensorBoard's step for tests.
            self._list.on_test_begin()
            self._list.on_test_end({"robustness": figures[1], "accuracy": figures[2]})
            self._list.on_epoch_end(report.round - 1, self._logs)

        return self._with_rate(progress, hooks, weights)

    def _with_rate(
        self, progress: Progress, hook: Callable[[], None], weights: Arrays | None = None
    ) -> Progress:
        if not self._given:
            return progress
        progress = progress.but(had_callbacks=True)
        self._model.optimizer.learning_rate = progress.learning_rate
        self._call(hook, weights)
        rate = float(np.asarray(self._model.optimizer.learning_rate))
        is_same = math.isclose(rate, progress.learning_rate, rel_tol=1e-6)
        return progress if is_same else progress.but(learning_rate=rate)

    def _call(self, hook: Callable[[], None], weights: Arrays | None = None) -> None:
        if self._given and self._classifier:
            trainable = [*map(id, self._model.trainable_variables)]
            with self._classifier.holding(weights), blame("A callback failed"):
                hook()
            if trainable != [*map(id, self._model.trainable_variables)]:
                raise RobotError(
                    "A callback froze or unfroze layers, which a run cannot follow. Do that "
                    "before the run, or train with robot.RobustModel."
                )


def checked(given: Any) -> list[Any]:
    """Flatten callbacks in any form that `fit` takes into one list."""
    given = given.callbacks if isinstance(given, keras.callbacks.CallbackList) else given
    listed: list[Any] = keras.tree.flatten(given) if given else []
    for one in listed:
        if not isinstance(one, keras.callbacks.Callback):
            raise RobotError(f"callbacks takes Keras 3 callbacks, not a {type(one).__name__}.")
        if isinstance(one, keras.callbacks.BackupAndRestore | keras.callbacks.SwapEMAWeights):
            raise RobotError(
                f"{type(one).__name__} needs Keras' own training. A run of robot keeps its own "
                "checkpoints and its own average of the weights."
            )
    return listed


def unhonoured(callbacks: Sequence[Any]) -> Iterator[str]:
    """Yield a sentence for each thing that the callbacks ask for and do not get."""
    for one in callbacks:
        name, monitor = type(one).__name__, getattr(one, "monitor", None)
        own = [kind for kind in type(one).__mro__ if not kind.__module__.startswith("keras.")]
        hooks = {key for owner in (one, *own) for key in vars(owner)} & _BATCH_HOOKS
        saves_often = getattr(one, "save_freq", "epoch") != "epoch"
        if hooks or saves_often or isinstance(getattr(one, "update_freq", ""), int):
            yield f"{name} is called at each round, and never for a batch."
        if monitor and monitor not in LOGGED and getattr(one, "save_best_only", True):
            yield f"{name} monitors {monitor}, but a round logs only {', '.join(LOGGED)}."
        if getattr(one, "restore_best_weights", False):
            yield f"{name} cannot restore weights. robot itself saves the best round."
