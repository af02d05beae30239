"""What else a generator may offer, and the one way in which it is called.

A generator only proposes. Whatever a plug-in returns is checked, projected and scored here.
"""

from typing import Any, NamedTuple

import numpy as np

from robot.base.errors import RobotError
from robot.base.records import Array, Rng
from robot.base.usercode import is_built_in
from robot.methods.suite import Candidates, Generator, Suite
from robot.metrics.loss import FolForm
from robot.models.adapter import Classifier
from robot.threats.protocol import ThreatModel

_FAR_OUT_OF_RANGE = 32
_STRAYS = "A generator proposed NaN, or pixels far outside 0..1. They were brought back into range."


class Traits(NamedTuple):
    """The optional parts of a generator or selector, with what holds if it lacks one."""

    bind: Any = None
    """`bind(subject)` returns the object that works for one run. Whatever learns needs it."""
    get_state: Any = None
    set_state: Any = None
    """These two put what it has learned into every checkpoint, as arrays."""
    generate_from: Any = None
    """Like `generate`, after a first argument with a starting point for each seed."""
    worth_keeping: Any = None
    """A plug-in's feedback rule. `worth_keeping(suite)` says which tests to go on from."""
    revisit: Any = None
    """A built-in fuzzer's. Like `generate_from`, after a first argument with its `memory` of each
    seed, which it updates. It also returns which seeds are worth a further visit."""
    memory: Any = ()
    """The NumPy fields of that memory. A new seed's are zero."""
    dismiss: Any = None
    """`dismiss(memory)` is told of the seeds that leave the corpus."""
    idle_options: Any = None
    """`idle_options(in_corpus)` maps each option that can have no effect to what it would need."""
    retires_by_fol: bool = False
    """A seed also stays unless its FOL is among the lowest of its cycle."""
    deepened: Any = None
    """A built-in fuzzer's, if the FOL of the updates steers it. `deepened(steps)` is the same
    fuzzer with so many more steps."""
    resume: bool = True
    """Without a feedback rule, the corpus goes on from every test, or else from none."""
    random_start: bool = True
    """Whether the corpus starts a new seed at a random point of the threat."""
    proposes_members: bool = False
    """It works under `--threat`, and there alone: it proposes changes in place of images."""
    leaves_ball: bool = False
    """Its tests are only clipped to the pixel range. An evaluation projects them regardless."""
    paper_seeds: int | None = None
    """How many seeds a slow fuzzer takes under `paper`, in place of all training images."""
    portions_at_once: int = 1
    """Of 128 seeds each, when it fuzzes a model that is not being trained."""
    reads_fol: bool = True
    """A selector that does not is spared the gradient pass behind FOL in a comparison."""
    takes_earlier_scores: bool = False
    """A selector that can do with the scores of the point that each test was stepped from, which
    spares a pass."""

    @classmethod
    def of(cls, method: object) -> "Traits":
        traits = cls._make(getattr(method, name, usual) for name, usual in cls()._asdict().items())
        # What a plug-in inherits must not run in place of what it has overridden.
        if _overrides(method, "generate", but_not="generate_from"):
            traits = traits._replace(generate_from=None)
        if any(_overrides(method, name, "revisit") for name in ("generate", "generate_from")):
            traits = traits._replace(revisit=None, retires_by_fol=False, deepened=None)
        return traits


def _overrides(method: object, name: str, but_not: str) -> bool:
    """Whether a plug-in has its own `name`, and inherits `but_not` from a built-in class."""
    kinds = type(method).__mro__
    giver = next((at for at, kind in enumerate(kinds) if but_not in vars(kind)), 0)
    is_inherited = is_built_in(kinds[giver]) and not is_built_in(method)
    return is_inherited and any(name in vars(kind) for kind in kinds[:giver])


def propose(
    generator: Generator,
    classifier: Classifier,
    seeds: Array,
    labels: Array,
    threat: ThreatModel,
    rng: Rng,
) -> Candidates:
    """`generator.generate` on copies, with the shape of its answer checked."""
    found = generator.generate(classifier, np.array(seeds), labels.copy(), threat, rng)
    return _checked(found, generator, seeds, threat)


def make_suite(
    generator: Generator,
    classifier: Classifier,
    seeds: Array,
    labels: Array,
    threat: ThreatModel,
    rng: Rng,
    form: FolForm | None,
    starts: Array | None = None,
) -> Suite:
    """Fuzz the seeds, from `starts` if there are any, and score the tests."""
    if starts is None:
        task = classifier, np.array(seeds), labels.copy(), threat, rng
        found: Any = generator.generate(*task)
    else:
        copies = np.array(starts), classifier, np.array(seeds)
        found = Traits.of(generator).generate_from(*copies, labels.copy(), threat, rng)
    return _scored(found, generator, classifier, seeds, labels, threat, form, rescore=False)


def visit(
    generator: Generator,
    classifier: Classifier,
    task: tuple[Array, Array, Array, Array],
    threat: ThreatModel,
    rng: Rng,
    form: FolForm | None,
    rescore: bool,
) -> tuple[Suite, Array]:
    """Fuzz seeds of the corpus. Returns the tests, and the seeds that feedback would go on with.

    `task` is the generator's memory of the seeds, their starts, the seeds and their labels.
    """
    (memory, starts, seeds, labels), traits = task, Traits.of(generator)
    starts, copies = np.array(starts), np.array(seeds)
    arguments = starts, classifier, copies, labels.copy(), threat, rng
    if traits.revisit:
        found, promising = traits.revisit(memory, *arguments)
    else:
        found, promising = traits.generate_from(*arguments), np.full(len(seeds), traits.resume)
    form = form or ("exact" if traits.worth_keeping else None)
    suite = _scored(found, generator, classifier, seeds, labels, threat, form, rescore)
    if traits.worth_keeping:
        kept = np.asarray(traits.worth_keeping(suite.copied()))
        if kept.dtype != bool or kept.shape != (len(suite),):
            name = type(generator).__name__
            raise RobotError(f"{name}.worth_keeping must return True or False for each test.")
        promising = np.isin(np.arange(len(seeds)), suite.seed_indices[kept])
    return suite, promising


def _scored(
    found: Any,
    generator: Generator,
    classifier: Classifier,
    seeds: Array,
    labels: Array,
    threat: ThreatModel,
    form: FolForm | None,
    rescore: bool,
) -> Suite:
    # A built-in search has projected its tests, and scored the points that it stepped from.
    if isinstance(found, Suite) and is_built_in(generator) and not rescore:
        has_fol = form == "exact" and not np.isnan(found.fol).all()
        if form is None or has_fol:
            return found
    found, traits = _checked(found, generator, seeds, threat), Traits.of(generator)
    is_watched = _STRAYS not in classifier.notes and not traits.proposes_members
    if is_watched and not (np.abs(found.images) < _FAR_OUT_OF_RANGE).all():
        classifier.warn(_STRAYS)
    # The other forms of FOL maximise over a ball, and mean nothing outside one.
    form = "norm" if form and traits.leaves_ball else form
    return Suite.score(classifier, found, seeds, labels, threat, form, not traits.leaves_ball)


def _checked(found: Any, generator: Generator, seeds: Array, threat: ThreatModel) -> Candidates:
    found = (found.tests, found.seed_indices) if isinstance(found, Suite) else found
    images, rows = found if isinstance(found, tuple) else (found, np.arange(len(seeds)))
    images, rows = np.asarray(images, np.float32), np.asarray(rows, np.int64)
    if not images.size and not rows.size:
        return Candidates(seeds[:0], rows.reshape(0))
    shape = threat.member_shape(seeds.shape[1:])
    if images.shape != (rows.size, *shape) or ((rows < 0) | (rows >= len(seeds))).any():
        raise RobotError(
            f"{type(generator).__name__}.generate must return Candidates(images, seed_indices): "
            f"{'images' if shape[1:] else 'members'} of shape {shape}, each with the row of its "
            "seed."
        )
    return Candidates(images, rows)
