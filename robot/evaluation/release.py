"""The models that `evaluate` attacks: a release, perhaps with its source, and its baseline."""

from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import Field

from robot.base.errors import RobotError, flag_of, list_names
from robot.base.fields import Numbers, Range, Share, Text
from robot.base.records import Record
from robot.evaluation.attacker import Attacker, NamedAttack
from robot.evaluation.gate import Gate, looks
from robot.evaluation.guides import Guide, tried, twin_of
from robot.evaluation.levels import CASCADE, QUERIES, Level, level_named
from robot.evaluation.measure import Evaluator, Measured, measure_until
from robot.evaluation.scorecard import under_corruptions
from robot.evaluation.side_by_side import as_baseline, paired
from robot.methods.attacks.rays import RayS
from robot.methods.attacks.square import Square
from robot.models import loading
from robot.models.adapter import Classifier
from robot.models.deployed import Deployed
from robot.models.model import Model
from robot.models.steered import Steered
from robot.models.twin.graph import NoTwinError
from robot.results.events import Stage
from robot.results.release import Baseline, Conversion, Corruptions
from robot.subject.companions import Companion, load_beside
from robot.subject.inputs import Inputs
from robot.subject.settings import CONVENTION, ChannelOrder, Deviations
from robot.subject.subject import Subject
from robot.threats.threat import Threat
from robot.workers import Workers


class ReleaseSettings(Record):
    require: Share | None = None
    require_class: Share | None = None
    """The least robustness of any one class."""
    require_threat: dict[str, Share] = Field(default_factory=dict)
    """The least robustness under single threats of a union. Users write `--require patch=0.6`."""
    source: Text | None = None
    """The Keras model that a deployed file was converted from, for the cost of that."""
    baseline: Text | None = None
    """The model that this one must not be worse than."""
    tolerance: Share = 0.01
    baseline_source: Text | None = None
    baseline_input_range: Range | None = None
    baseline_mean: Numbers = ()
    baseline_std: Deviations = ()
    baseline_preprocess: str | None = None
    baseline_channel_order: ChannelOrder | None = None

    @property
    def has_gate(self) -> bool:
        """Whether the command will pass or fail the model."""
        floors = self.require, self.require_class, *self.require_threat.values()
        return any(one is not None for one in (*floors, self.baseline))

    @property
    def models(self) -> dict[str, Any]:
        """The models beside `--model`, by their setting."""
        named = {key: getattr(self, key) for key in ("source", "baseline", "baseline_source")}
        return {key: model for key, model in named.items() if model is not None}

    def gate(self, confirms: bool, classes: int, early_looks: int = 0) -> Gate:
        return Gate(
            self.require, self.require_class, self.tolerance, classes, confirms, early_looks
        )

    def floors_in(self, threat: Threat) -> dict[str, float]:
        """Return `require_threat` by the parts' names. `rotate` may stand for `rotate,hue`."""
        floors, names = dict[str, float](), [part.name for part in threat.parts]
        for key, floor in self.require_threat.items():
            meant = [key] if key in names else [name for name in names if key in name.split(",")]
            if len(meant) != 1:
                raise RobotError(
                    f"--require {key:.40}= must name one of these: {'; '.join(names)}."
                )
            floors[meant[0]] = max(floor, floors.get(meant[0], 0))
        return floors


class Side(NamedTuple):
    """A model. A deployed file may have guides, of which the first leads the attacks."""

    loaded: Model
    classifier: Classifier
    source: Companion | None
    guides: tuple[Guide, ...] = ()
    blindness: str = ""
    """A sentence that says why a file has no gradients."""

    @property
    def name(self) -> str:
        return self.loaded.name

    def attacked(self) -> Classifier:
        return (
            Steered(self.classifier, self.guides[0].classifier) if self.guides else self.classifier
        )


def check_release(inputs: Inputs, settings: ReleaseSettings) -> None:
    """Refuse whatever can be refused before the engine starts."""
    for key, model in settings.models.items():
        if isinstance(model, int | float | list | tuple | dict):
            raise RobotError(f"{key} takes a model or its path, not {model!r:.40}.")
        if key != "baseline" and loading.is_deployed(model):
            raise RobotError(f"{flag_of(key)} takes the Keras model that the file was made from.")
        loading.check_model_source(model, None, inputs.trusted, may_be_deployed=True)
    for key, model, its_source in (
        ("model", inputs.model.model, "source"),
        ("baseline", settings.baseline, "baseline_source"),
    ):
        if its_source in settings.models and not loading.is_deployed(model):
            raise RobotError(
                f"{flag_of(its_source)} is for a {flag_of(key)} that is a TFLite or an ONNX file."
            )
    for key in ("tolerance", *(f"baseline_{key}" for key in CONVENTION)):
        if settings.baseline is None and getattr(settings, key) != getattr(ReleaseSettings(), key):
            raise RobotError(f"{flag_of(key)} has no effect without --baseline.")


class Attacked(NamedTuple):
    """What the attacks on a release have found."""

    measured: Measured
    level: Level
    gate: Gate
    passes: int
    conversion: Conversion | None
    baseline: Baseline | None


class Release:
    """Create it before the subject's briefing is told, since it adds to that."""

    def __init__(
        self,
        inputs: Inputs,
        subject: Subject,
        settings: ReleaseSettings,
        attacker: Attacker,
        single: Any = None,
    ) -> None:
        self._subject, self._attacker, self._settings = subject, attacker, settings
        self._floors = settings.floors_in(subject.threat)
        stated = {name: getattr(settings, f"baseline_{name}") for name in CONVENTION}
        beside = {
            key: load_beside(inputs, subject, key, model, stated if key == "baseline" else {})
            for key, model in settings.models.items()
        }
        sides = [Side(subject.loaded, subject.classifier, beside.get("source"))]
        if old := beside.get("baseline"):
            sides.append(Side(old.fed.loaded, old.classifier, beside.get("baseline_source")))
        is_asked = attacker.attack == QUERIES.name
        self._needs_gradients = (
            any(p.needs_gradients for p in subject.threat.parts) and not is_asked
        )
        self.sides = list(map(self._with_guides, sides))
        """The model, and then any baseline."""
        blindness = " ".join(side.blindness for side in self.sides if side.blindness)
        self.by_queries = bool(subject.threat.ball) and (is_asked or bool(blindness))
        if blindness:
            self._fall_back(blindness, single)

    def _with_guides(self, side: Side) -> Side:
        """A file's own graph goes first. Its source leads only where that cannot."""
        if not isinstance(side.loaded, Deployed):
            return side
        task, guides, blindness = (self._subject, self._attacker.seed), [], ""
        if self._needs_gradients:
            self._subject.emit(Stage("reading the file's graph"))
            try:
                guides.append(twin_of(side.loaded, side.classifier, *task))
            except NoTwinError as error:
                blindness = f"{side.name} gives no gradients, since {error}."
        if side.source:
            guides.append(tried("source", side.classifier, side.source.classifier, *task))
        return side._replace(guides=tuple(guides), blindness="" if guides else blindness)

    def _fall_back(self, blindness: str, single: Any) -> None:
        """Warn that only queries are left, and refuse whatever needs more."""
        source = "Pass its Keras model with --source (for a baseline, --baseline-source)"
        if not self._subject.threat.ball:
            raise RobotError(f"This --threat is searched by gradients. {blindness} {source}.")
        if single and not isinstance(single, Square | RayS):
            raise RobotError(
                f"--attack {self._attacker.attack} needs gradients. {blindness} {source}, or use "
                "--attack square or rays."
            )
        if self._settings.has_gate and not single:
            raise RobotError(
                f"{blindness} Queries alone miss many failures, so their figure passes no gate. "
                f"{source}, or accept the weaker test with --attack queries."
            )
        who = "Both models get" if self.sides[1:] else "It gets"
        self._subject.briefing.warn(f"{blindness} {who} the weaker test, by queries alone.")

    def attack(self, attack: NamedAttack, may_sample: bool, workers: Workers | None) -> Attacked:
        """Attack every side on the scored images, or on as few of them as settle the verdict."""
        subject, attacker, single = self._subject, self._attacker, attack.single
        level, images, radii = self._level(attack.name), subject.scored, attacker.radii[:-1]
        is_sampled = may_sample and attack.name in (CASCADE.name, QUERIES.name)
        sizes = looks(len(images)) if is_sampled else [len(images)]
        gate = self._settings.gate(attacker.confirm, len(subject.class_names), len(sizes) - 1)
        if subject.threat.parts[1:]:
            gate = replace(gate, require_threat=self._floors)
        elif self._floors:  # A lone threat has no row of its own.
            gate = replace(gate, require=max(gate.require or 0, *self._floors.values()))
        evaluators = [
            replace(self._evaluator(side.attacked(), title), workers=workers)
            for side, title in zip(self.sides, ("testing", "testing the baseline"), strict=False)
        ]
        earlier_passes = subject.classifier.passes
        if single:
            found = [one.measure(images, level, single, radii) for one in evaluators]
        else:
            found = measure_until(gate.is_settled, sizes, evaluators, images, level, radii)
        passes = subject.classifier.passes - earlier_passes
        measured, *old = map(self._checked, self.sides, found)
        conversion, baseline = self._conversion(measured, level, single), None
        if old:
            baseline = self._against_baseline(measured, old[0])
            lost = old[0].trial.clean & ~measured.trial.clean
            measured = measured._replace(regressions=lost.nonzero()[0].tolist())
        return Attacked(measured, level, gate, passes, conversion, baseline)

    def corruptions(self) -> Corruptions:
        subject, seed = self._subject, self._attacker.seed
        own, *old = (
            under_corruptions(side.classifier, subject.scored, seed, subject.emit)
            for side in self.sides
        )
        return own.but(baseline_mean=old[0].mean if old else None)

    @property
    def evaluator(self) -> Evaluator:
        """The evaluator of the model itself."""
        return self._evaluator(self.sides[0].attacked(), "testing")

    def _level(self, name: str) -> Level:
        """Choose one level for all sides, so that no difference between them is due to attacks."""
        subject = self._subject
        level = level_named(name, subject.threat, self.by_queries)
        unlike = [s.name for s in self.sides if s.guides and not s.guides[0].likeness.is_close]
        if not unlike or not any(part.ball for part in subject.threat.parts) or self.by_queries:
            return level
        subject.briefing.warn(
            f"{list_names(unlike)} answers somewhat unlike the model that gives its gradients, so "
            "queries follow the gradient attacks."
        )
        return level.then_queries()

    def _checked(self, side: Side, measured: Measured) -> Measured:
        """Add the self-check of each guide, whose failure makes the figure unreliable."""
        figures, checks = measured.figures, [guide.check(side.name) for guide in side.guides]
        is_reliable = figures.reliable and all(check.passed for check in checks)
        figures = figures.but(checks=(*figures.checks, *checks), reliable=is_reliable)
        return measured._replace(figures=figures)

    def _evaluator(self, classifier: Classifier, title: str) -> Evaluator:
        evaluator = self._attacker.evaluator(self._subject, title)
        return replace(evaluator, classifier=classifier, by_queries=self.by_queries)

    def _conversion(self, file: Measured, level: Level, single: Any) -> Conversion | None:
        """Measure what the model has lost beside its source, if it has one."""
        model = self.sides[0]
        if not model.source:
            return None
        evaluator = self._evaluator(model.source.classifier, "testing the source")
        measured = evaluator.measure(file.trial.split, level, single)
        beside = paired(file, measured, model.source.name)
        return model.guides[-1].likeness.beside(beside)

    def _against_baseline(self, model: Measured, old: Measured) -> Baseline:
        beside = paired(model, old, self.sides[1].name)
        result = as_baseline(beside, self._settings.tolerance)
        if not result.reliable:
            faults = " ".join(check.message for check in old.figures.checks if not check.passed)
            self._subject.briefing.warn(
                f"The baseline's figure fails its self-checks, and may be too high. {faults}"
            )
        return result
