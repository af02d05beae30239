"""Every setting. A key in a file, a flag and a Python argument share one name."""

import functools
import re
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from robot.base.errors import RobotError
from robot.base.records import Record, as_items, merged
from robot.data.dataset import SplitName, Transparency
from robot.data.named import SAMPLE
from robot.engine import Backend
from robot.evaluation.levels import LEVELS, Level, level_named
from robot.hardening.augmentation import Changes
from robot.hardening.recipe import PositiveShare, Recipe, Share
from robot.methods.registry import base_name
from robot.metrics.clever_score import CleverOptions
from robot.metrics.criteria import CoverageOptions, Criterion
from robot.models.converting import SAVED_MODEL
from robot.models.loading import BUNDLED_MODEL
from robot.settings.fields import (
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
    export_kinds,
    norm_name,
)
from robot.settings.study import StudyPlan
from robot.threats.balls import Norm, Threat
from robot.threats.natural import NaturalChanges
from robot.threats.spelling import as_text, read_threat

IN_MEMORY = "<Python object>"
"""Stands in a stored configuration for what was passed from Python."""
CONVENTION = ("input_range", "mean", "std", "preprocess", "channel_order")
"""The settings that say how a model is fed."""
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
    augment: Changes = Changes()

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
    model_config = ConfigDict(serialize_by_alias=True)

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
    former_mnist_best: bool = False
    """The name `mnist-best` means `mnist-strided`, as it did when a stored run was made."""

    backend: Backend | None = None
    accelerate: bool | None = None
    """XLA, and copies of the weights that stay on the device. By default, on a GPU."""
    mixed_precision: bool | None = False
    """Retrain in bfloat16. `None` leaves that to a short trial of its speed."""
    retired: Names = ()
    """Settings of an earlier release that a file has turned on, and that no longer exist."""

    data: Text = SAMPLE
    validation_data: Text | None = None
    test_data: Text | None = None
    data_range: Range | None = None
    image_size: Size | None = None
    classes: Names = ()
    label_column: Annotated[str, BeforeValidator(str)] | None = None
    encoding: Encoding | None = None
    transparency: Transparency | None = None
    upright: bool = False
    """Pillow decodes image files and turns them by their EXIF tag, unlike Keras' loader."""

    norm: Annotated[Norm, BeforeValidator(norm_name)] = "linf"
    eps: Radii | None = None
    default_eps: DefaultRadii = DefaultRadii()
    natural_changes: Annotated[str, BeforeValidator(as_text)] | None = Field(None, alias="threat")
    """In place of the ball. Users write it as `threat`, which here names whichever applies."""

    optimizer: str | None = None
    """A name from `keras.optimizers`, or `module:object`. By default Adam, or see `muon`."""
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
    proof_seconds: PositiveFloat = 300.0
    """For CROWN and its slopes; and as many again for the search for the largest proved radius."""
    export: Annotated[bool | tuple[str, ...], BeforeValidator(export_kinds)] = False
    """`true` is a SavedModel."""

    held_out: bool = False
    """The user vouches that the model was not trained on the images that are scored."""
    split: SplitName | None = None
    samples: PositiveInt | None = None
    require: Share | None = None
    require_class: Share | None = None
    """The least robustness of any one class."""
    source: Text | None = None
    """The Keras model that a deployed file was converted from."""
    baseline: Text | None = None
    """The model that this one must not be worse than."""
    tolerance: Share = 0.01
    baseline_source: Text | None = None
    baseline_input_range: Range | None = None
    baseline_mean: Numbers = ()
    baseline_std: Numbers = ()
    baseline_preprocess: str | None = None
    baseline_channel_order: Literal["rgb", "bgr"] | None = None
    corruptions: bool = False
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
    def ball(self) -> Threat:
        """At the largest radius."""
        return Threat(self.norm, float(self.radii[-1]))

    @property
    def threat(self) -> Threat | NaturalChanges:
        return read_threat(self.natural_changes) if self.natural_changes else self.ball

    @property
    def level(self) -> Level:
        return level_named(self.attack, self.threat)

    @property
    def has_gate(self) -> bool:
        """Whether `evaluate` or `certify` will pass or fail the model."""
        return (self.require, self.require_class, self.baseline) != (None, None, None)

    @property
    def exported_as(self) -> tuple[str, ...]:
        return (SAVED_MODEL,) * self.export if isinstance(self.export, bool) else self.export

    @property
    def converted_to(self) -> list[str]:
        return [kind for kind in self.exported_as if kind != SAVED_MODEL]

    def with_radius(self) -> Self:
        """With a default radius written out, so that the stored settings keep it."""
        return self if self.natural_changes or self.eps is not None else self.but(eps=self.ball.eps)

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.norm == "linf" and (eps := self.radii[-1]) > 1:
            raise ValueError(
                f"--eps {eps:g} exceeds the whole pixel range, since radii are measured on pixels "
                f"in 0..1. Did you mean {eps:g}/255?"
            )
        if self.natural_changes and (self.eps is not None or self.norm != "linf"):
            raise ValueError("--threat takes the place of --eps and --norm. Give one or the other.")
        if self.natural_changes and self.rules.judges_by_frozen_set:
            raise ValueError("--protocol paper is for pixel noise. It takes no --threat.")
        if self.natural_changes and (self.suite or self.metrics or self.compare.replay):
            raise ValueError(
                "Suites, replays and --metrics are for pixel noise. They take no --threat."
            )
        if self.natural_changes and self.share_for_bounds:
            raise ValueError("Bounds and proofs are for pixel noise. They take no --threat.")
        if self.natural_changes and self.attack not in LEVELS:
            raise ValueError(
                f"--attack {self.attack} changes single pixels. --threat is searched by a grid, "
                "and by a denser one with --attack strong."
            )
        for level in self.attacks.keys() & LEVELS.keys():
            raise ValueError(f"--attack {level} has fixed settings, so attacks.{level} takes none.")
        if any(value < _SMALLEST_STD for value in (*self.std, *self.baseline_std)):
            raise ValueError(f"--std must be positive, and at least {_SMALLEST_STD:g}.")
        return self


@functools.cache
def text_settings(section: type[Record] = Config) -> frozenset[str]:
    """The dotted keys whose values are names, and so are never read as numbers or as yes and no."""
    keys = set()
    for name, field in section.model_fields.items():
        if isinstance(field.default, Record):
            keys |= {f"{name}.{inner}" for inner in text_settings(type(field.default))}
        elif _holds_text(field.annotation) and name not in ("metrics", "export"):  # Or `true`.
            keys.add(field.alias or name)
    return frozenset(keys)


def _holds_text(kind: Any) -> bool:
    return kind is str or (get_origin(kind) is not dict and any(map(_holds_text, get_args(kind))))
