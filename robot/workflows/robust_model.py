"""`RobustModel`: the user's own `fit`, on tests from the cycle that `harden` runs."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from robot.base.errors import RobotError
from robot.base.randomness import stream
from robot.base.records import Array
from robot.classifier.random_layers import augmentation_layers
from robot.classifier.tracing import in_inference_mode
from robot.config.fields import class_weights
from robot.engine import keras
from robot.hardening.checkpoint import ramp
from robot.hardening.cycle import Cycle
from robot.hardening.fine_tuning import PLAIN
from robot.hardening.retraining import Retrainer
from robot.hardening.set_up import SetUp, UsersAugmentation
from robot.hardening.training import Batch, Updates
from robot.methods.subject import Subject, bound
from robot.results.events import ignore
from robot.workflows.inputs import Inputs
from robot.workflows.live import Live, attach, settings_of
from robot.workflows.methods import settle
from robot.workflows.set_up import class_weight_of

_SETTINGS = (
    "generator", "generators", "selector", "selectors", "keep", "corpus", "clean_ratio",
    "cycle_seeds", "ramp_rounds", "radius_factor", "augment",
)  # fmt: skip
_USUAL_BATCH = 32


class RobustModel:
    """Wraps a Keras model so that `fit` trains it, in place, on FOL-guided tests.

    Each update is the model's own `train_on_batch`, so its compiled optimiser, loss and metrics
    apply. Every attribute but `fit` is the model's. Nothing here measures robustness: add a
    `RobustnessCallback`, and check the result with `robot.evaluate`.

    Args:
        model: A Keras model with one image input.
        eps: The radius on pixels in 0..1, as 0.3 or "8/255".
        augmentation: A Keras layer or a function on a batch, applied before the fuzzing.
        **settings: `norm`, `seed`, and those of `harden`'s cycle, such as `generator`, `keep` and
            `ramp_rounds`, which counts epochs. For images that are not in 0..1, 0..255 or -1..1,
            also `input_range`, `mean` and `std`.

    Raises:
        RobotError: For bad input.

    Example:
        >>> robot.RobustModel(model, eps="4/255").fit(x, y, epochs=10)
    """

    def __init__(
        self, model: Any, eps: float | str, augmentation: Any = None, **settings: Any
    ) -> None:
        if not isinstance(model, keras.Model):
            raise RobotError(f"RobustModel takes a Keras 3 model, not a {type(model).__name__}.")
        config = settings_of("RobustModel", {**settings, "eps": eps}, _SETTINGS)
        config, generators = settle(Inputs(config, ignore), "generator", [config.generator])
        config, selectors = settle(Inputs(config, ignore), "selector", [config.selector])
        self.model, self._augmentation, self._cycles = model, augmentation, 0
        self._config = config.but(class_floor=0.0, fine_tuning=PLAIN)
        self._methods = generators[config.generator], selectors[config.selector]

    def __getattr__(self, name: str) -> Any:
        if name == "model":
            raise AttributeError(name)
        return getattr(self.model, name)

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.model(*inputs, **options)

    def fit(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Sequence[Any] | None = None,
        validation_data: Any = None,
        class_weight: Mapping[Any, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        **others: Any,
    ) -> Any:
        """As Keras' `fit`, and returns its `History`. An epoch fuzzes as many seeds as there are
        images, drawn at random. `validation_data` is evaluated clean."""
        model = self.model
        _check_arguments(model, others, batch_size, callbacks)
        if y is None and sample_weight is not None:
            raise RobotError("With a data set, have that yield the sample weights, as Keras asks.")
        given = x if y is None else (x, y, *[sample_weight] * (sample_weight is not None))
        live = attach(model, given if y is None else tuple(map(np.asarray, given)), self._config)
        cycle = self._cycle(
            live, batch_size or _batch_size_of(x, y, len(live.images)), class_weight
        )
        config, hooks = cycle.retrainer.recipe, _hooks(model, callbacks, verbose, epochs, cycle)
        trainer = vars(cycle.retrainer)["trainer"] = _OwnTrainer(live, hooks)
        model.stop_training = False
        self._cycles = max(self._cycles, initial_epoch * cycle.per_round)
        hooks.on_train_begin()
        for epoch in range(initial_epoch, epochs):
            trainer.begin_epoch(epoch)
            for _ in range(cycle.per_round):
                share = config.radius_factor * ramp(
                    self._cycles, config.ramp_rounds * cycle.per_round
                )
                rng, self._cycles = stream(config.seed, "fit", self._cycles), self._cycles + 1
                cycle.run(self._config.ball.scaled(share), config.keep, config.clean_ratio, 0, rng)
                if model.stop_training:
                    break
            trainer.end_epoch(epoch, validation_data)
            if model.stop_training:
                break
        if getattr(model.optimizer, "use_ema", False):
            model.optimizer.finalize_variable_values(model.trainable_weights)
        hooks.on_train_end(trainer.logs)
        return model.history

    def _cycle(self, live: Live, batch_size: int, class_weight: Any) -> Cycle:
        config = self._config.but(batch_size=batch_size, round_seeds=len(live.images))
        config = config.but(cycle_seeds=max(config.cycle_seeds, batch_size))
        if class_weight:
            config = config.but(class_weight=class_weights(class_weight))
        augmentation = self._augmentation
        if augmentation is not None:
            example = live.images.images(slice(8))
            augmentation = UsersAugmentation(augmentation, live.classifier.inputs, example)
        weights = class_weight_of(config, live.class_names, live.images.labels)
        set_up = SetUp(class_weight=weights, augmentation=augmentation)
        retrainer = Retrainer(live.classifier, live.images, config, ignore, set_up)
        generator, selector = (
            bound(one, Subject(live.classifier, live.images)) for one in self._methods
        )
        return Cycle(retrainer, generator, selector, logs_fol=False)


def _check_arguments(
    model: Any, others: Mapping[str, Any], batch_size: int | None, callbacks: Sequence[Any] | None
) -> None:
    if unknown := others.keys() - {"shuffle"}:
        hint = " Pass validation_data." * ("validation_split" in unknown)
        raise RobotError(f"RobustModel.fit takes no {', '.join(sorted(unknown))}.{hint}")
    if not model.compiled:
        raise RobotError("Compile the model before fit, as Keras asks.")
    if batch_size is not None and not (isinstance(batch_size, int) and batch_size > 0):
        raise RobotError(f"batch_size takes a positive whole number, not {batch_size}.")
    for callback in keras.tree.flatten(callbacks):
        if isinstance(callback, keras.callbacks.BackupAndRestore):
            raise RobotError("RobustModel cannot use BackupAndRestore. Pass initial_epoch.")


def _batch_size_of(x: Any, y: Any, images: int) -> int:
    """About that of a data set which comes in batches."""
    try:
        return _USUAL_BATCH if y is not None or len(x) >= images else math.ceil(images / len(x))
    except TypeError:  # Its length is unknown.
        return _USUAL_BATCH


def _hooks(model: Any, callbacks: Any, verbose: int | str, epochs: int, cycle: Cycle) -> Any:
    return keras.callbacks.CallbackList(
        callbacks, add_history=True, add_progbar=verbose != 0, model=model, verbose=verbose,
        epochs=epochs, steps=cycle.updates_per_round,
    )  # fmt: skip


class _OwnTrainer:
    """In place of `Trainer`: the model's own training step, between the callbacks' hooks."""

    def __init__(self, live: Live, hooks: Any) -> None:
        self._live, self._model, self._hooks = live, live.classifier.model, hooks
        self._resting, self._step_function = augmentation_layers(self._model), None
        self._step, self.logs = 0, dict[str, Any]()
        if live.given_labels.dtype.kind == "f" and (live.given_labels % 1).any():
            raise RobotError("A test needs one true label. For soft ones, smooth in the loss.")

    def begin_epoch(self, epoch: int) -> None:
        self._model.reset_metrics()
        self._hooks.on_epoch_begin(epoch)
        self._step = 0

    def updates(self, plan: Iterable[Batch], *_: Any) -> Updates:
        for batch in plan:
            self._hooks.on_train_batch_begin(self._step)
            images = np.asarray(self._live.classifier.inputs.apply(np.asarray(batch.images)))
            with self._without_own_augmentation():
                self.logs = self._model.train_on_batch(
                    images, self._as_given(batch.labels), batch.weights, return_dict=True
                )
            self._hooks.on_train_batch_end(self._step, self.logs)
            self._step += 1
        return Updates([])

    @contextmanager
    def _without_own_augmentation(self) -> Iterator[None]:
        """The seeds have been through those layers. The model's usual step must keep them, so
        this one is traced apart."""
        if not self._resting:
            yield
            return
        usual, self._model.train_function = self._model.train_function, self._step_function
        try:
            with in_inference_mode(self._resting):
                yield
        finally:
            self._step_function, self._model.train_function = self._model.train_function, usual

    def _as_given(self, labels: Array) -> Array:
        given = self._live.given_labels
        if given.ndim == 2 and given.shape[1] > 1:
            return np.eye(given.shape[1], dtype=given.dtype)[labels]
        return labels.reshape(-1, *given.shape[1:]).astype(given.dtype)

    def end_epoch(self, epoch: int, validation_data: Any) -> None:
        if validation_data is not None:
            is_arrays = isinstance(validation_data, tuple | list)
            parts = (
                keras.utils.unpack_x_y_sample_weight(validation_data)
                if is_arrays
                else [validation_data]
            )
            data = dict(zip(("x", "y", "sample_weight"), parts, strict=False))
            found = self._model.evaluate(**data, verbose=0, return_dict=True)
            self.logs |= {f"val_{name}": value for name, value in found.items()}
        self._hooks.on_epoch_end(epoch, self.logs)
