"""`RobustModel`: the user's own `fit`, on tests from the cycle that `harden` runs."""

import inspect
import math
import warnings
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from robot.base.errors import RobotError
from robot.base.randomness import stream
from robot.base.records import Array, Arrays
from robot.engine import keras
from robot.engine.keras_internals import feeding, restored_epoch
from robot.hardening.checkpoint import ramp
from robot.hardening.cycle import Cycle
from robot.hardening.fine_tuning import PLAIN
from robot.hardening.recipe import Recipe
from robot.hardening.retraining import Retrainer, joined
from robot.hardening.set_up import SetUp, UsersAugmentation, given_weights
from robot.hardening.training import Batch, Updates
from robot.keras_fit.live import Live, attach, call_of
from robot.methods.binding import SubjectView, bound
from robot.models import hub
from robot.models.notes import read_notes, remember
from robot.models.random_layers import augmentation_layers
from robot.models.tracing import in_inference_mode
from robot.models.training_record import TrainingRecord
from robot.results.events import ignore

_SETTINGS = (
    "generator", "generators", "selector", "selectors", "keep", "corpus", "clean_ratio",
    "cycle_seeds", "ramp_rounds", "radius_factor", "augment",
)  # fmt: skip
_UNORDERED = "shuffle=False has no effect: RobustModel draws its seeds in an order that seed fixes."


class RobustModel:
    """Wraps a Keras model so that `fit` trains it, in place, on FOL-guided tests.

    The model's own `fit` runs, with each training batch replaced by as many tests. Its compiled
    optimiser, loss and metrics therefore apply. Every attribute but `fit` is the model's. Nothing
    here measures robustness: add a `RobustnessCallback`, and check the result with
    `robot.evaluate`.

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
        call = call_of("RobustModel", {**settings, "eps": eps}, _SETTINGS)
        named = call.settings.methods
        self._call, methods = call.with_methods([named.generator], [named.selector])
        self._methods = methods.generators[named.generator], methods.selectors[named.selector]
        self.model, self._augmentation, self._epochs = model, augmentation, 0.0

    def __getattr__(self, name: str) -> Any:
        if name == "model":
            raise AttributeError(name)
        return getattr(self.model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "model" or name.startswith("_"):
            vars(self)[name] = value
        else:
            setattr(self.model, name, value)

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.model(*inputs, **options)

    def fit(self, *arguments: Any, **options: Any) -> Any:
        """Train with the arguments of `keras.Model.fit`, and return its `History`.

        The training data is read once, so it must have an end. Validation is on clean images.
        """
        model = self.model
        given = inspect.signature(keras.Model.fit).bind(model, *arguments, **options).arguments
        del given["self"]
        _check_arguments(model, given)
        live, usual = attach(model, _training_data(given), self._call), self._call.settings.recipe
        recipe = usual.but(
            cycle_seeds=max(usual.cycle_seeds, int(given.get("batch_size") or 0)),
            round_seeds=len(live.images),
            class_floor=0.0,
            fine_tuning=PLAIN,
        )
        class_weight = _by_class(given.get("class_weight"), len(live.class_names))
        if class_weight is not None:  # On a tf.data.Dataset, Keras fails if a class is left out.
            given["class_weight"] = dict(enumerate(class_weight.tolist()))
        tests = _Tests(live, recipe, self._cycle(live, recipe, class_weight))

        def replace(batch: Any) -> Any:
            count, steps = len(keras.tree.flatten(batch)[0]), given.get("steps_per_epoch")
            self._epochs = max(self._epochs, restored_epoch(model) or given.get("initial_epoch", 0))
            replaced = tests.take(count, self._epochs)
            self._epochs += 1 / steps if steps else count / len(live.images)
            if hub.preprocessor_of(model) is not None:  # Its `fit` does this to the data.
                replaced = model.preprocess_samples(*replaced)
            pairs = zip(batch[:2], replaced, strict=False)
            return *(keras.tree.pack_sequence_as(old, [new]) for old, new in pairs), *replaced[2:]

        resting = augmentation_layers(model)  # The seeds have been through those layers.
        with feeding(model, replace, lambda: in_inference_mode(resting)):
            history = model.fit(**given)
        _remember_training(live, recipe)
        return history

    def _cycle(self, live: Live, recipe: Recipe, class_weight: Array | None) -> Cycle:
        augmentation = self._augmentation
        if augmentation is not None:
            example = live.images.images(slice(8))
            augmentation = UsersAugmentation(augmentation, live.classifier.inputs, example)
        set_up = SetUp(class_weight=class_weight, augmentation=augmentation)
        retrainer = Retrainer(live.classifier, live.images, recipe, ignore, set_up)
        generator, selector = (
            bound(one, SubjectView(live.classifier, live.images)) for one in self._methods
        )
        return Cycle(retrainer, generator, selector, logs_fol=False)


def _remember_training(live: Live, recipe: Recipe) -> None:
    """Record the images, so that `evaluate` leaves them out even after the model is saved."""
    classifier, keys = live.classifier, live.images.keys
    earlier = read_notes(classifier.model)
    classifier.upright, classifier.class_order = earlier.upright, earlier.class_order
    classifier.record = TrainingRecord.of([keys], keys[:0], earlier.record)
    classifier.threat = {"norm": recipe.norm, "eps": recipe.ball.eps}
    remember(classifier)


def _check_arguments(model: Any, given: Mapping[str, Any]) -> None:
    if not model.compiled:
        raise RobotError("Compile the model before fit, as Keras asks.")
    size = given.get("batch_size")
    if size is not None and not (isinstance(size, Integral) and int(size) > 0):
        raise RobotError(f"batch_size takes a positive whole number, not {size}.")
    if given.get("y") is not None and not given.get("shuffle", True):
        warnings.warn(_UNORDERED, stacklevel=3)


def _training_data(given: Mapping[str, Any]) -> Any:
    """Return the data without the last images, which Keras takes for a `validation_split`."""
    if given.get("y") is None:
        return given.get("x")
    parts = [given.get(key) for key in ("x", "y", "sample_weight")]
    arrays = [np.asarray(_unwrapped(part)) for part in parts if part is not None]
    held_out = given.get("validation_data") is None and given.get("validation_split")
    return tuple(one[: math.floor(len(one) * (1.0 - (held_out or 0)))] for one in arrays)


def _unwrapped(data: Any) -> Any:
    """Take the one array of an input or an output from the list or dict that Keras allows."""
    is_wrapped = isinstance(data, Mapping | list | tuple) and len(data) == 1
    return keras.tree.flatten(data)[0] if is_wrapped else data


def _by_class(class_weight: Any, classes: int) -> Array | None:
    if not class_weight:
        return None
    if not isinstance(class_weight, Mapping) or any(isinstance(key, str) for key in class_weight):
        raise RobotError("class_weight takes a dict from class numbers to weights, as in Keras.")
    return np.array([class_weight.get(at, 1.0) for at in range(classes)])


class _Tests:
    """A supply of tests. It takes the place of the cycle's `Trainer`, and keeps the batches."""

    def __init__(self, live: Live, recipe: Recipe, cycle: Cycle) -> None:
        if live.given_labels.dtype.kind == "f" and (live.given_labels % 1).any():
            raise RobotError("A test needs one true label. For soft ones, smooth in the loss.")
        self._live, self._recipe, self._cycle = live, recipe, cycle
        self._waiting: Arrays = ()
        weights = given_weights(live.images, cycle.retrainer.set_up.class_weight)
        # The cycle scales the weights to a mean of 1, and Keras does not.
        self._mean_weight = np.float32(1 if weights is None else weights.mean())
        vars(cycle.retrainer)["trainer"] = self

    def updates(self, plan: Iterable[Batch], *_: Any) -> Updates:
        for batch in plan:
            weights = [] if batch.weights is None else [batch.weights * self._mean_weight]
            self._waiting = joined(self._waiting, np.asarray(batch.images), batch.labels, *weights)
        return Updates([])

    def take(self, count: int, epochs: float) -> Arrays:
        """Return a batch as the model takes it, when it has trained for so many `epochs`."""
        recipe, idle = self._recipe, 0
        share = ramp(epochs, recipe.ramp_rounds)
        rng = stream(recipe.seed, "fit", round(epochs * len(self._live.images)))
        while not self._waiting or len(self._waiting[0]) < count:
            done = self._cycle.run(share, recipe.keep, recipe.clean_ratio, 0, rng)
            if (idle := 0 if len(done.kept) else idle + 1) > self._cycle.per_round:
                raise RobotError("The generator made no test in a pass over all images.")
        images, labels, *weights = (column[:count] for column in self._waiting)
        self._waiting = tuple(column[count:] for column in self._waiting)
        images = self._live.classifier.inputs.fed(images)
        return images, self._as_given(labels), *weights

    def _as_given(self, labels: Array) -> Array:
        given = self._live.given_labels
        if given.ndim == 2 and given.shape[1] > 1:
            return np.eye(given.shape[1], dtype=given.dtype)[labels]
        return labels.reshape(-1, *given.shape[1:]).astype(given.dtype)
