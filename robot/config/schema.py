"""Every setting. A key in a file, a flag and a Python argument share one name."""

import functools
import re
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from robot.base.errors import RobotError
from robot.base.records import Record, as_items, merged
from robot.classifier.loading import BUNDLED_MODEL
from robot.config.fields import (
    Arguments,
    ClassWeight,
    Encoding,
    Names,
    Numbers,
    Options,
    PositiveFloats,
    PositiveInts,
    Radii,
    Range,
    Size,
    Text,
    norm_name,
)
from robot.config.study import StudyPlan
from robot.data.dataset import SplitName, Transparency
from robot.data.named import SAMPLE
from robot.engine import Backend
from robot.evaluation.sequences import LEVELS
from robot.hardening.recipe import PositiveShare, Recipe, Share
from robot.hardening.training import Augmentation
from robot.methods.registry import base_name
from robot.metrics.clever_score import CleverOptions
from robot.metrics.criteria import CoverageOptions, Criterion
from robot.threats.balls import Norm, Threat

IN_MEMORY = "<Python object>"
"""Stands in a stored configuration for what was passed from Python."""
_SMALLEST_STD = 1e-12


class DefaultRadii(Record):
    linf: PositiveFloat = 8 / 255
    l2: PositiveFloat = 0.5


class TrainRecipe(Record):
    """For `robot train`."""

    architecture: str = "lenet5"
    width: float = Field(1.0, gt=0, le=16)
    """Multiplies every number of filters and hidden units."""
    epochs: PositiveInt = 10
    batch_size: PositiveInt = 64
    learning_rate: PositiveFloat = 1e-3
    decay_at: tuple[float, ...] = ()
    """Shares of the epochs after which the rate falls tenfold."""
    augment: Augmentation = Augmentation()

    def named(self, architecture: str) -> Self:
        """This recipe for `NAME` or `NAME@WIDTH`."""
        name, has_width, text = architecture.partition("@")
        try:
            width = float(text) if has_width else self.width
            return self.parse(dict(self) | {"architecture": name, "width": width})
        except (ValueError, RobotError):
            raise RobotError(
                f"'{architecture}' needs a width above 0 and up to 16, such as {name}@0.25."
            ) from None


class CleverSettings(CleverOptions):
    images: PositiveInt = 10


class TestingPlan(Record):
    """For `robot compare`: the methods as testers of a model that stands still."""

    share: float = Field(0.0, ge=0, le=10)
    """Of the first budget, for each generator on each model. 0 leaves testing out."""
    samples: PositiveInt = 500
    """The images that serve as seeds."""
    criteria: Annotated[tuple[Criterion, ...], BeforeValidator(as_items)] = ("nc", "kmnc")
    selectors: Names = ()
    """Those that are ranked beside the grid's own."""


class Grid(Record):
    """For `robot compare`. Each list is an axis."""

    generators: Annotated[Names, Field(min_length=1)] | None = None
    selectors: Annotated[Names, Field(min_length=1)] | None = None
    """Every generator is paired with every selector."""
    methods: Names = ()
    """Single pairs, each as `GENERATOR/SELECTOR`."""
    seeds: PositiveInt = 3
    seconds: PositiveFloats = ()
    passes: PositiveInts = ()
    keep: Annotated[tuple[PositiveShare, ...], BeforeValidator(as_items)] = ()
    controls: bool = True
    """Add random selection, and PGD with every test kept."""
    cascade_samples: NonNegativeInt = 0
    """Images on which the cascade follows FGSM+PGD, and then decides."""
    testing: TestingPlan = TestingPlan()
    ramp_share: float = Field(0.25, ge=0, le=1)
    """Of every budget, over which the radius rises."""
    checkpoints: PositiveInt = 3
    curve_samples: PositiveInt = 500
    replay: Names = ()
    """Generators whose failures of the original model are put to every retrained one."""
    replay_seeds: PositiveInt = 200

    @model_validator(mode="after")
    def _has_one_budget(self) -> Self:
        if self.seconds and self.passes:
            raise ValueError("Give --seconds or --passes, not both.")
        for method in self.methods:
            if not re.fullmatch(r"[^/]+/[^/]+", method):
                raise ValueError(
                    f"--methods takes pairs such as adapt/all, not '{method}'. Name a plug-in "
                    "there as MODULE:OBJECT, without a folder."
                )
        return self


class Config(Recipe):
    model: Text = BUNDLED_MODEL
    weights: Text | None = None
    imports: Names = ()
    input_range: Range | None = None
    mean: Numbers = ()
    std: Numbers = ()
    preprocess: str | None = None
    channel_order: Literal["rgb", "bgr"] | None = None
    guess_standardisation: bool = True
    """Whether the search for the input range may also settle on a `mean` and `std`."""
    unfreeze: bool = False
    peer_models: Names = ()

    backend: Backend | None = None
    accelerate: bool | None = None
    """XLA, and copies of the weights that stay on the device. By default, on a GPU."""
    mixed_precision: bool = False

    data: Text = SAMPLE
    validation_data: Text | None = None
    test_data: Text | None = None
    data_range: Range | None = None
    image_size: Size | None = None
    classes: Names = ()
    label_column: Annotated[str, BeforeValidator(str)] | None = None
    encoding: Encoding | None = None
    transparency: Transparency | None = None

    norm: Annotated[Norm, BeforeValidator(norm_name)] = "linf"
    eps: Radii | None = None
    default_eps: DefaultRadii = DefaultRadii()

    optimizer: str | None = None
    """A name from `keras.optimizers`, or `module:object`. By default Adam."""
    optimizer_options: Arguments = Field(default_factory=dict)
    class_weight: ClassWeight | None = None
    augmentation: str | None = None
    """A Keras layer or a function on a batch, as `module:object`."""

    generator: str = "fol-fuzz"
    selector: str = "be-st"
    generators: Options = Field(default_factory=dict)
    selectors: Options = Field(default_factory=dict)
    attacks: Options = Field(default_factory=dict)
    validation_samples: PositiveInt = 2000
    audit: bool = True
    audit_samples: PositiveInt = 300
    audit_seconds: PositiveFloat = 30.0
    export: bool = False

    split: SplitName | None = None
    samples: PositiveInt | None = None
    require: Share | None = None
    suite: Text | None = None
    suite_range: Range | None = None
    """The stored values of black and white in another tool's suite."""
    metrics: Annotated[
        Names, BeforeValidator(lambda v: {True: "all", False: ()}[v] if isinstance(v, bool) else v)
    ] = ()
    metric_samples: PositiveInt = 2000
    """The most images that are attacked for the metrics of a suite."""
    original: Text | None = None
    """The model before retraining."""
    clever: CleverSettings = CleverSettings()

    train: TrainRecipe = TrainRecipe()
    coverage: CoverageOptions = CoverageOptions()
    compare: Grid = Grid()
    study: StudyPlan = StudyPlan()

    def options_of(self, kind: Literal["generator", "selector"], name: str) -> dict[str, Any]:
        """Those of a variant, `NAME@LABEL`, lie on top of those of `NAME`."""
        sections = getattr(self, f"{kind}s")
        return merged(sections.get(base_name(name), {}), sections.get(name, {}))

    @property
    def radii(self) -> tuple[float, ...]:
        if self.eps is None:
            return (getattr(self.default_eps, self.norm),)
        return self.eps if isinstance(self.eps, tuple) else (self.eps,)

    @property
    def threat(self) -> Threat:
        """At the largest radius."""
        return Threat(self.norm, float(self.radii[-1]))

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.norm == "linf" and (eps := self.radii[-1]) > 1:
            raise ValueError(
                f"--eps {eps:g} exceeds the whole pixel range, since radii are measured on pixels "
                f"in 0..1. Did you mean {eps:g}/255?"
            )
        for level in self.attacks.keys() & LEVELS.keys():
            raise ValueError(f"--attack {level} has fixed settings, so attacks.{level} takes none.")
        if any(value < _SMALLEST_STD for value in self.std):
            raise ValueError(f"--std must be positive, and at least {_SMALLEST_STD:g}.")
        return self


@functools.cache
def text_settings(section: type[Record] = Config) -> frozenset[str]:
    """The dotted keys whose values are names, and so are never read as numbers or as yes and no."""
    keys = set()
    for name, field in section.model_fields.items():
        if isinstance(field.default, Record):
            keys |= {f"{name}.{inner}" for inner in text_settings(type(field.default))}
        elif _holds_text(field.annotation) and name != "metrics":  # That one also takes `true`.
            keys.add(name)
    return frozenset(keys)


def _holds_text(kind: Any) -> bool:
    return kind is str or (get_origin(kind) is not dict and any(map(_holds_text, get_args(kind))))
